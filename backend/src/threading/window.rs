//! The time that a filter keeps: its range, and within that the chosen bars of the histogram.

use fathom_schemas::filter::{SampleFilter, TimeRange};
use fathom_schemas::stored::Wait;
use fathom_schemas::waits::{Evidence, WaitCost};

use super::Threading;
use super::curve::Curve;
use super::usage::{Moment, RANKS};

pub struct Window<'a> {
    threading: &'a Threading,
    pub range: TimeRange,
    kept: Curve,
    observed: Curve,
    poor: Curve,
    idle: [Curve; RANKS],
}

impl<'a> Window<'a> {
    pub fn new(threading: &'a Threading, filter: &SampleFilter) -> Window<'a> {
        let usage = &threading.usage;
        let curve = |factor: &dyn Fn(&Moment) -> f32| {
            Curve::new(usage.grid, |at| {
                let moment = &usage.moments[at];
                if filter.busy_cpus.is_empty() || filter.busy_cpus.contains(&moment.busy_cpus()) {
                    factor(moment)
                } else {
                    0.0
                }
            })
        };
        let whole = TimeRange { end_ns: usage.grid.span.end_ns - 1, ..usage.grid.span };
        Window {
            threading,
            range: filter.range.map_or(whole, |range| range.within(whole).unwrap_or_default()),
            kept: curve(&|_| 1.0),
            observed: curve(&|moment| moment.observed),
            poor: curve(&|moment| usage.is_poor(moment).into()),
            idle: std::array::from_fn(|rank| curve(&|moment| moment.idle[rank])),
        }
    }

    fn over(&self, curve: &Curve, range: TimeRange) -> i64 {
        range.within(self.range).map_or(0, |range| curve.over(range))
    }

    /// How much of a wait's span is kept.
    pub fn kept(&self, range: TimeRange) -> i64 {
        self.over(&self.kept, range)
    }

    /// The same for a span that may have pauses in it.
    pub fn observed(&self, range: TimeRange) -> i64 {
        self.over(&self.observed, range)
    }

    pub fn has(&self, time_ns: i64) -> bool {
        (self.range.start_ns..=self.range.end_ns).contains(&time_ns)
            && self.kept.factor(self.threading.usage.grid.bucket_at(time_ns)) > 0.0
    }

    /// Each bucket that it keeps some of, with that time.
    pub fn moments(&self) -> impl Iterator<Item = (TimeRange, &Moment, i64)> {
        let usage = &self.threading.usage;
        let buckets = usage.grid.bucket_at(self.range.start_ns)..=usage.grid.bucket_at(self.range.end_ns);
        buckets
            .map(|at| (usage.grid.bucket(at), &usage.moments[at], self.observed(usage.grid.bucket(at))))
            .filter(|(.., ns)| *ns > 0)
    }

    /// What the kept part of one wait costs; None if there is none.
    pub fn cost(&self, wait: &Wait, evidence: Evidence) -> Option<WaitCost> {
        let Threading { threads, usage, .. } = self.threading;
        let wait_ns = Some(self.kept(wait.range())).filter(|&ns| ns > 0)?;
        let rank = usage.rank(wait, threads.place(wait));
        Some(WaitCost {
            idle_ns: rank.map_or(0, |rank| self.over(&self.idle[rank as usize], wait.range())),
            wait_ns,
            poor_ns: self.over(&self.poor, wait.range()),
            estimated_ns: if evidence == Evidence::Estimated { wait_ns } else { 0 },
            count: wait.count.into(),
            longest_ns: wait_ns / i64::from(wait.count.max(1)),
            threads: 1,
        })
    }

    /// Each wait that it keeps some of, by thread.
    pub fn waits(&self) -> impl Iterator<Item = (&'a Wait, WaitCost)> {
        let threads = &self.threading.threads;
        threads
            .waits
            .iter()
            .zip(&threads.evidence)
            .filter_map(|(wait, &evidence)| Some((wait, self.cost(wait, evidence)?)))
    }
}
