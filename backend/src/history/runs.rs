//! Chooses the runs of a history, and finds those that do not show the same work as the others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fathom_schemas::events::plain_name;
use fathom_schemas::history::{History, RunLabel};
use fathom_schemas::manifest::{Manifest, Status};
use fathom_store::Run;

use crate::analyses::work::{is_attach, why_not_fixed};
use crate::compare::completeness::Coverage;
use crate::model::map_runs;

const MAX_SUGGESTED_LABELS: usize = 100;
/// The typical run, which the others are checked against, is chosen among this many of the newest.
const RECENT_RUNS: usize = 50;

pub struct ListedRun {
    pub run: Run,
    pub manifest: Manifest,
}

impl ListedRun {
    /// Whether another run of its command would cover the same work.
    pub fn has_fixed_work(&self) -> bool {
        let coverage = self.coverage();
        let is_paused_attach = is_attach(&self.manifest) && coverage.paused_ns > 0;
        why_not_fixed(&self.manifest).is_none() && !coverage.is_partial && !is_paused_attach
    }

    fn coverage(&self) -> Coverage<'_> {
        Coverage::of_run(self.run.id(), &self.manifest)
    }
}

/// A run that was recorded from its start to a good end, or else the one that most others are like.
fn typical<'a>(runs: impl Iterator<Item = &'a ListedRun>) -> Option<Coverage<'a>> {
    let all: Vec<Coverage> = runs.map(ListedRun::coverage).collect();
    let recent = &all[all.len().saturating_sub(RECENT_RUNS)..];
    let alike = |run: &Coverage| recent.iter().filter(|other| run.mismatch(other).is_none()).count();
    recent.iter().copied().max_by_key(|run| (run.exit_code == Some(0), !run.is_partial, alike(run), run.paused_ns == 0))
}

/// For each run, why it does not show the same work as the others. An attach has no such reason: its point says
/// whether its work is known.
pub fn mismatches(runs: &[ListedRun]) -> Vec<Option<String>> {
    let typical = typical(runs.iter().filter(|run| !is_attach(&run.manifest)));
    let mismatch = |run: &ListedRun| {
        let typical = typical.filter(|_| !is_attach(&run.manifest))?;
        let own = run.coverage();
        let is_unfinished = own.is_partial && !typical.is_partial;
        match own.mismatch(&typical) {
            None if is_unfinished => Some(format!("{} is incomplete: its program ran on.", own.run_id)),
            mismatch => mismatch,
        }
    };
    runs.iter().map(mismatch).collect()
}

/// Sorts runs by their start. An import that does not know when it was made stays after the run that was stored before
/// it.
fn oldest_first(runs: Vec<ListedRun>) -> Vec<ListedRun> {
    let mut dated = Vec::new();
    let mut unix_ns = 0;
    for run in runs {
        unix_ns = run.manifest.started_unix_ns().unwrap_or(unix_ns);
        dated.push((unix_ns, run));
    }
    dated.sort_by_key(|(unix_ns, _)| *unix_ns);
    dated.into_iter().map(|(_, run)| run).collect()
}

/// The labels that only some of the runs have, the most common first.
fn narrowing_labels(runs: &[ListedRun]) -> Vec<RunLabel> {
    let mut counts = BTreeMap::<RunLabel, usize>::new();
    for label in runs.iter().flat_map(|run| run.manifest.provenance.labels()) {
        *counts.entry(label).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().filter(|(_, count)| *count < runs.len()).collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.into_iter().take(MAX_SUGGESTED_LABELS).map(|(label, _)| label).collect()
}

/// The finished runs that have the labels and the event, oldest first. Fills in the history's events and labels, and
/// the problems of the runs that cannot be read.
pub fn choose(runs: &[Run], labels: &[RunLabel], event: Option<&str>, history: &mut History) -> Vec<ListedRun> {
    let mut chosen = Vec::new();
    for (run, manifest) in runs.iter().zip(map_runs(runs, Run::manifest)) {
        match manifest {
            Ok(manifest) => {
                let is_finished = manifest.status != Status::Recording;
                if is_finished && manifest.analysis.has_samples() && manifest.provenance.has_all(labels) {
                    chosen.push(ListedRun { run: run.clone(), manifest });
                }
            }
            Err(error) if error.is_unknown_run() => {}
            Err(error) => history.problems.push(error.to_string()),
        }
    }
    let mut chosen = oldest_first(chosen);
    let events = || chosen.iter().filter_map(|run| run.manifest.default_event());
    history.events = BTreeSet::from_iter(events().map(|event| &event.name)).into_iter().cloned().collect();
    let wanted = event.map(plain_name);
    history.event = events().rfind(|event| wanted.as_ref().is_none_or(|name| event.name == *name)).cloned();
    chosen.retain(|run| history.event.is_some() && run.manifest.default_event() == history.event.as_ref());
    history.labels = narrowing_labels(&chosen);
    chosen
}
