//! Chooses the blocks to report: each thread counts down a random number of bytes.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fathom_agent_trace::{Body, clock, gap_from, scrambled, shared, thinning_of, writer};

use crate::sampled;
use crate::thread_word::ThreadWord;

/// The bytes to each thread's next sample.
static LEFT: OnceLock<ThreadWord> = OnceLock::new();
static STEP: AtomicU64 = AtomicU64::new(0);

/// Until then nothing is sampled.
pub fn start() {
    STEP.store(scrambled(clock::now_ns() as u64), Relaxed);
    if let Some(left) = ThreadWord::new() {
        LEFT.get_or_init(|| left);
    }
}

#[cfg(target_arch = "x86_64")]
pub fn has_started() -> bool {
    LEFT.get().is_some()
}

fn random() -> u64 {
    scrambled(STEP.fetch_add(1, Relaxed))
}

#[inline(always)]
pub fn allocated(address: usize, size: usize) {
    let Some(&word) = LEFT.get() else { return };
    match word.get() {
        left if size < left => word.set(left - size),
        left => reach_sample(word, left, address, size),
    }
}

#[cold]
#[inline(never)]
fn reach_sample(word: ThreadWord, left: usize, address: usize, size: usize) {
    shared::keeping_errno(|| {
        // A new thread has not drawn a gap yet.
        let left = if left == 0 { gap_from(random()) } else { left };
        word.set(if size < left { left - size } else { gap_from(random()) });
        let Some(fullness) = writer::fullness().filter(|_| size >= left && address != 0) else { return };
        let thinning = thinning_of(size, fullness);
        let body = Body::Allocated { address: address as u64, size: size as u64, thinning };
        if random().is_multiple_of(thinning) && writer::report_with_stack(body, &[]) {
            sampled::insert(address);
        }
    });
}

/// Call it before the block is given back, so that its end is reported before its address can be used again.
#[inline(always)]
pub fn freeing(address: usize) {
    if sampled::may_have(address) {
        release(address);
    }
}

#[cold]
#[inline(never)]
fn release(address: usize) {
    if address != 0 && sampled::remove(address) {
        writer::report(Body::Freed { address: address as u64 }, &[]);
    }
}
