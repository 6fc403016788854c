//! The slowdown of a snapshot beside `perf stat`, and of heap sampling beside heaptrack.

use fathom_e2e::{Bench, has_perf_events, has_tool};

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
    let measure = |prefix: &str| {
        let output = bench.command("sh").args(["-c", &format!("exec {prefix} {target}")]).output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        stdout.lines().find_map(|line| line.strip_prefix("seconds ")?.parse().ok()).unwrap()
    };
    compare("Two million allocations", measure, &profilers, rounds);
}
