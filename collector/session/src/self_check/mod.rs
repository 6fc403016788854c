//! The self-check: records a sample program with each analysis on each engine, and queries the run.
//!
//! Every stage is a child process with a time limit, so that nothing can make the check itself hang.

mod bug_report;
mod expectations;
mod problem;
mod stages;

use std::time::Duration;

use fathom_core::Error;
use fathom_schemas::api::{DoctorRow, Readiness};
use fathom_schemas::daemon::Failure;
use fathom_schemas::manifest::{Analysis, Engine};
use fathom_store::Results;

pub use bug_report::bug_report;
use expectations::Observations;
use problem::Problem;
use stages::StageRunner;

use crate::install::SampleProgram;

/// No stage runs past this, so that with stopping the daemon the check takes under 30 seconds.
const TOTAL_LIMIT: Duration = Duration::from_secs(26);
const COLLECT_LIMIT: Duration = Duration::from_secs(8);
const QUERY_LIMIT: Duration = Duration::from_secs(4);
const STOP_LIMIT: Duration = Duration::from_secs(2);
/// How much of each run's log goes into the transcript.
const MAX_LOG_BYTES: u64 = 1 << 20;

pub struct Report {
    /// One for each analysis and engine.
    pub rows: Vec<DoctorRow>,
    /// All that the stages printed and logged.
    transcript: String,
}

impl Report {
    /// Whether the hotspots analysis works on some engine.
    pub fn can_profile(&self) -> bool {
        let works = |row: &DoctorRow| matches!(row.status, Readiness::Ready | Readiness::Limited);
        self.rows.iter().any(|row| row.analysis == Analysis::Hotspots.name() && works(row))
    }
}

/// Runs the self-check, and calls `on_check` before each analysis and engine.
///
/// `results` is only checked for being writable. The runs go into a temporary folder.
pub fn run(
    results: &Results,
    analyses: &[Analysis],
    sample: &SampleProgram,
    on_check: impl Fn(Analysis, Engine),
) -> Result<Report, Error> {
    let scratch = tempfile::tempdir().or_else(|_| tempfile::tempdir_in(results.path())).map_err(|cause| {
        Error::Failed(Failure::without_fix(format!("set TMPDIR to a writable folder, as the check needs one: {cause}")))
    })?;
    let mut stages = StageRunner::new(scratch.path(), TOTAL_LIMIT);
    let mut rows = Vec::new();
    for &analysis in analyses {
        for &engine in engines_of(analysis) {
            on_check(analysis, engine);
            let outcome = match results.ensure_writable() {
                Ok(()) => check(&mut stages, sample, analysis, engine),
                Err(error) => Err(error.into()),
            };
            rows.push(to_row(analysis, engine, outcome));
        }
    }
    // If this fails, the daemon still exits when its folder is removed.
    stages.set_time_left(STOP_LIMIT);
    let _ = stages.run("stopping the daemon", STOP_LIMIT, &["daemon", "stop"]);
    Ok(Report { rows, transcript: stages.transcript })
}

fn engines_of(analysis: Analysis) -> &'static [Engine] {
    if analysis.has_samples() { &Engine::ALL[..] } else { &[Engine::Counting] }
}

fn to_row(analysis: Analysis, engine: Engine, outcome: Result<(), Problem>) -> DoctorRow {
    let analysis = analysis.name().to_owned();
    match outcome {
        Ok(()) => DoctorRow { analysis, engine, status: Readiness::Ready, cause: None, fix: None },
        Err(Problem { status, cause, fix }) => {
            DoctorRow { analysis, engine, status, cause: Some(cause), fix: Some(fix) }
        }
    }
}

fn check(stages: &mut StageRunner, sample: &SampleProgram, analysis: Analysis, engine: Engine) -> Result<(), Problem> {
    let program = sample.install(&stages.results)?;
    let program = program.to_string_lossy();
    let run_name = format!("{}-{}", analysis.name(), engine.name());

    let mut collect = vec!["collect", analysis.name(), "--quiet", "--name", &run_name];
    if analysis.has_samples() {
        collect.extend(["--engine", engine.name()]);
    }
    collect.extend(["--", &program, "--small"]);
    if analysis == Analysis::Gpu {
        collect.push("--opencl");
    }
    if analysis == Analysis::Io {
        collect.push("--read");
    }
    let sample_output = stages.run("collecting and finalizing", COLLECT_LIMIT, &collect)?;
    let run = stages.results.find(&run_name)?;
    stages.transcript += &run.log_text(MAX_LOG_BYTES).unwrap_or_default();

    let query = expectations::query(analysis);
    let answer = stages.run("reporting", QUERY_LIMIT, &["sql", "--run", &run_name, "--format", "json", &query])?;
    let observations = Observations {
        counts: expectations::parse_counts(&answer),
        opencl_error: sample_output,
        manifest: run.manifest()?,
    };
    observations.judge(analysis, engine)
}
