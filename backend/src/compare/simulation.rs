//! Seeded simulations of programs that take 5 s an iteration, sampled at 1 kHz. `--nocapture` prints the rates.

use fathom_schemas::compare::Verdict;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::statistics::{Series, judge};

const SAMPLES: f64 = 5000.0;
const TRIALS: u32 = 400;

#[derive(Clone, Copy, Debug)]
struct Program {
    /// The first has a tenth of the time, and the others ever less of the rest.
    functions: usize,
    iterations: usize,
    /// Of whole iterations, of each function, and of the third alone.
    noise: [f64; 3],
    /// How often a function runs in an iteration, each time for several samples. None for calls that are far shorter than that.
    calls: Option<f64>,
}

const USUAL: Program = Program { functions: 30, iterations: 5, noise: [0.02, 0.0, 0.0], calls: None };

fn normal(random: &mut TestRng) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * random.random::<f64>()).cos()
}

impl Program {
    fn iteration(self, first_grows_by: f64, random: &mut TestRng) -> Vec<f64> {
        let (speed, ranks) = (1.0 + self.noise[0] * normal(random), (1..self.functions).map(|rank| 1.0 / rank as f64));
        let sum: f64 = ranks.clone().sum();
        let shares = [0.1 * (1.0 + first_grows_by)].into_iter().chain(ranks.map(|rank| 0.9 * rank / sum));
        let sampled = |(index, share): (usize, f64)| {
            let truth = SAMPLES
                * share
                * speed
                * (1.0 + self.noise[if index == 2 { 2 } else { 1 }].max(self.noise[1]) * normal(random));
            // A timer miscounts a stretch by less than one sample.
            let variance = self.calls.map_or(truth, |calls| truth.min(calls / 6.0)).max(0.0);
            (truth + variance.sqrt() * normal(random)).round().max(0.0)
        };
        shares.enumerate().map(sampled).collect()
    }

    /// How often anything is called different, and how often the first function is called slower.
    fn rates(self, first_grows_by: f64) -> (f64, f64) {
        let (mut random, mut counts) = (TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]), (0, 0));
        for _ in 0..TRIALS {
            let sides = [0.0, first_grows_by]
                .map(|growth| (0..self.iterations).map(|_| self.iteration(growth, &mut random)).collect::<Vec<_>>());
            let row = |index: usize| Series {
                values: sides.each_ref().map(|side| side.iter().map(|values| values[index]).collect()),
                quantum: 1.0,
            };
            let rows: Vec<_> = (0..self.functions).map(row).collect();
            let (total, judged) = judge(&Series::sum(&rows, [self.iterations; 2]), &rows, false);
            counts.0 += u32::from(
                judged.iter().chain([&total]).any(|row| matches!(row.verdict, Verdict::Slower | Verdict::Faster)),
            );
            counts.1 += u32::from(judged[0].verdict == Verdict::Slower);
        }
        let rates = (f64::from(counts.0) / f64::from(TRIALS), f64::from(counts.1) / f64::from(TRIALS));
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
        Program { noise: [0.0, 0.02, 0.0], ..USUAL },
        Program { noise: [0.1, 0.0, 0.0], ..USUAL },
        Program { noise: [0.02, 0.05, 0.3], ..USUAL },
        Program { noise: [0.05, 0.02, 0.0], calls: Some(50.0), ..USUAL },
        Program { iterations: 2, ..USUAL },
        Program { iterations: 1, noise: [0.0; 3], ..USUAL },
    ];
    let rates = rates.map(|program| program.rates(0.0).0);
    assert!(rates.iter().all(|&rate| rate <= 0.05), "{rates:?}");
}

#[test]
fn a_tenth_more_in_a_tenth_of_the_time_is_found() {
    let found = |program: Program| program.rates(0.1).1;
    let rates = [
        found(Program { calls: Some(50.0), ..USUAL }),
        found(Program { calls: Some(50.0), noise: [0.0, 0.02, 0.0], ..USUAL }),
        // Where calls are too short to count, sampling alone blurs 500 samples by 4.5%, and it takes more iterations.
        found(Program { iterations: 12, ..USUAL }),
    ];
    assert!(rates.iter().all(|&rate| rate >= 0.95), "{rates:?}");
    assert!(found(USUAL) >= 0.5);
}
