//! The ring through which a launched target's allocations and GPU work reach its recorder.
//!
//! Unlike the agent's journal it exists only while a recorder listens, and both ends are of the same build. A record
//! may carry its thread's registers and stack, which the recorder unwinds, so the target pays only for a copy.
//! Nothing on the writing side allocates or blocks, as it runs inside `malloc`, and nothing needs a system call once
//! the ring is there, as the target may have a seccomp filter by then.

#[allow(unsafe_code)]
pub mod clock;
#[allow(unsafe_code)]
pub mod ids;
#[allow(unsafe_code)]
pub mod linkage;
mod record;
#[allow(unsafe_code)]
mod ring;
pub mod sandbox;
#[allow(unsafe_code)]
pub mod shared;
#[allow(unsafe_code)]
mod stack;
#[allow(unsafe_code)]
pub mod writer;

pub use record::{Author, Body, Operation, Record};
pub use ring::{Ring, Unfinished};
pub use stack::DWARF_NUMBERS;

/// The file name of the heap sampler.
pub const HEAP_AGENT: &str = "libfathom_heap.so";
/// Of the bytes between two samples of the heap.
pub const MEAN_GAP_BYTES: f64 = 65_536.0;
/// Set to 1, it has the OpenCL layer build kernels with line tables and report their source.
pub const SOURCE_VARIABLE: &str = "FATHOM_KERNEL_SOURCE";

/// The chance that a block of this size has a sample in it.
pub fn chance_of(size: u64) -> f64 {
    -(-(size as f64) / MEAN_GAP_BYTES).exp_m1()
}

/// One in how many samples of a block to keep, with `fullness` sixteenths of the ring in use.
///
/// Each sixteenth beyond the third halves them. A large block would sway a total, so it is spared while there is room.
pub fn thinning_of(size: usize, fullness: u64) -> u64 {
    const CROWDED: u64 = 3;
    // Beyond this the recorder has stopped reading.
    const STALLED: u64 = 12;
    let fullness = fullness.min(STALLED);
    let doublings = (size / MEAN_GAP_BYTES as usize).checked_ilog2().map_or(0, u64::from);
    1 << fullness.saturating_sub(CROWDED + doublings.min(STALLED - fullness))
}

/// The bytes to the next sample, from 64 random bits. The gaps have no memory, so no pattern of sizes can fall in step.
pub fn gap_from(random: u64) -> usize {
    let uniform = ((random >> 11) + 1) as f64 / (1u64 << 53) as f64;
    (-uniform.ln() * MEAN_GAP_BYTES) as usize + 1
}

/// SplitMix64's bits for one step of a counter.
pub fn scrambled(step: u64) -> u64 {
    let mix = |bits: u64, shift: u32, factor: u64| (bits ^ bits >> shift).wrapping_mul(factor);
    mix(mix(mix(step.wrapping_mul(0x9e37_79b9_7f4a_7c15), 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_blocks_are_thinned_last_and_a_stalled_ring_thins_all_alike() {
        let by_fullness = |size| [3, 4, 6, 8, 12, 16].map(|fullness| thinning_of(size, fullness));
        assert_eq!(by_fullness(40), [1, 2, 8, 32, 512, 512]);
        assert_eq!(by_fullness(1_280_000), [1, 1, 1, 2, 512, 512]);
        assert_eq!(by_fullness(usize::MAX), [1, 1, 1, 2, 512, 512]);
    }

    #[test]
    fn sizes_that_alternate_are_each_scaled_without_bias() {
        let (sizes, rounds) = ([24, 1000, 65_536, 300_000], 400_000);
        let (mut estimates, mut steps) = ([0.0; 4], 1..);
        let mut next_gap = || gap_from(scrambled(steps.next().unwrap()));
        let mut left = next_gap();
        for (index, size) in std::iter::repeat_n(sizes.into_iter().enumerate(), rounds).flatten() {
            if size >= left {
                estimates[index] += size as f64 / chance_of(size as u64);
            }
            left = if size >= left { next_gap() } else { left - size };
        }
        for (estimate, size) in estimates.into_iter().zip(sizes) {
            let truth = (size * rounds) as f64;
            let error = (MEAN_GAP_BYTES / truth).sqrt();
            assert!((estimate / truth - 1.0).abs() < 3.0 * error, "{estimate} for {truth}");
        }
    }
}
