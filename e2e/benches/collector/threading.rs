//! The slowdown of the threading analysis on each footing, beside perf with a stack at every switch.

use std::time::Instant;

use fathom_e2e::{Bench, has_tool};

use crate::race::quartiles;

const PERF: [&str; 14] = [
    "perf",
    "record",
    "-q",
    "-N",
    "-o",
    "perf.data",
    "--switch-events",
    "-e",
    "cpu-clock/freq=1000/",
    "-e",
    "context-switches/period=1/",
    "--call-graph",
    "dwarf,16384",
    "--",
];
const SECONDS: f64 = 1.5;

/// The seconds that the program took by its own clock, and its switches.
fn lap(bench: &Bench, prefix: &[&str], arguments: &str) -> (f64, f64) {
    let script = format!("date +%s.%N; ./switches {arguments}; date +%s.%N");
    let words = [prefix, &["sh", "-c", &script]].concat();
    let printed = String::from_utf8(bench.command(words[0]).args(&words[1..]).output().unwrap().stdout).unwrap();
    let times: Vec<f64> = printed.lines().flat_map(str::parse).collect();
    (times[1] - times[0], printed.lines().find_map(|line| line.strip_prefix("switched ")).unwrap().parse().unwrap())
}

/// The workload's arguments for about this many switches a second, with every core busy.
fn calibrated(bench: &Bench, rate: f64) -> String {
    let pairs = std::thread::available_parallelism().unwrap().get().min(32);
    let (started, probe) = (Instant::now(), format!("{pairs} 100 5000000"));
    lap(bench, &[], &probe);
    let mut steps = 5e8 / started.elapsed().as_secs_f64() * pairs as f64 / rate;
    let arguments = |steps: f64| format!("{pairs} {:.0} {steps:.0}", rate * SECONDS / pairs as f64);
    for _ in 0..4 {
        let (seconds, switches) = lap(bench, &[], &arguments(steps));
        steps *= switches / seconds / rate;
    }
    arguments(steps)
}

pub fn run(rate: f64, rounds: usize) {
    let mut benches = vec![Bench::new()];
    benches.extend(Bench::each_footing());
    let footings = 1..benches.len();
    benches.extend(has_tool("perf").then(Bench::new));
    benches.iter().for_each(|bench| _ = bench.build("switches.c", &[]));
    let (arguments, mut laps) = (calibrated(&benches[0], rate), vec![Vec::new(); benches.len()]);
    for (index, bench) in (0..rounds).flat_map(|_| benches.iter().enumerate()) {
        let fathom = [bench.binary().to_str().unwrap(), "collect", "threading", "--quiet", "--"];
        let prefix: &[&str] = match index {
            0 => &[],
            _ if footings.contains(&index) => &fathom,
            _ => &PERF,
        };
        laps[index].push(lap(bench, prefix, &arguments));
    }
    let reached = quartiles(laps[0].iter().map(|(seconds, switches)| switches / seconds).collect())[1];
    println!("{reached:.0} switches a second; medians and quartiles of {rounds} rounds");
    for (index, bench) in benches.iter().enumerate().skip(1) {
        let [low, slowdown, high] =
            quartiles(laps[index].iter().zip(&laps[0]).map(|(with, alone)| 100.0 * (with.0 / alone.0 - 1.0)).collect());
        let (name, more) = if footings.contains(&index) {
            let (run, counted) = (bench.last_run(), bench.number("select sum(count) from waits") as f64);
            let (manifest, seen) = (run.manifest().unwrap(), bench.number("select 100 * sum(case when evidence = 'seen' then 1 else 0 end) / count(*) from waits where kind <> 'preempted'"));
            let counts = format!(
                "{} kB, {:.1}% of the kernel's switches counted, {seen}% of blocked waits with their own stack, {} records lost",
                run.size_bytes() / 1000,
                100.0 * counted / laps[index][rounds - 1].1,
                manifest.tally.lost_samples
            );
            (format!("fathom, {:?}", manifest.sampling.waits.unwrap()).to_lowercase(), counts)
        } else {
            ("perf".to_owned(), format!("{} kB", bench.path("perf.data").metadata().unwrap().len() / 1000))
        };
        println!("  {name:17} slowdown {slowdown:5.1}% ({low:.1} to {high:.1}), {more}");
    }
}
