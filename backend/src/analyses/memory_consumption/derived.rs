//! Peak, live and unfreed bytes, and allocation calls, as samples, so that every view can show them.

use std::sync::Arc;

use fathom_schemas::events::OfHeap;
use fathom_schemas::stored::Allocation;

use super::heap::Heap;
use crate::Result;
use crate::model::{Profile, Samples, Selection, ThreadId};

/// Which of the heap's figures an event is, if it is derived from the sampled blocks.
pub fn heap_event(profile: &Profile, event: usize) -> Option<OfHeap> {
    if profile.is_stored_event(event) { None } else { profile.events[event].name.parse().ok() }
}

/// The selection's event, if that is what the heap held at one moment of the range.
fn event_of_one_moment(selection: &Selection) -> Option<OfHeap> {
    heap_event(&selection.profile, selection.event_index()).filter(|&event| event != OfHeap::Calls)
}

/// Whether the selection's event is what the heap held at one moment, so that the weights of two ranges do not add up.
pub fn is_of_one_moment(selection: &Selection) -> bool {
    event_of_one_moment(selection).is_some()
}

fn heap_samples(selection: &Selection, event: OfHeap) -> Result<Samples> {
    let heap = Heap::of(&selection.profile);
    let is_in_task = |block: &Allocation| selection.is_in_task(ThreadId(block.thread), block.time_ns);
    selection.profile.pack_samples(&heap.samples(event, &heap.times_under(selection), is_in_task))
}

/// The samples of the selection's event, if that is one of the heap's. The filter's task is already applied.
pub async fn derived_samples(selection: &Selection) -> Result<Option<Arc<Samples>>> {
    let Some(event) = heap_event(&selection.profile, selection.event_index()) else { return Ok(None) };
    let owned = selection.without_sums();
    // The peak is that of the blocks which the whole filter keeps, so the whole filter is the key.
    let samples = selection.profile.derived_samples(selection.filter.clone(), move |_| heap_samples(&owned, event));
    Ok(Some(samples.await?))
}

/// Derives a selection's samples again after its range has changed, if they depend on the range.
pub fn resample(selection: Selection) -> Selection {
    match event_of_one_moment(&selection).map(|event| heap_samples(&selection, event)) {
        Some(Ok(samples)) => selection.with_samples(Arc::new(samples)),
        Some(Err(_)) | None => selection,
    }
}
