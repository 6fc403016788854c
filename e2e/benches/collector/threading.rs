//! The slowdown of the threading analysis at each privilege level, beside perf with a stack at every switch.

use std::time::Instant;

use fathom_e2e::{Bench, has_tool};

use crate::slowdown::{Quartiles, ScriptTimes};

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
/// About how long a round takes without a profiler.
const SECONDS: f64 = 1.5;

/// One run of the workload, by its own account.
struct Round {
    seconds: f64,
    switches: f64,
}

impl Round {
    fn measure(bench: &Bench, prefix: &[&str], arguments: &str) -> Round {
        let script = ScriptTimes::instrument(&format!("./switches {arguments}"));
        let words = [prefix, &["sh", "-c", &script]].concat();
        let stdout = bench.command(words[0]).args(&words[1..]).output().unwrap().stdout;
        let text = String::from_utf8_lossy(&stdout);
        let switches = text.lines().find_map(|line| line.strip_prefix("switched ")).unwrap();
        Round { seconds: ScriptTimes::parse(&stdout).seconds(), switches: switches.parse().unwrap() }
    }

    fn switch_rate(&self) -> f64 {
        self.switches / self.seconds
    }
}

#[derive(Clone, Copy)]
enum Tool {
    None,
    Fathom,
    Perf,
}

/// One tool's results over the rounds.
struct Series {
    tool: Tool,
    bench: Bench,
    rounds: Vec<Round>,
}

impl Series {
    fn new(tool: Tool, bench: Bench) -> Series {
        bench.build("switches.c", &[]);
        Series { tool, bench, rounds: Vec::new() }
    }

    fn measure(&mut self, arguments: &str) {
        let fathom = [self.bench.binary().to_str().unwrap(), "collect", "threading", "--quiet", "--"];
        let prefix: &[&str] = match self.tool {
            Tool::None => &[],
            Tool::Fathom => &fathom,
            Tool::Perf => &PERF,
        };
        self.rounds.push(Round::measure(&self.bench, prefix, arguments));
    }

    fn seconds(&self) -> Vec<f64> {
        self.rounds.iter().map(|round| round.seconds).collect()
    }

    fn print(&self, baseline: &Series) {
        let (name, details) = match self.tool {
            Tool::None => return,
            Tool::Fathom => {
                let manifest = self.bench.last_run().manifest().unwrap();
                (format!("fathom, {:?}", manifest.sampling.waits.unwrap()).to_lowercase(), self.fathom_details())
            }
            Tool::Perf => {
                let bytes = self.bench.path("perf.data").metadata().unwrap().len();
                ("perf".to_owned(), format!("{} kB", bytes / 1000))
            }
        };
        let Quartiles { lower, median, upper } = Quartiles::of_slowdown(&self.seconds(), &baseline.seconds());
        println!("  {name:17} slowdown {median:5.1}% ({lower:.1} to {upper:.1}), {details}");
    }

    /// The size and completeness of the last round's run.
    fn fathom_details(&self) -> String {
        let run = self.bench.last_run();
        let counted = self.bench.number("select sum(count) from waits") as f64;
        let counted_percent = 100.0 * counted / self.rounds.last().unwrap().switches;
        let seen_percent = self.bench.number(
            "select 100 * sum(case when evidence = 'seen' then 1 else 0 end) / count(*) \
             from waits where kind <> 'preempted'",
        );
        format!(
            "{} kB, {counted_percent:.1}% of the kernel's switches counted, \
             {seen_percent}% of blocked waits with their own stack, {} records lost",
            run.size_bytes() / 1000,
            run.manifest().unwrap().tally.lost_samples
        )
    }
}

/// Finds the workload's arguments for about `rate` switches a second, with every core busy.
fn calibrate(bench: &Bench, rate: f64) -> String {
    let pairs = std::thread::available_parallelism().unwrap().get().min(32);
    // A first run with 5e8 steps of work a pair gives the machine's speed.
    let started = Instant::now();
    Round::measure(bench, &[], &format!("{pairs} 100 5000000"));
    let mut steps_per_switch = 5e8 / started.elapsed().as_secs_f64() * pairs as f64 / rate;
    let arguments = |steps: f64| format!("{pairs} {:.0} {steps:.0}", rate * SECONDS / pairs as f64);
    for _ in 0..4 {
        steps_per_switch *= Round::measure(bench, &[], &arguments(steps_per_switch)).switch_rate() / rate;
    }
    arguments(steps_per_switch)
}

pub fn run(rate: f64, rounds: usize) {
    let mut baseline = Series::new(Tool::None, Bench::new());
    let mut profiled: Vec<Series> =
        Bench::each_privilege_level().map(|bench| Series::new(Tool::Fathom, bench)).collect();
    if has_tool("perf") {
        profiled.push(Series::new(Tool::Perf, Bench::new()));
    }
    let arguments = calibrate(&baseline.bench, rate);
    for _ in 0..rounds {
        baseline.measure(&arguments);
        for series in &mut profiled {
            series.measure(&arguments);
        }
    }
    let reached_rate = Quartiles::of(baseline.rounds.iter().map(Round::switch_rate)).median;
    println!("{reached_rate:.0} switches a second; medians and quartiles of {rounds} rounds");
    for series in &profiled {
        series.print(&baseline);
    }
}
