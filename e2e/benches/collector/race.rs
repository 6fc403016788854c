//! Slowdown, time to printed hotspots, memory and result size, at 1 kHz with full stacks.

use std::time::{Duration, Instant, UNIX_EPOCH};

use fathom_e2e::{Bench, Running, has_perf_events, has_tool};

/// A report that takes longer is not run again.
const REPORT_PATIENCE: Duration = Duration::from_secs(20);
const PERF_RECORD: &str = "perf record -q -N -o perf.data -e cpu-clock -F 1000 --call-graph dwarf,32000 --";
const SAMPLY_RECORD: &str = "samply record --save-only --unstable-presymbolicate -o samply.json.gz --";

#[derive(Clone, Copy, PartialEq)]
enum Profiler {
    Alone,
    Fathom(&'static str),
    Perf,
    Samply,
}

struct Lane {
    profiler: Profiler,
    bench: Bench,
    work_seconds: Vec<f64>,
    /// From the target's end to named hotspots. It stays short if a report overran.
    waits: Vec<f64>,
}

impl Lane {
    fn lap(&mut self, script: &str) {
        let fathom = self.bench.binary().display();
        let prefix = match self.profiler {
            Profiler::Alone => String::new(),
            Profiler::Fathom(engine) => format!("{fathom} collect hotspots --engine {engine} --"),
            Profiler::Perf => PERF_RECORD.to_owned(),
            Profiler::Samply => SAMPLY_RECORD.to_owned(),
        };
        let line = format!("exec {prefix} sh -c 'date +%s.%N; {script}; date +%s.%N'");
        // No polling here: it would take time from the target, and blur the end.
        let output = self.bench.command("sh").args(["-c", &line]).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        let is_reported = self.profiler != Profiler::Perf || (self.has_every_wait() && self.perf_report());
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let times: Vec<f64> = String::from_utf8_lossy(&output.stdout).lines().flat_map(str::parse).collect();
        self.work_seconds.push(times[1] - times[0]);
        self.waits.extend(is_reported.then_some(now - times[1]));
    }

    fn has_every_wait(&self) -> bool {
        self.waits.len() == self.work_seconds.len()
    }

    fn perf_report(&self) -> bool {
        let (report, started) =
            (Running::start(self.bench.command("perf").args(["report", "--stdio"])), Instant::now());
        while report.exit_code().is_none() && started.elapsed() < REPORT_PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
        report.exit_code().is_some()
    }

    fn print(&self, alone: &[f64]) {
        let size = |file| self.bench.path(file).metadata().map_or(0, |found| found.len());
        let (name, bytes, own) = match self.profiler {
            Profiler::Alone => return,
            Profiler::Perf => ("perf".to_owned(), size("perf.data"), String::new()),
            Profiler::Samply => {
                ("samply".to_owned(), size("samply.json.gz") + size("samply.json.syms.json"), String::new())
            }
            Profiler::Fathom(engine) => {
                let run = self.bench.last_run();
                let tally = run.manifest().unwrap().tally;
                let cpu = 100.0 * tally.collector_cpu_ns as f64 / tally.elapsed_ns as f64;
                let own = format!(", peak {} MB, {cpu:.1}% of a core", tally.collector_peak_bytes / 1_000_000);
                (format!("fathom {engine}"), run.size_bytes(), own)
            }
        };
        let slowdowns = self.work_seconds.iter().zip(alone).map(|(with, alone)| 100.0 * (with / alone - 1.0));
        let [low, slowdown, high] = quartiles(slowdowns.collect());
        let wait = match self.has_every_wait() {
            true => format!("{:.3} s (first {:.3})", quartiles(self.waits.clone())[1], self.waits[0]),
            false => format!("over {REPORT_PATIENCE:?}"),
        };
        println!(
            "  {name:13} slowdown {slowdown:4.1}% ({low:.1} to {high:.1}), to hotspots {wait}, {} kB{own}",
            bytes / 1000
        );
    }
}

pub fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

pub struct Contender {
    pub name: &'static str,
    /// The words of its command, up to the target's.
    pub prefix: String,
}

/// Only the slowdown. The fastest rounds are compared too, as a shared machine's noise only ever adds time.
pub fn slowdowns(title: &str, bench: &Bench, script: &str, field: &[Contender], rounds: usize) {
    let lap = |prefix: &str| {
        let line = format!("exec {prefix} sh -c 'date +%s.%N; {script}; date +%s.%N'");
        let printed = bench.command("sh").args(["-c", &line]).output().unwrap().stdout;
        let times: Vec<f64> = String::from_utf8_lossy(&printed).lines().flat_map(str::parse).collect();
        times[1] - times[0]
    };
    compare(title, lap, field, rounds);
}

/// `lap` gives the seconds that the target takes behind a prefix.
pub fn compare(title: &str, lap: impl Fn(&str) -> f64, field: &[Contender], rounds: usize) {
    let prefixes = || std::iter::once("").chain(field.iter().map(|contender| contender.prefix.as_str()));
    let laps: Vec<Vec<f64>> = (0..rounds).map(|_| prefixes().map(&lap).collect()).collect();
    let fastest = |lane: usize| laps.iter().map(|lap| lap[lane]).fold(f64::MAX, f64::min);
    println!("{title}: {:.2} s alone; medians and quartiles of {rounds} rounds", fastest(0));
    for (lane, Contender { name, .. }) in (1..).zip(field) {
        let [low, slowdown, high] = quartiles(laps.iter().map(|lap| 100.0 * (lap[lane] / lap[0] - 1.0)).collect());
        println!(
            "  {name:13} slowdown {slowdown:4.1}% ({low:.1} to {high:.1}), of the fastest rounds {:.1}%",
            100.0 * (fastest(lane) / fastest(0) - 1.0)
        );
    }
}

/// The profilers take turns, so that a drift in the machine's speed hits them alike.
pub fn run(title: &str, script: &str, rounds: usize) {
    let samply_runs = || Bench::new().start(&["sh", "-c", &format!("{SAMPLY_RECORD} true")]).wait().code == 0;
    let field = [
        (Profiler::Alone, true),
        (Profiler::Fathom("perf"), has_perf_events()),
        (Profiler::Samply, has_tool("samply") && samply_runs()),
        (Profiler::Fathom("ptrace"), true),
        (Profiler::Perf, has_tool("perf") && has_perf_events()),
    ];
    let lane = |(profiler, _)| Lane { profiler, bench: Bench::new(), work_seconds: Vec::new(), waits: Vec::new() };
    let mut lanes: Vec<Lane> = field.into_iter().filter(|(_, works)| *works).map(lane).collect();
    for _ in 0..rounds {
        lanes.iter_mut().for_each(|lane| lane.lap(script));
    }
    let alone = &lanes[0].work_seconds;
    println!("{title}: {:.2} s alone; medians and quartiles of {rounds} rounds", quartiles(alone.clone())[1]);
    lanes.iter().for_each(|lane| lane.print(alone));
}
