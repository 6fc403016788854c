//! The slowdown of a Python program at 1 kHz with mixed stacks, beside py-spy.

use fathom_e2e::{Bench, has_perf_events, has_tool, python};

use crate::race::{Contender, slowdowns};

pub fn run(rounds: usize) {
    let (Some(python), bench) = (python("python3"), Bench::new()) else { return };
    let fathom = |engine| format!("{} collect hotspots --quiet --engine {engine} --", bench.binary().display());
    let spy = "py-spy record --native --subprocesses --rate 1000 --format raw --output spy --";
    let field = [
        has_perf_events().then(|| Contender { name: "fathom perf", prefix: fathom("perf") }),
        Some(Contender { name: "fathom ptrace", prefix: fathom("ptrace") }),
        has_tool("py-spy").then(|| Contender { name: "py-spy", prefix: spy.to_owned() }),
    ];
    let script = format!("{python} {} batch", bench.script("scripted.py"));
    slowdowns("A Python loop", &bench, &script, &Vec::from_iter(field.into_iter().flatten()), rounds);
}
