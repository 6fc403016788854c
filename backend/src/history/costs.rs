//! The costs of a run's functions in a mean iteration. Wherever it can, it reads only the run's stored totals.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use fathom_schemas::api::Label;
use fathom_schemas::filter::Filter;
use fathom_schemas::history::Cost;
use fathom_schemas::manifest::Manifest;
use fathom_schemas::stored::Total;
use fathom_schemas::work::Work;
use fathom_store::Run;

use crate::analyses::hotspots::{function_weights, unsampled_kernel_ns, unsampled_kernel_of_run};
use crate::analyses::select;
use crate::analyses::work::{count_tasks, recorded_work};
use crate::compare::matching::{FunctionKey, SortedKeys, same_functions};
use crate::compare::{PerSide, iterations};
use crate::model::identity::{Definition, add_variants, representatives};
use crate::model::{Detail, FunctionId, Profile, Selection};
use crate::{Error, Result};

#[derive(Clone)]
pub struct FunctionCost {
    pub label: Label,
    definition: Definition,
    pub cost: Cost,
}

pub struct RunCosts {
    /// The functions that were asked for, the heaviest first.
    pub functions: Vec<FunctionCost>,
    /// The cost of the whole program.
    pub total: i64,
    /// The requests of a mean iteration, if the run was recorded with `--work`.
    pub requests: Option<f64>,
}

fn add(sum: &mut Cost, more: Cost) {
    sum.own = sum.own.saturating_add(more.own);
    sum.total = sum.total.saturating_add(more.total);
}

/// Merges the functions of one name that are the same one, and gives the others variants.
fn merge_namesakes(mut namesakes: Vec<FunctionCost>) -> impl Iterator<Item = FunctionCost> {
    namesakes.sort_by(|a, b| a.definition.cmp(&b.definition));
    let definitions = Vec::from_iter(namesakes.iter().map(|function| &function.definition));
    let mut merged = BTreeMap::new();
    for (function, representative) in namesakes.iter().zip(representatives(&definitions)) {
        let without_cost = || FunctionCost { cost: Cost::default(), ..namesakes[representative].clone() };
        add(&mut merged.entry(representative).or_insert_with(without_cost).cost, function.cost);
    }
    add_variants(merged.values_mut().map(|function| (&mut function.label, &function.definition)).collect());
    merged.into_values()
}

fn select_blocking(profile: &Arc<Profile>) -> Result<Selection> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::fault)?;
    // The caller's thread may belong to another runtime.
    let outcome =
        std::thread::scope(|scope| scope.spawn(|| runtime.block_on(select(profile, &Filter::default()))).join());
    runtime.shutdown_background();
    outcome.map_err(|_| Error::fault("a run's samples could not be read"))?
}

impl RunCosts {
    /// Measures the whole program, and the functions whose names pass `is_wanted`.
    pub fn measure(run: &Run, manifest: &Manifest, is_wanted: impl Fn(&str) -> bool) -> Result<RunCosts> {
        let tally = &manifest.tally;
        let was_paused_from_outside = tally.paused_ns > 0 && !tally.is_steered_by_target;
        // The stored totals are of all iterations, and then some of those do not count.
        let has_bad_iterations =
            manifest.iterations() > 1 && (!manifest.is_last_iteration_whole() || was_paused_from_outside);
        let counts_tasks = matches!(manifest.work, Some(Work::Task(_)));
        let mut costs = if has_bad_iterations || counts_tasks {
            RunCosts::from_samples(run, is_wanted)?
        } else {
            RunCosts::from_totals(run, manifest, is_wanted)?
        };
        if let Some(Work::Count(count)) = recorded_work(manifest) {
            costs.requests = Some(*count as f64);
        }
        costs.functions.sort_by_key(|function| Reverse((function.cost.own, function.cost.total)));
        Ok(costs)
    }

    fn from_totals(run: &Run, manifest: &Manifest, is_wanted: impl Fn(&str) -> bool) -> Result<RunCosts> {
        let iterations = i64::from(manifest.iterations());
        let (totals, sampled) = run.totals(is_wanted)?;
        let mut by_name = BTreeMap::<_, Vec<FunctionCost>>::new();
        for Total { function, module, self_weight, total_weight, defined_in, defined_at, parameters } in totals {
            // The first format has no files, but a Python module is one.
            let file = defined_in.or_else(|| module.ends_with(".py").then(|| module.clone()));
            by_name.entry((function.clone(), module.clone())).or_default().push(FunctionCost {
                label: Label { name: function, module, ..Label::default() },
                definition: Definition { file, parameters, line: defined_at },
                cost: Cost { own: self_weight / iterations, total: total_weight / iterations },
            });
        }
        Ok(RunCosts {
            functions: by_name.into_values().flat_map(merge_namesakes).collect(),
            total: sampled.saturating_add(unsampled_kernel_of_run(manifest, sampled)) / iterations,
            requests: None,
        })
    }

    fn from_samples(run: &Run, is_wanted: impl Fn(&str) -> bool) -> Result<RunCosts> {
        let profile = Arc::new(Profile::open(run, Detail::Samples)?);
        let iterations = iterations(&select_blocking(&profile)?);
        let count = iterations.len() as i64;
        let mut sums = BTreeMap::<FunctionId, Cost>::new();
        for weights in iterations.iter().flat_map(function_weights) {
            add(sums.entry(weights.function).or_default(), Cost { own: weights.own, total: weights.total });
        }
        sums.retain(|&function, _| is_wanted(profile.label(function).plain_name()));
        let mean = |(function, sum): (FunctionId, Cost)| FunctionCost {
            label: profile.label(function).clone(),
            definition: profile.functions.definitions[function].clone(),
            cost: Cost { own: sum.own / count, total: sum.total / count },
        };
        let total: i64 = iterations.iter().map(|iteration| iteration.total() + unsampled_kernel_ns(iteration)).sum();
        let tasks: u64 = match &profile.manifest().work {
            Some(Work::Task(name)) => iterations.iter().map(|iteration| count_tasks(iteration, name)).sum(),
            _ => 0,
        };
        let requests = (tasks > 0).then(|| tasks as f64 / count as f64);
        Ok(RunCosts { functions: sums.into_iter().map(mean).collect(), total: total / count, requests })
    }

    fn keys(&self) -> SortedKeys {
        let key = |FunctionCost { label, definition, .. }: &FunctionCost| {
            FunctionKey::new(label.plain_name(), &label.module, definition.clone())
        };
        self.functions.iter().map(key).collect()
    }

    /// The cost in this run of the function that has `index` in `other`.
    pub fn cost_of_same_function(&self, other: &RunCosts, index: usize) -> Cost {
        let keys = PerSide { base: &self.keys(), new: &other.keys() };
        let wanted = keys.new.index_of_function[index];
        let partners = same_functions(keys);
        let mut cost = Cost::default();
        for (function, &key) in self.functions.iter().zip(&keys.base.index_of_function) {
            if partners[key] == Some(wanted) {
                add(&mut cost, function.cost);
            }
        }
        cost
    }
}
