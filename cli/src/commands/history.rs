//! `fathom history`: prints a function's cost in each of the runs that have some labels.

use anyhow::{Result, bail, ensure};
use clap::Args;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::{Point, Scale};
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::shorten;
use fathom_schemas::units::share;
use fathom_store::Results;

use super::recover_all;
use crate::output::{OutputFlags, columns, print_note, print_warning};
use crate::timestamps::{local_time, rfc3339};
use fathom_record::labels::LabelFilter;

const NAME_CHARS: usize = 50;

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  fathom history parse_order --label branch=main")]
pub struct History {
    /// A function's whole name [default: the whole program]
    function: Option<String>,
    #[command(flatten)]
    label_filter: LabelFilter,
    /// Only the runs with this default event [default: that of the newest]
    #[arg(long)]
    event: Option<String>,
    #[command(flatten)]
    output: OutputFlags,
}

impl History {
    pub fn run(self, results: &Results) -> Result<()> {
        recover_all(results);
        let function = self.function.map(|name| FunctionName { module: String::new(), name });
        let history = fathom_backend::history::history(
            &results.runs()?,
            &self.label_filter.labels,
            self.event.as_deref(),
            function.as_ref(),
        )?;
        for problem in &history.problems {
            print_warning(&format!("a run was left out: {problem}"));
        }
        let Some(event) = &history.event else {
            bail!("no finished run with samples matches. `fathom list` shows the runs and their labels")
        };
        if let Some(FunctionName { name, .. }) = function {
            let has_cost = history.points.iter().any(|point| point.cost != Default::default());
            if let Some(chosen) = history.function.as_ref().filter(|chosen| chosen.len() > name.len()) {
                print_note(&format!("several functions are called `{name}`. This is the heaviest, `{chosen}`"));
            }
            ensure!(
                has_cost,
                "no matching run has a function `{name}` in `{}`. \
                 Check it with `fathom report RUN hotspots`, or choose another --event",
                event.name
            );
        }
        if let Some(note) = &history.unknown_work {
            print_note(note);
        }
        let exact_rows = history.points.iter().map(|Point { id, run, cost, whole, requests, .. }| {
            let started = run.started_unix_ns.map(rfc3339);
            let commit = run.provenance.git_commit.clone();
            let exit_code = run.exit_code.map(i64::from);
            row![
                id,
                started,
                commit,
                &event.name,
                cost.own,
                cost.total,
                exit_code,
                share(cost.total, *whole),
                *requests
            ]
        });
        let names = [
            "run",
            "started_at",
            "git_commit",
            "event",
            "self_weight",
            "total_weight",
            "exit_code",
            "total_share",
            "requests",
        ];
        let text_rows = history.points.iter().enumerate().map(|(index, Point { id, run, .. })| {
            let cost = history.scaled_cost(index);
            vec![
                id.clone(),
                run.started_unix_ns.map(local_time).unwrap_or_default(),
                run.provenance.short_commit().unwrap_or_default(),
                history.scale.text(cost.own, event.measure()),
                history.scale.text(cost.total, event.measure()),
                shorten(run.name.as_ref().unwrap_or(&run.command), NAME_CHARS),
            ]
        });
        let [own, total] = match history.scale {
            Scale::Amount => [">Self", ">Total"],
            Scale::Share => [">Self Share", ">Total Share"],
            Scale::PerRequest => [">Self per Request", ">Total per Request"],
        };
        let headings = ["Run", "Started", "Commit", own, total, "Name or Command"];
        Ok(self.output.print(&Table::new(&names, exact_rows), || columns(&headings, text_rows))?)
    }
}
