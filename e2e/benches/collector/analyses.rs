//! The slowdown of a snapshot beside `perf stat`, of heap sampling beside heaptrack, and of I/O beside `strace -c`.

use fathom_e2e::{Bench, has_perf_events, has_tool, is_root};

use crate::slowdown::{Profiler, compare, compare_on_script};

pub fn snapshot(title: &str, script: &str, rounds: usize) {
    let bench = Bench::new();
    let mut profilers = vec![Profiler::fathom(&bench, "fathom", "snapshot")];
    if has_tool("perf") {
        profilers.push(Profiler { name: "perf stat", prefix: "perf stat --".to_owned() });
    }
    compare_on_script(&format!("Snapshot: {title}"), &bench, script, &profilers, rounds);
}

pub fn heap(rounds: usize) {
    let bench = Bench::new();
    let target = format!("{} 2000000", bench.build("allocating.cpp", &[]));
    let mut profilers = Vec::new();
    if has_perf_events() {
        profilers.push(Profiler::fathom(&bench, "fathom perf", "memory-consumption --engine perf"));
    }
    profilers.push(Profiler::fathom(&bench, "fathom ptrace", "memory-consumption --engine ptrace"));
    if has_tool("heaptrack") {
        profilers.push(Profiler { name: "heaptrack", prefix: "heaptrack -o heap".to_owned() });
    }
    // heaptrack does not follow a shell's child, so the program is run directly, and times itself.
    let measure = |prefix: &str| own_seconds(&bench, &format!("{prefix} {target}"));
    compare("Two million allocations", measure, &profilers, rounds);
}

/// The seconds that a command line prints for itself.
fn own_seconds(bench: &Bench, line: &str) -> f64 {
    let output = bench.command("sh").args(["-c", &format!("exec {line}")]).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    stdout.lines().find_map(|line| line.strip_prefix("seconds ")?.parse().ok()).unwrap()
}

pub fn io(rounds: usize) {
    const CALLS: f64 = 100_000.0;
    let bench = Bench::new();
    let program = bench.build("filing.c", &[]);
    let target = |steps: f64| format!("{program} paced {CALLS} {}", steps.round());
    // Finds the work between two calls with which all of them take a second.
    let fastest = |steps| (0..3).map(|_| own_seconds(&bench, &target(steps))).fold(f64::MAX, f64::min);
    let of_calls = fastest(0.0);
    let mut steps = 1000.0;
    for _ in 0..3 {
        steps *= (1.0 - of_calls) / (fastest(steps) - of_calls);
    }

    let mut profilers = vec![Profiler::fathom(&bench, "fathom", "io")];
    if is_root() {
        profilers.push(Profiler::fathom(&bench, "tracepoints", "io --no-inject"));
    }
    if has_tool("strace") {
        profilers.push(Profiler { name: "strace -c", prefix: "strace -c -f -o /dev/null".to_owned() });
    }
    let measure = |prefix: &str| own_seconds(&bench, &format!("{prefix} {}", target(steps)));
    compare("100,000 reads a second", measure, &profilers, rounds);
}
