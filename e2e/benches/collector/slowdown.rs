//! Measures how much profilers slow a target down.
//!
//! The profilers alternate within each round, so that a drift in the machine's speed affects them alike.

use fathom_e2e::Bench;

pub struct Quartiles {
    pub lower: f64,
    pub median: f64,
    pub upper: f64,
}

impl Quartiles {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Quartiles {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let quartile = |number: usize| values[values.len() * number / 4];
        Quartiles { lower: quartile(1), median: quartile(2), upper: quartile(3) }
    }

    /// Of the slowdown in percent, where each round is compared with the same round without a profiler.
    pub fn of_slowdown(profiled_seconds: &[f64], baseline_seconds: &[f64]) -> Quartiles {
        let rounds = profiled_seconds.iter().zip(baseline_seconds);
        Quartiles::of(rounds.map(|(&profiled, &baseline)| slowdown_percent(profiled, baseline)))
    }
}

fn slowdown_percent(profiled_seconds: f64, baseline_seconds: f64) -> f64 {
    100.0 * (profiled_seconds / baseline_seconds - 1.0)
}

/// When a script began and ended by its own clock, in seconds since the epoch. A profiler's start-up is not in it.
pub struct ScriptTimes {
    pub start: f64,
    pub end: f64,
}

impl ScriptTimes {
    /// Makes a shell script print the times that [`parse`](Self::parse) reads.
    pub fn instrument(script: &str) -> String {
        format!("date +%s.%N; {script}; date +%s.%N")
    }

    /// The same for the text of a Python script.
    pub fn instrument_python(script: &str) -> String {
        format!("import time\nprint(time.time())\n{script}\nprint(time.time())\n")
    }

    pub fn parse(stdout: &[u8]) -> ScriptTimes {
        let stdout = String::from_utf8_lossy(stdout);
        let mut times = stdout.lines().flat_map(str::parse);
        ScriptTimes { start: times.next().unwrap(), end: times.next().unwrap() }
    }

    pub fn seconds(&self) -> f64 {
        self.end - self.start
    }
}

pub struct Profiler {
    pub name: &'static str,
    /// Its command line, up to the target's.
    pub prefix: String,
}

impl Profiler {
    /// `options` begin with the analysis.
    pub fn fathom(bench: &Bench, name: &'static str, options: &str) -> Profiler {
        Profiler { name, prefix: format!("{} collect {options} --quiet --", bench.binary().display()) }
    }
}

/// Prints the slowdown of a shell script under each profiler.
pub fn compare_on_script(title: &str, bench: &Bench, script: &str, profilers: &[Profiler], rounds: usize) {
    let measure = |prefix: &str| {
        let line = format!("exec {prefix} sh -c '{}'", ScriptTimes::instrument(script));
        let output = bench.command("sh").args(["-c", &line]).output().unwrap();
        ScriptTimes::parse(&output.stdout).seconds()
    };
    compare(title, measure, profilers, rounds);
}

/// `measure` returns the seconds that the target takes behind a prefix.
///
/// The fastest rounds are compared too, as a shared machine's noise only ever adds time.
pub fn compare(title: &str, measure: impl Fn(&str) -> f64, profilers: &[Profiler], rounds: usize) {
    let mut baseline = Vec::new();
    let mut profiled = vec![Vec::new(); profilers.len()];
    for _ in 0..rounds {
        baseline.push(measure(""));
        for (profiler, seconds) in profilers.iter().zip(&mut profiled) {
            seconds.push(measure(&profiler.prefix));
        }
    }
    let fastest = |seconds: &[f64]| seconds.iter().copied().fold(f64::MAX, f64::min);
    println!("{title}: {:.2} s alone; medians and quartiles of {rounds} rounds", fastest(&baseline));
    for (Profiler { name, .. }, seconds) in profilers.iter().zip(&profiled) {
        let Quartiles { lower, median, upper } = Quartiles::of_slowdown(seconds, &baseline);
        let of_fastest = slowdown_percent(fastest(seconds), fastest(&baseline));
        println!(
            "  {name:13} slowdown {median:4.1}% ({lower:.1} to {upper:.1}), of the fastest rounds {of_fastest:.1}%"
        );
    }
}
