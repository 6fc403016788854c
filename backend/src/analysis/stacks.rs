//! The stack at a moment.

use fathom_calls::call_stack;
use fathom_schemas::api::{CallStack, Lane};
use fathom_schemas::filter::TimeRange;

use crate::profile::{Point, Selection};

/// The stack of the lane's sample that is nearest to the middle of `window`.
pub fn stack_at(selection: &Selection, lane: Lane, window: TimeRange) -> Option<CallStack> {
    let (kept, threads) = (selection.kept_slots(), &selection.profile.tasks.threads);
    let distance = |point: &Point| point.time_ns.abs_diff(window.start_ns.midpoint(window.end_ns));
    let keep_nearest = |nearest: &mut Option<Point>, point: Point| {
        let is_in_lane = match lane {
            Lane::All => true,
            Lane::Process(process) => threads[point.thread as usize].process == process,
            Lane::Thread(thread) => point.thread == thread,
            Lane::Tasks(_) | Lane::Counter(_) => false,
        };
        if is_in_lane
            && kept[point.slot as usize]
            && nearest.is_none_or(|nearest| distance(&point) < distance(&nearest))
        {
            *nearest = Some(point);
        }
    };
    let point =
        selection.samples.fold(Some(window), || None, keep_nearest).into_iter().flatten().min_by_key(distance)?;
    Some(call_stack(selection, selection.leaf_of(point), point.weight))
}
