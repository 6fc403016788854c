//! The commands that manage runs: `list`, `rm`, `control` and `finalize`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use chrono::{DateTime, Local, SecondsFormat};
use clap::{Args, ValueEnum};
use fathom_collector::{daemon, debug_search_from_environment, finalize};
use fathom_schemas::api::RunEntry;
use fathom_schemas::daemon::Control;
use fathom_schemas::manifest::Status;
use fathom_schemas::row;
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::clip;
use fathom_schemas::units::{bytes, count, seconds};
use fathom_store::Results;

use super::recover_all;
use crate::output::{Format, Printing, columns, complain, tell};
use crate::progress::Progress;
use crate::provenance::Matching;

const LIST_COLUMNS: [&str; 14] = [
    "run",
    "name",
    "analysis",
    "engine",
    "status",
    "started_at",
    "elapsed_ns",
    "exit_code",
    "size_bytes",
    "command",
    "uuid",
    "problem",
    "git_commit",
    "labels",
];

pub fn exact_time(unix_ns: i64) -> String {
    DateTime::from_timestamp_nanos(unix_ns).to_rfc3339_opts(SecondsFormat::Millis, true)
}

pub fn local_time(unix_ns: i64) -> String {
    DateTime::from_timestamp_nanos(unix_ns).with_timezone(&Local).format("%Y-%m-%d %H:%M:%S").to_string()
}

fn status(run: &RunEntry) -> &'static str {
    run.facts.as_ref().map_or("unreadable", |facts| facts.status.name())
}

fn exact_row(run: &RunEntry) -> Vec<Value> {
    let facts = run.facts.as_ref();
    row![
        &run.id,
        facts.and_then(|facts| facts.name.clone()),
        facts.map(|facts| facts.analysis.name()),
        facts.map(|facts| facts.engine.name()),
        status(run),
        facts.and_then(|facts| facts.started_unix_ns).map(exact_time),
        facts.and_then(|facts| facts.elapsed_ns),
        facts.and_then(|facts| facts.exit_code),
        run.size_bytes,
        facts.map(|facts| &facts.command),
        facts.map(|facts| &facts.uuid),
        run.problem.clone(),
        facts.and_then(|facts| facts.provenance.git_commit.clone()),
        facts.map(|facts| facts.provenance.labels_text()),
    ]
}

fn cells(run: &RunEntry) -> Vec<String> {
    let [name, started, elapsed, labels, command] = run.facts.as_ref().map_or_else(Default::default, |facts| {
        [
            facts.name.clone().unwrap_or_default(),
            facts.started_unix_ns.map(local_time).unwrap_or_default(),
            facts.elapsed_ns.map(seconds).unwrap_or_default(),
            clip(&facts.provenance.labels_text(), 60).into_owned(),
            clip(&facts.command, 70).into_owned(),
        ]
    });
    vec![run.id.clone(), name, status(run).to_owned(), started, elapsed, bytes(run.size_bytes), labels, command]
}

#[derive(Debug, Args)]
pub struct List {
    #[command(flatten)]
    matching: Matching,
    #[command(flatten)]
    printing: Printing,
}

impl List {
    pub fn run(self, results: &Results) -> Result<()> {
        let mut runs = fathom_backend::list(results)?;
        if runs.iter().any(|run| status(run) == Status::Recovered.name()) {
            recover_all(results);
            runs = fathom_backend::list(results)?;
        }
        runs.iter().filter_map(|run| run.problem.as_ref()).for_each(|problem| complain("warning", problem));
        if runs.is_empty() && self.printing.format == Format::Text {
            let first_step = match results.ensure_local() {
                Ok(()) if results.path().join("runs").is_dir() => {
                    format!("--results file://{}", results.path().display())
                }
                Ok(()) => "fathom demo".to_owned(),
                Err(_) => "fathom push".to_owned(),
            };
            tell(&format!("There are no runs in {}. Try `{first_step}`.\n", results.address().display()));
            return Ok(());
        }
        let wanted = &self.matching.labels;
        runs.retain(|run| {
            wanted.is_empty() || run.facts.as_ref().is_some_and(|facts| facts.provenance.has_all(wanted))
        });
        let headings = ["Run", "Name", "Status", "Started", ">Elapsed", ">Size", "Labels", "Command"];
        let table = Table::new(&LIST_COLUMNS, runs.iter().map(exact_row));
        Ok(self.printing.print(&table, || columns(&headings, runs.iter().map(cells)))?)
    }
}

#[derive(Debug, Args)]
pub struct Remove {
    /// Ids such as r000hs, names, paths, or `last`
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
}

impl Remove {
    /// All are found first, so that a mistyped one deletes none.
    pub fn run(self, results: &Results) -> Result<()> {
        let runs = self.runs.iter().map(|name| results.find_or_open(name)).collect::<Result<Vec<_>, _>>()?;
        for run in runs.iter().filter(|run| run.path().exists()) {
            run.remove()?;
            tell(&format!("Removed {}.\n", run.id()));
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Action {
    /// Take no samples until `resume`
    Pause,
    /// Take samples again
    Resume,
    /// Put a mark on the timeline
    Mark,
    /// End the recording and save the run. The target goes on
    Stop,
}

#[derive(Debug, Args)]
pub struct Steer {
    /// An id such as r000hs, a name, a path, or `last`
    run: String,
    action: Action,
    /// The label of a mark
    #[arg(default_value = "Mark")]
    label: String,
}

impl Steer {
    pub fn run(self, results: &Results) -> Result<()> {
        let run = results.find_or_open(&self.run)?;
        let (control, done) = match self.action {
            Action::Pause => (Control::Pause, "Paused"),
            Action::Resume => (Control::Resume, "Resumed"),
            Action::Mark => (Control::Mark { label: self.label }, "Marked"),
            Action::Stop => (Control::Stop, "Saved"),
        };
        let progress = Progress::start(&format!("Waiting for {}", run.id()));
        daemon::control(&run, &control)?;
        drop(progress);
        tell(&format!("{done} {}.\n", run.id()));
        Ok(())
    }
}

#[derive(Debug, Args)]
pub struct Finalize {
    /// An id such as r000hs, a name, a path, or `last`
    run: String,
    /// Also look for binaries and debug files in this folder and below it. Repeatable
    #[arg(long, value_name = "DIR")]
    search_dir: Vec<PathBuf>,
}

impl Finalize {
    pub fn run(self, results: &Results) -> Result<()> {
        let run = results.find_or_open(&self.run)?;
        for folder in &self.search_dir {
            ensure!(folder.is_dir(), "there is no folder {}. Check the path after --search-dir", folder.display());
        }
        let progress = Progress::start(&format!("Naming the frames of {}", run.id()));
        let renamed = finalize::rename(&run, &debug_search_from_environment(&self.search_dir))?;
        drop(progress);
        renamed.problems.iter().for_each(|problem| complain("warning", problem));
        let [improved, all, unnamed] =
            [renamed.improved, renamed.locations, renamed.unnamed].map(|number| count(number as i64));
        tell(&format!("{}: {improved} of {all} addresses gained names or lines; {unnamed} have no name.\n", run.id()));
        Ok(())
    }
}
