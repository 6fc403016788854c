//! Flat lists: functions, a function's callers and callees, and its heaviest stacks.

use std::collections::BTreeMap;

use crate::CompactSort;
use fathom_schemas::api::{Bulk, CallStack, CallStacks, Node};
use fathom_schemas::filter::FunctionName;
use rustc_hash::FxHashMap;

use crate::{Calls, Labels, ROOT, extend};

const MAX_STACKS: usize = 30;
const MAX_FRAMES: usize = 200;

#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionWeights {
    pub function: u32,
    pub own: i64,
    pub total: i64,
}

/// Every function on a kept stack, by self weight. A function that is on a stack twice counts once.
pub fn function_weights<'a>(calls: impl Into<Calls<'a>>) -> Vec<FunctionWeights> {
    let calls = calls.into();
    let (nodes, functions, totals) = (&calls.tree.nodes, calls.functions, calls.node_totals());
    let mut weights: Vec<_> =
        (0..functions.all.len() as u32).map(|function| FunctionWeights { function, own: 0, total: 0 }).collect();
    calls.leaves().for_each(|(node, weight)| weights[nodes.functions[node as usize] as usize].own += weight);
    let is_outermost = nodes.outermost(functions.all.len());
    for node in (1..nodes.count()).filter(|&node| totals[node] != 0 && is_outermost[node]) {
        weights[nodes.functions[node] as usize].total += totals[node];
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
/// and `own` that of those which end with it. The reply's total is the function's own total.
pub fn neighbours<'a>(calls: impl Into<Calls<'a>>, function: &FunctionName, side: Side) -> Bulk<Node> {
    let calls = calls.into();
    let (nodes, is_wanted) = (&calls.tree.nodes, calls.functions.named(function));
    let is_it = |node: u32| node != ROOT && is_wanted[nodes.functions[node as usize] as usize];
    // For each node, the nearest one at or above it that is the function, so that stacks skip from call to call.
    let mut nearest = vec![ROOT; nodes.count()];
    let mut called = vec![ROOT; nodes.count()];
    for node in 1..nodes.count() {
        let parent = nodes.parents[node];
        nearest[node] = if is_it(node as u32) { node as u32 } else { nearest[parent as usize] };
        called[node] = if is_it(parent) { node as u32 } else { called[parent as usize] };
    }
    let links = if side == Side::Callers { &nearest } else { &called };
    let (mut total, mut weights, mut seen) = (0, BTreeMap::<u32, FunctionWeights>::new(), Vec::new());
    for (leaf, weight) in calls.leaves().filter(|&(leaf, _)| nearest[leaf as usize] != ROOT) {
        total += weight;
        seen.clear();
        let callees = std::iter::successors(Some(links[leaf as usize]), |&callee| {
            Some(links[nodes.parents[callee as usize] as usize])
        });
        for callee in callees.take_while(|&callee| callee != ROOT) {
            let neighbour = if side == Side::Callers { nodes.parents[callee as usize] } else { callee };
            let function = nodes.functions[neighbour as usize];
            if neighbour != ROOT && !seen.contains(&function) {
                seen.push(function);
                let entry = weights.entry(function).or_insert(FunctionWeights { function, own: 0, total: 0 });
                entry.total += weight;
                entry.own += if callee == leaf { weight } else { 0 };
            }
        }
    }
    let mut weights: Vec<_> = weights.into_values().collect();
    weights.compact_sort_by_key(|weights| -weights.total);
    let mut bulk = function_rows(calls, total, weights);
    bulk.rows.iter_mut().for_each(|row| row.has_children = false);
    bulk
}

pub fn call_stack<'a>(calls: impl Into<Calls<'a>>, node: u32, weight: i64) -> CallStack {
    let calls = calls.into();
    let nodes = &calls.tree.nodes;
    let mut labels = nodes.path(node).map(|node| &calls.functions.get(nodes.functions[node as usize]).label);
    CallStack {
        frames: labels.by_ref().take(MAX_FRAMES).cloned().collect(),
        more_frames: labels.count() as u32,
        weight,
    }
}

pub fn heaviest_stacks<'a>(calls: impl Into<Calls<'a>>, function: &FunctionName) -> CallStacks {
    let calls = calls.into();
    let (nodes, is_wanted) = (&calls.tree.nodes, calls.functions.named(function));
    let mut weights = FxHashMap::<u32, i64>::default();
    for (node, weight) in calls.leaves().filter(|&(node, _)| is_wanted[nodes.functions[node as usize] as usize]) {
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
