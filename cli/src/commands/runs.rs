//! The commands that manage runs: `list`, `rm`, `control` and `finalize`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use chrono::{DateTime, Local, SecondsFormat};
use clap::{Args, ValueEnum};
use fathom_collector::{daemon, debug_search_from_environment, finalize};
use fathom_schemas::api::RunEntry;
use fathom_schemas::daemon::Control;
use fathom_schemas::manifest::Manifest;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::clip;
use fathom_schemas::units::{bytes, count, seconds};
use fathom_store::Results;

use super::recover_all;
use crate::output::{Format, Printing, columns, complain, tell};
use crate::progress::Progress;

#[derive(Debug, Args)]
pub struct List {
    #[command(flatten)]
    printing: Printing,
}

impl List {
    pub fn run(self, results: &Results) -> Result<()> {
        recover_all(results);
        let runs = fathom_backend::list(results)?;
        runs.iter().filter_map(|run| run.problem.as_ref()).for_each(|problem| complain("warning", problem));
        if runs.is_empty() && self.printing.format == Format::Text {
            tell(&format!("There are no runs in {}. Try `fathom demo`.\n", results.path().display()));
            return Ok(());
        }
        let status = |run: &RunEntry| run.manifest.as_ref().map_or("damaged", |manifest| manifest.status.name());
        let started = |manifest: &Manifest| manifest.started_unix_ns().map(DateTime::from_timestamp_nanos);
        let exact = runs.iter().map(|run| {
            let manifest = run.manifest.as_ref();
            row![
                &run.id,
                manifest.and_then(|found| found.name.clone()),
                manifest.map(|found| found.analysis.name()),
                manifest.map(|found| found.sampling.engine.name()),
                status(run),
                manifest.and_then(started).map(|started| started.to_rfc3339_opts(SecondsFormat::Millis, true)),
                manifest.and_then(Manifest::elapsed_ns),
                manifest.and_then(|found| found.tally.exit_code),
                run.size_bytes,
                manifest.map(|found| &found.command),
                manifest.map(|found| &found.uuid),
                run.problem.clone(),
            ]
        });
        let names = [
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
        ];
        let cells = |run: &RunEntry| {
            let [name, started, elapsed, command] = run.manifest.as_ref().map_or_else(Default::default, |found| {
                let started =
                    started(found).map(|started| started.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S").to_string());
                [
                    found.name.clone().unwrap_or_default(),
                    started.unwrap_or_default(),
                    found.elapsed_ns().map(seconds).unwrap_or_default(),
                    clip(&found.command, 70).into_owned(),
                ]
            });
            vec![run.id.clone(), name, status(run).to_owned(), started, elapsed, bytes(run.size_bytes), command]
        };
        let headings = ["Run", "Name", "Status", "Started", ">Elapsed", ">Size", "Command"];
        Ok(self.printing.print(&Table::new(&names, exact), || columns(&headings, runs.iter().map(cells)))?)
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
