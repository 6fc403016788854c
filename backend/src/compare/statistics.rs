//! Tells a change from noise. docs/comparing.md explains the method, and `simulation` tests it.
//!
//! A few iterations say little about one row's variance, so it is shrunk towards a prior that is fitted to all rows:
//! Smyth's moderated t-test. The significance level of 5% is shared out among the rows by their size.

use fathom_schemas::compare::{LEAST_CHANGE, Verdict};
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::function::gamma::digamma;

use super::per_side::{PerSide, Side};

const ALPHA_OF_TOTAL: f64 = 0.01;
const ALPHA_OF_ROWS: f64 = 0.04;
/// The fewest samples, on both sides together, with which a row gets a verdict.
const LEAST_SAMPLES: f64 = 30.0;
/// The most degrees of freedom that the prior gets from one other row, and from all of them.
const MAX_PRIOR_DF_PER_ROW: f64 = 3.0;
const MAX_PRIOR_DF: f64 = 100.0;
/// A row whose variance is this many times the prior's is noisy in its own way, and is not shrunk.
const OUTLIER_RATIO: f64 = 2.5;
/// With this many degrees of freedom, Student's distribution is as good as normal.
const NORMAL_DF: f64 = 1e4;

/// A row's value in each iteration.
#[derive(Clone, Debug, Default)]
pub struct Series {
    pub values: PerSide<Vec<f64>>,
    pub sample_weight: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    pub means: PerSide<f64>,
    /// Half the width of the confidence interval of the difference.
    pub margin: f64,
    pub verdict: Verdict,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

impl Series {
    pub fn sum(rows: &[Series], iterations: PerSide<usize>) -> Series {
        let sum_at = |side: Side, index: usize| rows.iter().map(|row| row.values[side][index]).sum();
        let values = PerSide::from_fn(|side| (0..iterations[side]).map(|index| sum_at(side, index)).collect());
        let total_size: f64 = rows.iter().map(Series::size).sum();
        let mean_sample_weight = rows.iter().map(|row| row.sample_weight * row.size()).sum::<f64>() / total_size;
        Series { values, sample_weight: mean_sample_weight.max(1.0) }
    }

    pub fn scale_new_side(&mut self, factor: f64) {
        for value in &mut self.values.new {
            *value *= factor;
        }
    }

    /// Multiplies each iteration's value by its own factor.
    pub fn scale_iterations(&mut self, factors: &PerSide<Vec<f64>>) {
        for side in Side::BOTH {
            for (value, factor) in self.values[side].iter_mut().zip(&factors[side]) {
                *value *= factor;
            }
        }
        self.sample_weight *= mean(&factors.new).max(1.0);
    }

    /// Scales each iteration as if its total were `whole`.
    pub fn normalise(&mut self, whole: f64, total: &Series) {
        for side in Side::BOTH {
            for (value, &total) in self.values[side].iter_mut().zip(&total.values[side]) {
                if total != 0.0 {
                    *value *= whole / total;
                }
            }
        }
        self.sample_weight *= (whole / total.means().new.max(self.sample_weight)).max(1.0);
    }

    pub fn means(&self) -> PerSide<f64> {
        self.values.map(|values| mean(values))
    }

    fn size(&self) -> f64 {
        let means = self.means();
        (means.base.abs() + means.new.abs()) / 2.0
    }

    fn has_enough_samples(&self) -> bool {
        self.values.iter().flatten().map(|value| value.abs()).sum::<f64>() >= LEAST_SAMPLES * self.sample_weight
    }

    fn degrees_of_freedom(&self) -> f64 {
        (self.values.base.len() + self.values.new.len()).saturating_sub(2) as f64
    }

    /// The pooled variance of one iteration. Rounding to whole samples leaves some, however alike the iterations are.
    fn variance(&self) -> f64 {
        let means = self.means();
        let mut squares = 0.0;
        for side in Side::BOTH {
            for value in &self.values[side] {
                squares += (value - means[side]).powi(2);
            }
        }
        (squares / self.degrees_of_freedom().max(1.0)).max(self.sample_weight.powi(2) / 4.0)
    }

    /// The variance that sampling alone causes, as a Poisson process.
    fn sampling_variance(&self) -> f64 {
        self.sample_weight * self.size().max(self.sample_weight)
    }

