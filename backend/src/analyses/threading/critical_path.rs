//! The chain of threads that the run's end waited for, followed backwards through who woke whom.

use fathom_schemas::filter::TimeRange;

use super::timelines::ThreadTimelines;
use crate::model::ThreadId;

/// A span in which the critical path runs through one thread.
#[derive(Clone, Copy, Debug)]
pub struct PathSegment {
    pub thread: ThreadId,
    pub range: TimeRange,
}

fn last_to_run(threads: &ThreadTimelines) -> Option<ThreadId> {
    let ran_until_ns = |&thread: &ThreadId| {
        let end_ns = threads.lives[thread].end_ns;
        match threads.waits_of(thread).last() {
            Some(wait) if wait.range().end_ns + 1 >= end_ns => wait.start_ns,
            _ => end_ns,
        }
    };
    threads.thread_ids().max_by_key(ran_until_ns)
}

/// The path's segments in time order. A wait that no thread of the run ended, such as a sleep, is on the path itself.
pub fn find(threads: &ThreadTimelines) -> Vec<PathSegment> {
    let mut path = Vec::new();
    let Some(mut thread) = last_to_run(threads) else { return path };
    let mut end_ns = threads.lives[thread].end_ns;
    // Each step goes back in time, so the walk ends.
    loop {
        let waits = threads.waits_of(thread);
        let begun = &waits[..waits.partition_point(|wait| wait.start_ns < end_ns)];
        let mut ended = begun.iter().rev().filter(|wait| wait.woken_ns() < end_ns);
        let (previous, start_ns) = match ended.find_map(|wait| Some((threads.waker_of(wait)?, wait.woken_ns()))) {
            Some((waker, woken_ns)) => (Some(waker), woken_ns),
            None => (threads.before_exec(thread), threads.lives[thread].start_ns),
        };
        if start_ns >= end_ns {
            break;
        }
        path.push(PathSegment { thread, range: TimeRange { start_ns, end_ns } });
        let Some(previous) = previous else { break };
        thread = previous;
        end_ns = start_ns;
    }
    path.reverse();
    path
}
