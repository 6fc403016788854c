//! `fathom history`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::Point;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::shorten;
use fathom_schemas::units::weight;
use fathom_store::Results;

use super::recover_all;
use super::runs::{exact_time, local_time};
use crate::output::{Printing, columns, complain};
use crate::provenance::Matching;

const NAME_CHARS: usize = 50;

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  fathom history parse_order --label branch=main")]
pub struct History {
    /// A function's whole name [default: the whole program]
    function: Option<String>,
    #[command(flatten)]
    matching: Matching,
    /// Only the runs with this default event [default: that of the newest]
    #[arg(long)]
    event: Option<String>,
    #[command(flatten)]
    printing: Printing,
}

impl History {
    pub fn run(self, results: &Results) -> Result<()> {
        recover_all(results);
        let function = self.function.map(|name| FunctionName { module: String::new(), name });
        let history =
            fathom_backend::history(&results.runs()?, &self.matching.labels, self.event.as_deref(), function.as_ref())?;
        history.problems.iter().for_each(|problem| complain("warning", &format!("a run was left out: {problem}")));
        let Some(event) = &history.event else {
            bail!("no finished run with samples matches. `fathom list` shows the runs and their labels")
        };
        if let Some(FunctionName { name, .. }) = function {
            let is_there = history.points.iter().any(|point| point.cost != Default::default());
            if let Some(chosen) = history.function.as_ref().filter(|chosen| chosen.len() > name.len()) {
                complain("note", &format!("several functions are called `{name}`. This is the heaviest, `{chosen}`"));
            }
            ensure!(
                is_there,
                "no matching run has a function `{name}` in `{}`. Check it with `fathom report RUN hotspots`, or choose another --event",
                event.name
            );
        }
        let exact = history.points.iter().map(|Point { id, run, cost }| {
            let (started, commit) = (run.started_unix_ns.map(exact_time), run.provenance.git_commit.clone());
            row![id, started, commit, &event.name, cost.own, cost.total, run.exit_code.map(i64::from)]
        });
        let names = ["run", "started_at", "git_commit", "event", "self_weight", "total_weight", "exit_code"];
        let cells = history.points.iter().map(|Point { id, run, cost }| {
            let [own, total] = [cost.own, cost.total].map(|value| weight(value, event.measure()));
            let [started, commit] = [run.started_unix_ns.map(local_time), run.provenance.short_commit()];
            let what = shorten(run.name.as_ref().unwrap_or(&run.command), NAME_CHARS);
            vec![id.clone(), started.unwrap_or_default(), commit.unwrap_or_default(), own, total, what]
        });
        let headings = ["Run", "Started", "Commit", ">Self", ">Total", "Name or Command"];
        Ok(self.printing.print(&Table::new(&names, exact), || columns(&headings, cells))?)
    }
}
