//! Seeded simulations of programs that take 5 s an iteration, sampled at 1 kHz. `--nocapture` prints the rates.

use fathom_schemas::compare::Verdict;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::per_side::PerSide;
use super::statistics::{Series, judge};

const SAMPLES: f64 = 5000.0;
const TRIALS: u32 = 400;

/// Relative standard deviations.
#[derive(Clone, Copy, Debug)]
struct Noise {
    of_iterations: f64,
    of_each_function: f64,
    of_third_function: f64,
}

const QUIET: Noise = Noise { of_iterations: 0.0, of_each_function: 0.0, of_third_function: 0.0 };

#[derive(Debug)]
struct Rates {
    anything_differs: f64,
    first_is_slower: f64,
}

#[derive(Clone, Copy, Debug)]
struct Program {
    /// The first has a tenth of the time, and the others ever less of the rest.
    functions: usize,
    iterations: usize,
    noise: Noise,
    /// How often a function runs in an iteration, each time for several samples. None for calls that are far shorter
    /// than that.
    calls: Option<f64>,
}

const USUAL: Program =
    Program { functions: 30, iterations: 5, noise: Noise { of_iterations: 0.02, ..QUIET }, calls: None };

/// A standard normal variate, by the Box-Muller transform.
fn normal(random: &mut TestRng) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * random.random::<f64>()).cos()
}

impl Program {
    /// The number of samples in each function.
    fn iteration(self, first_grows_by: f64, random: &mut TestRng) -> Vec<f64> {
        let slowness = 1.0 + self.noise.of_iterations * normal(random);
        let zipf = (1..self.functions).map(|rank| 1.0 / rank as f64);
        let zipf_sum: f64 = zipf.clone().sum();
        let shares = [0.1 * (1.0 + first_grows_by)].into_iter().chain(zipf.map(|weight| 0.9 * weight / zipf_sum));
        let sampled = |(index, share): (usize, f64)| {
            let own_noise = if index == 2 { self.noise.of_third_function } else { 0.0 };
            let truth =
                SAMPLES * share * slowness * (1.0 + own_noise.max(self.noise.of_each_function) * normal(random));
            // A timer miscounts a long call by less than one sample.
            let variance = self.calls.map_or(truth, |calls| truth.min(calls / 6.0)).max(0.0);
            (truth + variance.sqrt() * normal(random)).round().max(0.0)
        };
        shares.enumerate().map(sampled).collect()
    }

    fn rates(self, first_grows_by: f64) -> Rates {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
        let mut differing = 0;
        let mut slower = 0;
        for _ in 0..TRIALS {
            let sides = PerSide { base: 0.0, new: first_grows_by }
                .map(|&growth| (0..self.iterations).map(|_| self.iteration(growth, &mut random)).collect::<Vec<_>>());
            let row = |function: usize| Series {
                values: sides.map(|iterations| iterations.iter().map(|samples| samples[function]).collect()),
                sample_weight: 1.0,
            };
            let rows: Vec<_> = (0..self.functions).map(row).collect();
            let (total, judged) = judge(&Series::sum(&rows, sides.map(Vec::len)), &rows, false);
            if judged.iter().chain([&total]).any(|row| matches!(row.verdict, Verdict::Slower | Verdict::Faster)) {
                differing += 1;
            }
            if judged[0].verdict == Verdict::Slower {
                slower += 1;
            }
        }
        let trials = f64::from(TRIALS);
        let rates =
            Rates { anything_differs: f64::from(differing) / trials, first_is_slower: f64::from(slower) / trials };
        println!("{self:?}, first grows by {first_grows_by}: {rates:?}");
        rates
    }
}

#[test]
fn the_same_program_is_called_different_at_most_one_time_in_twenty() {
    let rates = [
        USUAL,
        Program { functions: 3, ..USUAL },
        Program { functions: 150, ..USUAL },
        Program { noise: Noise { of_each_function: 0.02, ..QUIET }, ..USUAL },
        Program { noise: Noise { of_iterations: 0.1, ..QUIET }, ..USUAL },
        Program { noise: Noise { of_iterations: 0.02, of_each_function: 0.05, of_third_function: 0.3 }, ..USUAL },
        Program { noise: Noise { of_iterations: 0.05, of_each_function: 0.02, ..QUIET }, calls: Some(50.0), ..USUAL },
        Program { iterations: 2, ..USUAL },
        Program { iterations: 1, noise: QUIET, ..USUAL },
    ];
    let rates = rates.map(|program| program.rates(0.0).anything_differs);
    assert!(rates.iter().all(|&rate| rate <= 0.05), "{rates:?}");
}

#[test]
fn a_tenth_more_in_a_tenth_of_the_time_is_found() {
    let found = |program: Program| program.rates(0.1).first_is_slower;
    let rates = [
        found(Program { calls: Some(50.0), ..USUAL }),
        found(Program { calls: Some(50.0), noise: Noise { of_each_function: 0.02, ..QUIET }, ..USUAL }),
        // Where calls are too short to count, sampling alone blurs 500 samples by 4.5%, and it takes more iterations.
        found(Program { iterations: 12, ..USUAL }),
    ];
    assert!(rates.iter().all(|&rate| rate >= 0.95), "{rates:?}");
    assert!(found(USUAL) >= 0.5);
}
