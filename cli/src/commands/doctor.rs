//! `fathom doctor`: really collects, finalizes and reports, with each analysis on each engine.
//!
//! Every stage is a process of its own under a time limit, so that nothing can make the check itself hang.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use fathom_collector::{daemon, machine};
use fathom_schemas::api::{DoctorRow, Readiness};
use fathom_schemas::manifest::{Analysis, Engine, KernelTime};
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::printable;
use fathom_store::Results;
use fathom_store::redact::mask_credentials;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{error_in, own_program};
use crate::output::{Printing, tell};
use crate::progress::Progress;

/// No stage runs past this, so that with stopping the daemon the check takes under 30 seconds.
const WHOLE_LIMIT: Duration = Duration::from_secs(26);
const COLLECT_LIMIT: Duration = Duration::from_secs(8);
const REPORT_LIMIT: Duration = Duration::from_secs(4);
const STOP_LIMIT: Duration = Duration::from_secs(2);
const BUNDLED_RUNS: usize = 5;
const REPORT_IT: &str = "Please report it with the file that `fathom doctor --bundle FILE` writes.";
/// The sample's workers spend nearly all their time in two functions, under their roots.
const CHECK: &str = "select (select count(*) from samples where event = 'cpu_time' and thread like 'worker%') as samples, \
    count(*) as named from samples where event = 'cpu_time' and stack_state <> 'cut' \
    and stack_id in (select stack_id from stack_frames where function like '%multiply_by_%')";

/// What only this analysis would have seen of the sample: the rows that say so, and what it means if there are none.
fn own_check(analysis: Analysis) -> (&'static str, &'static str) {
    match analysis {
        Analysis::Hotspots => ("samples", "the sample program gave no samples"),
        Analysis::Snapshot => ("metrics where name = 'cpu_ns' and value > 0", "the sample's CPU time was not counted"),
        Analysis::Threading => {
            ("waits where kind = 'join'", "the sample's main thread was not seen waiting for the others")
        }
        Analysis::Hpc => ("loops where kind <> 'none'", "the sample's loops were not decoded"),
        Analysis::Uarch => ("pipeline", "the sample's functions have no counts"),
        Analysis::MemoryAccess => ("accesses", "the sample's page faults were not seen"),
        Analysis::MemoryConsumption => {
            ("allocations where size >= 1000000", "the sample's matrices were not seen on the heap")
        }
        Analysis::Gpu => ("gpu_ops where duration_ns is not null", "the sample's OpenCL transfer was not seen"),
    }
}

#[derive(Debug, Args)]
pub struct Doctor {
    /// Also write one text file for a bug report: these results, machine facts, and the logs of the last runs
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    printing: Printing,
}

pub struct Examined {
    pub rows: Vec<DoctorRow>,
    /// All that the stages printed and logged.
    transcript: String,
}

/// What keeps a row from being ready.
struct Shortfall(Readiness, String, String);

fn unavailable(message: &str) -> Shortfall {
    let (cause, fix) = message.split_once(". ").unwrap_or((message, REPORT_IT));
    Shortfall(Readiness::Unavailable, cause.to_owned(), fix.to_owned())
}

/// A stage that did not get its full time says nothing about its analysis.
fn out_of_time() -> Shortfall {
    let cause = format!("the check had used up its {WHOLE_LIMIT:?}, as it does on a busy machine");
    Shortfall(Readiness::Unchecked, cause, "Run it again when the machine is less busy.".to_owned())
}

/// A sentence as the end of another.
fn lowered(sentence: &str) -> String {
    let (first, rest) = sentence.split_once(' ').unwrap_or((sentence, ""));
    let is_name = first.chars().skip(1).any(char::is_uppercase) || first == "Fathom";
    format!("{} {rest}", if is_name { first.to_owned() } else { first.to_lowercase() })
}

struct Bench<'a> {
    folder: &'a Path,
    results: Results,
    transcript: String,
    deadline: Instant,
}

