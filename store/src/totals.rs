//! Each function's self and total weight, stored so that a history of many runs need not open them.
//!
//! They are computed from the *staged* tables, which are written and not yet published, a *block* of stacks at a time.

use std::cmp::Reverse;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt8Type, UInt32Type};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Frame, Location, Module, Sample, Stack, Total};
use rustc_hash::FxHashMap;

use crate::tables::{PublishedTables, may_hold_ids};
use crate::{Result, Run, Staging};

/// In place of a node's index: there is no parent, child or sibling.
const NONE: u32 = u32::MAX;
/// Stacks are added up in blocks of at least this many, as the recorder that does it must use little memory.
const BLOCK_STACKS: u32 = 1 << 18;

impl Staging {
    /// Computes and stages the totals. Call it once the samples, stacks, frames, locations and modules are staged.
    /// `event` is the default event's index.
    pub fn write_totals(&self, event: usize) -> Result<()> {
        self.write(&compute_totals(self, event, BLOCK_STACKS)?)
    }
}

impl Run {
    /// The totals of the functions whose names `is_wanted` accepts, the heaviest first, and the sum of all functions'
    /// self weights.
    pub fn totals(&self, mut is_wanted: impl FnMut(&str) -> bool) -> Result<(Vec<Total>, i64)> {
        let tables = PublishedTables::open(self)?;
        let damaged = |cause| tables.damaged(Total::TABLE, cause);
        let mut wanted = Vec::new();
        let mut sum = 0i64;
        for batch in tables.batches::<Total>()? {
            let batch = batch.map_err(damaged)?;
            let functions = batch["function"].as_string::<i32>();
            for (row, &weight) in batch["self_weight"].as_primitive::<Int64Type>().values().iter().enumerate() {
                sum = sum.saturating_add(weight);
                if is_wanted(functions.value(row)) {
                    wanted.extend(Total::from_batch(&batch.slice(row, 1)).map_err(damaged)?);
                }
            }
        }
        Ok((wanted, sum))
    }
}

fn compute_totals(staging: &Staging, event: usize, block_stacks: u32) -> Result<Vec<Total>> {
    let mut functions = Functions::read(staging)?;
    let mut start = 0;
    for end in block_ends(staging, block_stacks)? {
        let nodes = read_block(staging, start..end)?;
        functions.add_block(&nodes, self_weights(staging, event, start..end)?);
        start = end;
    }
    let mut totals = functions.totals;
    totals.retain(|total| total.self_weight != 0 || total.total_weight != 0);
    totals.sort_by_key(|total| Reverse((total.self_weight, total.total_weight)));
    Ok(totals)
}

/// A stack's parent. None at a root, and for a parent that does not come before its child.
fn parent_of(stack: &Stack) -> Option<u32> {
    stack.parent.filter(|&parent| parent < stack.id)
}

/// Cuts the stacks into blocks so that each stack is in its parent's block, as between a journal's segments.
fn block_ends(staging: &Staging, min_stacks: u32) -> Result<Vec<u32>> {
    let mut starts = Vec::new();
    let mut stack_count = 0;
    staging.for_each_row(|stack: Stack| {
        stack_count = stack.id + 1;
        match parent_of(&stack) {
            Some(parent) => starts.truncate(starts.partition_point(|&start| start <= parent)),
            None => starts.push(stack.id),
        }
    })?;
    starts.dedup_by(|start, previous| *start - *previous < min_stacks);
    Ok(starts.into_iter().skip(1).chain([stack_count]).collect())
}

/// A row of `stacks`, within a block.
#[derive(Clone, Copy)]
struct Node {
    /// An index into the block, or `NONE`.
    parent: u32,
    location: u32,
}

fn read_block(staging: &Staging, ids: Range<u32>) -> Result<Vec<Node>> {
    let mut nodes = Vec::with_capacity(ids.len());
    let is_wanted = |group: &_| may_hold_ids(group, "id", &ids);
    staging.for_each_row_of_groups(is_wanted, |stack: Stack| {
        if ids.contains(&stack.id) {
            let parent = parent_of(&stack).map_or(NONE, |parent| parent.wrapping_sub(ids.start));
            nodes.push(Node { parent, location: stack.location });
        }
    })?;
    Ok(nodes)
}

/// For each stack of a block, the weight of its samples.
fn self_weights(staging: &Staging, event: usize, ids: Range<u32>) -> Result<Vec<i64>> {
    let mut sums = vec![0i64; ids.len()];
    let is_wanted = |group: &_| may_hold_ids(group, "stack", &ids);
    staging.for_each_batch::<Sample>(&["event", "weight", "stack"], is_wanted, |batch| {
        let events = batch["event"].as_primitive::<UInt8Type>().values();
        let weights = batch["weight"].as_primitive::<Int64Type>().values();
        let stacks = batch["stack"].as_primitive::<UInt32Type>().values();
        for row in 0..batch.num_rows() {
            if usize::from(events[row]) == event
                && let Some(sum) = sums.get_mut(stacks[row].wrapping_sub(ids.start) as usize)
            {
                *sum = sum.saturating_add(weights[row]);
            }
        }
    })?;
    Ok(sums)
}

