//! The slowdown of a Node program at 1 kHz.

use fathom_e2e::{Bench, has_perf_events, has_tool};

use crate::slowdown::{Profiler, compare_on_script};

pub fn run(rounds: usize) {
    if !has_tool("node") {
        return;
    }
    let bench = Bench::new();
    let mut profilers = Vec::new();
    if has_perf_events() {
        profilers.push(Profiler::fathom(&bench, "fathom perf", "hotspots --engine perf"));
    }
    profilers.push(Profiler::fathom(&bench, "fathom ptrace", "hotspots --engine ptrace"));
    let script = format!("node {} batch", bench.script("layers.js"));
    compare_on_script("JavaScript", &bench, &script, &profilers, rounds);
}