impl Bench<'_> {
    /// Runs `fathom` with `arguments`, and returns its standard output.
    fn stage(&mut self, name: &str, limit: Duration, arguments: &[&str]) -> Result<String, Shortfall> {
        let (out, errors, started) = (self.folder.join("out"), self.folder.join("errors"), Instant::now());
        let left = self.deadline.saturating_duration_since(started);
        let (is_hurried, limit) = (left < limit, limit.min(left));
        if limit.is_zero() {
            return Err(out_of_time());
        }
        let run = || -> std::io::Result<_> {
            let mut command = Command::new(own_program());
            command
                .arg("--results")
                .arg(self.results.path())
                .args(arguments)
                .env("FATHOM_LOG", "debug")
                .env_remove("DEBUGINFOD_URLS");
            let mut child = command
                .process_group(0)
                .stdin(Stdio::null())
                .stdout(File::create(&out)?)
                .stderr(File::create(&errors)?)
                .spawn()?;
            while started.elapsed() < limit {
                if let Some(status) = child.try_wait()? {
                    return Ok(Some(status));
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            Ok(None)
        };
        let outcome = run();
        let printed = fs::read_to_string(&errors).unwrap_or_default();
        self.transcript += &format!("$ fathom {} ({:.2?})\n{printed}", arguments.join(" "), started.elapsed());
        match outcome {
            Ok(Some(status)) if status.success() => Ok(fs::read_to_string(&out).unwrap_or_default()),
            Ok(Some(status)) if printed.is_empty() => Err(unavailable(&format!("{name} ended with {status}"))),
            Ok(Some(_)) => Err(unavailable(error_in(&printed))),
            Ok(None) if is_hurried => Err(out_of_time()),
            Ok(None) => Err(unavailable(&format!(
                "{name} did not end within {limit:.0?}. Try again when the machine is less busy. If it recurs: {REPORT_IT}"
            ))),
            Err(cause) => Err(unavailable(&format!("{name} could not be started ({cause})"))),
        }
    }

    fn check(&mut self, analysis: Analysis, engine: Engine) -> Result<(), Shortfall> {
        let sample = crate::embedded::sample(&self.results).map_err(|error| unavailable(&format!("{error:#}")))?;
        let (program, name) = (sample.to_string_lossy(), format!("{}-{}", analysis.name(), engine.name()));
        let mut collect = vec!["collect", analysis.name(), "--quiet", "--name", &name];
        collect.extend(["--engine", engine.name()].into_iter().filter(|_| analysis.has_samples()));
        collect.extend(["--", &program, "--small"]);
        collect.extend((analysis == Analysis::Gpu).then_some("--opencl"));
        let complaint = self.stage("collecting and finalizing", COLLECT_LIMIT, &collect)?;
        let run = self.results.find(&name).map_err(|error| unavailable(&error.to_string()))?;
        self.transcript += &run.log_tail(1 << 20).unwrap_or_default();
        let (own_rows, without_them) = own_check(analysis);
        let query = format!("select * from ({CHECK}) cross join (select count(*) as own from {own_rows})");
        let answer = self.stage("reporting", REPORT_LIMIT, &["sql", "--run", &name, "--format", "json", &query])?;
        let answer: serde_json::Value = serde_json::from_str(&answer).unwrap_or_default();
        let [samples, right, own] = ["samples", "named", "own"].map(|column| answer[0][column].as_u64().unwrap_or(0));
        let manifest = run.manifest().map_err(|error| unavailable(&error.to_string()))?;
        let limited = |cause: &str, fix: &str| Err(Shortfall(Readiness::Limited, cause.to_owned(), fix.to_owned()));
        let shortfall = manifest.tally.diagnostics.first();
        if samples == 0 && analysis.has_samples() {
            Err(unavailable("the sample program gave no samples"))
        } else if right * 2 < samples {
            limited(&format!("only {right} of {samples} samples had the expected names and a whole stack"), REPORT_IT)
        } else if !complaint.is_empty() {
            limited(
                &format!("{complaint}, so only DRM's engines can be watched"),
                "Install your GPU's OpenCL driver, or PoCL.",
            )
        } else if let Some(found) = shortfall {
            limited(&lowered(found.message.trim_end_matches('.')), &found.fix)
        } else if own == 0 {
            limited(without_them, REPORT_IT)
        } else if analysis == Analysis::Threading && !manifest.sampling.has_wakers() {
            let fix = if engine == Engine::Perf { "Run Fathom with sudo." } else { "Use the perf engine, with sudo." };
            limited("who woke whom cannot be seen, so there is no blame and no critical path", fix)
        } else if manifest.sampling.kernel == KernelTime::Unsampled
            && matches!(analysis, Analysis::Hotspots | Analysis::Uarch)
        {
            limited(
                "time in the kernel cannot be sampled with these rights",
                "Run `sudo sysctl kernel.perf_event_paranoid=1`, or run Fathom with sudo.",
            )
        } else if engine == Engine::Ptrace && machine::restricts_attaching() {
            limited(
                "Yama allows launching a program, but not attaching to a running one",
                "Run `sudo sysctl kernel.yama.ptrace_scope=0`.",
            )
        } else {
            Ok(())
        }
    }
}

/// The user's own results folder is only checked for being writable; the runs go into a scratch folder.
pub fn examine(results: &Results, analyses: &[Analysis], say: &dyn Fn(String)) -> Result<Examined> {
    let scratch = tempfile::tempdir()
        .or_else(|_| tempfile::tempdir_in(results.path()))
        .context("set TMPDIR to a writable folder, as the check needs one")?;
    let mut bench = Bench {
        folder: scratch.path(),
        results: Results::new(scratch.path().join("results")),
        transcript: String::new(),
        deadline: Instant::now() + WHOLE_LIMIT,
    };
    let mut rows = Vec::new();
    let engines = |analysis: Analysis| if analysis.has_samples() { &Engine::ALL[..] } else { &[Engine::Counting] };
    for (analysis, &engine) in
        analyses.iter().flat_map(|&analysis| engines(analysis).iter().map(move |engine| (analysis, engine)))
    {
        say(format!("Checking {} on the {} engine", analysis.name(), engine.name()));
        let outcome = results
            .ensure_writable()
            .map_err(|error| unavailable(&error.to_string()))
            .and_then(|()| bench.check(analysis, engine));
        let (status, cause, fix) = outcome.map_or_else(
            |Shortfall(status, cause, fix)| (status, Some(cause), Some(fix)),
            |()| (Readiness::Ready, None, None),
        );
        rows.push(DoctorRow { analysis: analysis.name().to_owned(), engine, status, cause, fix });
    }
    // Its daemon also ends by itself when the folder goes.
    bench.deadline = Instant::now() + STOP_LIMIT;
    let _ = bench.stage("stopping the daemon", STOP_LIMIT, &["daemon", "stop"]);
    Ok(Examined { rows, transcript: bench.transcript })
}

fn verdict(rows: &[DoctorRow]) -> String {
    let section = |status: &Readiness| {
        let describe = |row: &DoctorRow| {
            let details = [("Cause", &row.cause), ("Fix", &row.fix)]
                .map(|(label, text)| text.as_ref().map(|text| format!("        {label}: {}\n", printable(text))));
            format!(
                "    {} on the {} engine\n{}",
                row.analysis,
                row.engine.name(),
                details.into_iter().flatten().collect::<String>()
            )
        };
        let listed: String = rows.iter().filter(|row| row.status == *status).map(describe).collect();
        format!("{}:\n{}", status.label(), if listed.is_empty() { "    nothing\n" } else { &listed })
    };
    let is_shown =
        |status: &&Readiness| **status != Readiness::Unchecked || rows.iter().any(|row| row.status == **status);
    Readiness::ALL.iter().filter(is_shown).map(section).collect()
}

fn bundle(results: &Results, examined: &Examined) -> String {
    let facts: String = machine::settings()
        .into_iter()
        .chain(machine::rights())
        .map(|(name, value)| format!("{name}: {value}\n"))
        .collect();
    let daemon_log = fs::read_to_string(daemon::log_path(results)).unwrap_or_default();
    let mut parts = vec![
        (format!("Fathom {}", env!("CARGO_PKG_VERSION")), verdict(&examined.rows)),
        (
            "Machine".to_owned(),
            format!("{}\n{facts}", serde_json::to_string_pretty(&machine::describe()).unwrap_or_default()),
        ),
        ("Self-check".to_owned(), examined.transcript.clone()),
        ("Daemon's log".to_owned(), daemon_log.lines().map(|line| mask_credentials(line) + "\n").collect()),
    ];
    for run in results.runs().unwrap_or_default().into_iter().rev().take(BUNDLED_RUNS) {
        let run = run.with_redaction(true);
        let manifest = run.manifest().map_or_else(
            |error| error.to_string(),
            |manifest| serde_json::to_string_pretty(&manifest).unwrap_or_default(),
        );
        parts
            .push((format!("Run {}", run.id()), format!("{manifest}\n{}", run.log_tail(u64::MAX).unwrap_or_default())));
    }
    parts.into_iter().map(|(title, text)| format!("===== {title} =====\n{text}\n")).collect()
}

impl Doctor {
    pub fn run(self, results: &Results) -> Result<ExitCode> {
        let progress = Progress::start("Checking");
        let examined = examine(results, Analysis::ALL, &|message| progress.say(message))?;
        drop(progress);
        let rows = examined
            .rows
            .iter()
            .map(|row| row![&row.analysis, row.engine.name(), row.status.name(), row.cause.clone(), row.fix.clone()]);
        self.printing
            .print(&Table::new(&["analysis", "engine", "status", "cause", "fix"], rows), || verdict(&examined.rows))?;
        if let Some(path) = &self.bundle {
            fs::write(path, bundle(results, &examined))
                .with_context(|| format!("choose another --bundle, as {} cannot be written", path.display()))?;
            tell(&format!(
                "Wrote {}. It has the command lines of your last runs, with credentials masked. Read it before you send it.\n",
                path.display()
            ));
        }
        let works = examined.rows.iter().any(|row| {
            row.analysis == Analysis::Hotspots.name() && matches!(row.status, Readiness::Ready | Readiness::Limited)
        });
        Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
