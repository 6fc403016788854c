//! The list of runs and a function's history, over 1,000 runs of a C++ compile.

use std::time::{Duration, Instant};

use fathom_e2e::{Bench, Server, workload};
use fathom_schemas::units::bytes;
use fathom_store::Results;

const RUNS: usize = 1000;
const RECORDED: usize = 5;
const HOUR_NS: i64 = 3_600_000_000_000;

/// Fills the results with copies of a few real runs, each with its own UUID and start time.
fn fill(bench: &Bench) {
    for _ in 0..RECORDED {
        let source = workload("heavy_unit.cpp").display().to_string();
        bench.collect(&["--label", "branch=main", "--", "g++", "-O1", "-o", "/dev/null", "-c", &source]);
    }
    let results = Results::new(bench.results());
    let recorded = results.runs().unwrap();
    for number in RECORDED..RUNS {
        let copy = bench.results().join(format!("r{number:03}hs")).display().to_string();
        bench.tool(&["cp", "-R", recorded[number % RECORDED].path().to_str().unwrap(), &copy]);
    }
    for (number, run) in (0..).zip(results.runs().unwrap()) {
        let mut manifest = run.manifest().unwrap();
        manifest.uuid = format!("00000000-0000-4000-8000-{number:012x}");
        manifest.started_unix_ns -= (RUNS as i64 - number) * HOUR_NS;
        run.write_manifest(&manifest).unwrap();
    }
}

/// Returns whether the median is within the goal.
fn report(name: &str, goal_ms: u128, mut measure: impl FnMut() -> Duration) -> bool {
    let mut times = [(); 5].map(|()| measure().as_millis());
    times.sort_unstable();
    let [_, _, median, _, worst] = times;
    println!("{name:<40}{median:>6} ms, at worst {worst} ms; the goal is {goal_ms} ms");
    median <= goal_ms
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

pub fn run(keep: Option<&str>) -> bool {
    let bench = Bench::new().with_results(keep.unwrap_or("results"));
    fill(&bench);
    println!(
        "\n{RUNS} runs of {} and {} functions each",
        bytes(bench.last_run().size_bytes()),
        bench.number("select count(*) from functions")
    );
    let first_answer = |route: &str| {
        let server = Server::start(bench.fathom(&[]));
        timed(|| server.get(route))
    };
    assert_eq!(bench.json(&["history", "main"]).as_array().unwrap().len(), RUNS);
    let history_route = "history?label=branch%3Dmain&function=/main";
    let mut passes = report("The list, on a new server", 300, || first_answer("runs"));
    passes &= report("A function's history, on a new server", 2000, || first_answer(history_route));
    passes &= report("fathom list", 300, || timed(|| bench.run(&["list"])));
    passes
}
