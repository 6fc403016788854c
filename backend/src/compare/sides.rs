//! The two sides of a comparison: their samples, their iterations, and the conversion between their units.

use std::sync::Arc;

use fathom_schemas::events::fraction_of;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::units::duration;

use super::base_filter::translate_filter;
use super::matcher::Matcher;
use super::per_side::PerSide;
use crate::analyses::{select, select_range};
use crate::model::{Profile, Selection};
use crate::{Error, Result};

pub struct Sides {
    pub(super) selections: PerSide<Selection>,
}

impl Sides {
    /// Selects the base's samples with the filter of `new`, and `base_range` in place of its range. Without that,
    /// another run gets the same range.
    pub async fn new(mut new: Selection, base: &Arc<Profile>, base_range: Option<TimeRange>) -> Result<Sides> {
        for profile in [base, &new.profile] {
            if !profile.manifest().analysis.has_samples() {
                let id = profile.run_id();
                return Err(Error::Request(format!(
                    "{id} is a snapshot, with no samples to compare. Record both sides with `hotspots --repeat 5`"
                )));
            }
        }
        let mut base_filter = new.filter.clone();
        base_filter.samples.range = base_range;
        if base.snapshot.run.path() != new.profile.snapshot.run.path() {
            let filters = translate_filter(&new.filter, PerSide { base, new: &new.profile });
            if filters.new != new.filter {
                new = select(&new.profile, &filters.new).await?;
            }
            base_filter = filters.base;
            base_filter.samples.range = base_range.or(new.range());
        }
        // Tools have their own names for what they sample, so a base that lacks the event may use its default one.
        if base.event_index(Some(&new.event().name)).is_ok() {
            base_filter.samples.event = Some(new.event().name.clone());
        }
        Ok(Sides { selections: PerSide { base: select(base, &base_filter).await?, new } })
    }

    pub(super) fn matcher(&self) -> Matcher {
        Matcher::new(self.selections.map(|selection| &*selection.profile))
    }

    /// What turns the new side's weights into the base's unit. None if they measure different things.
    pub(super) fn unit_factor(&self) -> Option<f64> {
        let events = self.selections.map(Selection::event);
        let (base_unit, base_parts) = fraction_of(&events.base.unit);
        let (new_unit, new_parts) = fraction_of(&events.new.unit);
        let quantities = events.map(|event| event.name.split("_in_").next());
        let is_same_quantity = quantities.base == quantities.new || events.base.is_time();
        (base_unit == new_unit && is_same_quantity).then(|| base_parts / new_parts)
    }

    /// The factor for the new side's weights. Shares can be compared across units, by making the totals equal.
    pub(super) fn factor(&self, is_normalised: bool) -> Result<f64> {
        let PerSide { base, new } = &self.selections;
        match self.unit_factor() {
            Some(factor) => Ok(factor),
            None if is_normalised => Ok(base.total().max(1) as f64 / new.total().max(1) as f64),
            None => Err(Error::Request(format!(
                "one run measures `{}` and the other `{}`. Choose an event that both have, or compare them normalised",
                base.event().name,
                new.event().name
            ))),
        }
    }
}

/// Splits a selection into its iterations. A range counts as one iteration. Those that failed, were cut off or were
/// paused are left out, if that leaves any.
pub fn iterations(selection: &Selection) -> Vec<Selection> {
    let profile = &selection.profile;
    let mut ranges = selection.range().map_or_else(|| profile.iterations(), |range| vec![range]);
    if ranges.len() > 1 && !profile.manifest().is_last_iteration_whole() {
        ranges.pop();
    }
    let is_unpaused = |range: &TimeRange| {
        profile.finished_pauses().all(|pause| pause.start_ns >= range.end_ns || pause.end_ns <= range.start_ns)
    };
    if ranges.iter().any(is_unpaused) {
        ranges.retain(is_unpaused);
    }
    ranges.into_iter().map(|range| select_range(selection, range)).collect()
}

/// The part of the selection's range that was recorded. None without a range.
pub fn recorded_range(selection: &Selection) -> Option<TimeRange> {
    selection.range()?.within(selection.profile.span())
}

/// A side's run, with its name and range if it has them.
pub fn title(selection: &Selection) -> String {
    let mut title = selection.profile.run_id().to_owned();
    if let Some(name) = &selection.profile.manifest().name {
        title += &format!(" {name}");
    }
    if let Some(range) = recorded_range(selection) {
        title += &format!(" from {} to {}", duration(range.start_ns), duration(range.end_ns));
    }
    title
}
