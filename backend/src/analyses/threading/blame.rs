//! Who kept the waiters waiting.
//!
//! A lock passes from thread to thread, and each wakes the next. So a wait is blamed on its waker only from the moment
//! that the waker had the object. Before that it is blamed on whoever woke the waker, and so on.

use std::collections::BinaryHeap;

use fathom_schemas::filter::TimeRange;
use rustc_hash::FxHashMap;

use super::timelines::{CpuSample, ThreadTimelines};
use crate::model::{ThreadId, Wait};

/// How many of a waker's latest waits are searched for its own wait on the object.
const SEARCHED_WAITS: usize = 64;

/// What a thread did while others waited for it.
pub enum Cause<'a> {
    Work(&'a CpuSample),
    /// A wait of its own, and the part of it during which the others waited.
    Wait(&'a Wait, TimeRange),
}

/// The wait with which the waker of `wait` had got the same object.
fn predecessor<'a>(threads: &'a ThreadTimelines, wait: &Wait, waker: ThreadId) -> Option<&'a Wait> {
    let all = threads.waits_of(waker);
    let before = &all[..all.partition_point(|own| own.woken_ns() < wait.woken_ns())];
    let is_alike =
        |own: &&Wait| threads.site_of(own).object == threads.site_of(wait).object && threads.waker_of(own).is_some();
    before.iter().rev().take(SEARCHED_WAITS).find(is_alike)
}

/// A change in the number of threads that wait for one thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WaiterChange {
    time_ns: i64,
    delta: i64,
}

/// For each thread, when the number of threads that wait for it changes.
fn waiter_changes(threads: &ThreadTimelines, mut waits: Vec<&Wait>) -> FxHashMap<ThreadId, Vec<WaiterChange>> {
    // Going back in time, each wait hands its queue on to the wait that had the object before it.
    waits.sort_by_key(|wait| std::cmp::Reverse(wait.woken_ns()));
    let mut changes = FxHashMap::<ThreadId, Vec<WaiterChange>>::default();
    // By a wait's thread and start: the starts of the waits that queue behind it.
    let mut queues = FxHashMap::<(ThreadId, i64), BinaryHeap<i64>>::default();
    for wait in waits {
        let Some(waker) = threads.waker_of(wait) else { continue };
        let changes = changes.entry(waker).or_default();
        let mut queue = queues.remove(&(wait.thread, wait.start_ns)).unwrap_or_default();
        queue.push(wait.start_ns);
        changes.push(WaiterChange { time_ns: wait.woken_ns(), delta: -(queue.len() as i64) });

        let earlier = predecessor(threads, wait, waker);
        let acquired_ns = earlier.map_or(i64::MIN, Wait::woken_ns);
        while let Some(&start_ns) = queue.peek().filter(|&&start_ns| start_ns >= acquired_ns) {
            queue.pop();
            changes.push(WaiterChange { time_ns: start_ns, delta: 1 });
        }
        if let Some(earlier) = earlier.filter(|_| !queue.is_empty()) {
            changes.push(WaiterChange { time_ns: acquired_ns, delta: queue.len() as i64 });
            queues.entry((earlier.thread, earlier.start_ns)).or_default().append(&mut queue);
        }
    }
    changes
}

/// Calls `visit` with each thing that held up `waits` within `range`, and with how many of them it held up.
/// `waits` must have all the waits on their objects.
pub fn for_each_cause<'a>(
    threads: &'a ThreadTimelines,
    waits: Vec<&Wait>,
    range: TimeRange,
    mut visit: impl FnMut(Cause<'a>, i64),
) {
    for (thread, mut changes) in waiter_changes(threads, waits) {
        changes.sort_unstable();
        let mut waiters = 0;
        for (change, next) in changes.iter().zip(changes.iter().skip(1)) {
            waiters += change.delta;
            let span = TimeRange { start_ns: change.time_ns, end_ns: next.time_ns };
            let Some(span) = span.within(range).filter(|_| waiters > 0) else { continue };
            for sample in threads.cpu_samples_in(thread, span) {
                visit(Cause::Work(sample), waiters);
            }
            for wait in threads.waits_in(thread, span) {
                if let Some(part) = wait.range().within(span) {
                    visit(Cause::Wait(wait, part), waiters);
                }
            }
        }
    }
}
