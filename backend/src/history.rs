//! A function's cost over the runs that have some labels. It reads only each run's stored totals.

use std::collections::{BTreeMap, BTreeSet};

use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::{Cost, History, Point, RunLabel};
use fathom_schemas::manifest::{Manifest, Status};
use fathom_store::Run;

use crate::Result;
use crate::library::for_each_run;

const MAX_FUNCTIONS: usize = 200;
const MAX_SUGGESTED_LABELS: usize = 100;

fn cost(manifest: &Manifest, own: i64, total: i64) -> Cost {
    let iterations = i64::from(manifest.iterations());
    Cost { own: own / iterations, total: total / iterations }
}

/// Without a function it is the whole program's.
fn point(run: &Run, manifest: &Manifest, wanted: Option<&FunctionName>) -> fathom_store::Result<Point> {
    let (mut own_sum, mut total_sum) = (0i64, 0i64);
    run.totals(|name, module, own, total| {
        if wanted.is_none_or(|wanted| wanted.name == name && (wanted.module.is_empty() || wanted.module == module)) {
            own_sum = own_sum.saturating_add(own);
            total_sum = total_sum.saturating_add(if wanted.is_some() { total } else { own });
        }
    })?;
    Ok(Point { id: run.id().to_owned(), run: manifest.clone().into(), cost: cost(manifest, own_sum, total_sum) })
}

fn heaviest(run: &Run, manifest: &Manifest) -> fathom_store::Result<Vec<(FunctionName, Cost)>> {
    let mut functions = Vec::new();
    run.totals(|name, module, own, total| {
        if functions.len() < MAX_FUNCTIONS {
            functions
                .push((FunctionName { module: module.to_owned(), name: name.to_owned() }, cost(manifest, own, total)));
        }
    })?;
    Ok(functions)
}

fn narrowing_labels(runs: &[(Run, Manifest)]) -> Vec<RunLabel> {
    let mut counts = BTreeMap::<RunLabel, usize>::new();
    runs.iter()
        .flat_map(|(_, manifest)| manifest.provenance.labels())
        .for_each(|label| *counts.entry(label).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().filter(|(_, count)| *count < runs.len()).collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts.into_iter().take(MAX_SUGGESTED_LABELS).map(|(label, _)| label).collect()
}

/// It keeps the finished runs whose default event is `event`, or else that of the newest.
pub fn history(
    runs: &[Run],
    labels: &[RunLabel],
    event: Option<&str>,
    function: Option<&FunctionName>,
) -> Result<History> {
    let mut history = History::default();
    let mut kept = Vec::new();
    for (run, manifest) in runs.iter().zip(for_each_run(runs, Run::manifest)) {
        match manifest {
            Ok(found) if found.status == Status::Recording || !found.analysis.has_samples() => {}
            Ok(found) => kept.extend(found.provenance.has_all(labels).then(|| (run.clone(), found))),
            Err(problem) if problem.is_unknown_run() => {}
            Err(problem) => history.problems.push(problem.to_string()),
        }
    }
    kept.sort_by_key(|(_, manifest)| manifest.started_unix_ns);
    let events = || kept.iter().filter_map(|(_, manifest)| manifest.default_event());
    history.events = BTreeSet::from_iter(events().map(|found| &found.name)).into_iter().cloned().collect();
    let wanted = event.map(fathom_schemas::events::plain_name);
    history.event = events().rfind(|found| wanted.as_ref().is_none_or(|name| found.name == *name)).cloned();
    kept.retain(|(_, manifest)| history.event.is_some() && manifest.default_event() == history.event.as_ref());
    history.labels = narrowing_labels(&kept);
    for outcome in for_each_run(&kept, |(run, manifest)| point(run, manifest, function)) {
        match outcome {
            Ok(point) => history.points.push(point),
            Err(unreachable @ fathom_store::Error::Origin(_)) => return Err(unreachable.into()),
            Err(problem) if problem.is_unknown_run() => {}
            Err(problem) => history.problems.push(problem.to_string()),
        }
    }
    history.functions = kept.iter().rev().find_map(|(run, manifest)| heaviest(run, manifest).ok()).unwrap_or_default();
    Ok(history)
}
