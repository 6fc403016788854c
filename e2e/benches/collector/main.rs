//! Fathom's collector beside perf and samply. docs/performance.md has the method and the figures.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark reports a broken step")]

mod agreement;
mod analyses;
mod awaits;
mod hotspots;
mod import;
mod node;
mod python;
mod python_heap;
mod size;
mod slowdown;
mod threading;

use std::process::ExitCode;

use fathom_e2e::{Bench, workload};

const USAGE: &str = "usage: cargo bench --bench collector -- [--rounds N] \
    [busy] [compile] [size] [threading] [awaits] [python] [node] [snapshot] [heap] [io] [pandas] [import] [agreement]";
const PARTS: [&str; 13] = [
    "busy",
    "compile",
    "size",
    "threading",
    "awaits",
    "python",
    "node",
    "snapshot",
    "heap",
    "io",
    "pandas",
    "import",
    "agreement",
];

/// A shell command that keeps every core busy for a second or two.
fn busy(bench: &Bench) -> String {
    format!("{} 1500", bench.build("busy.c", &[]))
}

fn cpp_compile() -> String {
    format!("g++ -O1 -o /dev/null -c {}", workload("heavy_unit.cpp").display())
}

fn main() -> ExitCode {
    let mut rounds = 9;
    let mut parts = Vec::new();
    let mut arguments = std::env::args().skip(1).filter(|word| word != "--bench");
    while let Some(word) = arguments.next() {
        if PARTS.contains(&word.as_str()) {
            parts.push(word);
        } else if word == "--rounds"
            && let Some(count @ 1..) = arguments.next().and_then(|text| text.parse().ok())
        {
            rounds = count;
        } else {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let bench = Bench::new();
    if is_wanted("busy") {
        hotspots::run("Every core busy", &busy(&bench), rounds);
    }
    if is_wanted("compile") {
        hotspots::run("A C++ compile", &cpp_compile(), rounds);
    }
    if is_wanted("size") {
        size::run(&[("Every core busy", busy(&bench)), ("C++ compiles", cpp_compile())]);
    }
    if is_wanted("threading") {
        threading::run(10_000.0, rounds);
        threading::run(200_000.0, rounds);
    }
    if is_wanted("awaits") {
        awaits::run(3 * rounds);
    }
    if is_wanted("node") {
        node::run(3 * rounds);
    }
    if is_wanted("python") {
        python::run(3 * rounds);
    }
    if is_wanted("snapshot") {
        analyses::snapshot("every core busy", &busy(&bench), 3 * rounds);
    }
    if is_wanted("heap") {
        analyses::heap(2 * rounds);
    }
    if is_wanted("io") {
        analyses::io(2 * rounds);
    }
    if is_wanted("pandas") && !python_heap::run(2 * rounds) {
        return ExitCode::FAILURE;
    }
    if is_wanted("import") {
        import::run(&cpp_compile());
    }
    if is_wanted("agreement") && !agreement::run() {
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
