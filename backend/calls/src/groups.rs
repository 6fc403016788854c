//! The rows of the Bottom-up table when it is grouped. Modules, packages and files are grouped here, as they need no
//! samples.

use fathom_schemas::api::{Bulk, CodeKind, Label, Node};
use fathom_schemas::view::Grouping;
use rustc_hash::FxHashMap;

use crate::lists::function_rows;
use crate::{Calls, CompactSort, FunctionId, Labels, ROOT, extend, function_weights, functions};

/// A row of a grouped table.
pub struct Group {
    pub key: u64,
    pub label: Label,
    pub own: i64,
    pub total: i64,
}

/// The name of a function's group, and what tells that from others of its name. None if `grouping` has no such groups.
fn group_of(label: &Label, grouping: Grouping) -> Option<(&str, &str)> {
    match grouping {
        Grouping::Module => Some((&label.module, "")),
        Grouping::Package => Some((&label.package, label.kind.unwrap_or(CodeKind::Unknown).label())),
        Grouping::File => Some((label.file.as_deref().unwrap_or("[no source file]"), "")),
        _ => None,
    }
}

fn key_of((name, detail): (&str, &str)) -> u64 {
    name.bytes().chain(detail.bytes()).fold(0, |hash, byte| extend(hash, byte.into()))
}

/// The rows of these groups, by self weight.
pub fn group_rows(calls: Calls, mut groups: Vec<Group>) -> Bulk<Node> {
    groups
        .compact_sort_by(|a, b| (b.own, b.total).cmp(&(a.own, a.total)).then_with(|| a.label.name.cmp(&b.label.name)));
    let total = groups.iter().map(|group| group.own).sum();
    let mut labels = Labels::new(calls);
    let row = |Group { key, label, own, total }| Node {
        depth: 1,
        key,
        label: labels.add(label),
        own,
        total,
        has_children: true,
    };
    let rows = groups.into_iter().map(row).collect();
    labels.bulk(total, rows)
}

/// For each group, the weight of the stacks that have any of its functions.
fn totals_by_group(calls: Calls, group_of_function: &[usize], group_count: usize) -> Vec<i64> {
    let nodes = &calls.tree.nodes;
    let node_totals = calls.node_totals();
    let mut totals = vec![0; group_count];
    let mut frames_on_path = vec![0u32; group_count];
    let mut path = vec![(None, nodes.children(ROOT))];
    while let Some((group, children)) = path.last_mut() {
        if let Some(child) = children.find(|&child| node_totals[child] != 0) {
            let group = group_of_function[nodes.functions[child]];
            if frames_on_path[group] == 0 {
                totals[group] += node_totals[child];
            }
            frames_on_path[group] += 1;
            path.push((Some(group), nodes.children(child)));
        } else {
            if let Some(group) = *group {
                frames_on_path[group] -= 1;
            }
            path.pop();
        }
    }
    totals
}

/// The weights by module, package or file. For any other grouping, the functions.
///
/// Only packages have a total beyond their self weight.
pub fn groups(calls: Calls, grouping: Grouping) -> Bulk<Node> {
    let mut groups = Vec::new();
    let mut indexes = FxHashMap::default();
    let mut group_of_function = Vec::new();
    for function in &calls.functions.all {
        let Some(names @ (name, detail)) = group_of(&function.label, grouping) else { return functions(calls) };
        group_of_function.push(*indexes.entry(names).or_insert_with(|| {
            let label = Label { name: name.to_owned(), module: detail.to_owned(), ..Label::default() };
            groups.push(Group { key: key_of(names), label, own: 0, total: 0 });
            groups.len() - 1
        }));
    }
    for (node, weight) in calls.leaves() {
        let group = &mut groups[group_of_function[calls.tree.nodes.functions[node]]];
        group.own += weight;
        group.total += weight;
    }
    if grouping == Grouping::Package {
        let totals = totals_by_group(calls, &group_of_function, groups.len());
        for (group, total) in groups.iter_mut().zip(totals) {
            group.total = total;
        }
    }
    groups.retain(|group| group.own != 0 || group.total != 0);
    group_rows(calls, groups)
}

/// The functions of the module, package or file whose row has `key`. For any other grouping, all of them.
pub fn functions_in(calls: Calls, grouping: Grouping, key: u64) -> Bulk<Node> {
    let is_member = |function: FunctionId| {
        group_of(&calls.functions.get(function).label, grouping).is_none_or(|names| key_of(names) == key)
    };
    let mut weights = function_weights(calls);
    weights.retain(|weights| (weights.own != 0 || grouping == Grouping::Package) && is_member(weights.function));
    let mut bulk = function_rows(calls, calls.total(), weights);
    for row in &mut bulk.rows {
        row.depth = 2;
        row.has_children = false;
    }
    bulk
}
