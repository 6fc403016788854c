//! Finds CPU work that holds an event loop for long.
//!
//! A loop that has more to do turns without blocking, which leaves no trace. So a *stretch*, an unbroken series of samples
//! in one callback, may also be many short calls of it. Two things tell those apart. Samples between the calls break
//! their stretches, so a function must have nearly all its time in long ones. And either the loop is idle before and
//! after, or its turns cost enough to be sampled.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::CUT_STACK;
use fathom_schemas::units::share;
use rustc_hash::FxHashMap;

use super::context::Context;
use super::lines::{heaviest_line, ranked};
use crate::analyses::threading::classify::RuntimeWait;
use crate::analyses::threading::event_loops::{Callback, Dispatcher};
use crate::analyses::threading::timelines::CpuSample;
use crate::model::{FrameRef, FunctionId, Profile, ThreadId};

/// A stretch is long from this much CPU time and so many samples, and from `SATURATED_FACTOR` times that in a loop that is
/// never idle.
const LONG_NS: i64 = 50_000_000;
const LONG_SAMPLES: usize = 20;
const SATURATED_FACTOR: usize = 4;
/// The share of a function's time in callbacks that must be in long stretches.
const LONG_SHARE: f64 = 0.9;
/// The function that is named is the innermost with this share of the stretches.
const NAMED_SHARE: f64 = 0.6;
/// The share of a stretch's samples whose stacks must be whole.
const WHOLE_SHARE: f64 = 0.1;
/// A shorter wait of the loop is only a pause between the pieces of a burst.
const IDLE_NS: i64 = 1_000_000;
/// A loop that is at work for more than this share of the run on end is saturated.
const SATURATED_SHARE: f64 = 0.75;
/// If this many awaits ended that were no longer than `LONG_NS`, their loop has turned.
const QUICK_AWAITS: f64 = 5.0;

pub struct LongWork<'a> {
    /// The function that has most of the work, at its heaviest line.
    pub frame: FrameRef,
    pub callback: &'a Callback,
    pub ns: i64,
    pub longest_ns: i64,
}

#[derive(Clone, Copy)]
struct Stretch<'a> {
    samples: &'a [CpuSample],
    /// That of the first sample.
    callback: &'a Callback,
    is_between_idle_waits: bool,
}

impl Stretch<'_> {
    fn cpu_ns(&self) -> i64 {
        self.samples.iter().map(|sample| sample.weight).sum()
    }

    fn is_long(&self, factor: usize) -> bool {
        self.samples.len() >= factor * LONG_SAMPLES && self.cpu_ns() >= factor as i64 * LONG_NS
    }

    fn range(&self) -> TimeRange {
        let time_ns = |sample: Option<&CpuSample>| sample.map_or(0, |sample| sample.time_ns);
        TimeRange { start_ns: time_ns(self.samples.first()), end_ns: time_ns(self.samples.last()) }
    }
}

/// The outermost function of the user's in a callback.
fn entry(callback: &Callback) -> Option<FunctionId> {
    callback.own_frames.last().map(|frame| frame.function)
}

/// The indexes of the samples whose stacks reach their root.
fn with_whole_stacks(profile: &Profile, samples: &[CpuSample]) -> Vec<usize> {
    let mut by_stack = FxHashMap::default();
    let mut indexes = Vec::new();
    for (index, sample) in samples.iter().enumerate() {
        let is_cut = *by_stack.entry(sample.stack).or_insert_with(|| {
            let root = profile.frames_of(sample.stack).last();
            root.is_some_and(|root| profile.label(root.function).name == CUT_STACK)
        });
        if !is_cut {
            indexes.push(index);
        }
    }
    indexes
}

/// The thread's stretches that the filter keeps. What it does before its loop is first idle is its start-up.
fn stretches<'a>(context: &Context<'a>, thread: ThreadId) -> Vec<Stretch<'a>> {
    let threads = &context.threading.threads;
    let waits = threads.waits_of(thread).iter();
    let loops_waits =
        Vec::from_iter(waits.filter(|wait| threads.site_of(wait).runtime_wait == Some(RuntimeWait::EventLoop)));
    let idle = Vec::from_iter(loops_waits.iter().filter(|wait| wait.woken_ns() - wait.start_ns >= IDLE_NS));
    let turn_of = |sample: &CpuSample| loops_waits.partition_point(|wait| wait.start_ns < sample.time_ns);
    let entry_of = |sample: &CpuSample| threads.callbacks.get(&sample.stack).and_then(entry);
    let is_launch = threads.lives[thread].start_ns > 0;
    let mut stretches = Vec::new();
    let all = threads.cpu_samples_in(thread, context.window.range);
    // Hashing and compression run in assembly that often cannot be unwound. A cut stack does not end a stretch.
    let whole = with_whole_stacks(&context.selection.profile, all);
    let go_together = |a: &CpuSample, b: &CpuSample| entry_of(a) == entry_of(b) && turn_of(a) == turn_of(b);
    for indexes in whole.chunk_by(|&a, &b| go_together(&all[a], &all[b])) {
        let samples = &all[indexes[0]..=indexes[indexes.len() - 1]];
        // Two short calls with other work between them are no stretch.
        let samples =
            if share(indexes.len() as i64, samples.len() as i64) >= WHOLE_SHARE { samples } else { &samples[..1] };
        let first = &samples[0];
        let Some(callback) = threads.callbacks.get(&first.stack).filter(|callback| entry(callback).is_some()) else {
            continue;
        };
        let next = idle.partition_point(|wait| wait.start_ns < first.time_ns);
        let at_work_ns =
            next.checked_sub(1).zip(idle.get(next)).map(|(last, after)| after.start_ns - idle[last].range().end_ns);
        let is_start_up = is_launch && next == 0 && !idle.is_empty();
        if !is_start_up && context.window.contains(first.time_ns) && context.selection.keeps_origin(first) {
            let run_ns = threads.lives[thread].length_ns();
            let is_between_idle_waits = at_work_ns.is_some_and(|ns| share(ns, run_ns) <= SATURATED_SHARE);
            stretches.push(Stretch { samples, callback, is_between_idle_waits });
        }
    }
    stretches
}

