//! One call tree of both sides, for the differential flame graph and the two side by side.

use fathom_calls::{Builder, CallTree, Calls, ROOT, TreeRequest, extend};
use fathom_schemas::api::Bulk;
use fathom_schemas::compare::Change;
use fathom_schemas::view::ViewState;
use rustc_hash::FxHashMap;

use super::matching::Matcher;
use super::{Sides, iterations};
use crate::profile::Selection;

/// The side's nodes with their weights in a mean iteration.
fn leaves(side: &Selection) -> Vec<(u32, f64)> {
    let (parts, mut sums) = (iterations(side), FxHashMap::<u32, f64>::default());
    parts
        .iter()
        .flat_map(Selection::leaves)
        .for_each(|(node, weight)| *sums.entry(node).or_default() += weight as f64 / parts.len() as f64);
    sums.into_iter().filter(|(_, weight)| *weight > 0.0).collect()
}

/// The weight that `calls` has at each path that `weights` has a key for.
fn weigh(calls: Calls, is_inverted: bool, weights: &mut FxHashMap<u64, i64>) {
    let (nodes, hash) = (&calls.tree.nodes, |function: u32| calls.functions.get(function).hash);
    if is_inverted {
        for (leaf, weight) in calls.leaves() {
            let keys = nodes.path(leaf).scan(0, |key, node| {
                Some(extend(*key, hash(nodes.functions[node as usize]))).inspect(|now| *key = *now)
            });
            keys.map_while(|key| weights.get_mut(&key).map(|sum| *sum += weight)).count();
        }
        return;
    }
    let (totals, mut keys) = (calls.node_totals(), vec![0; nodes.count()]);
    for node in 1..nodes.count() {
        keys[node] = extend(keys[nodes.parents[node] as usize], hash(nodes.functions[node]));
        weights.get_mut(&keys[node]).into_iter().for_each(|sum| *sum += totals[node]);
    }
}

/// The first row is the whole.
pub fn changes(compared @ Sides(sides): &Sides, view: &ViewState) -> crate::Result<Bulk<Change>> {
    let (matcher, leaves) = (Matcher::of(sides), sides.each_ref().map(leaves));
    let totals = leaves.each_ref().map(|side| side.iter().map(|(_, weight)| weight).sum::<f64>());
    let scales = [
        1.0,
        if view.baseline.is_normalised && totals[0] > 0.0 {
            totals[0] / totals[1]
        } else {
            compared.factor(view.baseline.is_normalised)?
        },
    ];
    let (mut builder, mut of_stack, mut by_stack) = (Builder::with_capacity(0), Vec::new(), Vec::new());
    for side in [0, 1] {
        let (nodes, mut places) = (&sides[side].tree().nodes, vec![ROOT]);
        for node in 1..nodes.count() {
            places.push(
                builder.child(places[nodes.parents[node] as usize], matcher.ids[side][nodes.functions[node] as usize]),
            );
        }
        for &(node, weight) in &leaves[side] {
            by_stack.push((of_stack.len() as u32, (weight * scales[side]).round() as i64));
            of_stack.push(places[node as usize]);
        }
    }
    let tree: CallTree = builder.finish(of_stack);
    let both =
        Calls { functions: &matcher.functions, tree: &tree, by_stack: &by_stack, unit: sides[0].event().measure() };
    let (Bulk { header, rows }, base) =
        (fathom_calls::tree(both, TreeRequest::flame(view)), Calls { by_stack: &by_stack[..leaves[0].len()], ..both });
    let mut of_base = rows.iter().map(|row| (row.key, 0)).collect();
    weigh(base, view.is_inverted, &mut of_base);
    let whole = Change { base: base.total(), new: header.total - base.total(), ..Change::default() };
    let rows = rows.iter().map(|row| Change {
        depth: row.depth,
        key: row.key,
        label: row.label,
        base: of_base[&row.key],
        new: row.total - of_base[&row.key],
    });
    Ok(Bulk { header, rows: std::iter::once(whole).chain(rows).collect() })
}
