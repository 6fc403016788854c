//! Folded stacks, and their comparison with the times that a workload measured itself.

use std::collections::BTreeMap;
use std::fmt;

use crate::assert_sampled;

/// How far a function's share of the time may be from the truth.
const SHARE_TOLERANCE: f64 = 0.06;

/// Each stack's frames from the root, with its weight.
pub struct Stacks(pub Vec<(Vec<String>, i64)>);

impl Stacks {
    pub fn parse(folded: &str) -> Stacks {
        let stack = |line: &str| {
            let (frames, weight) = line.rsplit_once(' ').unwrap();
            (frames.split(';').map(str::to_owned).collect(), weight.parse().unwrap())
        };
        Stacks(folded.lines().map(stack).collect())
    }

    pub fn total(&self) -> i64 {
        self.weight_where(|_| true)
    }

    pub fn weight_where(&self, matches: impl Fn(&[String]) -> bool) -> i64 {
        self.0.iter().filter(|(frames, _)| matches(frames)).map(|(_, weight)| weight).sum()
    }

    /// The weight of the stacks that have these functions in this order, outermost first.
    pub fn weight(&self, path: &[&str]) -> i64 {
        self.weight_where(|frames| {
            let mut frames = frames.iter();
            path.iter().all(|name| frames.any(|frame| frame == name))
        })
    }

    /// The [`weight`](Self::weight) of `path` as a share of the total.
    pub fn share(&self, path: &[&str]) -> f64 {
        self.weight(path) as f64 / self.total().max(1) as f64
    }

    /// Asserts that the last function of `path` was sampled, nearly always under the others.
    #[track_caller]
    pub fn assert_path(&self, path: &[&str]) {
        let under = self.weight(path);
        let all = self.weight(&path[path.len() - 1..]);
        assert_sampled!(
            all > 0 && under as f64 >= 0.95 * all as f64,
            "{under} of {all} ns are under {path:?}:\n{self:?}"
        );
    }

    /// Asserts that shares and the total match the `spent FUNCTION NANOSECONDS` lines that a workload printed.
    #[track_caller]
    pub fn assert_matches(&self, printed: &str) {
        let mut spent: BTreeMap<&str, f64> = BTreeMap::new();
        for (name, ns) in printed.lines().filter_map(|line| line.strip_prefix("spent ")?.rsplit_once(' ')) {
            *spent.entry(name).or_default() += ns.trim().parse::<f64>().unwrap();
        }
        let true_total: f64 = spent.values().sum();
        let seen_total: f64 = spent.keys().map(|name| self.weight(&[name]) as f64).sum();
        let covered = seen_total / true_total;
        assert_sampled!((0.8..1.3).contains(&covered), "the samples cover {covered:.2} of {spent:?}:\n{self:?}");
        for (name, ns) in &spent {
            let seen = self.weight(&[name]) as f64 / seen_total;
            let truth = ns / true_total;
            assert_sampled!((seen - truth).abs() < SHARE_TOLERANCE, "{name} has {seen:.3}, not {truth:.3}:\n{self:?}");
        }
    }
}

/// The heaviest stacks, with long ones shortened.
impl fmt::Debug for Stacks {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut heaviest: Vec<_> = self.0.iter().collect();
        heaviest.sort_by_key(|(_, weight)| -weight);
        for (frames, weight) in heaviest.iter().take(12) {
            let depth = frames.len();
            if depth <= 16 {
                writeln!(out, "{weight:>12} {}", frames.join(";"))?;
            } else {
                writeln!(out, "{weight:>12} {};({depth});{}", frames[..8].join(";"), frames[depth - 8..].join(";"))?;
            }
        }
        Ok(())
    }
}