/// What tells one function from another.
#[derive(PartialEq, Eq, Hash)]
struct FunctionKey<'a> {
    module: Option<&'a String>,
    function: String,
    defined_in: Option<String>,
    defined_at: Option<u32>,
    parameters: Option<String>,
}

/// A row of `frames`, with its function as an index into the totals.
struct FunctionAt {
    location: u32,
    function: u32,
}

/// Every function of the run, with its weights so far.
struct Functions {
    totals: Vec<Total>,
    /// In order of location, and then innermost first.
    frames: Vec<FunctionAt>,
}

impl Functions {
    fn read(staging: &Staging) -> Result<Functions> {
        let mut modules = Vec::new();
        staging.for_each_row(|module: Module| modules.push(module))?;
        let mut module_of_location = Vec::new();
        staging.for_each_row(|location: Location| module_of_location.push(location.module))?;

        let mut indexes = FxHashMap::default();
        let mut frames = Vec::new();
        staging.for_each_row(|frame: Frame| {
            let module = module_of_location.get(frame.location as usize).and_then(|&id| modules.get(id as usize));
            let key = FunctionKey {
                module: module.map(|module| &module.name),
                defined_in: module.and_then(|module| frame.defining_file(module)).map(str::to_owned),
                function: frame.function,
                defined_at: frame.defined_at,
                parameters: frame.parameters,
            };
            let next_index = indexes.len() as u32;
            frames.push(FunctionAt { location: frame.location, function: *indexes.entry(key).or_insert(next_index) });
        })?;
        frames.sort_by_key(|frame| frame.location);

        let mut totals = vec![Total::default(); indexes.len()];
        for (FunctionKey { module, function, defined_in, defined_at, parameters }, index) in indexes {
            let module = module.cloned().unwrap_or_default();
            totals[index as usize] = Total { function, module, defined_in, defined_at, parameters, ..Total::default() };
        }
        Ok(Functions { totals, frames })
    }

    /// Walks the block's call tree depth first. `weights` begin as each node's own, and grow to those of its subtree.
    fn add_block(&mut self, nodes: &[Node], mut weights: Vec<i64>) {
        let children = Children::of(nodes);
        // How many frames each function has on the path from the root to the current node.
        let mut frames_on_path = vec![0u32; self.totals.len()];
        let mut current = NONE;
        let mut next_child = children.first_root;
        while next_child != NONE || current != NONE {
            if next_child != NONE {
                current = next_child;
                let index = current as usize;
                self.enter(nodes[index].location, weights[index], &mut frames_on_path);
                next_child = children.first_child[index];
            } else {
                let index = current as usize;
                let subtree_weight = weights[index];
                self.leave(nodes[index].location, subtree_weight, &mut frames_on_path);
                next_child = children.next_sibling[index];
                current = nodes[index].parent;
                if let Some(parent_weight) = weights.get_mut(current as usize) {
                    *parent_weight = parent_weight.saturating_add(subtree_weight);
                }
            }
        }
    }

    fn enter(&mut self, location: u32, self_weight: i64, frames_on_path: &mut [u32]) {
        for (depth, function) in functions_at(&self.frames, location).enumerate() {
            frames_on_path[function] += 1;
            if depth == 0 {
                let total = &mut self.totals[function];
                total.self_weight = total.self_weight.saturating_add(self_weight);
            }
        }
    }

    /// Takes a location's functions off the path. Each gets the subtree's weight only at its outermost frame, so that
    /// recursion counts once.
    fn leave(&mut self, location: u32, subtree_weight: i64, frames_on_path: &mut [u32]) {
        for function in functions_at(&self.frames, location) {
            frames_on_path[function] -= 1;
            if frames_on_path[function] == 0 {
                let total = &mut self.totals[function];
                total.total_weight = total.total_weight.saturating_add(subtree_weight);
            }
        }
    }
}

/// The functions at a location, as indexes into the totals, innermost first.
fn functions_at(frames: &[FunctionAt], location: u32) -> impl Iterator<Item = usize> {
    let first = frames.partition_point(|frame| frame.location < location);
    frames[first..].iter().take_while(move |frame| frame.location == location).map(|frame| frame.function as usize)
}

