//! Who kept the waiters waiting.
//!
//! A lock passes from thread to thread, and each wakes the next. So a wait is put down to its waker only from the moment
//! that the waker had the object. Before that it is put down to whoever woke the waker, and so on.

use std::collections::BinaryHeap;

use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::Wait;
use rustc_hash::FxHashMap;

use super::{Threads, Tick};

/// A waker's own wait on the object is looked for among this many of its last.
const SEARCHED_WAITS: usize = 64;

/// What a thread did while others waited for it.
pub enum Cause<'a> {
    Work(&'a Tick),
    /// With the part of it that they waited for.
    Wait(&'a Wait, TimeRange),
}

/// The wait with which the waker of `wait` had got the same object.
fn predecessor<'a>(threads: &'a Threads, wait: &Wait, waker: u32) -> Option<&'a Wait> {
    let all = threads.waits_of(waker);
    let before = &all[..all.partition_point(|own| own.woken_ns() < wait.woken_ns())];
    let is_alike =
        |own: &&Wait| threads.place(own).object == threads.place(wait).object && threads.waker_of(own).is_some();
    before.iter().rev().take(SEARCHED_WAITS).find(is_alike)
}

/// By thread, each change in the number of threads that wait for it.
fn dependants(threads: &Threads, mut waits: Vec<&Wait>) -> FxHashMap<u32, Vec<(i64, i64)>> {
    waits.sort_by_key(|wait| std::cmp::Reverse(wait.woken_ns()));
    let mut changes = FxHashMap::<u32, Vec<(i64, i64)>>::default();
    // For a wait, when each of those who queue behind it began to wait.
    let mut queues = FxHashMap::<(u32, i64), BinaryHeap<i64>>::default();
    for wait in waits {
        let Some(waker) = threads.waker_of(wait) else { continue };
        let (changes, earlier) = (changes.entry(waker).or_default(), predecessor(threads, wait, waker));
        let mut queue = queues.remove(&(wait.thread, wait.start_ns)).unwrap_or_default();
        queue.push(wait.start_ns);
        changes.push((wait.woken_ns(), -(queue.len() as i64)));
        let since_ns = earlier.map_or(i64::MIN, Wait::woken_ns);
        while queue.peek().is_some_and(|&start_ns| start_ns >= since_ns) {
            changes.extend(queue.pop().map(|start_ns| (start_ns, 1)));
        }
        if let Some(earlier) = earlier.filter(|_| !queue.is_empty()) {
            changes.push((since_ns, queue.len() as i64));
            queues.entry((earlier.thread, earlier.start_ns)).or_default().append(&mut queue);
        }
    }
    changes
}

/// Calls `each` with what went on in `range` while these waits lasted, and with how many of them it held up.
/// They are all the waits on their objects.
pub fn causes<'a>(threads: &'a Threads, waits: Vec<&Wait>, range: TimeRange, mut each: impl FnMut(Cause<'a>, i64)) {
    for (thread, mut changes) in dependants(threads, waits) {
        changes.sort_unstable();
        let mut count = 0;
        for pair in changes.windows(2) {
            count += pair[0].1;
            let span = TimeRange { start_ns: pair[0].0, end_ns: pair[1].0 };
            let Some(span) = span.within(range).filter(|_| count > 0) else { continue };
            threads.ticks_in(thread, span).iter().for_each(|tick| each(Cause::Work(tick), count));
            for wait in threads.waits_in(thread, span) {
                wait.range().within(span).into_iter().for_each(|part| each(Cause::Wait(wait, part), count));
            }
        }
    }
}
