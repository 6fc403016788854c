//! The rows of the Bottom-up table when it is grouped. Modules and files are grouped here, as they need no samples.

use fathom_schemas::api::{Bulk, Label, Node};
use fathom_schemas::view::Grouping;
use rustc_hash::FxHashMap;

use crate::lists::function_rows;
use crate::{Calls, CompactSort, Labels, extend, function_weights};

/// The module or file that each function is grouped under.
fn group_name(label: &Label, grouping: Grouping) -> &str {
    if grouping == Grouping::Module { &label.module } else { label.file.as_deref().unwrap_or("[no source file]") }
}

fn name_key(name: &str) -> u64 {
    name.bytes().fold(0, |hash, byte| extend(hash, byte.into()))
}

/// The rows of these groups, heaviest first. Each group is a key, a label and a self weight.
pub fn group_rows(calls: Calls, mut groups: Vec<(u64, Label, i64)>) -> Bulk<Node> {
    groups
        .compact_sort_by(|(_, a, a_weight), (_, b, b_weight)| b_weight.cmp(a_weight).then_with(|| a.name.cmp(&b.name)));
    let total = groups.iter().map(|(.., weight)| weight).sum();
    let mut labels = Labels::new(calls);
    let row = |(key, label, own)| Node { depth: 1, key, label: labels.add(label), own, total: own, has_children: true };
    let rows = groups.into_iter().map(row).collect();
    labels.bulk(total, rows)
}

/// Self weight by module or file. For any other grouping, the functions that have self weight.
pub fn groups(calls: Calls, grouping: Grouping) -> Bulk<Node> {
    if !matches!(grouping, Grouping::Module | Grouping::File) {
        let mut weights = function_weights(calls);
        weights.retain(|weights| weights.own != 0);
        return function_rows(calls, calls.total(), weights);
    }
    let mut sums: FxHashMap<&str, i64> = FxHashMap::default();
    for (node, weight) in calls.leaves() {
        let label = &calls.functions.get(calls.tree.nodes.functions[node]).label;
        *sums.entry(group_name(label, grouping)).or_default() += weight;
    }
    let group =
        |(name, weight): (&str, i64)| (name_key(name), Label { name: name.to_owned(), ..Label::default() }, weight);
    group_rows(calls, sums.into_iter().map(group).collect())
}

/// The functions of the module or file whose row has `key`. For any other grouping, all of them.
pub fn functions_in(calls: Calls, grouping: Grouping, key: u64) -> Bulk<Node> {
    let is_member = |function| {
        !matches!(grouping, Grouping::Module | Grouping::File)
            || name_key(group_name(&calls.functions.get(function).label, grouping)) == key
    };
    let weights = function_weights(calls).into_iter().filter(|weights| weights.own != 0 && is_member(weights.function));
    let mut bulk = function_rows(calls, calls.total(), weights.collect());
    for row in &mut bulk.rows {
        row.depth = 2;
        row.has_children = false;
    }
    bulk
}
