//! A function's cost over the runs that have some labels, counted as a comparison counts it.

mod costs;
mod runs;

use fathom_schemas::api::Label;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::{Cost, History, Point, RunLabel, Scale};
use fathom_schemas::manifest::Manifest;
use fathom_store::Run;

use crate::compare::completeness::data_loss;
use crate::compare::names::plain_function;
use crate::model::map_runs;
use crate::{Error, Result};
use costs::RunCosts;
use runs::ListedRun;

const MAX_FUNCTIONS: usize = 200;

struct MeasuredRun<'a> {
    listed: &'a ListedRun,
    costs: RunCosts,
}

/// Whether a function of some name may be the wanted one, which may have a variant, or a suffix from another build.
fn name_prefilter(wanted: &str) -> impl Fn(&str) -> bool + Copy {
    let plain = plain_function(wanted);
    let stem = wanted.get(..plain.find("$$Lambda").unwrap_or(plain.len())).unwrap_or(wanted);
    move |name| name.starts_with(stem) || wanted.starts_with(name)
}

/// The newest run that has a function of that name, and the index of its heaviest one.
fn find_newest<'a>(runs: &'a [MeasuredRun], wanted: &FunctionName) -> Option<(&'a RunCosts, usize)> {
    let plain = plain_function(&wanted.name);
    let has_name = |label: &Label| label.name == wanted.name || plain_function(label.plain_name()) == plain;
    let newest_where = |matches: &dyn Fn(&Label) -> bool| {
        runs.iter().rev().find_map(|run| {
            let index = run.costs.functions.iter().position(|function| matches(&function.label))?;
            Some((&run.costs, index))
        })
    };
    // A link has the module's name in one run, with its folders where that run needed them.
    newest_where(&|label| has_name(label) && wanted.module.ends_with(&label.module)).or_else(|| newest_where(&has_name))
}

/// About how many samples a run has. None unless the default event is a time.
fn estimated_samples(manifest: &Manifest, costs: &RunCosts) -> Option<u64> {
    let is_time = manifest.default_event()?.is_time();
    is_time.then(|| (costs.total / manifest.sampling.interval_ns.max(1)) as u64 * u64::from(manifest.iterations()))
}

/// Returns the runs that can be plotted, and adds to `problems` why the others cannot.
fn measure_all<'a>(
    runs: &'a [ListedRun],
    function: Option<&FunctionName>,
    problems: &mut Vec<String>,
) -> Result<Vec<MeasuredRun<'a>>> {
    let prefilter = function.map(|function| name_prefilter(&function.name));
    let is_wanted = |name: &str| prefilter.is_some_and(|may_match| may_match(name));
    let outcomes = map_runs(runs, |listed| RunCosts::measure(&listed.run, &listed.manifest, is_wanted));
    let mut measured = Vec::new();
    for ((listed, mismatch), outcome) in runs.iter().zip(runs::mismatches(runs)).zip(outcomes) {
        match outcome {
            Ok(costs) => {
                let loss = data_loss(listed.run.id(), &listed.manifest, estimated_samples(&listed.manifest, &costs));
                match loss.or(mismatch) {
                    Some(problem) => problems.push(problem),
                    None => measured.push(MeasuredRun { listed, costs }),
                }
            }
            Err(Error::Store(error)) if error.is_unknown_run() => {}
            Err(unreachable @ Error::Store(fathom_store::Error::Origin(_))) => return Err(unreachable),
            Err(error) => problems.push(error.to_string()),
        }
    }
    Ok(measured)
}

/// The heaviest functions of the newest run that can be read.
fn suggested_functions(runs: &[MeasuredRun]) -> Vec<(FunctionName, Cost)> {
    let newest =
        runs.iter().rev().find_map(|run| RunCosts::measure(&run.listed.run, &run.listed.manifest, |_| true).ok());
    let functions = newest.map(|costs| costs.functions).unwrap_or_default().into_iter().take(MAX_FUNCTIONS);
    functions
        .map(|function| (FunctionName { module: function.label.module, name: function.label.name }, function.cost))
        .collect()
}

/// Per request if every run has a count. Otherwise the newest run decides. The whole program has no share to show.
fn scale_of(points: &[Point], is_of_function: bool) -> Scale {
    match points.last() {
        Some(_) if points.iter().all(|point| point.requests.is_some()) => Scale::PerRequest,
        Some(newest) if is_of_function && !newest.has_fixed_work => Scale::Share,
        _ => Scale::Amount,
    }
}

fn unknown_work_note(history: &History) -> Option<String> {
    let unknown = history.points.iter().filter(|point| !point.has_fixed_work).count();
    let consequence = match history.scale {
        Scale::PerRequest => return None,
        Scale::Share => "these are shares of each run",
        Scale::Amount => "their totals say nothing of speed",
    };
    (unknown > 0).then(|| {
        format!(
            "How much work {unknown} of these runs did is unknown, so {consequence}. Record under a load of a fixed \
             size, with `--pid PID -- LOAD`, or give every run its requests with `--work`."
        )
    })
}

/// A function's cost in each finished run that has `labels`, and whose default event is `event`, or else that of the
/// newest. Without a function, the cost is the whole program's.
pub fn history(
    runs: &[Run],
    labels: &[RunLabel],
    event: Option<&str>,
    function: Option<&FunctionName>,
) -> Result<History> {
    let mut history = History::default();
    let chosen = runs::choose(runs, labels, event, &mut history);
    let measured = measure_all(&chosen, function, &mut history.problems)?;
    let newest = function.and_then(|function| find_newest(&measured, function));
    history.function = newest.map(|(costs, index)| costs.functions[index].label.name.clone());
    for MeasuredRun { listed, costs } in &measured {
        let cost = match newest {
            Some((newest, index)) => costs.cost_of_same_function(newest, index),
            None if function.is_some() => Cost::default(),
            None => Cost { own: costs.total, total: costs.total },
        };
        history.points.push(Point {
            id: listed.run.id().to_owned(),
            run: listed.manifest.clone().into(),
            cost,
            whole: costs.total,
            requests: costs.requests,
            has_fixed_work: listed.has_fixed_work(),
        });
    }
    history.scale = scale_of(&history.points, function.is_some());
    history.unknown_work = unknown_work_note(&history);
    history.functions = suggested_functions(&measured);
    Ok(history)
}
