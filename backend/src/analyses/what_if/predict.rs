//! Replays a run with the changes that were asked for.

use std::sync::Arc;

use fathom_replay::{Change, Model, Outcome};
use fathom_schemas::filter::FunctionName;
use fathom_schemas::units::{percent, seconds, share};
use fathom_schemas::waits::{SyncObject, WaitKind};
use fathom_schemas::what_if::{Changes, MAX_CHANGES, Prediction, Speedup};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{input, trust};
use crate::analyses::threading::{Activity, Threading};
use crate::model::{FunctionId, Profile, StackId, ThreadId};

/// Another reading of the recording is given if it differs by this share of the elapsed time.
const NOTABLE_DIFFERENCE: f64 = 0.04;
/// Threads that kept this share of the CPUs busy may have taken their work from a common supply.
const BALANCED_UTILIZATION: f64 = 0.9;
/// That is, if this share of their CPU time is in code that more than one of them runs.
const MIN_COMMON_SHARE: f64 = 0.2;
const NOTABLE_IDLE_SHARE: f64 = 0.2;
/// Factors multiply, and without a bound the predicted time would overflow.
const MAX_SLOWDOWN: f64 = 1000.0;
const CONTRADICTORY: &str = "the recorded wake-ups contradict each other, so they cannot be replayed. Record it again";

/// A stack that has CPU time.
struct SampledStack {
    stack: StackId,
    cpu_ns: i64,
    /// The innermost function outside the libraries.
    caller: FunctionId,
    activity: Activity,
    /// The thread that has run it, if only one has.
    only_thread: Option<ThreadId>,
}

pub struct Predictor {
    pub model: Model,
    pub threading: Arc<Threading>,
    pub elapsed_ns: i64,
    pub cpu_ns: i64,
    pub notes: Vec<String>,
    sampled: Vec<SampledStack>,
    /// By object: the functions that waited for it.
    waiters: FxHashMap<u32, FxHashSet<FunctionId>>,
}

/// Whether waits for it can be taken away. A bare futex may be a lock too.
fn is_removable(object: &SyncObject) -> bool {
    matches!(object.kind, WaitKind::Mutex | WaitKind::RwLock | WaitKind::Futex)
}

impl Predictor {
    pub fn new(profile: &Profile, threading: Arc<Threading>) -> Result<Predictor, String> {
        let model = Model::new(input::recording(profile, &threading)).ok_or(CONTRADICTORY)?;
        let mut by_stack = FxHashMap::default();
        for sample in &threading.threads.cpu_samples {
            let new = SampledStack {
                stack: sample.stack,
                cpu_ns: 0,
                caller: sample.function,
                activity: sample.activity,
                only_thread: Some(sample.thread),
            };
            let sampled = by_stack.entry(sample.stack).or_insert(new);
            sampled.cpu_ns += sample.weight;
            sampled.only_thread.take_if(|thread| *thread != sample.thread);
        }
        let mut waiters = FxHashMap::<_, FxHashSet<_>>::default();
        for wait in &threading.threads.waits {
            let site = threading.threads.site_of(wait);
            waiters.entry(site.object.0).or_default().insert(site.caller.function);
        }
        let sampled = Vec::from_iter(by_stack.into_values());
        Ok(Predictor {
            elapsed_ns: profile.span().length_ns() - 1,
            cpu_ns: sampled.iter().map(|stack| stack.cpu_ns).sum(),
            notes: trust::notes(profile, &threading, &model),
            model,
            threading,
            sampled,
            waiters,
        })
    }

    /// By stack: whether a function of this name is on it.
    fn stacks_with(profile: &Profile, name: &str) -> Result<Vec<bool>, String> {
        let is_named = profile.functions.named(&FunctionName { module: String::new(), name: name.to_owned() });
        if !is_named.contains(&true) {
            return Err(format!("the run has no function `{name}`. Give a whole name, as Bottom-up has it"));
        }
        let mut has_function = Vec::with_capacity(profile.code.stacks.len());
        for stack in StackId::all(profile.code.stacks.len()) {
            let is_in_callers = profile.parent_of(stack).is_some_and(|parent| has_function[parent.index()]);
            has_function
                .push(is_in_callers || profile.innermost_functions(stack).iter().any(|&function| is_named[function]));
        }
        Ok(has_function)
    }

    /// The objects that `NAME` or `KIND:NAME` stands for.
    fn locks_named(&self, name: &str) -> Result<Vec<u32>, String> {
        let is_named = |(_, object): &(u32, &SyncObject)| object.name == name || object.to_string() == name;
        let named = Vec::from_iter((0..).zip(&self.threading.threads.objects).filter(is_named));
        let locks = Vec::from_iter(named.iter().filter(|(_, object)| is_removable(object)).map(|&(id, _)| id));
        match named.first() {
            None => Err(format!("no thread waited for a lock `{name}`. `fathom report RUN locks` lists them")),
            Some((_, object)) if locks.is_empty() => Err(format!(
                "`{name}` is of the kind {}, and only a lock can be removed. Make the code that it waits for faster instead",
                object.kind.name()
            )),
            Some((_, object)) if object.kind == WaitKind::Futex && !self.model.is_any_a_lock(&locks) => Err(format!(
                "the threads that wait for `{name}` do not wake each other as those of a lock do, so it cannot be removed. Make the code that it waits for faster instead"
            )),
            Some(_) => Ok(locks),
        }
    }

