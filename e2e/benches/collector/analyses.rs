//! The slowdown of a snapshot beside `perf stat`, and of heap sampling beside heaptrack.

use fathom_e2e::{Bench, has_perf_events, has_tool};

use crate::race::{Contender, slowdowns};

fn fathom(bench: &Bench, name: &'static str, words: &str) -> Contender {
    Contender { name, prefix: format!("{} collect {words} --quiet --", bench.binary().display()) }
}

pub fn snapshot(title: &str, script: &str, rounds: usize) {
    let bench = Bench::new();
    let perf = has_tool("perf").then(|| Contender { name: "perf stat", prefix: "perf stat --".to_owned() });
    let field = Vec::from_iter(std::iter::once(fathom(&bench, "fathom", "snapshot")).chain(perf));
    slowdowns(&format!("Snapshot: {title}"), &bench, script, &field, rounds);
}

/// heaptrack does not follow a shell's child, so it is given the program itself.
pub fn heap(rounds: usize) {
    let bench = Bench::new();
    let script = format!("{} 2000000", bench.build("allocating.cpp", &[]));
    let field = [
        has_perf_events().then(|| fathom(&bench, "fathom perf", "memory-consumption --engine perf")),
        Some(fathom(&bench, "fathom ptrace", "memory-consumption --engine ptrace")),
        has_tool("heaptrack").then(|| Contender { name: "heaptrack", prefix: "heaptrack -o heap".to_owned() }),
    ];
    let lap = |prefix: &str| {
        let printed = bench.command("sh").args(["-c", &format!("exec {prefix} {script}")]).output().unwrap().stdout;
        let printed = String::from_utf8_lossy(&printed).into_owned();
        printed.lines().find_map(|line| line.strip_prefix("seconds ")?.parse().ok()).unwrap()
    };
    crate::race::compare("Two million allocations", lap, &Vec::from_iter(field.into_iter().flatten()), rounds);
}
