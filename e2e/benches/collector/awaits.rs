//! The slowdown of programs with 10,000 goroutines or asyncio tasks.
//!
//! The HPC analysis records the same samples and waits as Threading, and no awaits. So the difference between the two is
//! what awaits cost.

use fathom_e2e::{Bench, has_tool, python};

use crate::slowdown::{Profiler, compare_on_script};

pub fn run(rounds: usize) {
    let bench = Bench::new();
    let mut profilers =
        vec![Profiler::fathom(&bench, "threading", "threading"), Profiler::fathom(&bench, "no awaits", "hpc")];
    if has_tool("go") {
        compare_on_script("10,000 goroutines", &bench, &bench.build("swarm.go", &[]), &profilers, rounds);
    }
    if let Some(python) = python("python3") {
        // Without the stops for the Python frames of CPU samples, which awaits do not need.
        profilers.push(Profiler::fathom(&bench, "no stops", "threading --no-stops"));
        let script = format!("{python} {}", bench.script("swarm.py"));
        compare_on_script("10,000 asyncio tasks", &bench, &script, &profilers, rounds);
    }
}
