//! One call tree of both sides, for the differential flame graph and the two side by side.

use fathom_calls::{Builder, Calls, ROOT, TreeRequest, extend};
use fathom_schemas::api::Bulk;
use fathom_schemas::compare::Change;
use fathom_schemas::view::ViewState;
use rustc_hash::FxHashMap;

use super::basis::Basis;
use super::per_side::{PerSide, Side};
use super::sides::{Sides, iterations};
use crate::Result;
use crate::model::{NodeId, Selection, StackId};

/// The nodes in which samples end, with their weights in a mean iteration.
fn mean_leaves(selection: &Selection) -> Vec<(NodeId, f64)> {
    let iterations = iterations(selection);
    let mut means = FxHashMap::<NodeId, f64>::default();
    for (node, weight) in iterations.iter().flat_map(Selection::leaves) {
        *means.entry(node).or_default() += weight as f64 / iterations.len() as f64;
    }
    means.into_iter().filter(|(_, weight)| *weight > 0.0).collect()
}

/// Adds the weight that `calls` has at each path whose hash is a key of `weights`.
fn add_path_weights(calls: Calls, is_inverted: bool, weights: &mut FxHashMap<u64, i64>) {
    let nodes = &calls.tree.nodes;
    let function_hash = |node: NodeId| calls.functions.get(nodes.functions[node]).hash;
    if is_inverted {
        for (leaf, weight) in calls.leaves() {
            let mut path_hash = 0;
            for node in nodes.path(leaf) {
                path_hash = extend(path_hash, function_hash(node));
                let Some(sum) = weights.get_mut(&path_hash) else { break };
                *sum += weight;
            }
        }
        return;
    }
    let totals = calls.node_totals();
    let mut path_hashes = vec![0; nodes.count()];
    for node in nodes.below_root() {
        path_hashes[node] = extend(path_hashes[nodes.parents[node]], function_hash(node));
        if let Some(sum) = weights.get_mut(&path_hashes[node]) {
            *sum += totals[node];
        }
    }
}

/// The rows of the merged tree, each with its weight on both sides. The first row is the total.
pub fn changes(sides: &Sides, view: &ViewState) -> Result<Bulk<Change>> {
    let matcher = sides.matcher();
    let leaves = sides.selections.map(mean_leaves);
    let totals = leaves.map(|leaves| leaves.iter().map(|(_, weight)| weight).sum::<f64>());
    let basis = Basis::of(&sides.selections, &view.baseline)?;
    let factor = if basis.is_normalised && totals.base > 0.0 {
        totals.base / totals.new
    } else {
        sides.factor(basis.is_normalised)? * basis.mean_requests().map_or(1.0, |requests| requests.base / requests.new)
    };
    let scales = PerSide { base: 1.0, new: factor };

    // Each leaf of each side becomes a stack of the merged tree, those of the base first.
    let mut builder = Builder::with_capacity(0);
    let mut node_of_stack = Vec::new();
    let mut by_stack = Vec::new();
    for side in Side::BOTH {
        let nodes = &sides.selections[side].tree().nodes;
        let mut merged_nodes = vec![ROOT];
        for node in nodes.below_root() {
            let parent = merged_nodes[nodes.parents[node]];
            merged_nodes.push(builder.child(parent, matcher.ids[side][nodes.functions[node]]));
        }
        for &(node, weight) in &leaves[side] {
            by_stack.push((StackId::from_index(node_of_stack.len()), (weight * scales[side]).round() as i64));
            node_of_stack.push(merged_nodes[node]);
        }
    }
    let tree = builder.finish(node_of_stack);
    let unit = sides.selections.base.event().measure();
    let both = Calls { functions: &matcher.functions, tree: &tree, by_stack: &by_stack, unit };
    let base = Calls { by_stack: &by_stack[..leaves.base.len()], ..both };

    let Bulk { header, rows } = fathom_calls::tree(both, TreeRequest::flame(view));
    let mut base_weights = rows.iter().map(|row| (row.key, 0)).collect();
    add_path_weights(base, view.is_inverted, &mut base_weights);
    let mut changes = vec![Change { base: base.total(), new: header.total - base.total(), ..Change::default() }];
    for row in rows {
        let base = base_weights[&row.key];
        changes.push(Change { depth: row.depth, key: row.key, label: row.label, base, new: row.total - base });
    }
    Ok(Bulk { header, rows: changes })
}
