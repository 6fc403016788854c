//! The slowdown of a Python program at 1 kHz with mixed stacks, beside py-spy.

use fathom_e2e::{Bench, has_perf_events, has_tool, python};

use crate::slowdown::{Profiler, compare_on_script};

const PY_SPY: &str = "py-spy record --native --subprocesses --rate 1000 --format raw --output spy --";

pub fn run(rounds: usize) {
    let Some(python) = python("python3") else { return };
    let bench = Bench::new();
    let mut profilers = Vec::new();
    if has_perf_events() {
        profilers.push(Profiler::fathom(&bench, "fathom perf", "hotspots --engine perf"));
    }
    profilers.push(Profiler::fathom(&bench, "fathom ptrace", "hotspots --engine ptrace"));
    if has_tool("py-spy") {
        profilers.push(Profiler { name: "py-spy", prefix: PY_SPY.to_owned() });
    }
    let script = format!("{python} {} batch", bench.script("scripted.py"));
    compare_on_script("A Python loop", &bench, &script, &profilers, rounds);
}
