//! Importing a large perf.data with DWARF stacks, beside `perf report` on it.

use std::time::Instant;

use fathom_e2e::{Bench, has_perf_events, has_tool};

const BYTES: u64 = 500_000_000;
const PATIENCE_SECONDS: u32 = 60;
const TIMED_OUT: i32 = 124;
const RECORD: &str = "perf record -q -N -o perf.data -e cpu-clock -F 2000 --call-graph dwarf";

/// Seconds, and the peak of resident memory in MB.
fn measure(bench: &Bench, command: &str) -> (f64, u64) {
    let (started, line) =
        (Instant::now(), format!("exec time -q -f %M -o peak timeout {PATIENCE_SECONDS} {command} > /dev/null"));
    let output = bench.command("sh").args(["-c", &line]).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | TIMED_OUT)), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    (
        started.elapsed().as_secs_f64(),
        std::fs::read_to_string(bench.path("peak")).unwrap().trim().parse::<u64>().unwrap() / 1000,
    )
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
    let (samples, size) =
        (bench.number("select count(*) from samples"), bench.path("perf.data").metadata().unwrap().len());
    println!("A perf.data of {} MB, with {samples} samples of C++ compiles", size / 1_000_000);
    let print = |name: &str, (seconds, peak): (f64, u64)| {
        let ending = if seconds >= PATIENCE_SECONDS.into() { ", stopped" } else { "" };
        println!("  {name:24} {seconds:7.2} s, {:5.1} times as long, peak {peak} MB{ending}", seconds / imported.0)
    };
    print("fathom import", imported);
    for report in ["perf report --no-inline", "perf report"] {
        print(report, measure(&bench, &format!("{report} --stdio")));
    }
}
