//! Flat lists: functions, a function's callers and callees, and its heaviest stacks.

use std::collections::BTreeMap;

use fathom_schemas::api::{Bulk, CallStack, CallStacks, Node};
use fathom_schemas::filter::FunctionName;
use rustc_hash::FxHashMap;

use crate::{Calls, CompactSort, FunctionId, Labels, NodeId, ROOT, extend};

const MAX_STACKS: usize = 30;
const MAX_FRAMES: usize = 200;

#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionWeights {
    pub function: FunctionId,
    /// The self weight.
    pub own: i64,
    pub total: i64,
}

/// Every function on a kept stack, by self weight. A function that is on a stack twice counts once.
pub fn function_weights<'a>(calls: impl Into<Calls<'a>>) -> Vec<FunctionWeights> {
    let calls = calls.into();
    let nodes = &calls.tree.nodes;
    let functions = calls.functions;
    let totals = calls.node_totals();
    let mut weights: Vec<_> =
        FunctionId::all(functions.all.len()).map(|function| FunctionWeights { function, own: 0, total: 0 }).collect();
    for (node, weight) in calls.leaves() {
        weights[nodes.functions[node]].own += weight;
    }
    let is_outermost = nodes.outermost(functions.all.len());
    for node in nodes.below_root().filter(|&node| totals[node] != 0 && is_outermost[node]) {
        weights[nodes.functions[node]].total += totals[node];
    }
    weights.retain(|weights| weights.total != 0 || weights.own != 0);
    let name = |weights: &FunctionWeights| &functions.get(weights.function).label.name;
    weights.compact_sort_by(|a, b| (b.own, b.total).cmp(&(a.own, a.total)).then_with(|| name(a).cmp(name(b))));
    weights
}

/// The function with the most self weight.
pub fn hottest<'a>(calls: impl Into<Calls<'a>>) -> Option<FunctionName> {
    let calls = calls.into();
    calls.functions.get(function_weights(calls).first()?.function).label.function()
}

/// Each row's key is that of the same function at the top of the inverted tree.
pub(crate) fn function_rows(calls: Calls, total: i64, weights: Vec<FunctionWeights>) -> Bulk<Node> {
    let mut labels = Labels::new(calls);
    let row = |FunctionWeights { function, own, total }| {
        let key = extend(0, calls.functions.get(function).hash);
        Node { depth: 1, key, label: labels.function(function), own, total, has_children: own > 0 }
    };
    let rows = weights.into_iter().map(row).collect();
    labels.bulk(total, rows)
}

pub fn functions<'a>(calls: impl Into<Calls<'a>>) -> Bulk<Node> {
    let calls = calls.into();
    function_rows(calls, calls.total(), function_weights(calls))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Callers,
    Callees,
}

/// Who calls `function` directly, or is called by it. `total` is the weight of the stacks that have that call,
/// and `own` that of those which end with it. The reply's total is that of `function`.
pub fn neighbours<'a>(calls: impl Into<Calls<'a>>, function: &FunctionName, side: Side) -> Bulk<Node> {
    let calls = calls.into();
    let nodes = &calls.tree.nodes;
    let is_wanted = calls.functions.named(function);
    let is_function = |node: NodeId| node != ROOT && is_wanted[nodes.functions[node]];
    // For each node, the nearest node at or above it that is the function, and the nearest that the function calls.
    // With these, a walk up a stack skips from one call to the next.
    let mut nearest_function = vec![ROOT; nodes.count()];
    let mut nearest_callee = vec![ROOT; nodes.count()];
    for node in nodes.below_root() {
        let parent = nodes.parents[node];
        nearest_function[node] = if is_function(node) { node } else { nearest_function[parent] };
        nearest_callee[node] = if is_function(parent) { node } else { nearest_callee[parent] };
    }
    // The called end of the nearest call that counts.
    let nearest_call = if side == Side::Callers { &nearest_function } else { &nearest_callee };

    let mut total = 0;
    let mut weights = BTreeMap::<FunctionId, FunctionWeights>::new();
    // A neighbour counts once for a stack, however often recursion repeats it.
    let mut seen = Vec::new();
    for (leaf, weight) in calls.leaves().filter(|&(leaf, _)| nearest_function[leaf] != ROOT) {
        total += weight;
        seen.clear();
        let mut called = nearest_call[leaf];
        while called != ROOT {
            let caller = nodes.parents[called];
            let neighbour = if side == Side::Callers { caller } else { called };
            let function = nodes.functions[neighbour];
            if neighbour != ROOT && !seen.contains(&function) {
                seen.push(function);
                let entry = weights.entry(function).or_insert(FunctionWeights { function, own: 0, total: 0 });
                entry.total += weight;
                if called == leaf {
                    entry.own += weight;
                }
            }
            called = nearest_call[caller];
        }
    }
    let mut weights: Vec<_> = weights.into_values().collect();
    weights.compact_sort_by_key(|weights| -weights.total);
    let mut bulk = function_rows(calls, total, weights);
    for row in &mut bulk.rows {
        row.has_children = false;
    }
    bulk
}

/// The frames from `node` up to the root.
pub fn call_stack<'a>(calls: impl Into<Calls<'a>>, node: NodeId, weight: i64) -> CallStack {
    let calls = calls.into();
    let nodes = &calls.tree.nodes;
    let mut labels = nodes.path(node).map(|node| &calls.functions.get(nodes.functions[node]).label);
    CallStack {
        frames: labels.by_ref().take(MAX_FRAMES).cloned().collect(),
        more_frames: labels.count() as u32,
        weight,
    }
}

/// The heaviest of the stacks that end in `function`.
pub fn heaviest_stacks<'a>(calls: impl Into<Calls<'a>>, function: &FunctionName) -> CallStacks {
    let calls = calls.into();
    let nodes = &calls.tree.nodes;
    let is_wanted = calls.functions.named(function);
    let mut weights = FxHashMap::<NodeId, i64>::default();
    for (node, weight) in calls.leaves().filter(|&(node, _)| is_wanted[nodes.functions[node]]) {
        *weights.entry(node).or_default() += weight;
    }
    let mut weights: Vec<_> = weights.into_iter().collect();
    weights.compact_sort_by_key(|&(node, weight)| (-weight, node));
    CallStacks {
        stacks: weights.iter().take(MAX_STACKS).map(|&(node, weight)| call_stack(calls, node, weight)).collect(),
        count: weights.len() as u32,
        total: weights.iter().map(|(_, weight)| weight).sum(),
        unit: calls.unit,
    }
}
