//! Finds serial phases: stretches in which one thread works alone, on something that the others do not do.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::waits::WaitKind;
use rustc_hash::FxHashMap;

use super::buckets::Grid;
use super::classify::Activity;
use super::sites::ObjectId;
use super::timelines::{CpuSample, ThreadTimelines};
use super::usage::WaitClass;
use super::window::TimeWindow;
use crate::model::{FunctionId, ThreadId};

const MAX_BUCKETS: usize = 200;
/// A shorter stretch than this share of the time is no phase.
const LEAST_SHARE: f64 = 0.04;
/// If other threads spend this share of a stretch's length in its function, its thread is only the slowest of several.
const SHARED_WORK: f64 = 0.1;
/// A thread that runs for this share of a wait's length afterwards was handed work, and did not just time out.
const HANDED_WORK: f64 = 0.03;
/// A thread that waits for work for this share of the time keeps up with what it is given.
pub const SPARE_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Phase {
    pub thread: ThreadId,
    pub range: TimeRange,
    pub function: FunctionId,
}

#[derive(Clone, Copy, Default)]
struct BucketWork {
    total_ns: i64,
    busiest_thread: ThreadId,
    busiest_ns: i64,
    lock_wait_ns: f32,
}

/// For each bucket, the thread that does nearly all of its work, unless others wait on a lock meanwhile.
fn lone_workers(window: &TimeWindow, grid: Grid) -> Vec<Option<ThreadId>> {
    let mut buckets = vec![BucketWork::default(); grid.count()];
    let go_together =
        |a: &CpuSample, b: &CpuSample| a.thread == b.thread && grid.bucket_at(a.time_ns) == grid.bucket_at(b.time_ns);
    for samples in window.threading.threads.cpu_samples.chunk_by(go_together) {
        let kept =
            samples.iter().filter(|sample| sample.activity != Activity::BarrierSpin && window.contains(sample.time_ns));
        let work_ns: i64 = kept.map(|sample| sample.weight).sum();
        let bucket = &mut buckets[grid.bucket_at(samples[0].time_ns)];
        bucket.total_ns += work_ns;
        if work_ns >= bucket.busiest_ns {
            bucket.busiest_ns = work_ns;
            bucket.busiest_thread = samples[0].thread;
        }
    }
    for kept in window.buckets() {
        buckets[grid.bucket_at(kept.range.start_ns)].lock_wait_ns +=
            (kept.usage.waiting(WaitClass::Lock) + kept.usage.waiting(WaitClass::TaskLock)) * kept.observed_ns as f32;
    }
    let lone_worker = |bucket: &BucketWork| {
        let does_nearly_all = 10 * bucket.busiest_ns >= 8 * bucket.total_ns;
        let is_busy = 4 * bucket.busiest_ns >= grid.step_ns;
        let is_uncontended = 2.0 * bucket.lock_wait_ns < grid.step_ns as f32;
        (does_nearly_all && is_busy && is_uncontended).then_some(bucket.busiest_thread)
    };
    buckets.iter().map(lone_worker).collect()
}

/// Each short wait for work on one of `objects`, with the work that followed. A thread that runs alone then is a
/// producer.
fn consumer_cycles(threads: &ThreadTimelines, objects: &[ObjectId], longest_ns: i64) -> Vec<TimeRange> {
    let mut cycles = Vec::new();
    for thread in threads.thread_ids() {
        let blocked = threads.waits_of(thread).iter().filter(|wait| threads.site_of(wait).kind != WaitKind::Preempted);
        for (wait, next) in blocked.clone().zip(blocked.skip(1)) {
            let got_work = (next.start_ns - wait.range().end_ns) as f64 >= HANDED_WORK * wait.duration_ns as f64;
            if objects.contains(&threads.site_of(wait).object) && wait.duration_ns < longest_ns && got_work {
                cycles.push(TimeRange { start_ns: wait.start_ns, end_ns: next.start_ns });
            }
        }
    }
    cycles
}

/// The phase in which `thread` works alone over `range`. None if it keeps up with its work, or if other threads do the
/// same work at other times.
fn phase_of(threads: &ThreadTimelines, thread: ThreadId, range: TimeRange) -> Option<Phase> {
    let for_work = threads.waits_in(thread, range).iter().filter(|wait| threads.site_of(wait).is_for_work);
    let spare_ns: i64 = for_work.filter_map(|wait| wait.range().within(range)).map(TimeRange::length_ns).sum();
    if spare_ns as f64 >= SPARE_SHARE * range.length_ns() as f64 {
        return None;
    }
    let mut weights = FxHashMap::<FunctionId, i64>::default();
    for sample in threads.cpu_samples_in(thread, range) {
        *weights.entry(sample.function).or_default() += sample.weight;
    }
    let (function, _) = weights.into_iter().max_by_key(|&(function, weight)| (weight, function))?;
    let is_same_work = |sample: &&CpuSample| {
        sample.function == function && sample.thread != thread && sample.activity == Activity::Effective
    };
    let others_ns: i64 = threads.cpu_samples.iter().filter(is_same_work).map(|sample| sample.weight).sum();
    let is_shared = others_ns as f64 >= SHARED_WORK * range.length_ns() as f64;
    (!is_shared).then_some(Phase { thread, range, function })
}

/// The window's serial phases, in time order. `starved` are the objects whose waits are already explained as a lack of
/// work.
pub fn serial_phases(window: &TimeWindow, interval_ns: i64, starved: &[ObjectId]) -> Vec<Phase> {
    if window.range.length_ns() == 0 {
        return Vec::new();
    }
    let threads = &window.threading.threads;
    let least_ns = (window.range.length_ns() as f64 * LEAST_SHARE) as i64;
    let min_step_ns = 5 * interval_ns;
    let grid = Grid::over(window.range, MAX_BUCKETS, min_step_ns);
    let mut workers = lone_workers(window, grid);
    for cycle in consumer_cycles(threads, starved, least_ns) {
        if let Some(cycle) = cycle.within(window.range) {
            workers[grid.bucket_at(cycle.start_ns)..=grid.bucket_at(cycle.end_ns - 1)].fill(None);
        }
    }
    // One odd bucket does not end a phase.
    for index in 2..workers.len() {
        if workers[index - 1].is_none() && workers[index] == workers[index - 2] {
            workers[index - 1] = workers[index];
        }
    }
    let mut phases = Vec::new();
    let mut first = 0;
    for stretch in workers.chunk_by(|a, b| a == b) {
        let last = first + stretch.len() - 1;
        let range = TimeRange { start_ns: grid.bucket(first).start_ns, end_ns: grid.bucket(last).end_ns };
        if let Some(thread) = stretch[0]
            && range.length_ns() >= least_ns
            && let Some(phase) = phase_of(threads, thread, range)
        {
            phases.push(phase);
        }
        first = last + 1;
    }
    phases
}
