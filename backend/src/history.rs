//! A function's cost over the runs that have some labels. It counts as a comparison does, but wherever it can it reads
//! only a run's stored totals.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fathom_schemas::api::Label;
use fathom_schemas::filter::{Filter, FunctionName};
use fathom_schemas::history::{Cost, History, Point, RunLabel};
use fathom_schemas::manifest::{Aim, Manifest, Status};
use fathom_schemas::stored::Total;
use fathom_store::Run;

use crate::analysis::{function_weights, unsampled_kernel_ns, unsampled_kernel_of_run};
use crate::compare::iterations;
use crate::compare::matching::{Key, distinct, plain_function, same_functions};
use crate::compare::mishap::{Extent, damage};
use crate::library::for_each_run;
use crate::profile::identity::{Definition, add_variants, representatives};
use crate::profile::{Detail, Profile, Selection};
use crate::{Error, Result};

const MAX_FUNCTIONS: usize = 200;
const MAX_SUGGESTED_LABELS: usize = 100;
/// What is usual is told from this many of the newest runs.
const RECENT_RUNS: usize = 50;

#[derive(Clone)]
struct Function {
    label: Label,
    definition: Definition,
    cost: Cost,
}

impl Function {
    fn key(&self) -> Key {
        Key::new(self.label.plain_name(), &self.label.module, self.definition.clone())
    }
}

/// One mean iteration of a run.
struct Measured {
    /// Those that were asked for, the heaviest first.
    functions: Vec<Function>,
    whole: i64,
}

fn add(sum: &mut Cost, more: Cost) {
    *sum = Cost { own: sum.own.saturating_add(more.own), total: sum.total.saturating_add(more.total) };
}

fn functions_of(totals: Vec<Total>, iterations: i64) -> Vec<Function> {
    let mut by_name = BTreeMap::<_, Vec<Function>>::new();
    for Total { function, module, self_weight, total_weight, defined_in, defined_at, parameters } in totals {
        // The first format has no files, but a Python module is one.
        let file = defined_in.or_else(|| module.ends_with(".py").then(|| module.clone()));
        by_name.entry((function.clone(), module.clone())).or_default().push(Function {
            label: Label { name: function, module, ..Label::default() },
            definition: Definition { file, parameters, line: defined_at },
            cost: Cost { own: self_weight / iterations, total: total_weight / iterations },
        });
    }
    let mut all = Vec::new();
    for mut alike in by_name.into_values() {
        alike.sort_by(|a, b| a.definition.cmp(&b.definition));
        let (mut merged, definitions) = (BTreeMap::new(), Vec::from_iter(alike.iter().map(|it| &it.definition)));
        for (function, place) in alike.iter().zip(representatives(&definitions)) {
            let empty = || Function { cost: Cost::default(), ..alike[place].clone() };
            add(&mut merged.entry(place).or_insert_with(empty).cost, function.cost);
        }
        add_variants(merged.values_mut().map(|it| (&mut it.label, &it.definition)).collect());
        all.extend(merged.into_values());
    }
    all.sort_by_key(|function| std::cmp::Reverse((function.cost.own, function.cost.total)));
    all
}

/// The stored totals are of all iterations, and some of this run's do not count.
fn measure_iterations(run: &Run, mut is_wanted: impl FnMut(&str) -> bool) -> Result<Measured> {
    let profile = Arc::new(Profile::open(run, Detail::Samples)?);
    let (filter, runtime) = (Filter::default(), tokio::runtime::Builder::new_current_thread().enable_all().build());
    let runtime = runtime.map_err(|cause| Error::Fault(cause.to_string()))?;
    // The caller's thread may belong to another runtime.
    let selected =
        std::thread::scope(|scope| scope.spawn(|| runtime.block_on(Selection::new(&profile, &filter))).join());
    runtime.shutdown_background();
    let parts = iterations(&selected.map_err(|_| Error::Fault("a run's samples could not be read".to_owned()))??);
    let mut costs = BTreeMap::<u32, Cost>::new();
    for found in parts.iter().flat_map(function_weights) {
        add(costs.entry(found.function).or_default(), Cost { own: found.own, total: found.total });
    }
    let count = parts.len() as i64;
    let function = |(id, Cost { own, total })| Function {
        label: profile.functions.get(id).label.clone(),
        definition: profile.functions.definitions[id as usize].clone(),
        cost: Cost { own: own / count, total: total / count },
    };
    let mut functions: Vec<Function> = costs.into_iter().map(function).collect();
    functions.sort_by_key(|function| std::cmp::Reverse((function.cost.own, function.cost.total)));
    functions.retain(|function| is_wanted(function.label.plain_name()));
    Ok(Measured {
        functions,
        whole: parts.iter().map(|part| part.total() + unsampled_kernel_ns(part)).sum::<i64>() / count,
    })
}

