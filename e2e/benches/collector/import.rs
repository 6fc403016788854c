//! Importing a large perf.data with DWARF stacks, beside `perf report` on it.

use std::time::Instant;

use fathom_e2e::{Bench, has_perf_events, has_tool};

const BYTES: u64 = 500_000_000;
const TIMEOUT_SECONDS: u32 = 60;
/// The status of `timeout`.
const TIMED_OUT: i32 = 124;
const RECORD: &str = "perf record -q -N -o perf.data -e cpu-clock -F 2000 --call-graph dwarf";

struct Cost {
    seconds: f64,
    peak_megabytes: u64,
}

fn measure(bench: &Bench, command: &str) -> Cost {
    let line = format!("exec time -q -f %M -o peak timeout {TIMEOUT_SECONDS} {command} > /dev/null");
    let started = Instant::now();
    let output = bench.command("sh").args(["-c", &line]).output().unwrap();
    let seconds = started.elapsed().as_secs_f64();
    assert!(matches!(output.status.code(), Some(0 | TIMED_OUT)), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    let peak_kilobytes: u64 = std::fs::read_to_string(bench.path("peak")).unwrap().trim().parse().unwrap();
    Cost { seconds, peak_megabytes: peak_kilobytes / 1000 }
}

pub fn run(script: &str) {
    if !(has_tool("perf") && has_tool("time") && has_perf_events()) {
        return;
    }
    let bench = Bench::new();
    let until_full = format!(
        "for core in $(seq $(nproc)); do while [ $(stat -c %s perf.data) -lt {BYTES} ]; do {script}; done & done; wait"
    );
    assert!(bench.command("sh").args(["-c", &format!("{RECORD} -- sh -c '{until_full}'")]).status().unwrap().success());
    let imported = measure(&bench, &format!("{} import perf.data", bench.binary().display()));
    let samples = bench.number("select count(*) from samples");
    let size = bench.path("perf.data").metadata().unwrap().len();
    println!("A perf.data of {} MB, with {samples} samples of C++ compiles", size / 1_000_000);
    let print = |name: &str, &Cost { seconds, peak_megabytes }: &Cost| {
        let ending = if seconds >= TIMEOUT_SECONDS.into() { ", stopped" } else { "" };
        let ratio = seconds / imported.seconds;
        println!("  {name:24} {seconds:7.2} s, {ratio:5.1} times as long, peak {peak_megabytes} MB{ending}");
    };
    print("fathom import", &imported);
    for report in ["perf report --no-inline", "perf report"] {
        print(report, &measure(&bench, &format!("{report} --stdio")));
    }
}