    pub fn predict(&self, profile: &Profile, changes: &Changes) -> Result<Prediction, String> {
        if changes.faster.len() + changes.removed_locks.len() > MAX_CHANGES {
            return Err(format!("there are more than {MAX_CHANGES} changes, which is the limit"));
        }
        let mut scales = vec![1.0; profile.code.stacks.len()];
        let mut is_changed = vec![false; scales.len()];
        let mut names = FxHashSet::default();
        for Speedup { function, factor } in &changes.faster {
            if !names.insert(function) {
                return Err(format!("`{function}` has more than one factor. Give it once"));
            }
            let has_function = Predictor::stacks_with(profile, function)?;
            for stack in self.sampled.iter().map(|sampled| sampled.stack.index()).filter(|&stack| has_function[stack]) {
                scales[stack] /= factor;
                is_changed[stack] = true;
            }
        }
        if scales.iter().any(|&scale| scale > MAX_SLOWDOWN) {
            return Err(format!(
                "these functions call each other, and together make some code more than {MAX_SLOWDOWN} times as slow, which is the limit"
            ));
        }
        let mut removed_locks = Vec::new();
        for name in &changes.removed_locks {
            removed_locks.extend(self.locks_named(name)?);
        }
        // The CPU time of taking and passing on a lock goes with it.
        for waiters in removed_locks.iter().filter_map(|lock| self.waiters.get(lock)) {
            for sampled in &self.sampled {
                if matches!(sampled.activity, Activity::Overhead | Activity::LockSpin)
                    && waiters.contains(&sampled.caller)
                {
                    scales[sampled.stack.index()] = 0.0;
                }
            }
        }
        let change = Change { scales: &scales, removed_locks: &removed_locks, is_in_lockstep: false };
        let outcome = self.model.replay(change).ok_or(CONTRADICTORY)?;
        let changed = self.sampled.iter().filter(|sampled| is_changed[sampled.stack.index()]);
        let mut prediction = Prediction {
            cpu_ns: (!changes.faster.is_empty()).then(|| changed.map(|sampled| sampled.cpu_ns).sum()),
            predicted_ns: outcome.elapsed_ns,
            min_ns: outcome.elapsed_ns,
            max_ns: outcome.elapsed_ns,
            ..Prediction::default()
        };
        self.add_other_readings(profile, change, &outcome, &mut prediction);
        self.add_limits(&outcome, &mut prediction);
        Ok(prediction)
    }

    fn is_notable(&self, difference_ns: i64) -> bool {
        share(difference_ns, self.elapsed_ns) >= NOTABLE_DIFFERENCE
    }

    /// Adds what the change gives if the program works otherwise than assumed, where the recording cannot tell.
    fn add_other_readings(&self, profile: &Profile, change: Change, outcome: &Outcome, prediction: &mut Prediction) {
        // Lockstep only takes gain away.
        if self.model.may_be_in_lockstep
            && self.is_notable((self.elapsed_ns - outcome.elapsed_ns).abs())
            && let Some(in_lockstep) = self.model.replay(Change { is_in_lockstep: true, ..change })
            && self.is_notable(in_lockstep.elapsed_ns - outcome.elapsed_ns)
        {
            prediction.max_ns = in_lockstep.elapsed_ns;
            prediction.notes.push(format!(
                "This lets a thread run ahead of those that it wakes, as a queue does. If it has to wait for them instead, the run takes up to {}.",
                seconds(prediction.max_ns)
            ));
        }
        let work_ns = self.model.unchanged.work_ns;
        let utilization = share(work_ns, self.elapsed_ns) / profile.usable_cpus();
        let balanced_ns = (self.elapsed_ns as f64 * share(outcome.work_ns, work_ns)) as i64;
        let common = self.sampled.iter().filter(|sampled| sampled.only_thread.is_none());
        let are_alike = share(common.map(|sampled| sampled.cpu_ns).sum(), self.cpu_ns) >= MIN_COMMON_SHARE;
        let may_balance = utilization >= BALANCED_UTILIZATION && are_alike && outcome.saturated_lock.is_none();
        if may_balance
            && outcome.idle_ns <= self.model.unchanged.idle_ns
            && self.is_notable(outcome.elapsed_ns - balanced_ns)
        {
            prediction.min_ns = balanced_ns;
            prediction.notes.push(format!(
                "This leaves each thread the work that it had. If idle threads take work over, as in a pool, the run takes as little as {}.",
                seconds(balanced_ns)
            ));
        }
    }

    /// Says what keeps the gain from being larger, where that is not the threads' own work.
    fn add_limits(&self, outcome: &Outcome, prediction: &mut Prediction) {
        if prediction.cpu_ns == Some(0) {
            prediction.notes.push("No CPU time was sampled in it. Its waits keep their length.".to_owned());
        }
        if let Some((lock, held_back_ns)) = outcome.saturated_lock
            && self.is_notable(held_back_ns)
        {
            let lock = self.threading.threads.objects[lock as usize].title();
            prediction.notes.push(format!("The code under the lock `{lock}` then limits the run."));
        }
        let idle_share = share(outcome.idle_ns, outcome.elapsed_ns);
        let has_grown = self.is_notable(outcome.idle_ns - self.model.unchanged.idle_ns);
        if idle_share >= NOTABLE_IDLE_SHARE && has_grown {
            prediction.notes.push(format!(
                "Timers or I/O take up some of the gain: all threads then wait for {} of the time.",
                percent(idle_share)
            ));
        }
    }
}