fn measure(run: &Run, manifest: &Manifest, is_wanted: impl FnMut(&str) -> bool) -> Result<Measured> {
    let (tally, count) = (&manifest.tally, i64::from(manifest.iterations()));
    let has_odd_pauses = tally.paused_ns > 0 && !tally.is_steered_by_target;
    if count > 1 && (tally.exit_code != Some(0) || tally.was_outlived || has_odd_pauses) {
        return measure_iterations(run, is_wanted);
    }
    let (totals, sum) = run.totals(is_wanted)?;
    let whole = sum.saturating_add(unsampled_kernel_of_run(manifest, sum)) / count;
    Ok(Measured { functions: functions_of(totals, count), whole })
}

/// Whether a function of this name may be the wanted one, which may have a variant, or a suffix from another build.
fn may_be(wanted: &str) -> impl Fn(&str) -> bool + Copy {
    let plain = plain_function(wanted);
    let stem = wanted.get(..plain.find("$$Lambda").unwrap_or(plain.len())).unwrap_or(wanted);
    move |name| name.starts_with(stem) || wanted.starts_with(name)
}

/// The function of that name in the newest run that has one. Of several, it is the heaviest.
fn reference<'a>(runs: &'a [Measured], wanted: &FunctionName) -> Option<(&'a Measured, usize)> {
    let plain = plain_function(&wanted.name);
    let has_name = |label: &Label| label.name == wanted.name || plain_function(label.plain_name()) == plain;
    let newest = |is_it: &dyn Fn(&Label) -> bool| {
        runs.iter().rev().find_map(|run| Some((run, run.functions.iter().position(|found| is_it(&found.label))?)))
    };
    // A link has the module's name in one run, with its folders where that run needed them.
    newest(&|label| has_name(label) && wanted.module.ends_with(&label.module)).or_else(|| newest(&has_name))
}

/// The cost in `run` of the function that has the index `wanted` in `known`.
fn cost_in(run: &Measured, (known, wanted): (&Measured, usize)) -> Cost {
    let [(known_keys, known_places), (keys, places)] =
        [known, run].map(|run| distinct(run.functions.iter().map(Function::key).collect()));
    let (same, mut cost) = (same_functions([&known_keys, &keys]), Cost::default());
    let matching = run.functions.iter().zip(places).filter(|(_, place)| same[*place] == Some(known_places[wanted]));
    matching.for_each(|(function, _)| add(&mut cost, function.cost));
    cost
}

/// A run that was recorded from its start to a good end, or else the one that most others are like.
fn usual<'a>(extents: &[Extent<'a>]) -> Option<Extent<'a>> {
    let recent = &extents[extents.len().saturating_sub(RECENT_RUNS)..];
    let support = |it: &Extent| recent.iter().filter(|other| it.mismatch(other).is_none()).count();
    recent.iter().copied().max_by_key(|it| (it.status == Some(0), !it.is_partial, support(it), it.paused_ns == 0))
}

/// For each run, why it does not show the same work as the others. Attaches are held against attaches.
fn misfits(runs: &[(Run, Manifest)]) -> Vec<Option<String>> {
    let is_attach = |manifest: &Manifest| !matches!(manifest.aim, None | Some(Aim::Launch { .. }));
    let extents = |of_attaches: bool| {
        let alike = runs.iter().filter(|(_, manifest)| is_attach(manifest) == of_attaches);
        Vec::from_iter(alike.map(|(run, manifest)| Extent::of_run(run.id(), manifest)))
    };
    let usual = [false, true].map(|of_attaches| usual(&extents(of_attaches)));
    let misfit = |(run, manifest): &(Run, Manifest)| {
        let (own, usual) = (Extent::of_run(run.id(), manifest), usual[usize::from(is_attach(manifest))]?);
        let is_unfinished = own.is_partial && !usual.is_partial && !is_attach(manifest);
        own.mismatch(&usual).or_else(|| is_unfinished.then(|| format!("{} is incomplete: its program ran on.", own.id)))
    };
    runs.iter().map(misfit).collect()
}

