//! What one sample of an event weighs, which bounds how precise its sums are.

use fathom_schemas::events::fraction_of;
use fathom_schemas::units::Unit;

use super::memory_consumption;
use crate::model::Selection;

/// The largest total at which an import that states no sample weight is taken to count samples.
const MOST_COUNTED: i64 = 10_000_000;
/// The fewest samples that an import is taken to have, where a sample's weight is guessed from its stacks.
const FEWEST_SAMPLES: i64 = 100;

#[derive(Clone, Copy, Debug)]
pub struct SampleWeight {
    pub value: f64,
    pub is_guess: bool,
}

impl SampleWeight {
    pub fn of(selection: &Selection) -> SampleWeight {
        let manifest = selection.profile.manifest();
        let event = selection.event();
        let total = selection.samples.weight_by_thread.iter().sum::<i64>().abs();
        if manifest.has_times() {
            let mut mean = total as f64 / selection.samples.count.max(1) as f64;
            if event.measure() == Unit::Bytes
                && let Some(bytes) = memory_consumption::most_added_by_sampling(&selection.profile)
            {
                mean = mean.min(bytes as f64);
            }
            return SampleWeight { value: mean.max(1.0), is_guess: false };
        }
        let stated = manifest.import.as_ref().and_then(|import| import.sample_weight);
        if let Some(weight) = stated.filter(|_| manifest.sampling.events.first() == Some(event)) {
            return SampleWeight { value: weight as f64, is_guess: false };
        }
        if total <= MOST_COUNTED && !event.is_time() {
            let (_, parts_per_unit) = fraction_of(&event.unit);
            return SampleWeight { value: parts_per_unit, is_guess: true };
        }
        // Most stacks of a real profile were sampled once.
        let mut weights: Vec<i64> = selection.by_stack().iter().map(|(_, weight)| weight.abs()).collect();
        weights.sort_unstable();
        let median = weights.get(weights.len() / 2).map_or(1, |&median| median.min(total / FEWEST_SAMPLES).max(1));
        SampleWeight { value: median as f64, is_guess: true }
    }
}
