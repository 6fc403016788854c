//! The chain of threads that the run's end waited for, followed backwards through who woke whom.

use fathom_schemas::filter::TimeRange;

use super::Threads;

/// The thread that ran last.
fn last_to_run(threads: &Threads) -> Option<u32> {
    let ran_until_ns = |thread: &u32| {
        let end_ns = threads.lives[*thread as usize].end_ns;
        let is_last = |wait: &&fathom_schemas::stored::Wait| wait.range().end_ns + 1 >= end_ns;
        threads.waits_of(*thread).last().filter(is_last).map_or(end_ns, |wait| wait.start_ns)
    };
    (0..threads.lives.len() as u32).max_by_key(ran_until_ns)
}

/// Each thread with a span in which the path runs through it, in time order. A wait that no thread of the run ended,
/// such as a sleep, is on the path itself.
pub fn find(threads: &Threads) -> Vec<(u32, TimeRange)> {
    let mut path = Vec::new();
    let mut next = last_to_run(threads).map(|thread| (thread, threads.lives[thread as usize].end_ns));
    while let Some((thread, until_ns)) = next {
        let (waits, life) = (threads.waits_of(thread), threads.lives[thread as usize]);
        let before = &waits[..waits.partition_point(|wait| wait.start_ns < until_ns)];
        // Each step goes back in time, so the walk ends.
        let handover = before
            .iter()
            .rev()
            .filter(|wait| wait.woken_ns() < until_ns)
            .find_map(|wait| Some((threads.waker_of(wait)?, wait.woken_ns())));
        let start_ns = handover.map_or(life.start_ns, |(_, woken_ns)| woken_ns);
        path.extend((start_ns < until_ns).then_some((thread, TimeRange { start_ns, end_ns: until_ns })));
        next = handover.or_else(|| Some((threads.before_exec(thread)?, start_ns)).filter(|_| start_ns < until_ns));
    }
    path.reverse();
    path
}
