//! The waits of barriers, pools and queues that did not happen because the other thread was early.

use super::Builder;
use crate::recording::{Span, Thread, Wait, WaitKind};
use crate::steps::Step;
use crate::wakers::AT_ONCE_NS;

/// Wake-ups by one thread that are this close belong to one release of a barrier.
const ONE_RELEASE_NS: i64 = 200_000;
/// How many of a thread's next waits are searched for one that is not for a lock.
const SEARCHED_WAITS: usize = 8;

/// The first of `waits` that is for another thread's result.
fn next_provided(waits: &[Wait]) -> Option<&Wait> {
    waits.iter().take(SEARCHED_WAITS).find(|wait| wait.provider().is_some())
}

/// Whether the waker of a wait has waited for the waiter in turn. A queue's consumer works after it is woken, so a
/// thread that is woken only to wait for the same waker elsewhere was at a barrier too.
fn is_at_barrier(thread: &Thread, wait: &Wait) -> bool {
    let mut previous = wait;
    for next in thread.waits_after(wait.end).iter().take(SEARCHED_WAITS) {
        if thread.cpu_between(previous, next) > AT_ONCE_NS {
            break;
        }
        if !next.is_contention() {
            let is_alike = next.waker == wait.waker && next.caller == wait.caller && next.stack != wait.stack;
            return wait.kind == WaitKind::Barrier || (is_alike && wait.kind != WaitKind::Io);
        }
        previous = next;
    }
    wait.kind == WaitKind::Barrier
}

impl Builder<'_> {
    pub(super) fn add_meetings(&mut self) {
        let recording = self.recording;
        let mut at_barriers = Vec::new();
        for (id, thread) in recording.threads.iter().enumerate() {
            let mut busy_since = thread.life.start;
            for wait in &thread.waits {
                let Some(waker) = wait.provider() else { continue };
                if is_at_barrier(thread, wait) {
                    at_barriers.push((waker, id, wait));
                } else if wait.kind != WaitKind::Join && !self.add_pool_round(id, wait, waker) {
                    self.add_lockstep(id, wait, waker, busy_since);
                }
                busy_since = wait.end;
            }
        }
        at_barriers.sort_by_key(|&(waker, _, wait)| (waker, wait.woken));
        let mut rest = &at_barriers[..];
        while let Some(&(last_to_arrive, _, first)) = rest.first() {
            let is_same_release = |&&(waker, _, wait): &&(usize, usize, &Wait)| {
                let is_same_barrier = wait.object == first.object || wait.woken - first.woken <= ONE_RELEASE_NS;
                waker == last_to_arrive && wait.start < first.woken && is_same_barrier
            };
            let (released, later) = rest.split_at(rest.iter().take_while(is_same_release).count().max(1));
            for &(_, waiter, wait) in released {
                self.require((waiter, wait.start), (last_to_arrive, first.woken));
            }
            rest = later;
        }
    }

    /// Only the last of a pool's workers wakes the thread that waits for them all. Makes that thread wait for this
    /// `worker` too, if it has gone idle at `wait` as the last one does. Returns whether it has.
    fn add_pool_round(&mut self, worker: usize, wait: &Wait, leader: usize) -> bool {
        let threads = &self.recording.threads;
        let for_all = next_provided(threads[leader].waits_after(wait.start)).filter(|own| own.end <= wait.woken);
        let Some((for_all, last)) = for_all.and_then(|own| Some((own, own.waker?))) else { return false };
        let is_peer =
            next_provided(threads[last].waits_after(for_all.woken)).is_some_and(|idle| idle.stack == wait.stack);
        if is_peer && last != worker {
            self.require((worker, wait.start), (leader, for_all.end));
        }
        is_peer || last == worker
    }

    /// A waker that was never seen to wait may be free to run ahead, as with a long queue, or may not. The recording
    /// does not tell which. In lockstep it waits for the waiter after the work that it did beside it.
    fn add_lockstep(&mut self, waiter: usize, wait: &Wait, waker: usize, busy_since: i64) {
        // A pipe has room for a good many writes.
        if wait.kind != WaitKind::Io {
            let time = self.phases.next_boundary(waker, busy_since, Span { start: wait.start, end: wait.woken });
            self.add_edge((waiter, wait.start), (waker, time), Step::AwaitInLockstep);
        }
    }
}
