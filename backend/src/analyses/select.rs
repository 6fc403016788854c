//! Applies a filter to a run. The samples of its event are read from the run, or derived by the analysis that owns the
//! event.

use std::sync::Arc;

use fathom_schemas::filter::{Filter, SampleFilter, TimeRange};

use super::{memory_access, memory_consumption, threading};
use crate::Result;
use crate::model::{Profile, Selection};

pub async fn select(profile: &Arc<Profile>, filter: &Filter) -> Result<Selection> {
    let selection = Selection::without_samples(profile, filter)?;
    // The views of a threading run are not async, so its waits are loaded here.
    threading::Threading::load(profile).await?;
    if let Some(samples) = memory_consumption::derived_samples(&selection).await? {
        return Ok(selection.with_samples(samples));
    }
    let samples = if let Some(samples) = memory_access::derived_samples(&selection).await? {
        samples
    } else if let Some(samples) = threading::derived_samples(&selection).await? {
        samples
    } else {
        profile.stored_samples(selection.event_index(), filter.samples.shows_interpreter).await?
    };
    selection.with_samples_in_task(samples).await
}

/// The run's CPU time with no filter. For an import it is the default event.
pub async fn select_unfiltered(profile: &Arc<Profile>) -> Result<Selection> {
    let is_default = profile.manifest().sampling.default_event == 0;
    let event = (!is_default).then(|| profile.events[0].name.clone());
    let samples = SampleFilter { event, ..SampleFilter::default() };
    select(profile, &Filter { samples, ..Filter::default() }).await
}

/// Puts `range` in place of the range of the selection's filter.
pub fn select_range(selection: &Selection, range: TimeRange) -> Selection {
    memory_consumption::resample(selection.with_range(range))
}
