//! The addresses of the reported blocks that are still live, as a hash set that needs no lock and no allocation.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};

const BUCKET_BITS: u32 = 15;
const BUCKETS: usize = 1 << BUCKET_BITS;
const BUCKET_SLOTS: usize = 8;
const EMPTY: usize = 0;

/// The addresses, by bucket. There is room for the samples of some 10 GB.
static SLOTS: [[AtomicUsize; BUCKET_SLOTS]; BUCKETS] =
    [const { [const { AtomicUsize::new(EMPTY) }; BUCKET_SLOTS] }; BUCKETS];
/// How many addresses each bucket has, plus one if it has overflowed. Every `free` looks here, so it is small enough to
/// stay in a cache.
static COUNTS: [AtomicU16; BUCKETS] = [const { AtomicU16::new(0) }; BUCKETS];
/// Whether each bucket has ever had no room for an address. Every `free` in such a bucket is reported, and the recorder
/// ignores the addresses that it does not know.
static HAS_OVERFLOWED: [AtomicBool; BUCKETS] = [const { AtomicBool::new(false) }; BUCKETS];

#[inline(always)]
fn bucket_of(address: usize) -> usize {
    const FIBONACCI_HASH_FACTOR: usize = 0x9e37_79b9_7f4a_7c15;
    address.wrapping_mul(FIBONACCI_HASH_FACTOR) >> (usize::BITS - BUCKET_BITS)
}

/// Replaces `old` with `new` in one slot of the bucket, and returns whether a slot held it.
fn replace_in_bucket(bucket: usize, old: usize, new: usize) -> bool {
    for slot in &SLOTS[bucket] {
        if slot.load(Relaxed) == old && slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok() {
            return true;
        }
    }
    false
}

pub fn insert(address: usize) {
    let bucket = bucket_of(address);
    if !replace_in_bucket(bucket, EMPTY, address) {
        let had_overflowed = HAS_OVERFLOWED[bucket].swap(true, Relaxed);
        if had_overflowed {
            return;
        }
    }
    COUNTS[bucket].fetch_add(1, Relaxed);
}

#[inline(always)]
pub fn may_contain(address: usize) -> bool {
    COUNTS[bucket_of(address)].load(Relaxed) != 0
}

/// Removes the address, and returns whether it may have been in the set.
pub fn remove(address: usize) -> bool {
    let bucket = bucket_of(address);
    if replace_in_bucket(bucket, address, EMPTY) {
        COUNTS[bucket].fetch_sub(1, Relaxed);
        return true;
    }
    HAS_OVERFLOWED[bucket].load(Relaxed)
}
