//! Tracks whether the agent may still make system calls. The gate closes for good once a seccomp filter may be there.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

static MAY_BE_FILTERED: AtomicBool = AtomicBool::new(false);
static CALLS_IN_PROGRESS: AtomicUsize = AtomicUsize::new(0);

pub fn may_be_filtered() -> bool {
    MAY_BE_FILTERED.load(SeqCst)
}

/// Runs code that makes system calls, unless a filter may have been installed.
pub fn unless_filtered<T>(calls: impl FnOnce() -> T) -> Option<T> {
    CALLS_IN_PROGRESS.fetch_add(1, SeqCst);
    let outcome = if may_be_filtered() { None } else { Some(calls()) };
    CALLS_IN_PROGRESS.fetch_sub(1, SeqCst);
    outcome
}

pub(crate) fn close() {
    MAY_BE_FILTERED.store(true, SeqCst);
}

/// Whether a thread is inside [`unless_filtered`].
pub(crate) fn has_calls_in_progress() -> bool {
    CALLS_IN_PROGRESS.load(SeqCst) > 0
}

/// Forgets the calls in progress, as their threads do not exist in a forked child.
pub(crate) fn after_fork() {
    CALLS_IN_PROGRESS.store(0, SeqCst);
}
