//! The stack that the timeline shows under the pointer.

use fathom_calls::call_stack;
use fathom_schemas::api::{CallStack, TrackId};
use fathom_schemas::filter::TimeRange;

use crate::model::{Point, ProcessId, Selection, ThreadId};

/// The stack of the track's sample that is nearest to the middle of `window`.
pub fn stack_at(selection: &Selection, track: TrackId, window: TimeRange) -> Option<CallStack> {
    let kept_stacks = selection.kept_stack_indexes();
    let distance = |point: &Point| point.time_ns.abs_diff(window.start_ns.midpoint(window.end_ns));
    let keep_nearest = |nearest: &mut Option<Point>, point: Point| {
        let is_on_track = match track {
            TrackId::All => true,
            TrackId::Process(process) => selection.profile.process_of(point.thread) == ProcessId(process),
            TrackId::Thread(thread) => point.thread == ThreadId(thread),
            TrackId::Tasks(_) | TrackId::Counter(_) => false,
        };
        if is_on_track
            && kept_stacks[point.stack_index]
            && nearest.is_none_or(|nearest| distance(&point) < distance(&nearest))
        {
            *nearest = Some(point);
        }
    };
    let candidates = selection.samples.fold(Some(window), || None, keep_nearest);
    let nearest = candidates.into_iter().flatten().min_by_key(distance)?;
    Some(call_stack(selection, selection.leaf_of(nearest), nearest.weight))
}
