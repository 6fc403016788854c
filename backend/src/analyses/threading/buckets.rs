//! Quantities over time, in buckets of equal length. Adding a span and summing over one both take constant time.

use fathom_schemas::filter::TimeRange;

/// Buckets of one length that cover a span.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub span: TimeRange,
    pub step_ns: i64,
}

impl Grid {
    pub fn over(span: TimeRange, max_buckets: usize, min_step_ns: i64) -> Grid {
        Grid { span, step_ns: (span.length_ns() / max_buckets as i64 + 1).max(min_step_ns) }
    }

    pub fn count(self) -> usize {
        self.bucket_at(self.span.end_ns - 1) + 1
    }

    pub fn bucket_at(self, time_ns: i64) -> usize {
        ((time_ns.min(self.span.end_ns - 1) - self.span.start_ns).max(0) / self.step_ns) as usize
    }

    pub fn bucket(self, index: usize) -> TimeRange {
        let start_ns = self.span.start_ns + index as i64 * self.step_ns;
        TimeRange { start_ns, end_ns: start_ns.saturating_add(self.step_ns).min(self.span.end_ns) }
    }
}

/// How much of each bucket some spans cover, added up.
#[derive(Clone)]
pub struct Coverage {
    grid: Grid,
    partial_ns: Vec<i64>,
    /// The change in the number of spans that cover a bucket wholly.
    depth_changes: Vec<i32>,
}

impl Coverage {
    pub fn new(grid: Grid) -> Coverage {
        Coverage { grid, partial_ns: vec![0; grid.count()], depth_changes: vec![0; grid.count()] }
    }

    pub fn add(&mut self, range: TimeRange) {
        self.add_signed(range, 1);
    }

    pub fn subtract(&mut self, range: TimeRange) {
        self.add_signed(range, -1);
    }

    /// Adds the span `count` times. This takes time for each of its buckets, so it is for short ones.
    pub fn add_many(&mut self, range: TimeRange, count: f64) {
        for index in self.grid.bucket_at(range.start_ns)..=self.grid.bucket_at(range.end_ns - 1) {
            let length_ns = range.within(self.grid.bucket(index)).map_or(0, TimeRange::length_ns);
            self.partial_ns[index] = self.partial_ns[index].saturating_add((length_ns as f64 * count) as i64);
        }
    }

    fn add_signed(&mut self, range: TimeRange, sign: i32) {
        let Some(range) = range.within(self.grid.span) else { return };
        let first = self.grid.bucket_at(range.start_ns);
        let last = self.grid.bucket_at(range.end_ns - 1);
        // Count the span from the start of its first bucket to the start of its last, then correct both ends.
        self.depth_changes[first] += sign;
        self.depth_changes[last] -= sign;
        self.partial_ns[first] -= i64::from(sign) * (range.start_ns - self.grid.bucket(first).start_ns);
        self.partial_ns[last] += i64::from(sign) * (range.end_ns - self.grid.bucket(last).start_ns);
    }

    /// The nanoseconds in each bucket, none below 0.
    pub fn sums(&self) -> impl Iterator<Item = i64> {
        self.depth_changes.iter().zip(&self.partial_ns).scan(0, |depth, (step, partial_ns)| {
            *depth += i64::from(*step);
            Some((*depth * self.grid.step_ns + partial_ns).max(0))
        })
    }
}

/// Time that counts more or less in each bucket, by a factor.
pub struct WeightedTime {
    grid: Grid,
    factors: Vec<f32>,
    /// The weighted time before each bucket.
    sums: Vec<f64>,
}

impl WeightedTime {
    pub fn new(grid: Grid, factor: impl Fn(usize) -> f32) -> WeightedTime {
        let factors: Vec<f32> = (0..grid.count()).map(factor).collect();
        let mut sums = Vec::with_capacity(factors.len());
        let mut sum = 0.0;
        for &factor in &factors {
            sums.push(sum);
            sum += f64::from(factor) * grid.step_ns as f64;
        }
        WeightedTime { grid, factors, sums }
    }

    pub fn factor(&self, bucket: usize) -> f32 {
        self.factors[bucket]
    }

    fn before(&self, time_ns: i64) -> f64 {
        let bucket = self.grid.bucket_at(time_ns);
        self.sums[bucket] + f64::from(self.factors[bucket]) * (time_ns - self.grid.bucket(bucket).start_ns) as f64
    }

    /// The weighted length of `range`.
    pub fn over(&self, range: TimeRange) -> i64 {
        let Some(range) = range.within(self.grid.span) else { return 0 };
        (self.before(range.end_ns) - self.before(range.start_ns)).round() as i64
    }
}

/// The spans in order, with those that overlap made one.
pub fn merge_overlaps(mut ranges: Vec<TimeRange>) -> Vec<TimeRange> {
    ranges.sort_unstable_by_key(|range| range.start_ns);
    ranges.dedup_by(|next, kept| {
        let joins = next.start_ns <= kept.end_ns;
        if joins {
            kept.end_ns = kept.end_ns.max(next.end_ns);
        }
        joins
    });
    ranges
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn range() -> impl Strategy<Value = TimeRange> {
        (0..120i64, 0..120i64).prop_map(|(a, b)| TimeRange::between(a, b))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn all_three_agree_with_counting_each_nanosecond(ranges in prop::collection::vec(range(), 1..8), step_ns in 1..40i64) {
            let grid = Grid { span: TimeRange::between(7, 100), step_ns };
            let covering = |ns: i64| ranges.iter().filter(|range| range.contains(ns)).count() as i64;
            let mut cover = Coverage::new(grid);
            for &range in &ranges {
                cover.add(range);
            }
            let counted = (0..grid.count()).map(|index| (grid.bucket(index).start_ns..grid.bucket(index).end_ns).map(covering).sum());
            prop_assert_eq!(cover.sums().collect::<Vec<_>>(), counted.collect::<Vec<i64>>());

            let curve = WeightedTime::new(grid, |bucket| (bucket % 3) as f32);
            let weighed = (7..100).filter(|&ns| ranges[0].contains(ns)).map(|ns| (grid.bucket_at(ns) % 3) as i64);
            prop_assert_eq!(curve.over(ranges[0]), weighed.sum::<i64>());

            let union: i64 = merge_overlaps(ranges.clone()).iter().map(|range| range.length_ns()).sum();
            prop_assert_eq!(union, (0..120).map(|ns| covering(ns).min(1)).sum::<i64>());
        }
    }
}
