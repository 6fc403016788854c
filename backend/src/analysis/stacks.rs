//! Single stacks: the heaviest of a function, and the one at a moment.

use fathom_schemas::api::{CallStack, CallStacks, Lane};
use fathom_schemas::filter::{FunctionName, TimeRange};
use rustc_hash::FxHashMap;

use crate::profile::{Point, Selection};

const MAX_STACKS: usize = 30;
const MAX_FRAMES: usize = 200;

pub fn call_stack(selection: &Selection, node: u32, weight: i64) -> CallStack {
    let nodes = &selection.tree().nodes;
    let mut labels =
        nodes.path(node).map(|node| &selection.profile.functions.get(nodes.functions[node as usize]).label);
    CallStack {
        frames: labels.by_ref().take(MAX_FRAMES).cloned().collect(),
        more_frames: labels.count() as u32,
        weight,
    }
}

pub fn heaviest_stacks(selection: &Selection, function: &FunctionName) -> CallStacks {
    let (nodes, is_wanted) = (&selection.tree().nodes, selection.profile.functions.named(function));
    let mut weights = FxHashMap::<u32, i64>::default();
    for (node, weight) in selection.leaves().filter(|&(node, _)| is_wanted[nodes.functions[node as usize] as usize]) {
        *weights.entry(node).or_default() += weight;
    }
    let mut weights: Vec<_> = weights.into_iter().collect();
    weights.sort_by_key(|&(node, weight)| (-weight, node));
    CallStacks {
        stacks: weights.iter().take(MAX_STACKS).map(|&(node, weight)| call_stack(selection, node, weight)).collect(),
        count: weights.len() as u32,
        total: weights.iter().map(|(_, weight)| weight).sum(),
        is_time: selection.event().is_time(),
    }
}

/// The stack of the lane's sample that is nearest to the middle of `window`.
pub fn stack_at(selection: &Selection, lane: Lane, window: TimeRange) -> Option<CallStack> {
    let (kept, threads) = (selection.kept_slots(), &selection.profile.tasks.threads);
    let distance = |point: &Point| point.time_ns.abs_diff(window.start_ns.midpoint(window.end_ns));
    let keep_nearest = |nearest: &mut Option<Point>, point: Point| {
        let is_in_lane = match lane {
            Lane::All => true,
            Lane::Process(process) => threads[point.thread as usize].process == process,
            Lane::Thread(thread) => point.thread == thread,
            Lane::Tasks(_) => false,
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
