//! Turns busy waits into waits. Only samples show them, so their ends are known to within an interval.

use rustc_hash::FxHashMap;

use crate::recording::{Recording, Sample, Span, Stack, Thread, Wait, WaitKind};

/// The object of a busy wait, which is not known.
const NO_OBJECT: u32 = u32::MAX;
/// A busy wait of fewer samples is too short to tell when it ended.
const MIN_PLACED_SAMPLES: usize = 3;

/// The time that a run of samples stands for, between the waits around it.
fn span_of(run: &[Sample], thread: &Thread, interval_ns: i64) -> Span {
    let (first, last) = (run[0].time, run[run.len() - 1].time);
    let next = thread.waits.partition_point(|wait| wait.start < first);
    let earliest = next.checked_sub(1).map_or(thread.life.start, |previous| thread.waits[previous].end);
    let latest = thread.waits.get(next).map_or(thread.life.end, |wait| wait.start);
    Span { start: (first - interval_ns / 2).max(earliest), end: (last + interval_ns / 2).min(latest) }
}

/// The thread's waits with its busy waits among them, and how many samples were of busy waits too short to be placed.
fn with_busy_waits(thread: &Thread, stacks: &[Stack], interval_ns: i64) -> (Vec<Wait>, usize) {
    let is_one_wait = |a: &Sample, b: &Sample| {
        a.spin == b.spin
            && stacks[a.stack as usize].parent == stacks[b.stack as usize].parent
            && thread.waits_after(a.time).first().is_none_or(|wait| wait.start >= b.time)
    };
    let mut waits = thread.waits.clone();
    let mut unplaced = 0;
    let mut previous_end = thread.life.start;
    for run in thread.samples.chunk_by(is_one_wait) {
        let Some(kind) = run[0].spin else { continue };
        let Span { start, end } = span_of(run, thread, interval_ns);
        let start = start.max(previous_end);
        let next = thread.waits.partition_point(|wait| wait.start < end);
        let blocks_next = thread.waits.get(next).is_some_and(|wait| wait.start <= end + interval_ns / 2);
        let blocked_before = next > 0 && thread.waits[next - 1].end >= start;
        // This is the cost of going to sleep or of waking up.
        if start >= end || (run.len() == 1 && (blocks_next || blocked_before)) {
            continue;
        }
        if blocks_next && waits[next].waker.is_some() {
            waits[next].start = start;
            previous_end = waits[next].end;
            continue;
        }
        if run.len() < MIN_PLACED_SAMPLES {
            unplaced += run.len();
        }
        let stack = run[0].stack;
        waits.push(Wait { start, woken: end, end, kind, object: NO_OBJECT, stack, caller: stack, waker: None });
        previous_end = end;
    }
    waits.sort_by_key(|wait| wait.start);
    (waits, unplaced)
}

/// Of `candidates`, the thread that was at work most lately before a busy wait ended.
fn waker_of(wait: &Wait, candidates: impl Iterator<Item = usize>, recording: &Recording) -> Option<usize> {
    // The others that the same thread released are at work again within the error of the wait's end.
    let before =
        Span { start: wait.start, end: (wait.end - recording.interval_ns).max(wait.start + recording.interval_ns) };
    let worked_until = |&thread: &usize| {
        let samples = recording.threads[thread].samples_in(before);
        Some((samples.last().filter(|sample| sample.spin.is_none())?.time, thread))
    };
    candidates.filter_map(|thread| worked_until(&thread)).max().map(|(_, thread)| thread)
}

/// Adds the busy waits, each ended by a thread of its process that worked meanwhile. Returns the time of those that
/// were too short to be placed well.
pub fn add_busy_waits(recording: &mut Recording) -> i64 {
    let mut by_process = FxHashMap::<u32, Vec<usize>>::default();
    for (id, thread) in recording.threads.iter().enumerate().filter(|(_, thread)| !thread.samples.is_empty()) {
        by_process.entry(thread.pid).or_default().push(id);
    }
    let mut unplaced_samples = 0;
    for id in 0..recording.threads.len() {
        let thread = &recording.threads[id];
        if thread.samples.iter().all(|sample| sample.spin.is_none()) {
            continue;
        }
        let (mut waits, unplaced) = with_busy_waits(thread, &recording.stacks, recording.interval_ns);
        unplaced_samples += unplaced;
        waits.retain_mut(|wait| {
            if wait.object != NO_OBJECT {
                return true;
            }
            let others = by_process[&thread.pid].iter().copied().filter(|&other| other != id);
            wait.waker = waker_of(wait, others, recording);
            wait.waker.is_some() || wait.kind != WaitKind::Lock
        });
        recording.threads[id].waits = waits;
    }
    unplaced_samples as i64 * recording.interval_ns
}