    /// A two-sided test with `df` degrees of freedom, at the significance level `alpha`.
    fn t_test(&self, variance: f64, df: f64, alpha: f64) -> Judgement {
        let means = self.means();
        if !self.has_enough_samples() {
            return Judgement { means, margin: 0.0, verdict: Verdict::Unknown };
        }
        let standard_error =
            (variance * self.values.iter().map(|values| 1.0 / values.len() as f64).sum::<f64>()).sqrt();
        let distribution = StudentsT::new(0.0, 1.0, df.clamp(1.0, NORMAL_DF));
        let critical_value = distribution.map_or(f64::MAX, |distribution| -distribution.inverse_cdf(alpha / 2.0));
        let margin = standard_error * critical_value;
        let change = means.new - means.base;
        let verdict = if change.abs() <= margin || change.abs() < LEAST_CHANGE * means.base.abs() {
            Verdict::Same
        } else if change > 0.0 {
            Verdict::Slower
        } else {
            Verdict::Faster
        };
        Judgement { means, margin, verdict }
    }

    /// The test for one iteration a side, where only sampling noise is known.
    fn sampling_test(&self, alpha: f64) -> Judgement {
        // Counts are whole, so their tails are a little heavier than those of the normal distribution.
        let deviation = self.sampling_variance().sqrt() + self.sample_weight / 4.0;
        self.t_test(deviation.powi(2), NORMAL_DF, alpha)
    }
}

fn trigamma(x: f64) -> f64 {
    (digamma(x + 1e-4) - digamma(x - 1e-4)) / 2e-4
}

struct Prior {
    /// The usual ratio of a row's variance to its expected one.
    variance_ratio: f64,
    /// Degrees of freedom.
    df: f64,
}

impl Prior {
    /// Matches the moments of the logarithms of the rows' variance ratios, each of which has `df` degrees of freedom.
    fn fit(ratios: impl Iterator<Item = f64>, df: f64) -> Prior {
        let logs: Vec<f64> = ratios.map(|ratio| ratio.ln() - digamma(df / 2.0) + (df / 2.0).ln()).collect();
        let centre = mean(&logs);
        let other_rows = logs.len().saturating_sub(1) as f64;
        let observed_spread = logs.iter().map(|log| (log - centre).powi(2)).sum::<f64>() / other_rows.max(1.0);
        let true_spread = observed_spread - trigamma(df / 2.0);
        let max_df = (MAX_PRIOR_DF_PER_ROW.min(df) * other_rows).min(MAX_PRIOR_DF) as u32;
        match (1..=max_df).map(f64::from).rfind(|df| trigamma(df / 2.0) >= true_spread) {
            Some(df) => Prior { variance_ratio: (centre + digamma(df / 2.0) - (df / 2.0).ln()).exp(), df },
            None => Prior { variance_ratio: 1.0, df: 0.0 },
        }
    }
}

/// Returns the judgement of the total, and that of each row.
pub fn judge(total: &Series, rows: &[Series], is_normalised: bool) -> (Judgement, Vec<Judgement>) {
    let df = total.degrees_of_freedom();
    let tested = || rows.iter().filter(|row| row.has_enough_samples());
    let tested_size: f64 = tested().map(Series::size).sum();
    let alpha = |row: &Series| ALPHA_OF_ROWS * row.size() / tested_size;
    if df == 0.0 {
        return (total.sampling_test(ALPHA_OF_TOTAL), rows.iter().map(|row| row.sampling_test(alpha(row))).collect());
    }
    // The noise of whole iterations, relative to their size. Sampling is no part of it, and normalised rows have lost
    // it.
    let unexplained = total.variance() - total.sampling_variance().min(rows.iter().map(Series::variance).sum());
    let common_noise =
        if is_normalised { 0.0 } else { unexplained.max(0.0) / total.size().max(total.sample_weight).powi(2) };
    let common_variance = |row: &Series| common_noise * row.size().powi(2);
    let expected_variance = |row: &Series| row.sampling_variance() + common_variance(row);
    let prior = Prior::fit(tested().map(|row| row.variance() / expected_variance(row)), df);
    let judge_row = |row: &Series| {
        let own_variance = row.variance();
        let prior_variance = prior.variance_ratio * expected_variance(row);
        let prior_df = if own_variance > OUTLIER_RATIO * prior_variance { 0.0 } else { prior.df };
        let variance = (prior_df * prior_variance + df * own_variance) / (prior_df + df);
        // What the rows have in common was seen only once, however many they are.
        let common_share = (common_variance(row) / variance).min(1.0);
        let effective_df = 1.0 / (common_share.powi(2) / df + (1.0 - common_share.powi(2)) / (prior_df + df));
        row.t_test(variance, effective_df, alpha(row))
    };
    (total.t_test(total.variance(), df, ALPHA_OF_TOTAL), rows.iter().map(judge_row).collect())
}
