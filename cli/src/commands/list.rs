//! `fathom list`: prints a row for each run.

use anyhow::Result;
use clap::Args;
use fathom_schemas::api::RunEntry;
use fathom_schemas::manifest::Status;
use fathom_schemas::row;
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::clip;
use fathom_schemas::units::{bytes, seconds};
use fathom_store::Results;

use super::recover_all;
use crate::output::{Format, OutputFlags, columns, print_stderr, print_warning};
use crate::timestamps::{local_time, rfc3339};
use fathom_record::labels::LabelFilter;

const LABELS_CHARS: usize = 60;
const COMMAND_CHARS: usize = 70;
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

fn status(run: &RunEntry) -> &'static str {
    run.facts.as_ref().map_or("unreadable", |facts| facts.status.name())
}

/// The run's values for `LIST_COLUMNS`, as CSV and JSON have them.
fn exact_row(run: &RunEntry) -> Vec<Value> {
    let facts = run.facts.as_ref();
    row![
        &run.id,
        facts.and_then(|facts| facts.name.clone()),
        facts.map(|facts| facts.analysis.name()),
        facts.map(|facts| facts.engine.name()),
        status(run),
        facts.and_then(|facts| facts.started_unix_ns).map(rfc3339),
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

fn text_row(run: &RunEntry) -> Vec<String> {
    let facts = run.facts.as_ref();
    vec![
        run.id.clone(),
        facts.and_then(|facts| facts.name.clone()).unwrap_or_default(),
        status(run).to_owned(),
        facts.and_then(|facts| facts.started_unix_ns).map(local_time).unwrap_or_default(),
        facts.and_then(|facts| facts.elapsed_ns).map(seconds).unwrap_or_default(),
        bytes(run.size_bytes),
        facts.map(|facts| clip(&facts.provenance.labels_text(), LABELS_CHARS).into_owned()).unwrap_or_default(),
        facts.map(|facts| clip(&facts.command, COMMAND_CHARS).into_owned()).unwrap_or_default(),
    ]
}

/// What to suggest when there are no runs.
fn first_step(results: &Results) -> String {
    if results.ensure_local().is_err() {
        "fathom push".to_owned()
    } else if results.path().join("runs").is_dir() {
        // The folder has the layout of a bucket.
        format!("--results file://{}", results.path().display())
    } else {
        "fathom demo".to_owned()
    }
}

#[derive(Debug, Args)]
pub struct List {
    #[command(flatten)]
    label_filter: LabelFilter,
    #[command(flatten)]
    output: OutputFlags,
}

impl List {
    pub fn run(self, results: &Results) -> Result<()> {
        let mut runs = fathom_backend::list_runs(results)?;
        if runs.iter().any(|run| status(run) == Status::Recovered.name()) {
            recover_all(results);
            runs = fathom_backend::list_runs(results)?;
        }
        for problem in runs.iter().filter_map(|run| run.problem.as_ref()) {
            print_warning(problem);
        }
        if runs.is_empty() && self.output.format == Format::Text {
            let first_step = first_step(results);
            print_stderr(&format!("There are no runs in {}. Try `{first_step}`.\n", results.address().display()));
            return Ok(());
        }
        let wanted = &self.label_filter.labels;
        runs.retain(|run| {
            wanted.is_empty() || run.facts.as_ref().is_some_and(|facts| facts.provenance.has_all(wanted))
        });
        let headings = ["Run", "Name", "Status", "Started", ">Elapsed", ">Size", "Labels", "Command"];
        let table = Table::new(&LIST_COLUMNS, runs.iter().map(exact_row));
        Ok(self.output.print(&table, || columns(&headings, runs.iter().map(text_row)))?)
    }
}
