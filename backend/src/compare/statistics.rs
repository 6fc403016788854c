//! Tells a change from noise. docs/comparing.md explains the method, and `simulation` tests it.
//!
//! A few iterations say little about one row's noise, so each row borrows from the others, as far as they
//! agree: Smyth's moderated t-test. The 5% of false alarms is shared out among the rows by their size.

use fathom_schemas::compare::{LEAST_CHANGE, Verdict};
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::function::gamma::digamma;

const ALARMS_OF_TOTAL: f64 = 0.01;
const ALARMS_OF_ROWS: f64 = 0.04;
/// On both sides together.
const LEAST_SAMPLES: f64 = 30.0;
/// In degrees of freedom: the most that one other row, and all of them, may lend.
const LENT_BY_ROW: f64 = 3.0;
const MOST_LENT: f64 = 100.0;
/// A row whose variance is this many times the expected is noisy in its own way, and borrows nothing.
const OUTLIER: f64 = 2.5;
/// Student's distribution is as good as normal here.
const CERTAIN: f64 = 1e4;

/// A row's value in each iteration of the base, then of the new.
#[derive(Clone, Debug, Default)]
pub struct Series {
    pub values: [Vec<f64>; 2],
    /// The weight of one sample.
    pub quantum: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    pub means: [f64; 2],
    pub margin: f64,
    pub verdict: Verdict,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

impl Series {
    pub fn sum(rows: &[Series], iterations: [usize; 2]) -> Series {
        let values = [0, 1].map(|side| {
            (0..iterations[side]).map(|index| rows.iter().map(|row| row.values[side][index]).sum()).collect()
        });
        let size: f64 = rows.iter().map(Series::level).sum();
        Series { values, quantum: (rows.iter().map(|row| row.quantum * row.level()).sum::<f64>() / size).max(1.0) }
    }

    /// As if every iteration's total were `whole`.
    pub fn scale_to(&mut self, whole: f64, total: &Series) {
        let pairs = self.values.iter_mut().flatten().zip(total.values.iter().flatten());
        pairs.filter(|(_, total)| **total != 0.0).for_each(|(value, total)| *value *= whole / total);
        self.quantum *= (whole / total.means()[1].max(self.quantum)).max(1.0);
    }

    pub fn means(&self) -> [f64; 2] {
        self.values.each_ref().map(|side| mean(side))
    }

    fn level(&self) -> f64 {
        self.means().map(f64::abs).iter().sum::<f64>() / 2.0
    }

    fn has_enough(&self) -> bool {
        self.values.iter().flatten().map(|value| value.abs()).sum::<f64>() >= LEAST_SAMPLES * self.quantum
    }

    fn freedom(&self) -> f64 {
        (self.values[0].len() + self.values[1].len()).saturating_sub(2) as f64
    }

    /// Of one iteration, from both sides. Whole samples leave some, however alike the iterations are.
    fn variance(&self) -> f64 {
        let squares = self
            .values
            .iter()
            .zip(self.means())
            .flat_map(|(side, mean)| side.iter().map(move |value| (value - mean).powi(2)));
        (squares.sum::<f64>() / self.freedom().max(1.0)).max(self.quantum.powi(2) / 4.0)
    }

    fn sampling_variance(&self) -> f64 {
        self.quantum * self.level().max(self.quantum)
    }

    fn judged(&self, variance: f64, freedom: f64, alarms: f64) -> Judgement {
        let means @ [base, new] = self.means();
        if !self.has_enough() {
            return Judgement { means, margin: 0.0, verdict: Verdict::Unknown };
        }
        let error = (variance * self.values.iter().map(|side| 1.0 / side.len() as f64).sum::<f64>()).sqrt();
        let margin = error
            * StudentsT::new(0.0, 1.0, freedom.clamp(1.0, CERTAIN)).map_or(f64::MAX, |t| -t.inverse_cdf(alarms / 2.0));
        let verdict = match new - base {
            change if change.abs() <= margin || change.abs() < LEAST_CHANGE * base.abs() => Verdict::Same,
            change if change > 0.0 => Verdict::Slower,
            _ => Verdict::Faster,
        };
        Judgement { means, margin, verdict }
    }
}

fn trigamma(x: f64) -> f64 {
    (digamma(x + 1e-4) - digamma(x - 1e-4)) / 2e-4
}

/// The usual ratio of a row's variance to its expected one, and the degrees of freedom that this is worth.
fn lent(ratios: &[f64], freedom: f64) -> (f64, f64) {
    let logs: Vec<f64> =
        ratios.iter().map(|ratio| ratio.ln() - digamma(freedom / 2.0) + (freedom / 2.0).ln()).collect();
    let (centre, others) = (mean(&logs), logs.len().saturating_sub(1) as f64);
    let true_spread =
        logs.iter().map(|log| (log - centre).powi(2)).sum::<f64>() / others.max(1.0) - trigamma(freedom / 2.0);
    let most = (LENT_BY_ROW.min(freedom) * others).min(MOST_LENT) as u32;
    match (1..=most).map(f64::from).rfind(|worth| trigamma(worth / 2.0) >= true_spread) {
        Some(worth) => ((centre + digamma(worth / 2.0) - (worth / 2.0).ln()).exp(), worth),
        None => (1.0, 0.0),
    }
}

pub fn judge(total: &Series, rows: &[Series], is_normalised: bool) -> (Judgement, Vec<Judgement>) {
    let (freedom, tested) = (total.freedom(), || rows.iter().filter(|row| row.has_enough()));
    let size: f64 = tested().map(Series::level).sum();
    let alarms = |row: &Series| ALARMS_OF_ROWS * row.level() / size;
    if freedom == 0.0 {
        // Counts are whole, so their tails are a little heavier than the curve's.
        let judged = |row: &Series, alarms| {
            row.judged((row.sampling_variance().sqrt() + row.quantum / 4.0).powi(2), CERTAIN, alarms)
        };
        return (judged(total, ALARMS_OF_TOTAL), rows.iter().map(|row| judged(row, alarms(row))).collect());
    }
    // The noise that whole iterations have in common. Sampling is no part of it, and normalised rows have lost it.
    let unexplained = total.variance() - total.sampling_variance().min(rows.iter().map(Series::variance).sum());
    let common = if is_normalised { 0.0 } else { unexplained.max(0.0) / total.level().max(total.quantum).powi(2) };
    let expected = |row: &Series| row.sampling_variance() + common * row.level().powi(2);
    let (usual, worth) = lent(&tested().map(|row| row.variance() / expected(row)).collect::<Vec<_>>(), freedom);
    let judged = |row: &Series| {
        let (own, prior) = (row.variance(), usual * expected(row));
        let worth = if own > OUTLIER * prior { 0.0 } else { worth };
        let variance = (worth * prior + freedom * own) / (worth + freedom);
        // What the rows have in common was seen only once, however many they are.
        let shared = (common * row.level().powi(2) / variance).min(1.0);
        let known = 1.0 / (shared.powi(2) / freedom + (1.0 - shared.powi(2)) / (worth + freedom));
        row.judged(variance, known, alarms(row))
    };
    (total.judged(total.variance(), freedom, ALARMS_OF_TOTAL), rows.iter().map(judged).collect())
}
