//! Hotspots beside perf and samply: slowdown, time to printed hotspots, memory and result size, at 1 kHz with full stacks.

use std::time::{Duration, Instant, UNIX_EPOCH};

use fathom_e2e::{Bench, Running, has_perf_events, has_tool};

use crate::slowdown::{Quartiles, ScriptTimes};

/// A report that takes longer is not run again.
const REPORT_TIMEOUT: Duration = Duration::from_secs(20);
const PERF_RECORD: &str = "perf record -q -N -o perf.data -e cpu-clock -F 1000 --call-graph dwarf,32000 --";
const SAMPLY_RECORD: &str = "samply record --save-only --unstable-presymbolicate -o samply.json.gz --";

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    /// With this engine.
    Fathom(&'static str),
    Perf,
    Samply,
}

/// One tool's results over the rounds.
struct Series {
    tool: Tool,
    bench: Bench,
    target_seconds: Vec<f64>,
    /// From the target's end to symbolized hotspots. It has no more entries once a report has timed out.
    report_seconds: Vec<f64>,
}

fn run_script(bench: &Bench, prefix: &str, script: &str) -> ScriptTimes {
    let line = format!("exec {prefix} sh -c '{}'", ScriptTimes::instrument(script));
    // `output` blocks. Polling would take CPU time from the target, and notice its end late.
    let output = bench.command("sh").args(["-c", &line]).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    ScriptTimes::parse(&output.stdout)
}

impl Series {
    fn new(tool: Tool) -> Series {
        Series { tool, bench: Bench::new(), target_seconds: Vec::new(), report_seconds: Vec::new() }
    }

    fn measure(&mut self, script: &str) {
        let prefix = match self.tool {
            Tool::Fathom(engine) => format!("{} collect hotspots --engine {engine} --", self.bench.binary().display()),
            Tool::Perf => PERF_RECORD.to_owned(),
            Tool::Samply => SAMPLY_RECORD.to_owned(),
        };
        let times = run_script(&self.bench, &prefix, script);
        // Only perf needs a second command to symbolize.
        let is_reported = self.tool != Tool::Perf || (self.has_every_report() && self.perf_report());
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        self.target_seconds.push(times.seconds());
        if is_reported {
            self.report_seconds.push(now - times.end);
        }
    }

    fn has_every_report(&self) -> bool {
        self.report_seconds.len() == self.target_seconds.len()
    }

    /// Returns whether it ended in time.
    fn perf_report(&self) -> bool {
        let report = Running::start(self.bench.command("perf").args(["report", "--stdio"]));
        let started = Instant::now();
        while report.exit_code().is_none() && started.elapsed() < REPORT_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        report.exit_code().is_some()
    }

    fn result_bytes(&self) -> u64 {
        let size = |file| self.bench.path(file).metadata().map_or(0, |metadata| metadata.len());
        match self.tool {
            Tool::Fathom(_) => self.bench.last_run().size_bytes(),
            Tool::Perf => size("perf.data"),
            Tool::Samply => size("samply.json.gz") + size("samply.json.syms.json"),
        }
    }

    fn print(&self, baseline_seconds: &[f64]) {
        let name = match self.tool {
            Tool::Fathom(engine) => format!("fathom {engine}"),
            Tool::Perf => "perf".to_owned(),
            Tool::Samply => "samply".to_owned(),
        };
        let Quartiles { lower, median, upper } = Quartiles::of_slowdown(&self.target_seconds, baseline_seconds);
        let report_time = if self.has_every_report() {
            format!("{:.3} s (first {:.3})", Quartiles::of(self.report_seconds.clone()).median, self.report_seconds[0])
        } else {
            format!("over {REPORT_TIMEOUT:?}")
        };
        let kilobytes = self.result_bytes() / 1000;
        print!(
            "  {name:13} slowdown {median:4.1}% ({lower:.1} to {upper:.1}), to hotspots {report_time}, {kilobytes} kB"
        );
        if let Tool::Fathom(_) = self.tool {
            let tally = self.bench.last_run().manifest().unwrap().tally;
            let cpu_percent = 100.0 * tally.collector_cpu_ns as f64 / tally.elapsed_ns as f64;
            print!(", peak {} MB, {cpu_percent:.1}% of a core", tally.collector_peak_bytes / 1_000_000);
        }
        println!();
    }
}

fn is_available(tool: Tool) -> bool {
    match tool {
        Tool::Fathom(engine) => engine != "perf" || has_perf_events(),
        Tool::Perf => has_tool("perf") && has_perf_events(),
        Tool::Samply => {
            let bench = Bench::new();
            has_tool("samply") && bench.start(&["sh", "-c", &format!("{SAMPLY_RECORD} true")]).wait().code == 0
        }
    }
}

/// The tools alternate within each round, so that a drift in the machine's speed affects them alike.
pub fn run(title: &str, script: &str, rounds: usize) {
    let tools = [Tool::Fathom("perf"), Tool::Samply, Tool::Fathom("ptrace"), Tool::Perf];
    let mut all_series: Vec<Series> = tools.into_iter().filter(|&tool| is_available(tool)).map(Series::new).collect();
    let baseline_bench = Bench::new();
    let mut baseline_seconds = Vec::new();
    for _ in 0..rounds {
        baseline_seconds.push(run_script(&baseline_bench, "", script).seconds());
        for series in &mut all_series {
            series.measure(script);
        }
    }
    let median = Quartiles::of(baseline_seconds.clone()).median;
    println!("{title}: {median:.2} s alone; medians and quartiles of {rounds} rounds");
    for series in &all_series {
        series.print(&baseline_seconds);
    }
}
