//! The addresses of the sampled blocks that are live, as a set without locks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};

const BUCKET_BITS: u32 = 15;
const BUCKETS: usize = 1 << BUCKET_BITS;

/// Room for the samples of some 10 GB.
static SLOTS: [[AtomicUsize; 8]; BUCKETS] = [const { [const { AtomicUsize::new(0) }; 8] }; BUCKETS];
/// How many each bucket has. Every `free` looks here, so it is small enough to stay in a cache.
static COUNTS: [AtomicU16; BUCKETS] = [const { AtomicU16::new(0) }; BUCKETS];
/// Every address of such a bucket is reported, and the recorder passes over those that it does not know.
static HAS_OVERFLOWED: [AtomicBool; BUCKETS] = [const { AtomicBool::new(false) }; BUCKETS];

#[inline(always)]
fn bucket(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKET_BITS)
}

fn replace(bucket: usize, old: usize, new: usize) -> bool {
    SLOTS[bucket]
        .iter()
        .any(|slot| slot.load(Relaxed) == old && slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

pub fn insert(address: usize) {
    let bucket = bucket(address);
    if replace(bucket, 0, address) || !HAS_OVERFLOWED[bucket].swap(true, Relaxed) {
        COUNTS[bucket].fetch_add(1, Relaxed);
    }
}

#[inline(always)]
pub fn may_have(address: usize) -> bool {
    COUNTS[bucket(address)].load(Relaxed) != 0
}

/// Returns whether it may have been there.
pub fn remove(address: usize) -> bool {
    let bucket = bucket(address);
    let was_there = replace(bucket, address, 0);
    if was_there {
        COUNTS[bucket].fetch_sub(1, Relaxed);
    }
    was_there || HAS_OVERFLOWED[bucket].load(Relaxed)
}
