//! Chooses the blocks to report. Each thread counts down a random number of allocated bytes, and samples the block in
//! which the count runs out.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fathom_agent_preload::ThreadLocalWord;
use fathom_agent_trace::{Body, clock, python, random_gap_bytes, splitmix64, sys, thinning_factor, writer};

use crate::sampled_blocks;

/// The bytes to each thread's next sample; 0 in a thread that has not allocated yet.
static COUNTDOWN: OnceLock<ThreadLocalWord> = OnceLock::new();
static RANDOM_STATE: AtomicU64 = AtomicU64::new(0);

/// Seeds the random numbers and sets up the countdown. Nothing is sampled before this.
pub fn start() {
    RANDOM_STATE.store(splitmix64(clock::now_ns() as u64), Relaxed);
    if let Some(countdown) = ThreadLocalWord::new() {
        COUNTDOWN.get_or_init(|| countdown);
    }
}

pub fn has_started() -> bool {
    COUNTDOWN.get().is_some()
}

fn random() -> u64 {
    splitmix64(RANDOM_STATE.fetch_add(1, Relaxed))
}

/// Counts a new block, and reports it if it is sampled. `address` is 0 if the allocation failed.
#[inline(always)]
pub fn after_allocation(address: usize, size: usize) {
    let Some(&countdown) = COUNTDOWN.get() else { return };
    let bytes_left = countdown.get();
    if size < bytes_left {
        countdown.set(bytes_left - size);
    } else {
        on_countdown_end(countdown, bytes_left, address, size);
    }
}

/// Counts the block that `allocate` returns, unless that came from `malloc` and so has been counted.
#[inline(always)]
pub fn counting_once(size: usize, allocate: impl FnOnce() -> usize) -> usize {
    let bytes_left = || COUNTDOWN.get().map(|countdown| countdown.get());
    let before = bytes_left();
    let block = allocate();
    if bytes_left() == before {
        after_allocation(block, size);
    }
    block
}

#[cold]
#[inline(never)]
fn on_countdown_end(countdown: ThreadLocalWord, bytes_left: usize, address: usize, size: usize) {
    sys::keeping_errno(|| {
        if bytes_left == 0 {
            // A new thread draws its first gap, which this block need not reach.
            let first_gap = random_gap_bytes(random());
            if size < first_gap {
                countdown.set(first_gap - size);
                return;
            }
        }
        if address != 0 {
            // Asking Python for its thread can make the loader allocate, which must not be sampled in turn.
            countdown.set(usize::MAX);
            report_allocation(address, size);
        }
        countdown.set(random_gap_bytes(random()));
    });
}

#[inline(always)]
fn report_allocation(address: usize, size: usize) {
    let Some(fullness) = writer::fullness() else { return };
    let thinning = thinning_factor(size, fullness);
    if !random().is_multiple_of(thinning) {
        return;
    }
    let body = Body::Allocated { address: address as u64, size: size as u64, thinning };
    if writer::report_with_stack(body, &[]) {
        sampled_blocks::insert(address);
    }
}

/// Reports the end of a block that was sampled. Call it before the block is given back, so that its end is reported
/// before its address can be used again.
#[inline(always)]
pub fn before_free(address: usize) {
    python::before_free();
    if sampled_blocks::may_contain(address) {
        report_free_if_sampled(address);
    }
}

#[cold]
#[inline(never)]
fn report_free_if_sampled(address: usize) {
    if address != 0 && sampled_blocks::remove(address) {
        writer::report(Body::Freed { address: address as u64 }, &[]);
    }
}