/// Whether other tasks of an asyncio loop waited during the stretches, and none was seen to get on.
fn holds_tasks_up(context: &Context, stretches: &[Stretch]) -> bool {
    let profile = &context.selection.profile;
    let mut by_site = FxHashMap::<usize, (f64, f64)>::default();
    for stretch in stretches {
        let process = profile.process_of(stretch.samples[0].thread);
        for span in context.threading.awaits.spans.iter().filter(|span| profile.process_of(span.thread) == process) {
            if let Some(part) = span.range.within(stretch.range()) {
                let (await_ns, ended) = by_site.entry(span.site).or_default();
                *await_ns += span.tasks * part.length_ns() as f64;
                *ended += span.ended * share(part.length_ns(), span.range.length_ns());
            }
        }
    }
    let is_quick = |&(await_ns, ended): &(f64, f64)| ended >= QUICK_AWAITS && await_ns <= ended * 2.0 * LONG_NS as f64;
    !by_site.is_empty() && !by_site.values().any(is_quick)
}

/// The long ones of a callback's stretches, if they can be trusted to be single calls.
fn trusted<'a>(context: &Context, stretches: &[Stretch<'a>]) -> Vec<Stretch<'a>> {
    let longer_than = |factor| Vec::from_iter(stretches.iter().copied().filter(|stretch| stretch.is_long(factor)));
    let long = longer_than(1);
    let Some(first) = long.first() else { return long };
    let dispatcher = first.callback.dispatcher;
    let bounded_ns: i64 = long.iter().filter(|stretch| stretch.is_between_idle_waits).map(Stretch::cpu_ns).sum();
    if dispatcher != Dispatcher::NodeImmediate && 2 * bounded_ns >= long.iter().map(Stretch::cpu_ns).sum() {
        return long;
    }
    let longer = longer_than(SATURATED_FACTOR);
    let shows_turns =
        dispatcher == Dispatcher::NodeIo || (dispatcher == Dispatcher::Asyncio && holds_tasks_up(context, &longer));
    if shows_turns { longer } else { Vec::new() }
}

/// `stretches` are all those of one callback.
fn long_work<'a>(context: &Context<'a>, stretches: &[Stretch<'a>]) -> Option<LongWork<'a>> {
    let callbacks = &context.threading.threads.callbacks;
    let by_stack = |stretches: &[Stretch]| {
        let samples = stretches.iter().flat_map(|stretch| stretch.samples);
        let sums = ranked(samples.map(|sample| (sample.stack, sample.weight)));
        Vec::from_iter(sums.into_iter().filter_map(|(stack, ns)| Some((callbacks.get(&stack)?, ns))))
    };
    let under = |function: FunctionId, weights: &[(&Callback, i64)]| {
        let frame_of =
            |callback: &Callback| callback.own_frames.iter().copied().find(|frame| frame.function == function);
        Vec::from_iter(weights.iter().filter_map(|&(callback, ns)| Some((frame_of(callback)?, ns))))
    };
    let total = |frames: &[(FrameRef, i64)]| frames.iter().map(|(_, ns)| ns).sum::<i64>();

    let long = trusted(context, stretches);
    let weights = by_stack(&long);
    let ns: i64 = weights.iter().map(|(_, ns)| ns).sum();
    let &(callback, _) = weights.first()?;
    let mut candidates = callback.own_frames.iter().map(|frame| under(frame.function, &weights));
    let frames = candidates.find(|frames| share(total(frames), ns) >= NAMED_SHARE)?;
    let (frame, _) = heaviest_line(context, &frames)?;
    let is_mostly_long = share(total(&frames), total(&under(frame.function, &by_stack(stretches)))) >= LONG_SHARE;
    let longest_ns = long.iter().map(Stretch::cpu_ns).max()?;
    is_mostly_long.then_some(LongWork { frame, callback, ns: long.iter().map(Stretch::cpu_ns).sum(), longest_ns })
}

/// One for each callback that has long stretches.
pub fn find<'a>(context: &Context<'a>) -> Vec<LongWork<'a>> {
    let threads = &context.threading.threads;
    let mut all = Vec::from_iter(threads.thread_ids().flat_map(|thread| stretches(context, thread)));
    all.sort_by_key(|stretch| entry(stretch.callback));
    let of_one_callback = all.chunk_by(|a, b| entry(a.callback) == entry(b.callback));
    of_one_callback.filter_map(|stretches| long_work(context, stretches)).collect()
}
