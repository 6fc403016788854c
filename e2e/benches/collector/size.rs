//! Bytes a sample, and the collector's memory, on runs of a million samples.

use std::time::Duration;

use fathom_e2e::{Bench, has_perf_events};

const SAMPLES: i64 = 1_000_000;

pub fn run(workloads: &[(&str, String)]) {
    println!("A million samples at 0.1 ms");
    if !has_perf_events() {
        return;
    }
    for (title, script) in workloads {
        let bench = Bench::new().on("perf");
        let on_every_core =
            format!("echo ready; for core in $(seq $(nproc)); do while {script}; do :; done & done; wait");
        let collecting = bench.start_collecting(&["--interval", "0.1ms", "--", "sh", "-c", &on_every_core]);
        collecting.wait_for_output("ready");
        while bench.wait_for_samples(0) < SAMPLES {
            std::thread::sleep(Duration::from_secs(4));
        }
        bench.run(&["control", "last", "stop"]);
        drop(collecting);
        let run = bench.last_run();
        let samples = bench.number("select count(*) from samples");
        let tally = run.manifest().unwrap().tally;
        println!(
            "  {title:16} {:.1} bytes a sample ({samples} samples, {} lost), peak {} MB",
            run.size_bytes() as f64 / samples as f64,
            tally.lost_samples,
            tally.collector_peak_bytes / 1_000_000
        );
    }
}
