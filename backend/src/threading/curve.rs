//! Quantities over time, in buckets: spans go in, and sums over any other span come out, each in constant time.

use fathom_schemas::filter::TimeRange;

/// Buckets of one length that cover a span.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub span: TimeRange,
    pub step_ns: i64,
}

impl Grid {
    /// At most `most` buckets, of at least `least_ns`.
    pub fn over(span: TimeRange, most: usize, least_ns: i64) -> Grid {
        Grid { span, step_ns: (span.length_ns() / most as i64 + 1).max(least_ns) }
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
pub struct Cover {
    grid: Grid,
    partly: Vec<i64>,
    /// The change in the number of spans that cover a bucket wholly.
    steps: Vec<i32>,
}

impl Cover {
    pub fn new(grid: Grid) -> Cover {
        Cover { grid, partly: vec![0; grid.count()], steps: vec![0; grid.count()] }
    }

    /// Adds a span, or with a `sign` of -1 takes one away.
    pub fn add(&mut self, range: TimeRange, sign: i32) {
        let Some(range) = range.within(self.grid.span) else { return };
        let (first, last) = (self.grid.bucket_at(range.start_ns), self.grid.bucket_at(range.end_ns - 1));
        // As if it began and ended where those buckets begin, with the difference made up for.
        self.steps[first] += sign;
        self.steps[last] -= sign;
        self.partly[first] -= i64::from(sign) * (range.start_ns - self.grid.bucket(first).start_ns);
        self.partly[last] += i64::from(sign) * (range.end_ns - self.grid.bucket(last).start_ns);
    }

    /// The nanoseconds in each bucket, none below 0.
    pub fn sums(&self) -> impl Iterator<Item = i64> {
        self.steps.iter().zip(&self.partly).scan(0, |whole, (step, partly)| {
            *whole += i64::from(*step);
            Some((*whole * self.grid.step_ns + partly).max(0))
        })
    }
}

/// A factor for each bucket, by which time there is weighed.
pub struct Curve {
    grid: Grid,
    factors: Vec<f32>,
    /// The weighed time before each bucket.
    sums: Vec<f64>,
}

impl Curve {
    pub fn new(grid: Grid, factor: impl Fn(usize) -> f32) -> Curve {
        let factors: Vec<f32> = (0..grid.count()).map(factor).collect();
        let add = |sum: &mut f64, &factor| Some(std::mem::replace(sum, *sum + f64::from(factor) * grid.step_ns as f64));
        Curve { grid, sums: factors.iter().scan(0.0, add).collect(), factors }
    }

    pub fn factor(&self, bucket: usize) -> f32 {
        self.factors[bucket]
    }

    fn before(&self, time_ns: i64) -> f64 {
        let bucket = self.grid.bucket_at(time_ns);
        self.sums[bucket] + f64::from(self.factors[bucket]) * (time_ns - self.grid.bucket(bucket).start_ns) as f64
    }

    /// The weighed length of `range`.
    pub fn over(&self, range: TimeRange) -> i64 {
        range
            .within(self.grid.span)
            .map_or(0, |range| (self.before(range.end_ns) - self.before(range.start_ns)).round() as i64)
    }
}

/// The spans in order, with those that overlap made one.
pub fn merged(mut ranges: Vec<TimeRange>) -> Vec<TimeRange> {
    ranges.sort_unstable_by_key(|range| range.start_ns);
    ranges.dedup_by(|next, kept| {
        let joins = next.start_ns <= kept.end_ns;
        kept.end_ns = if joins { kept.end_ns.max(next.end_ns) } else { kept.end_ns };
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
            let mut cover = Cover::new(grid);
            ranges.iter().for_each(|&range| cover.add(range, 1));
            let counted = (0..grid.count()).map(|index| (grid.bucket(index).start_ns..grid.bucket(index).end_ns).map(covering).sum());
            prop_assert_eq!(cover.sums().collect::<Vec<_>>(), counted.collect::<Vec<i64>>());

            let curve = Curve::new(grid, |bucket| (bucket % 3) as f32);
            let weighed = (7..100).filter(|&ns| ranges[0].contains(ns)).map(|ns| (grid.bucket_at(ns) % 3) as i64);
            prop_assert_eq!(curve.over(ranges[0]), weighed.sum::<i64>());

            let union: i64 = merged(ranges.clone()).iter().map(|range| range.length_ns()).sum();
            prop_assert_eq!(union, (0..120).map(|ns| covering(ns).min(1)).sum::<i64>());
        }
    }
}
