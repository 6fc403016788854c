//! Flat lists: functions, VTune's groupings, and a function's callers and callees.

use std::collections::BTreeMap;

use fathom_schemas::api::{Bulk, Label, Node};
use fathom_schemas::filter::FunctionName;
use fathom_schemas::view::Grouping;
use rustc_hash::FxHashMap;

use super::{Labels, node_totals};
use crate::profile::{Point, ROOT, Selection, extend, weighted};

const CPU_LIMIT: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionWeights {
    pub function: u32,
    pub own: i64,
    pub total: i64,
}

/// Every function on a kept stack, by self weight. A function that is on a stack twice counts once.
pub fn function_weights(selection: &Selection) -> Vec<FunctionWeights> {
    let (nodes, functions, totals) = (&selection.tree().nodes, &selection.profile.functions, node_totals(selection));
    let mut weights: Vec<_> =
        (0..functions.all.len() as u32).map(|function| FunctionWeights { function, own: 0, total: 0 }).collect();
    selection.leaves().for_each(|(node, weight)| weights[nodes.functions[node as usize] as usize].own += weight);
    let is_outermost = nodes.outermost(functions.all.len());
    for node in (1..nodes.count()).filter(|&node| totals[node] != 0 && is_outermost[node]) {
        weights[nodes.functions[node] as usize].total += totals[node];
    }
    weights.retain(|weights| weights.total > 0);
    let name = |weights: &FunctionWeights| &functions.get(weights.function).label.name;
    weights.sort_by(|a, b| (b.own, b.total).cmp(&(a.own, a.total)).then_with(|| name(a).cmp(name(b))));
    weights
}

/// The function with the most self weight.
pub fn hottest(selection: &Selection) -> Option<FunctionName> {
    selection.profile.functions.get(function_weights(selection).first()?.function).label.function()
}

/// Each row's key is that of the same function at the top of the inverted tree.
fn function_rows(selection: &Selection, total: i64, weights: Vec<FunctionWeights>) -> Bulk<Node> {
    let mut labels = Labels::new(selection);
    let row = |FunctionWeights { function, own, total }| {
        let key = extend(0, selection.profile.functions.get(function).hash);
        Node { depth: 1, key, label: labels.function(function), own, total, has_children: own > 0 }
    };
    let rows = weights.into_iter().map(row).collect();
    labels.bulk(total, rows)
}

pub fn functions(selection: &Selection) -> Bulk<Node> {
    function_rows(selection, selection.total(), function_weights(selection))
}

/// The module or file that each function is grouped under.
fn group_name(label: &Label, grouping: Grouping) -> &str {
    if grouping == Grouping::Module { &label.module } else { label.file.as_deref().unwrap_or("[no source file]") }
}

fn name_key(name: &str) -> u64 {
    name.bytes().fold(0, |hash, byte| extend(hash, byte.into()))
}

/// Numbers the task or frame that a sample is in. The number after the last name stands for none.
fn span_of(selection: &Selection, grouping: Grouping) -> impl Fn(Point) -> usize + Sync {
    let announced = &selection.profile.announced;
    let cover = if grouping == Grouping::Task { &announced.tasks } else { &announced.frames };
    move |point| cover.at(point.thread, point.time_ns).map_or(announced.texts.len(), |name| name as usize)
}

/// Self weight by group. For `Grouping::Function`, the functions that have any.
pub fn groups(selection: &Selection, grouping: Grouping) -> Bulk<Node> {
    let tasks = &selection.profile.tasks;
    let group = |name: String, detail: &str| Label { name, module: detail.to_owned(), ..Label::default() };
    let by_id = |sums, label: &dyn Fn(usize) -> Label| {
        weighted(sums).into_iter().map(|(id, weight)| (id.into(), label(id as usize), weight)).collect()
    };
    let mut found: Vec<(u64, Label, i64)> = match grouping {
        Grouping::Function => {
            let mut weights = function_weights(selection);
            weights.retain(|weights| weights.own > 0);
            return function_rows(selection, selection.total(), weights);
        }
        Grouping::Module | Grouping::File => {
            let mut sums: FxHashMap<&str, i64> = FxHashMap::default();
            for (node, weight) in selection.leaves() {
                let label = &selection.profile.functions.get(selection.tree().nodes.functions[node as usize]).label;
                *sums.entry(group_name(label, grouping)).or_default() += weight;
            }
            sums.into_iter().map(|(name, weight)| (name_key(name), group(name.to_owned(), ""), weight)).collect()
        }
        Grouping::Thread => by_id(selection.by_thread(), &|id| {
            let thread = &tasks.threads[id];
            group(format!("{} ({})", thread.name, thread.tid), &tasks.processes[thread.process as usize].name)
        }),
        Grouping::Process => {
            let mut sums = vec![0; tasks.processes.len()];
            for (thread, weight) in tasks.threads.iter().zip(selection.by_thread()) {
                sums[thread.process as usize] += weight;
            }
            by_id(sums, &|id| {
                let process = &tasks.processes[id];
                group(format!("{} ({})", process.name, process.pid), &process.command)
            })
        }
        Grouping::Task | Grouping::Frame => {
            let names = &selection.profile.announced.texts;
            let name =
                |id: usize| names.get(id).cloned().unwrap_or_else(|| format!("[outside any {}]", grouping.name()));
            by_id(selection.sums_by(names.len() + 1, span_of(selection, grouping)), &|id| group(name(id), ""))
        }
        Grouping::Cpu => {
            by_id(selection.sums_by(CPU_LIMIT, |point| point.cpu.into()), &|cpu| group(format!("CPU {cpu}"), ""))
        }
    };
    found.sort_by(|a, b| b.2.cmp(&a.2).then_with(|| a.1.name.cmp(&b.1.name)));
    let (total, mut labels) = (found.iter().map(|(.., weight)| weight).sum(), Labels::new(selection));
    let rows = found
        .into_iter()
        .map(|(key, label, own)| Node { depth: 1, key, label: labels.add(label), own, total: own, has_children: true })
        .collect();
    labels.bulk(total, rows)
}

