//! The two sides of a comparison: their samples, their iterations, and what one sample weighs.

use std::sync::Arc;

use fathom_schemas::events::fraction_of;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::mark_kind;
use fathom_schemas::units::Unit;

use super::carrying::carried_over;
use crate::Result;
use crate::profile::{Profile, Selection};

/// A file that does not say is taken to count samples, unless it would then have more than this.
const MOST_COUNTED: i64 = 10_000_000;
/// Otherwise it is taken to have at least this many.
const FEWEST_SAMPLES: i64 = 100;

/// The base, then the new.
pub struct Sides(pub(super) [Selection; 2]);

impl Sides {
    /// The base gets the filter of `new`, and `base_range` in place of its range. Without that, another run gets the same range.
    pub async fn new(new: Selection, base: &Arc<Profile>, base_range: Option<TimeRange>) -> Result<Sides> {
        if let Some(counted) = [base, &new.profile].into_iter().find(|side| !side.manifest().analysis.has_samples()) {
            let id = counted.snapshot.run.id();
            return Err(format!(
                "{id} is a snapshot, with no samples to compare. Record both sides with `hotspots --repeat 5`"
            )
            .into());
        }
        let is_same_run = base.snapshot.run.path() == new.profile.snapshot.run.path();
        let [mut filter, new_filter] = match is_same_run {
            true => [new.filter.clone(), new.filter.clone()],
            false => carried_over(&new.filter, [base, &new.profile]),
        };
        let new = if new_filter == new.filter { new } else { Selection::new(&new.profile, &new_filter).await? };
        filter.samples.range = base_range.or(new.range().filter(|_| !is_same_run));
        // Tools have their own names for what they sample, so two default events may meet.
        let event = Some(new.event().name.clone()).filter(|name| base.event(Some(name)).is_ok());
        filter.samples.event = event.or(filter.samples.event);
        Ok(Sides([Selection::new(base, &filter).await?, new]))
    }

    /// What turns the new side's weights into the base's unit. None if they measure different things.
    pub(super) fn conversion(&self) -> Option<f64> {
        let [(base_unit, base_parts, base_name), (unit, parts, name)] = self.0.each_ref().map(|side| {
            let (unit, parts) = fraction_of(&side.event().unit);
            (unit, parts, side.event().name.split("_in_").next())
        });
        (unit == base_unit && (name == base_name || self.0[0].event().is_time())).then(|| base_parts / parts)
    }

    /// The same, or for shares whatever makes the wholes equal.
    pub(super) fn factor(&self, is_normalised: bool) -> Result<f64> {
        let [base, new] = &self.0;
        let by_wholes = || is_normalised.then(|| base.total().max(1) as f64 / new.total().max(1) as f64);
        self.conversion().or_else(by_wholes).ok_or_else(|| {
            let [base, new] = [base, new].map(|side| &side.event().name);
            format!("one run measures `{base}` and the other `{new}`. Choose an event that both have, or compare them normalised").into()
        })
    }
}

/// A range counts as one iteration. Those that failed, were cut off or were paused are left out, if that leaves any.
pub fn iterations(side: &Selection) -> Vec<Selection> {
    let (profile, tally) = (&side.profile, &side.profile.manifest().tally);
    let mut ranges = side.range().map_or_else(|| profile.iterations(), |range| vec![range]);
    if ranges.len() > 1 && (tally.exit_code != Some(0) || tally.was_outlived) {
        ranges.pop();
    }
    let pauses = || profile.tasks.marks.iter().filter(|mark| mark.kind == mark_kind::PAUSED);
    let is_whole = |range: &TimeRange| {
        pauses().all(|pause| pause.start_ns >= range.end_ns || pause.start_ns + pause.duration_ns <= range.start_ns)
    };
    if ranges.iter().any(is_whole) {
        ranges.retain(is_whole);
    }
    ranges.into_iter().map(|range| side.during(range)).collect()
}

/// The weight of one sample, and whether that is a guess.
pub fn quantum(side: &Selection) -> (f64, bool) {
    let (manifest, total) = (side.profile.manifest(), side.samples.weight_by_thread.iter().sum::<i64>().abs());
    let stated = manifest
        .import
        .as_ref()
        .and_then(|import| import.sample_weight)
        .filter(|_| manifest.sampling.events.first() == Some(side.event()));
    let grain = side.profile.heap.grain().filter(|_| side.event().measure() == Unit::Bytes).unwrap_or(i64::MAX);
    match stated {
        _ if manifest.has_times() => {
            ((total as f64 / side.samples.count.max(1) as f64).min(grain as f64).max(1.0), false)
        }
        Some(weight) => (weight as f64, false),
        None if total <= MOST_COUNTED && !side.event().is_time() => (fraction_of(&side.event().unit).1, true),
        // Most stacks of a real profile were sampled once.
        None => {
            let mut weights: Vec<i64> = side.by_stack().iter().map(|(_, weight)| weight.abs()).collect();
            weights.sort_unstable();
            (weights.get(weights.len() / 2).map_or(1, |&median| median.min(total / FEWEST_SAMPLES).max(1)) as f64, true)
        }
    }
}
