//! What-if's predictions beside the real changes, and the time that a ranking takes. docs/performance.md has the figures.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark reports a broken step")]

use std::process::ExitCode;
use std::time::Instant;

use fathom_e2e::{Bench, has_tool};

const USAGE: &str = "usage: cargo bench --bench what_if -- [--rounds N] [speed] [CASE]..., as root on two or more CPUs";
const PHASES: &str = "prepare longest beside";
const QUEUE: &str = "produce consume";
const LOCK: &str = "inside outside gate";

/// The shapes of changes.c, and the changes that each can make.
const SHAPES: [(&str, &str); 21] = [
    ("barrier", PHASES),
    ("fine-barrier", PHASES),
    ("random-barrier", PHASES),
    ("condvar-barrier", PHASES),
    ("crowded-barrier", PHASES),
    ("fine-crowded", PHASES),
    ("openmp", PHASES),
    ("fork-join", PHASES),
    ("bounded", QUEUE),
    ("random-bounded", QUEUE),
    ("unbounded", QUEUE),
    ("backlog", QUEUE),
    ("pool", QUEUE),
    ("saturated", LOCK),
    ("unsaturated", LOCK),
    ("random-lock", LOCK),
    ("fine-lock", LOCK),
    ("crowded-lock", LOCK),
    ("ticker", "longest"),
    ("sleeps", "longest"),
    ("deadlines", "longest"),
];
const MAKEFILE: &str = "last: left right\n\t./changes prepare $(C)\nleft: first\n\t./changes longest $(C)\n\
    right: first\n\t./changes beside $(C)\nfirst:\n\t./changes prepare $(C)\n";

/// A change, with the shell commands that run the program before and after it.
struct Trial {
    case: &'static str,
    change: &'static str,
    before: String,
    after: String,
}

fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    let mut add = |case, changes: &'static str, command: &dyn Fn(&str) -> String| {
        trials.extend(changes.split(' ').map(|change| Trial {
            case,
            change,
            before: command("none"),
            after: command(change),
        }));
    };
    for (shape, changes) in SHAPES {
        add(shape, changes, &|change| format!("./changes {shape} {change}"));
    }
    add("pipeline", QUEUE, &|change| format!("./changes source {change} | ./changes sink {change}"));
    add("make", PHASES, &|change| format!("make -s -j2 C={change}"));
    add("python", QUEUE, &|change| format!("/usr/bin/python3 changes.py {change}"));
    if has_tool("pigz") {
        for (case, change, arguments) in [
            ("pigz", "deflate", "-p2 numbers"),
            ("pigz", "crc32", "-p2 numbers"),
            ("crowded-pigz", "deflate", "-p6 numbers"),
            ("unpigz", "crc32", "-d -p2 many.gz"),
        ] {
            let command = |slowed| format!("TWICE={slowed} LD_PRELOAD=./twice pigz -c {arguments} >/dev/null");
            trials.push(Trial { case, change, before: command(change), after: command("none") });
        }
    }
    trials
}

fn seconds_of(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Returns the time after each change, in percent of the time before, really and as predicted. Other programs only ever
/// add time, so the fastest real rounds count, and the shortest recording.
fn measure(bench: &Bench, trials: &[Trial], rounds: usize) -> Vec<(f64, f64)> {
    let run = |command: &str| seconds_of(|| _ = bench.tool(&["taskset", "-c", "0,1", "sh", "-c", command]));
    let mut before = f64::MAX;
    let mut after = vec![f64::MAX; trials.len()];
    let mut shortest = (i64::MAX, String::new());
    for _ in 0..rounds {
        bench.collect(&["--", "sh", "-c", &trials[0].before]);
        let recorded = bench.last_run();
        shortest = shortest.min((recorded.manifest().unwrap().tally.elapsed_ns, recorded.id().to_owned()));
        before = before.min(run(&trials[0].before));
        for (trial, fastest) in trials.iter().zip(&mut after) {
            *fastest = fastest.min(run(&trial.after));
        }
    }
    let predict = |trial: &Trial| {
        let flag = if trial.change == "gate" {
            "--without-lock=gate".to_owned()
        } else {
            format!("--faster={}=2", trial.change)
        };
        100.0 * (1.0 - bench.json(&["report", &shortest.1, "what-if", &flag])[0]["gain"].as_f64().unwrap())
    };
    trials.iter().zip(after).map(|(trial, after)| (100.0 * after / before, predict(trial))).collect()
}

fn ranking_speed(bench: &Bench) {
    bench.collect(&["--", &bench.build("switches.c", &[]), "2", "500000", "10000"]);
    let switches = bench.number("select count(*) from waits");
    let [opening, ranking] = ["threads", "what-if"].map(|view| seconds_of(|| _ = bench.run(&["report", "last", view])));
    let rows = bench.number("select count(*) from what_if");
    println!(
        "{switches} switches: `report threads` takes {opening:.1} s, and `report what-if` {ranking:.1} s for {rows} rows"
    );
}

fn main() -> ExitCode {
    let mut words = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    let mut rounds = Some(5);
    if words.first().is_some_and(|word| word == "--rounds") {
        rounds = words.get(1).and_then(|count| count.parse().ok()).filter(|&count| count > 0);
        words.drain(..words.len().min(2));
    }
    let trials = trials();
    let is_known = |word: &String| word == "speed" || trials.iter().any(|trial| trial.case == word);
    let bench = Bench::new().analysing("threading").through(&["taskset", "-c", "0,1"]);
    let Some(rounds) = rounds.filter(|_| words.iter().all(is_known) && bench.is_privileged()) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let is_wanted = |case: &str| words.is_empty() || words.iter().any(|word| word == case);
    bench.build("changes.c", &["-fopenmp"]);
    bench.script("changes.py");
    std::fs::write(bench.path("Makefile"), MAKEFILE).unwrap();
    if trials.iter().any(|trial| trial.case.contains("pigz") && is_wanted(trial.case)) {
        bench.build("twice.c", &["-shared", "-fPIC", "-ldl"]);
        bench.tool(&["sh", "-c", "seq 5000000 >numbers; seq 30000000 | pigz -1 >many.gz"]);
    }
    let mut worst: f64 = 0.0;
    for trials in trials.chunk_by(|a, b| a.before == b.before).filter(|trials| is_wanted(trials[0].case)) {
        for (Trial { case, change, .. }, (real, predicted)) in trials.iter().zip(measure(&bench, trials, rounds)) {
            println!(
                "{case:16} {change:8} really {real:5.1}%, predicted {predicted:5.1}%, {:+.1} points",
                predicted - real
            );
            worst = worst.max((predicted - real).abs());
        }
    }
    if is_wanted("speed") {
        ranking_speed(&bench);
    }
    if worst > 5.0 { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