/// The functions of the group whose row has `key`.
pub fn functions_in(selection: &Selection, grouping: Grouping, key: u64) -> Bulk<Node> {
    let profile = &selection.profile;
    let narrowed = match grouping {
        Grouping::Thread => Some(selection.narrowed(|thread| u64::from(thread) == key)),
        Grouping::Process => {
            Some(selection.narrowed(|thread| u64::from(profile.tasks.threads[thread as usize].process) == key))
        }
        Grouping::Cpu | Grouping::Task | Grouping::Frame => {
            let span_of = span_of(selection, grouping);
            let group = |point: Point| if grouping == Grouping::Cpu { point.cpu.into() } else { span_of(point) as u64 };
            let is_there = |point: Point| group(point) == key && selection.has_thread(point.thread);
            Some(selection.with_weights(selection.samples.by_stack_where(selection.range(), is_there)))
        }
        Grouping::Function | Grouping::Module | Grouping::File => None,
    };
    let source = narrowed.as_ref().unwrap_or(selection);
    let is_member =
        |function| narrowed.is_some() || name_key(group_name(&profile.functions.get(function).label, grouping)) == key;
    let weights = function_weights(source).into_iter().filter(|weights| weights.own > 0 && is_member(weights.function));
    let mut bulk = function_rows(source, source.total(), weights.collect());
    bulk.rows.iter_mut().for_each(|row| (row.depth, row.has_children) = (2, false));
    bulk
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Callers,
    Callees,
}

/// Who calls `function` directly, or is called by it. `total` is the weight of the stacks that have that call,
/// and `own` that of those which end with it. The reply's total is the function's own total.
pub fn neighbours(selection: &Selection, function: &FunctionName, side: Side) -> Bulk<Node> {
    let (nodes, is_wanted) = (&selection.tree().nodes, selection.profile.functions.named(function));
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
    for (leaf, weight) in selection.leaves().filter(|&(leaf, _)| nearest[leaf as usize] != ROOT) {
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
    weights.sort_by_key(|weights| -weights.total);
    let mut bulk = function_rows(selection, total, weights);
    bulk.rows.iter_mut().for_each(|row| row.has_children = false);
    bulk
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::testing::select;

    const STACKS: &str = "main;walk;walk;walk 1\nmain;walk;walk;libc:memcpy 2\nmain;setup;walk 4";

    fn printed(bulk: Bulk<Node>) -> String {
        let rows = bulk
            .rows
            .iter()
            .map(|row| format!("{} {}/{}", bulk.header.labels[row.label as usize].name, row.own, row.total));
        rows.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn recursion_counts_once() {
        let (selection, walk) = (select(STACKS, ""), "/walk".parse().unwrap());
        assert_eq!(printed(functions(&selection)), "walk 5/7, memcpy 2/2, main 0/7, setup 0/4");
        assert_eq!(printed(neighbours(&selection, &walk, Side::Callers)), "setup 4/4, main 0/3, walk 1/3");
        assert_eq!(printed(neighbours(&selection, &walk, Side::Callees)), "walk 1/3, memcpy 2/2");
    }

    #[test]
    fn each_group_opens_to_functions_that_add_up_to_it() {
        let selection = select(STACKS, "range=0-9000000");
        assert_eq!(printed(groups(&selection, Grouping::Thread)), "worker0 (10) 5/5, worker1 (11) 2/2");
        for &grouping in &Grouping::ALL[1..] {
            let rows = groups(&selection, grouping).rows;
            assert_eq!(rows.iter().map(|row| row.own).sum::<i64>(), 7);
            for row in rows {
                assert_eq!(
                    functions_in(&selection, grouping, row.key).rows.iter().map(|row| row.own).sum::<i64>(),
                    row.own,
                    "{grouping:?}"
                );
            }
        }
    }
}
