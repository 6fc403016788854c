//! Sums samples by stack and by location, to tell what is hot.

use fathom_core::EventId;
use fathom_schemas::stored::{Location, Sample};
use fathom_store::CodeTables;

/// A file or function is hot if it has one part in this many of the run's weight.
pub const HOT_SHARE: i64 = 200;

pub fn is_hot(weight: i64, total: i64) -> bool {
    weight.saturating_mul(HOT_SHARE) >= total
}

pub fn sum(weights: &[i64]) -> i64 {
    weights.iter().fold(0, |sum, &weight| sum.saturating_add(weight))
}

/// Each location that is on a stack with weight, and the weight of those stacks. Recursion counts for each of its
/// frames, up to the sum of all stacks.
pub fn totals_by_location<'a>(code: &'a CodeTables, by_stack: &[i64]) -> Vec<(&'a Location, i64)> {
    let all = sum(by_stack);
    let mut totals = by_stack.to_vec();
    let mut by_location = vec![0i64; code.locations.len()];
    // A stack comes after its parent, so each total is complete when it is reached.
    for stack in code.stacks.iter().rev() {
        let total = totals[stack.id as usize];
        if let Some(parent) = stack.parent {
            totals[parent as usize] = totals[parent as usize].saturating_add(total);
        }
        let at_location = &mut by_location[stack.location as usize];
        *at_location = at_location.saturating_add(total).min(all);
    }
    code.locations.iter().zip(by_location).filter(|(_, total)| *total > 0).collect()
}

/// Self weights, indexed by the ids of one `CodeTables`.
pub struct Weights {
    /// The weights of the first event, which in a recording is CPU time.
    pub by_stack: Vec<i64>,
    pub by_location: Vec<i64>,
    /// The number of samples of all other events, whose weights cannot be added up.
    pub other_samples_by_stack: Vec<i64>,
}

impl Weights {
    pub fn of(code: &CodeTables, samples: impl Iterator<Item = Sample>) -> Weights {
        let mut weights = Weights {
            by_stack: vec![0; code.stacks.len()],
            by_location: vec![0; code.locations.len()],
            other_samples_by_stack: vec![0; code.stacks.len()],
        };
        for sample in samples {
            let Some(stack) = code.stacks.get(sample.stack as usize) else { continue };
            if EventId(sample.event) == EventId::CPU_TIME {
                weights.by_stack[stack.id as usize] += sample.weight;
                weights.by_location[stack.location as usize] += sample.weight;
            } else {
                weights.other_samples_by_stack[stack.id as usize] += 1;
            }
        }
        weights
    }

    /// The locations on the stacks of any event, each with its total weight. Those of other events are scaled to the
    /// first event's sum, and come a second time.
    pub fn totals<'a>(&self, code: &'a CodeTables) -> Vec<(&'a Location, i64)> {
        let [first_sum, other_sum] = [&self.by_stack, &self.other_samples_by_stack].map(|weights| sum(weights).max(1));
        let scale = first_sum as f64 / other_sum as f64;
        let of_others = totals_by_location(code, &self.other_samples_by_stack);
        let scaled = of_others.into_iter().map(|(location, count)| (location, (count as f64 * scale).ceil() as i64));
        totals_by_location(code, &self.by_stack).into_iter().chain(scaled).collect()
    }

    /// The locations of `code` that have any weight, each with that weight.
    pub fn sampled_locations<'a>(&'a self, code: &'a CodeTables) -> impl Iterator<Item = (&'a Location, i64)> {
        code.locations.iter().zip(self.by_location.iter().copied()).filter(|(_, weight)| *weight > 0)
    }
}
