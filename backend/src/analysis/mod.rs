//! The analyses. The browser's views and the command line's reports both call these.

mod as_sql;
mod findings;
mod flame_chart;
mod folded;
mod lists;
mod source;
mod stacks;
mod summary;
mod task_spans;
pub mod threading;
mod timeline;
mod trees;
mod trust;

use fathom_schemas::api::{Bulk, BulkHeader, Label};
use rustc_hash::FxHashMap;

pub use as_sql::as_sql;
pub use flame_chart::flame_chart;
pub use folded::write_folded;
pub use lists::{FunctionWeights, Side, function_weights, functions, functions_in, groups, hottest, neighbours};
pub use source::{lines, source};
pub use stacks::{heaviest_stacks, stack_at};
pub use summary::{overview, summary};
pub use task_spans::task_spans;
pub use timeline::levels;
pub use trees::{TreeRequest, Unfolding, tree};
pub use trust::Trust;

use crate::profile::Selection;

/// Gathers the labels of a bulk reply, each once.
struct Labels<'a> {
    selection: &'a Selection,
    labels: Vec<Label>,
    of_function: FxHashMap<u32, u32>,
}

impl<'a> Labels<'a> {
    fn new(selection: &'a Selection) -> Labels<'a> {
        Labels { selection, labels: Vec::new(), of_function: FxHashMap::default() }
    }

    fn add(&mut self, label: Label) -> u32 {
        self.labels.push(label);
        self.labels.len() as u32 - 1
    }

    fn function(&mut self, function: u32) -> u32 {
        *self.of_function.entry(function).or_insert_with(|| {
            self.labels.push(self.selection.profile.functions.get(function).label.clone());
            self.labels.len() as u32 - 1
        })
    }

    fn bulk<R>(self, total: i64, rows: Vec<R>) -> Bulk<R> {
        Bulk {
            header: BulkHeader {
                labels: self.labels,
                total,
                is_time: self.selection.event().is_time(),
                ..BulkHeader::default()
            },
            rows,
        }
    }
}

/// The weight of each node of the call tree with all below it.
fn node_totals(selection: &Selection) -> Vec<i64> {
    let parents = &selection.tree().nodes.parents;
    let mut totals = vec![0; parents.len()];
    selection.leaves().for_each(|(node, weight)| totals[node as usize] += weight);
    for node in (1..parents.len()).rev() {
        if totals[node] != 0 {
            totals[parents[node] as usize] += totals[node];
        }
    }
    totals
}