/// Oldest first. An import that does not know when it was made stays after the run that was stored before it.
fn put_in_order(runs: Vec<(Run, Manifest)>) -> Vec<(Run, Manifest)> {
    let mut last_ns = 0;
    let dated = runs.into_iter().map(|(run, manifest)| {
        last_ns = manifest.started_unix_ns().unwrap_or(last_ns);
        (last_ns, (run, manifest))
    });
    let mut dated: Vec<_> = dated.collect();
    dated.sort_by_key(|(time_ns, _)| *time_ns);
    dated.into_iter().map(|(_, run)| run).collect()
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

/// The finished runs that have the labels and the event, oldest first.
fn choose(runs: &[Run], labels: &[RunLabel], event: Option<&str>, history: &mut History) -> Vec<(Run, Manifest)> {
    let mut kept = Vec::new();
    for (run, manifest) in runs.iter().zip(for_each_run(runs, Run::manifest)) {
        match manifest {
            Ok(found) if found.status == Status::Recording || !found.analysis.has_samples() => {}
            Ok(found) => kept.extend(found.provenance.has_all(labels).then(|| (run.clone(), found))),
            Err(problem) if problem.is_unknown_run() => {}
            Err(problem) => history.problems.push(problem.to_string()),
        }
    }
    let mut kept = put_in_order(kept);
    let events = || kept.iter().filter_map(|(_, manifest)| manifest.default_event());
    history.events = BTreeSet::from_iter(events().map(|found| &found.name)).into_iter().cloned().collect();
    let wanted = event.map(fathom_schemas::events::plain_name);
    history.event = events().rfind(|found| wanted.as_ref().is_none_or(|name| found.name == *name)).cloned();
    kept.retain(|(_, manifest)| history.event.is_some() && manifest.default_event() == history.event.as_ref());
    history.labels = narrowing_labels(&kept);
    kept
}

/// It keeps the finished runs whose default event is `event`, or else that of the newest. Without a function, the cost
/// is the whole program's.
pub fn history(
    runs: &[Run],
    labels: &[RunLabel],
    event: Option<&str>,
    function: Option<&FunctionName>,
) -> Result<History> {
    let mut history = History::default();
    let chosen = choose(runs, labels, event, &mut history);
    let is_wanted = function.map(|function| may_be(&function.name));
    let outcomes =
        for_each_run(&chosen, |(run, manifest)| measure(run, manifest, |name| is_wanted.is_some_and(|it| it(name))));
    let (mut kept, mut measured) = (Vec::new(), Vec::new());
    for (((run, manifest), misfit), outcome) in chosen.iter().zip(misfits(&chosen)).zip(outcomes) {
        let samples = |found: &Measured| match manifest.default_event().is_some_and(|event| event.is_time()) {
            true => (found.whole / manifest.sampling.interval_ns.max(1)) as u64 * u64::from(manifest.iterations()),
            false => u64::MAX,
        };
        match outcome.map(|found| (damage(run.id(), manifest, samples(&found)).or(misfit), found)) {
            Ok((Some(problem), _)) => history.problems.push(problem),
            Ok((None, found)) => {
                kept.push((run, manifest));
                measured.push(found);
            }
            Err(Error::Store(problem)) if problem.is_unknown_run() => {}
            Err(unreachable @ Error::Store(fathom_store::Error::Origin(_))) => return Err(unreachable),
            Err(problem) => history.problems.push(problem.to_string()),
        }
    }
    let reference = function.and_then(|function| reference(&measured, function));
    history.function = reference.map(|(run, index)| run.functions[index].label.name.clone());
    for ((run, manifest), found) in kept.iter().zip(&measured) {
        let cost = match (function, reference) {
            (None, _) => Cost { own: found.whole, total: found.whole },
            (_, reference) => reference.map(|reference| cost_in(found, reference)).unwrap_or_default(),
        };
        history.points.push(Point { id: run.id().to_owned(), run: (*manifest).clone().into(), cost });
    }
    let newest = kept.iter().rev().find_map(|(run, manifest)| measure(run, manifest, |_| true).ok());
    let heaviest = newest.into_iter().flat_map(|newest| newest.functions).take(MAX_FUNCTIONS);
    history.functions =
        heaviest.map(|it| (FunctionName { module: it.label.module, name: it.label.name }, it.cost)).collect();
    Ok(history)
}