/// A block's call tree as linked lists of children. Each entry is a node's index, or `NONE`.
struct Children {
    first_root: u32,
    first_child: Vec<u32>,
    next_sibling: Vec<u32>,
}

impl Children {
    fn of(nodes: &[Node]) -> Children {
        let mut first_root = NONE;
        let mut first_child = vec![NONE; nodes.len()];
        let mut next_sibling = vec![NONE; nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            let head = first_child.get_mut(node.parent as usize).unwrap_or(&mut first_root);
            next_sibling[index] = *head;
            *head = index as u32;
        }
        Children { first_root, first_child, next_sibling }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use fathom_schemas::manifest::Manifest;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Results;

    const FUNCTIONS: u32 = 5;
    const LOCATIONS: u32 = 6;

    /// Stages the tables that totals are computed from. Stack `id` has one sample, of weight `weights[id]`.
    fn stage(folder: &Path, frames: &[Frame], stacks: &[Stack], weights: &[i64]) -> Staging {
        let (run, _lock) = Results::new(folder).create(&Manifest::default()).unwrap();
        let samples: Vec<_> =
            (0..).zip(weights).map(|(stack, &weight)| Sample { stack, weight, ..Sample::default() }).collect();
        let staging = Staging::new(&run).unwrap();
        staging.write::<Module>(&[]).unwrap();
        staging.write::<Location>(&[]).unwrap();
        staging.write(frames).unwrap();
        staging.write(stacks).unwrap();
        staging.write(&samples).unwrap();
        staging
    }

    /// The totals by the slow way: each sample's stack is followed to its root.
    fn expected_totals(functions_by_location: &[Vec<u32>], stacks: &[Stack], weights: &[i64]) -> Vec<Total> {
        let mut totals: Vec<_> =
            (0..FUNCTIONS).map(|id| Total { function: id.to_string(), ..Total::default() }).collect();
        let functions_of = |stack: &Stack| &functions_by_location[stack.location as usize];
        for (stack, weight) in stacks.iter().zip(weights) {
            totals[functions_of(stack)[0] as usize].self_weight += weight;
            let path = std::iter::successors(Some(stack), |stack| stacks.get(stack.parent? as usize));
            for &function in BTreeSet::from_iter(path.flat_map(functions_of)) {
                totals[function as usize].total_weight += weight;
            }
        }
        totals.retain(|total| total.total_weight > 0);
        totals
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn the_walk_agrees_with_following_each_stack(
            functions_by_location in prop::collection::vec(prop::collection::vec(0..FUNCTIONS, 1..4), LOCATIONS as usize),
            nodes in prop::collection::vec((any::<Option<u32>>(), 0..LOCATIONS, 1..100i64), 0..40),
            block_stacks in 1..12u32,
            // Near parents make many blocks, and far ones few.
            max_distance in prop_oneof![Just(3u32), Just(40)],
        ) {
            let mut frames = Vec::new();
            for (location, functions) in (0..).zip(&functions_by_location) {
                for function in functions {
                    frames.push(Frame { location, function: function.to_string(), ..Frame::default() });
                }
            }
            let mut stacks = Vec::new();
            let mut weights = Vec::new();
            for (id, &(distance, location, weight)) in (0u32..).zip(&nodes) {
                let distance = distance.and_then(|distance| distance.checked_rem(id.min(max_distance)));
                stacks.push(Stack { id, parent: distance.map(|distance| id - 1 - distance), location });
                weights.push(weight);
            }
            let folder = tempfile::tempdir().unwrap();
            let staging = stage(folder.path(), &frames, &stacks, &weights);
            let mut found = compute_totals(&staging, 0, block_stacks).unwrap();
            found.sort_by(|a, b| a.function.cmp(&b.function));
            prop_assert_eq!(found, expected_totals(&functions_by_location, &stacks, &weights));
        }
    }

    #[test]
    fn blocks_take_their_own_rows_from_several_row_groups() {
        let folder = tempfile::tempdir().unwrap();
        let frames = [0, 1].map(|location| Frame { location, function: location.to_string(), ..Frame::default() });
        let stack = |id: u32| {
            let root = id - id % 100_000;
            Stack { id, parent: (id != root).then_some(root), location: (id != root).into() }
        };
        let stacks: Vec<_> = (0..600_000).map(stack).collect();
        let staging = stage(folder.path(), &frames, &stacks, &vec![1; stacks.len()]);
        assert_eq!(block_ends(&staging, BLOCK_STACKS).unwrap(), [300_000, 600_000]);
        let found = compute_totals(&staging, 0, BLOCK_STACKS).unwrap();
        let weights = Vec::from_iter(found.iter().map(|total| (total.self_weight, total.total_weight)));
        assert_eq!(weights, [(599_994, 599_994), (6, 600_000)]);
    }
}
