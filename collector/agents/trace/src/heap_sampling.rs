//! The statistics of heap sampling, which the agent and the recorder must agree on.
//!
//! Sample points fall on the stream of allocated bytes as a Poisson process. A block is reported if one falls in it.

/// The mean number of allocated bytes between two sample points.
pub const MEAN_GAP_BYTES: f64 = 65_536.0;

/// The probability that a block of this size is sampled.
pub fn sampling_probability(size: u64) -> f64 {
    -(-(size as f64) / MEAN_GAP_BYTES).exp_m1()
}

/// The bytes to the next sample point, from 64 random bits.
///
/// The gaps are exponentially distributed, so no pattern of sizes can fall in step with them.
pub fn random_gap_bytes(random: u64) -> usize {
    // In (0, 1], with the 53 bits that a float holds.
    let uniform = ((random >> 11) + 1) as f64 / (1u64 << 53) as f64;
    (-uniform.ln() * MEAN_GAP_BYTES) as usize + 1
}

/// One in how many sampled blocks of this size to report, while `fullness` sixteenths of the ring are in use.
///
/// Each sixteenth beyond the third doubles it. Dropping a large block would skew a total, so it is thinned later.
pub fn thinning_factor(size: usize, fullness: u64) -> u64 {
    const CROWDED: u64 = 3;
    // The fullness beyond which the recorder is taken to have stopped reading.
    const STALLED: u64 = 12;
    let fullness = fullness.min(STALLED);
    let size_doublings = (size / MEAN_GAP_BYTES as usize).checked_ilog2().map_or(0, u64::from);
    let threshold = CROWDED + size_doublings.min(STALLED - fullness);
    1 << fullness.saturating_sub(threshold)
}

/// The output of the SplitMix64 random number generator at a step of its counter.
pub fn splitmix64(step: u64) -> u64 {
    let mut bits = step.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_blocks_are_thinned_last_and_a_stalled_ring_thins_all_alike() {
        let by_fullness = |size| [3, 4, 6, 8, 12, 16].map(|fullness| thinning_factor(size, fullness));
        assert_eq!(by_fullness(40), [1, 2, 8, 32, 512, 512]);
        assert_eq!(by_fullness(1_280_000), [1, 1, 1, 2, 512, 512]);
        assert_eq!(by_fullness(usize::MAX), [1, 1, 1, 2, 512, 512]);
    }

    #[test]
    fn sizes_that_alternate_are_each_scaled_without_bias() {
        const SIZES: [usize; 4] = [24, 1000, 65_536, 300_000];
        const ROUNDS: usize = 400_000;
        let mut steps = 1..;
        let mut next_gap = || random_gap_bytes(splitmix64(steps.next().unwrap()));
        let mut estimates = [0.0; SIZES.len()];
        let mut bytes_left = next_gap();
        for _ in 0..ROUNDS {
            for (estimate, size) in estimates.iter_mut().zip(SIZES) {
                if size < bytes_left {
                    bytes_left -= size;
                } else {
                    *estimate += size as f64 / sampling_probability(size as u64);
                    bytes_left = next_gap();
                }
            }
        }
        for (estimate, size) in estimates.into_iter().zip(SIZES) {
            let truth = (size * ROUNDS) as f64;
            let standard_error = (MEAN_GAP_BYTES / truth).sqrt();
            assert!((estimate / truth - 1.0).abs() < 3.0 * standard_error, "{estimate} for {truth}");
        }
    }
}
