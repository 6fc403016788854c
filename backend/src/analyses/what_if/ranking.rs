//! Ranks functions by the gain from doubling their speed, and locks by the gain from removing them.
//!
//! Each takes a replay, so only the likeliest are tried, and fewer in a run with many context switches.

use std::hash::Hash;

use fathom_schemas::api::{CodeKind, Label};
use fathom_schemas::waits::{SyncObject, WaitKind};
use fathom_schemas::what_if::{Changes, Prediction, RANKED_FACTOR, Speedup};
use rustc_hash::FxHashMap;

use super::input::busy_wait;
use super::predict::Predictor;
use crate::analyses::threading::Activity;
use crate::model::{FunctionId, Profile, StackId, is_library_code};

/// About how many steps all replays of a ranking take together. A context switch makes four or five.
const STEP_BUDGET: usize = 50_000_000;
const MIN_FUNCTIONS: usize = 8;
const MAX_FUNCTIONS: usize = 40;
const FUNCTIONS_PER_LOCK: usize = 4;
/// What has less than this share of the elapsed time cannot gain enough to be seen.
const MIN_SHARE: f64 = 0.005;
const MAX_CALLER_SHARE: f64 = 0.9;
const PERIOD_INTERVALS: i64 = 4;

/// The `count` heaviest keys among those that weigh enough.
fn heaviest<K: Hash + Ord + Copy>(weights: FxHashMap<K, f64>, predictor: &Predictor, count: usize) -> Vec<K> {
    let least = MIN_SHARE * predictor.elapsed_ns as f64;
    let mut weights = Vec::from_iter(weights.into_iter().filter(|&(_, weight)| weight >= least));
    weights.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    weights.into_iter().take(count).map(|(key, _)| key).collect()
}

/// The functions whose own time a sample is: the innermost outside the kernel, the nearest of its module that has a name,
/// and the innermost outside the libraries. A busy wait has none.
fn owners_of(profile: &Profile, stack: StackId, activity: Activity, caller: FunctionId) -> Vec<FunctionId> {
    let is_in_kernel = |function| profile.label(function).kind == Some(CodeKind::Kernel);
    let frames = profile.frames_of(stack).skip_while(|frame| is_in_kernel(frame.function));
    let innermost = frames.clone().next().filter(|_| busy_wait(profile, stack, activity).is_none());
    let Some(innermost) = innermost.map(|frame| frame.function) else { return Vec::new() };
    let mut in_module =
        frames.take_while(|frame| profile.label(frame.function).module == profile.label(innermost).module);
    let named = in_module.find(|frame| profile.code.frames[frame.row].named).map(|frame| frame.function);
    let mut owners = Vec::from_iter([innermost, caller].into_iter().chain(named));
    owners.retain(|&function| !is_in_kernel(function));
    owners.sort_unstable();
    owners.dedup();
    owners
}

/// The functions with the most elapsed time of their own, where the threads that run at once share it. So a serial
/// function counts as much as one that takes as long on every CPU.
fn likely_functions<'a>(profile: &'a Profile, predictor: &Predictor, count: usize) -> Vec<&'a Label> {
    let period_ns = PERIOD_INTERVALS * profile.manifest().sampling.interval_ns.max(1);
    let mut owners = FxHashMap::default();
    let mut period_cpu_ns = FxHashMap::<i64, i64>::default();
    let samples = &predictor.threading.threads.cpu_samples;
    for sample in samples {
        let find = || owners_of(profile, sample.stack, sample.activity, sample.function);
        if !owners.entry(sample.stack).or_insert_with(find).is_empty() {
            *period_cpu_ns.entry(sample.time_ns / period_ns).or_default() += sample.weight;
        }
    }
    let mut by_stack = FxHashMap::<StackId, f64>::default();
    for sample in samples {
        let cpu_ns = period_cpu_ns.get(&(sample.time_ns / period_ns)).copied().unwrap_or(0);
        *by_stack.entry(sample.stack).or_default() +=
            sample.weight as f64 / (cpu_ns as f64 / period_ns as f64).max(1.0);
    }
    let mut weights = FxHashMap::<FunctionId, f64>::default();
    let mut by_call = FxHashMap::<(FunctionId, FunctionId), f64>::default();
    for (stack, weight) in by_stack {
        for &owner in &owners[&stack] {
            *weights.entry(owner).or_default() += weight;
            let mut outer =
                profile.frames_of(stack).map(|frame| frame.function).skip_while(|&function| function != owner);
            let caller = outer.find(|&function| function != owner);
            if let Some(caller) = caller.filter(|&caller| !is_library_code(profile.label(caller))) {
                *by_call.entry((owner, caller)).or_default() += weight;
            }
        }
    }
    // Where several callers share a function's time, each can gain something else.
    by_call.retain(|(owner, _), weight| *weight <= MAX_CALLER_SHARE * weights[owner]);
    for ((_, caller), weight) in by_call {
        *weights.entry(caller).or_default() += weight;
    }
    let mut labels: Vec<&Label> = Vec::new();
    for label in heaviest(weights, predictor, count).into_iter().map(|function| profile.label(function)) {
        // A change is to every function of a name.
        if labels.iter().all(|listed| listed.name != label.name) {
            labels.push(label);
        }
    }
    labels
}

fn likely_locks(predictor: &Predictor, count: usize) -> Vec<&SyncObject> {
    let threads = &predictor.threading.threads;
    let mut weights = FxHashMap::default();
    for wait in &threads.waits {
        let site = threads.site_of(wait);
        if matches!(site.kind, WaitKind::Mutex | WaitKind::RwLock) {
            *weights.entry(site.object).or_default() += wait.duration_ns as f64;
        }
    }
    heaviest(weights, predictor, count).into_iter().map(|object| &threads.objects[object]).collect()
}

pub fn rank(profile: &Profile, predictor: &Predictor) -> Result<Vec<Prediction>, String> {
    let count = (STEP_BUDGET / predictor.model.steps().max(1)).clamp(MIN_FUNCTIONS, MAX_FUNCTIONS);
    let mut candidates: Vec<(Changes, Option<&Label>, Option<&SyncObject>)> = Vec::new();
    for label in likely_functions(profile, predictor, count) {
        let faster = vec![Speedup { function: label.name.clone(), factor: RANKED_FACTOR }];
        candidates.push((Changes { faster, ..Changes::default() }, Some(label), None));
    }
    for lock in likely_locks(predictor, count / FUNCTIONS_PER_LOCK) {
        candidates.push((Changes { removed_locks: vec![lock.to_string()], ..Changes::default() }, None, Some(lock)));
    }
    let predict = |(changes, function, lock): &(Changes, Option<&Label>, Option<&SyncObject>)| {
        Ok(Prediction { function: function.cloned(), lock: lock.cloned(), ..predictor.predict(profile, changes)? })
    };
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MIN_FUNCTIONS);
    let mut predictions = std::thread::scope(|scope| {
        let parts = candidates.chunks(candidates.len().div_ceil(workers).max(1));
        let workers = Vec::from_iter(parts.map(|part| scope.spawn(|| Vec::from_iter(part.iter().map(predict)))));
        let results = workers.into_iter().map(|worker| worker.join());
        let parts = results.flat_map(|part| part.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        parts.collect::<Result<Vec<Prediction>, String>>()
    })?;
    predictions.sort_by_key(|prediction| (prediction.predicted_ns, std::cmp::Reverse(prediction.cpu_ns)));
    Ok(predictions)
}
