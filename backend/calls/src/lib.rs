//! Call trees, their transforms, and the tables and flame graphs that are made of them.
//!
//! It does no I/O and knows nothing of samples, so the server and an exported page answer with the same code.
//!
//! Start at [`Calls`], a `CallTree` with weights. `shaping` applies a filter to the tree. `trees`, `lists` and `groups`
//! make the rows of a view from it, and `exported_profile` answers an exported page's requests with those.

mod call_tree;
mod compact_sort;
mod exported_profile;
mod exported_views;
mod functions;
mod groups;
mod ids;
mod lists;
mod search;
mod shaping;
mod trees;

use fathom_schemas::api::{Bulk, BulkHeader, Label};
use fathom_schemas::units::Unit;
use rustc_hash::FxHashMap;

pub use call_tree::{Builder, CallTree, DROPPED, Nodes, ROOT, extend};
pub use compact_sort::CompactSort;
pub use exported_profile::{ExportedProfile, LoadedExport, Reply};
pub use exported_views::ExportedViews;
pub use functions::{Function, Functions};
pub use groups::{Group, functions_in, group_rows, groups};
pub use ids::{FunctionId, NodeId, StackId};
pub use lists::{FunctionWeights, Side, call_stack, function_weights, functions, heaviest_stacks, hottest, neighbours};
pub use search::Search;
pub use shaping::{can_drop, shaped, transformed};
pub use trees::{TreeRequest, Unfolding, tree};

/// A call tree with the weights of its stacks.
#[derive(Clone, Copy)]
pub struct Calls<'a> {
    pub functions: &'a Functions,
    pub tree: &'a CallTree,
    /// Each stack with its weight. No stack here is one that the tree drops.
    pub by_stack: &'a [(StackId, i64)],
    pub unit: Unit,
}

impl<'a> Calls<'a> {
    /// Each stack's innermost node, with the stack's weight. A node can come more than once.
    pub fn leaves(self) -> impl Iterator<Item = (NodeId, i64)> + 'a {
        self.by_stack.iter().map(|&(stack, weight)| (self.tree.of_stack[stack], weight))
    }

    pub fn total(self) -> i64 {
        self.by_stack.iter().map(|(_, weight)| weight).sum()
    }

    /// The weight of each node with all below it.
    pub fn node_totals(self) -> Vec<i64> {
        let nodes = &self.tree.nodes;
        let mut totals = vec![0; nodes.count()];
        for (node, weight) in self.leaves() {
            totals[node] += weight;
        }
        for node in nodes.below_root().rev() {
            if totals[node] != 0 {
                totals[nodes.parents[node]] += totals[node];
            }
        }
        totals
    }
}

/// The label table of a reply, which its rows refer to by index. Each function's label is added once.
pub struct Labels<'a> {
    functions: &'a Functions,
    unit: Unit,
    labels: Vec<Label>,
    of_function: FxHashMap<FunctionId, u32>,
}

impl<'a> Labels<'a> {
    pub fn new(calls: Calls<'a>) -> Labels<'a> {
        Labels::of(calls.functions, calls.unit)
    }

    pub fn of(functions: &'a Functions, unit: Unit) -> Labels<'a> {
        Labels { functions, unit, labels: Vec::new(), of_function: FxHashMap::default() }
    }

    pub fn add(&mut self, label: Label) -> u32 {
        self.labels.push(label);
        self.labels.len() as u32 - 1
    }

    /// The index of the function's label.
    pub fn function(&mut self, function: FunctionId) -> u32 {
        *self.of_function.entry(function).or_insert_with(|| {
            self.labels.push(self.functions.get(function).label.clone());
            self.labels.len() as u32 - 1
        })
    }

    pub fn bulk<R>(self, total: i64, rows: Vec<R>) -> Bulk<R> {
        Bulk { header: BulkHeader { labels: self.labels, total, unit: self.unit, ..BulkHeader::default() }, rows }
    }
}
