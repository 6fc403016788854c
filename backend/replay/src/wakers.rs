//! Completes what the kernel does not say about waits: that an exit ended one, and what it was really on.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::recording::{Recording, Wait, WaitKind};

/// A process frees its memory between its last event and the signal to its parent.
const CHILD_EXIT_NS: i64 = 50_000_000;
/// The same for the end of a pipe, where a coincidence is likelier, as any process may have held it.
const OTHER_EXIT_NS: i64 = 2_000_000;
/// Between two waits that are this close, a thread has done nothing but find that it must wait again.
pub const AT_ONCE_NS: i64 = 30_000;
/// The same after a timeout, where it cannot have had the lock in between.
pub const AFTER_TIMEOUT_NS: i64 = 300_000;

/// Gives a wait that has no waker the process that exited just before its end. Exits wake threads after their own last
/// event, by SIGCHLD or by closing a pipe.
pub fn add_exits(recording: &mut Recording) {
    let mut exits = Vec::new();
    for (id, thread) in recording.threads.iter().enumerate() {
        if thread.is_main && !thread.outlives && thread.successor.is_none() {
            let parent_pid = recording.parent_of(id).map(|parent| recording.threads[parent].pid);
            exits.push((thread.life.end, id, parent_pid));
        }
    }
    exits.sort_unstable();
    for (id, thread) in recording.threads.iter_mut().enumerate() {
        let may_be_for_exit = |wait: &&mut Wait| matches!(wait.kind, WaitKind::Io | WaitKind::Join | WaitKind::Unknown);
        for wait in thread.waits.iter_mut().filter(|wait| wait.waker.is_none()).filter(may_be_for_exit) {
            let earliest = (wait.start - OTHER_EXIT_NS).max(wait.woken - CHILD_EXIT_NS);
            let before = exits[..exits.partition_point(|&(time, ..)| time < wait.woken)].iter().rev();
            let mut recent = before.take_while(|&&(time, ..)| time >= earliest).filter(|&&(_, other, _)| other != id);
            let child = recent.clone().find(|&&(.., parent_pid)| parent_pid == Some(thread.pid));
            let other = recent.next().filter(|&&(time, ..)| wait.woken - time <= OTHER_EXIT_NS && time >= wait.start);
            if let Some(&(_, exited, _)) = child.or(other) {
                wait.waker = Some(exited);
                wait.kind = if child.is_some() { WaitKind::Join } else { WaitKind::Io };
            }
        }
    }
}

/// Where threads that wait in one function also wake each other there, a condition is a barrier and a semaphore is a
/// lock. The two ends of a queue wait in different functions.
pub fn recognize_hand_made(recording: &mut Recording) {
    let place = |wait: &Wait| (wait.object, wait.caller);
    let is_plain = |wait: &Wait| matches!(wait.kind, WaitKind::Condition | WaitKind::Semaphore);
    let mut counts = FxHashMap::<_, (usize, usize)>::default();
    let waiters: FxHashSet<_> =
        recording.waits().filter(|(_, wait)| is_plain(wait)).map(|(thread, wait)| (place(wait), thread)).collect();
    for (_, wait) in recording.waits().filter(|(_, wait)| is_plain(wait)) {
        let Some(waker) = wait.waker else { continue };
        let (by_peers, all) = counts.entry(place(wait)).or_default();
        *by_peers += usize::from(waiters.contains(&(place(wait), waker)));
        *all += 1;
    }
    // A pool's workers may pass a wake-up on, but most come from the producer.
    let is_among_peers =
        |wait: &Wait| counts.get(&place(wait)).is_some_and(|&(by_peers, all)| 10 * by_peers >= 9 * all);
    for thread in &mut recording.threads {
        for wait in thread.waits.iter_mut().filter(|wait| is_plain(wait) && is_among_peers(wait)) {
            wait.kind = if wait.kind == WaitKind::Condition { WaitKind::Barrier } else { WaitKind::Lock };
        }
    }
}

/// Joins each wait for a lock that `is_futile` with the next on the same lock, if the thread ran for at most `retry_ns`
/// between them.
pub fn merge_retries(recording: &mut Recording, retry_ns: i64, is_futile: impl Fn(&Wait) -> bool) {
    for thread in &mut recording.threads {
        let is_retried = |wait: &Wait, retry: &Wait| {
            let is_same_lock = wait.kind == WaitKind::Lock && retry.kind == wait.kind && retry.object == wait.object;
            // The hand-over after a timeout is often too short for its object to be seen.
            let has_timed_out = wait.waker.is_none() && matches!(wait.kind, WaitKind::Lock | WaitKind::Semaphore);
            let is_hand_over = has_timed_out && retry.kind == WaitKind::Unknown && retry.waker.is_some();
            (is_same_lock || is_hand_over) && is_futile(wait) && thread.cpu_between(wait, retry) <= retry_ns
        };
        let merge = |tries: &[Wait]| {
            let Wait { woken, end, waker, kind, .. } = tries[tries.len() - 1];
            Wait {
                woken,
                end,
                waker,
                kind: if tries[0].kind == WaitKind::Lock { WaitKind::Lock } else { kind },
                ..tries[0]
            }
        };
        thread.waits = thread.waits.chunk_by(is_retried).map(merge).collect();
    }
}
