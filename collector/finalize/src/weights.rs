//! Sums samples by stack and by location, to tell what is hot.

use fathom_core::EventId;
use fathom_schemas::stored::{Location, Sample};
use fathom_store::CodeTables;

/// A file or function is hot if it has one part in this many of the run's weight.
pub const HOT_SHARE: i64 = 200;

pub fn is_hot(weight: i64, total: i64) -> bool {
    weight.saturating_mul(HOT_SHARE) >= total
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

    /// The locations of `code` that have any weight, each with that weight.
    pub fn sampled_locations<'a>(&'a self, code: &'a CodeTables) -> impl Iterator<Item = (&'a Location, i64)> {
        code.locations.iter().zip(self.by_location.iter().copied()).filter(|(_, weight)| *weight > 0)
    }
}
