//! The two tables of Microarchitecture: the pipeline by function, and the totals of counted events.

use std::collections::BTreeSet;

use fathom_calls::function_weights;
use fathom_schemas::analysis_report::{ReportRow, Section};
use fathom_schemas::events::{CPU_TIME, PAGE_FAULTS};
use fathom_schemas::listings::Listing;
use fathom_schemas::measured::{CoreKind, lack};
use fathom_schemas::row;
use fathom_schemas::table::Value;
use fathom_schemas::view::Page;
use rustc_hash::FxHashMap;

use super::metrics::{core_kinds, scaled_weight};
use super::top_down::metrics_of;
use crate::analyses::reporting::{Measured, Scope};
use crate::analyses::sample_weight::SampleWeight;
use crate::model::FunctionId;

/// A function's ratios are shown only from this many samples of its cycles. With fewer, they are chance.
const LEAST_SAMPLES: f64 = 10.0;

fn count_rows(scope: &Scope) -> Measured<Vec<ReportRow>> {
    let counts = &scope.manifest.tally.counts;
    if counts.is_empty() {
        scope.fail_on_diagnostic(lack::COUNTERS)?;
        let is_import = scope.manifest.import.is_some();
        let reason = if is_import {
            "An import has only samples."
        } else {
            "This run counted no event. Name some with --count."
        };
        return Err(reason.to_owned());
    }
    let cells =
        counts.iter().map(|count| row![&count.event, count.estimate().map(|value| value as i64), count.coverage()]);
    Ok(cells.map(|cells| ReportRow { cells, link: None }).collect())
}

pub fn counts_section(scope: &Scope) -> Section {
    scope.section(Listing::Counts, count_rows(scope))
}

/// Each function's self weight in each stored event.
struct SelfWeights<'s, 'a> {
    scope: &'s Scope<'a>,
    by_event: FxHashMap<&'a str, FxHashMap<FunctionId, i64>>,
}

impl SelfWeights<'_, '_> {
    fn of(&self, event: &str, function: FunctionId) -> Option<f64> {
        scaled_weight(self.scope, event, self.by_event.get(event)?.get(&function).copied().unwrap_or(0))
    }

    fn on_core(&self, core: &CoreKind, event: &str, function: FunctionId) -> Option<f64> {
        self.of(&format!("{}{event}", core.prefix), function)
    }
}

/// The row of a function on one kind of core. Events that belong to no kind of core are only in its first row.
fn function_cells(
    scope: &Scope,
    weights: &SelfWeights,
    function: FunctionId,
    core: &CoreKind,
    is_first_row: bool,
) -> Vec<Value> {
    let label = scope.profile.label(function);
    let metrics = metrics_of(core, &|event| weights.on_core(core, event, function));
    let cycles = weights.on_core(core, "cycles", function);
    let has_enough_samples = match (cycles, scope.selection_of(&format!("{}cycles", core.prefix))) {
        (Some(cycles), Some(all_cycles)) => cycles >= LEAST_SAMPLES * SampleWeight::of(all_cycles).value,
        _ => true,
    };
    let of_any_core = |event| Value::from(weights.of(event, function).filter(|_| is_first_row).map(|sum| sum as i64));
    let cell = |name| match name {
        "function" => Value::from(&label.name),
        "module" => Value::from(&label.module),
        "core" => Some(core.prefix.trim_end_matches('_')).filter(|name| !name.is_empty()).into(),
        "cpu_ns" => of_any_core(CPU_TIME),
        "cycles" => cycles.map(|sum| sum as i64).into(),
        PAGE_FAULTS | "context_switches" => of_any_core(name),
        _ => metrics.get(name).copied().filter(|_| has_enough_samples).into(),
    };
    Listing::Pipeline.fields().iter().map(|field| cell(field.name)).collect()
}

pub fn functions_section(scope: &Scope) -> Section {
    let mut by_event = FxHashMap::default();
    for event in &scope.manifest.sampling.events {
        let Some(selection) = scope.selection_of(&event.name) else { continue };
        let sampled = function_weights(selection).into_iter().filter(|weights| weights.own > 0);
        by_event.insert(event.name.as_str(), sampled.map(|weights| (weights.function, weights.own)).collect());
    }
    let weights = SelfWeights { scope, by_event };
    let functions: BTreeSet<FunctionId> =
        weights.by_event.values().flat_map(|weights| weights.keys().copied()).collect();
    let cores = core_kinds(scope);
    let mut rows = Vec::new();
    for function in functions {
        let cycles_on = |core: &CoreKind| weights.on_core(core, "cycles", function);
        let mut ran_on: Vec<_> =
            cores.iter().filter(|core| cycles_on(core).is_some_and(|cycles| cycles > 0.0)).collect();
        if ran_on.is_empty() {
            ran_on.push(&cores[0]);
        }
        for (index, core) in ran_on.into_iter().enumerate() {
            let sort_weights = [cycles_on(core), weights.of(CPU_TIME, function), weights.of(PAGE_FAULTS, function)];
            let order = sort_weights.map(|weight| -weight.unwrap_or(0.0) as i64);
            let is_first_row = index == 0;
            let cells = function_cells(scope, &weights, function, core, is_first_row);
            rows.push((order, ReportRow { cells, link: Some(scope.link(Page::Source, None, Some(function))) }));
        }
    }
    rows.sort_by_key(|(order, _)| *order);
    scope.section(Listing::Pipeline, Ok(rows.into_iter().map(|(_, row)| row).collect()))
}
