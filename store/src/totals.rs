//! Each function's self and total weight, stored so that a history of many runs need not open them.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt8Type, UInt32Type};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Frame, Location, Module, Sample, Stack, Total};
use rustc_hash::FxHashMap;

use crate::parquet_tables::{Published, may_hold};
use crate::{Result, Run, Staging};

const NONE: u32 = u32::MAX;
/// Stacks are added up in blocks of at least this many, as the recorder that does it is held to little memory.
const BLOCK_STACKS: u32 = 1 << 18;

/// A stack's parent and location.
type Node = (u32, u32);

fn parent_of(stack: &Stack) -> Option<u32> {
    stack.parent.filter(|&parent| parent < stack.id)
}

/// Where the stacks can be cut so that each is in its parent's block, as between a journal's segments.
fn block_ends(staging: &Staging, least: u32) -> Result<Vec<u32>> {
    let (mut cuts, mut count) = (Vec::new(), 0);
    staging.each(|stack: Stack| {
        count = stack.id + 1;
        match parent_of(&stack) {
            Some(parent) => cuts.truncate(cuts.partition_point(|&cut| cut <= parent)),
            None => cuts.push(stack.id),
        }
    })?;
    cuts.dedup_by(|cut, before| *cut - *before < least);
    Ok(cuts.into_iter().skip(1).chain([count]).collect())
}

fn weights_of(staging: &Staging, event: usize, ids: Range<u32>) -> Result<Vec<i64>> {
    let mut sums = vec![0i64; ids.len()];
    let is_wanted = |group: &_| may_hold(group, "stack", &ids);
    staging.batches::<Sample>(&["event", "weight", "stack"], is_wanted, |batch| {
        let events = batch.column(0).as_primitive::<UInt8Type>().values();
        let weights = batch.column(1).as_primitive::<Int64Type>().values();
        let stacks = batch.column(2).as_primitive::<UInt32Type>().values();
        for row in (0..batch.num_rows()).filter(|&row| usize::from(events[row]) == event) {
            if let Some(sum) = sums.get_mut(stacks[row].wrapping_sub(ids.start) as usize) {
                *sum = sum.saturating_add(weights[row]);
            }
        }
        Ok(())
    })?;
    Ok(sums)
}

#[derive(Default)]
struct Sums {
    totals: Vec<Total>,
    /// Each location with one of its functions, innermost first.
    frames: Vec<(u32, u32)>,
}

impl Sums {
    fn new(staging: &Staging) -> Result<Sums> {
        let (mut sums, mut modules, mut module_at) = (Sums::default(), Vec::new(), Vec::new());
        staging.each(|module: Module| modules.push(module))?;
        staging.each(|location: Location| module_at.push(location.module))?;
        let mut ids = FxHashMap::default();
        staging.each(|frame: Frame| {
            let module = module_at.get(frame.location as usize).and_then(|&module| modules.get(module as usize));
            let defined_in = module.and_then(|module| frame.defining_file(module)).map(str::to_owned);
            let key =
                (module.map(|module| &module.name), frame.function, defined_in, frame.defined_at, frame.parameters);
            let next = ids.len() as u32;
            sums.frames.push((frame.location, *ids.entry(key).or_insert(next)));
        })?;
        sums.frames.sort_by_key(|&(location, _)| location);
        sums.totals.resize(ids.len(), Total::default());
        for ((module, function, defined_in, defined_at, parameters), id) in ids {
            let module = module.cloned().unwrap_or_default();
            sums.totals[id as usize] =
                Total { function, module, defined_in, defined_at, parameters, ..Total::default() };
        }
        Ok(sums)
    }

    /// Parents are places in `stacks`.
    fn add(&mut self, stacks: &[Node], mut weights: Vec<i64>) {
        let Sums { totals, frames } = self;
        let functions = |stack: u32| {
            let location = stacks[stack as usize].1;
            let from = &frames[frames.partition_point(|frame| frame.0 < location)..];
            from.iter().take_while(move |frame| frame.0 == location).map(|frame| frame.1 as usize)
        };
        let (mut first_child, mut sibling, mut first_root) = (vec![NONE; stacks.len()], vec![NONE; stacks.len()], NONE);
        for (stack, &(parent, _)) in stacks.iter().enumerate().rev() {
            let first = first_child.get_mut(parent as usize).unwrap_or(&mut first_root);
            sibling[stack] = std::mem::replace(first, stack as u32);
        }
        // A weight goes to a function when the walk leaves the outermost of its frames.
        let (mut open, mut next, mut current) = (vec![0u32; totals.len()], first_root, NONE);
        while next != NONE || current != NONE {
            if next != NONE {
                functions(next).for_each(|function| open[function] += 1);
                if let Some(own) = functions(next).next().map(|function| &mut totals[function].self_weight) {
                    *own = own.saturating_add(weights[next as usize]);
                }
                (current, next) = (next, first_child[next as usize]);
                continue;
            }
            let (weight, parent) = (weights[current as usize], stacks[current as usize].0);
            for function in functions(current) {
                open[function] -= 1;
                let total = &mut totals[function].total_weight;
                *total = total.saturating_add(if open[function] == 0 { weight } else { 0 });
            }
            weights.get_mut(parent as usize).into_iter().for_each(|sum| *sum = sum.saturating_add(weight));
            (current, next) = (parent, sibling[current as usize]);
        }
    }
}

fn add_up(staging: &Staging, event: usize, block_stacks: u32) -> Result<Vec<Total>> {
    let (mut sums, ends) = (Sums::new(staging)?, block_ends(staging, block_stacks)?);
    for (start, end) in [0].iter().chain(&ends).copied().zip(ends.iter().copied()) {
        let mut block = Vec::with_capacity((start..end).len());
        staging.each_among(
            |group| may_hold(group, "id", &(start..end)),
            |stack: Stack| {
                let parent = parent_of(&stack).map_or(NONE, |parent| parent.wrapping_sub(start));
                block.extend((start..end).contains(&stack.id).then_some((parent, stack.location)));
            },
        )?;
        sums.add(&block, weights_of(staging, event, start..end)?);
    }
    sums.totals.retain(|total| total.self_weight != 0 || total.total_weight != 0);
    sums.totals.sort_by_key(|total| std::cmp::Reverse((total.self_weight, total.total_weight)));
    Ok(sums.totals)
}

impl Staging {
    /// Call it once the samples and the tables of code are staged. `event` is the default one's index.
    pub fn write_totals(&self, event: usize) -> Result<()> {
        self.write(&add_up(self, event, BLOCK_STACKS)?)
    }
}

impl Run {
    /// Those of a finished run's functions whose names pass, the heaviest first, and the sum of all self weights.
    pub fn totals(&self, mut is_wanted: impl FnMut(&str) -> bool) -> Result<(Vec<Total>, i64)> {
        let (tables, mut rows, mut sum) = (Published::open(self)?, Vec::new(), 0i64);
        tables.verify(Total::TABLE)?;
        let damaged = |cause| tables.damaged(Total::TABLE, cause);
        for batch in tables.reader::<Total>(&Vec::from_iter(0..Total::columns().len()), 0, 1)? {
            let batch = batch.map_err(damaged)?;
            let (functions, own) = (batch.column(0).as_string::<i32>(), batch.column(2).as_primitive::<Int64Type>());
            sum = own.values().iter().fold(sum, |sum, weight| sum.saturating_add(*weight));
            for row in (0..batch.num_rows()).filter(|&row| is_wanted(functions.value(row))) {
                rows.extend(Total::from_batch(&batch.slice(row, 1)).map_err(damaged)?);
            }
        }
        Ok((rows, sum))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fathom_schemas::manifest::Manifest;
    use proptest::prelude::*;

    use super::*;
    use crate::Results;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn the_walk_agrees_with_following_each_stack(
            inlined in prop::collection::vec(prop::collection::vec(0..5u32, 1..4), 6),
            nodes in prop::collection::vec((any::<Option<u32>>(), 0..6u32, 1..100i64), 0..40),
            block_stacks in 1..12u32,
            // Near parents make many blocks, and far ones few.
            reach in prop_oneof![Just(3u32), Just(40)],
        ) {
            let parent_of = |id: u32, parent: Option<u32>| parent.and_then(|back| Some(id - back.checked_rem(id.min(reach))? - 1)).unwrap_or(NONE);
            let stacks: Vec<_> = (0..).zip(&nodes).map(|(id, node)| (parent_of(id, node.0), node.1)).collect();
            let named = Vec::from_iter((0..5).map(|id| Total { function: id.to_string(), ..Total::default() }));
            let mut expected = named.clone();
            for (stack, &(_, location, weight)) in stacks.iter().zip(&nodes) {
                expected[inlined[location as usize][0] as usize].self_weight += weight;
                let path = std::iter::successors(Some(stack), |stack| stacks.get(stack.0 as usize));
                let on_it = BTreeSet::from_iter(path.flat_map(|stack| &inlined[stack.1 as usize]));
                on_it.into_iter().for_each(|&function| expected[function as usize].total_weight += weight);
            }
            expected.retain(|total| total.total_weight > 0);
            let folder = tempfile::tempdir().unwrap();
            let (run, _lock) = Results::new(folder.path()).create(&Manifest::default()).unwrap();
            let staging = Staging::new(&run).unwrap();
            let frame = |location, function: &u32| Frame { location, function: function.to_string(), ..Frame::default() };
            let stack = |(id, &(parent, location))| Stack { id, parent: (parent != NONE).then_some(parent), location };
            staging.write::<Module>(&[]).and_then(|()| staging.write::<Location>(&[])).unwrap();
            staging.write(&Vec::from_iter((0..).zip(&inlined).flat_map(|(at, all)| all.iter().map(move |one| frame(at, one))))).unwrap();
            staging.write(&Vec::from_iter((0..).zip(&stacks).map(stack))).unwrap();
            staging.write(&Vec::from_iter((0..).zip(&nodes).map(|(stack, node)| Sample { stack, weight: node.2, ..Sample::default() }))).unwrap();
            let mut found = add_up(&staging, 0, block_stacks).unwrap();
            found.sort_by(|a, b| a.function.cmp(&b.function));
            prop_assert_eq!(found, expected);
        }
    }

    #[test]
    fn blocks_take_their_own_rows_from_several_row_groups() {
        let folder = tempfile::tempdir().unwrap();
        let (run, _lock) = Results::new(folder.path()).create(&Manifest::default()).unwrap();
        let (staging, ids) = (Staging::new(&run).unwrap(), 0..600_000);
        let frames = [0, 1].map(|location| Frame { location, function: location.to_string(), ..Frame::default() });
        let stack = |id: u32| {
            let root = id - id % 100_000;
            Stack { id, parent: (id != root).then_some(root), location: (id != root).into() }
        };
        staging.write::<Module>(&[]).and_then(|()| staging.write::<Location>(&[])).unwrap();
        staging.write(&frames).and_then(|()| staging.write(&Vec::from_iter(ids.clone().map(stack)))).unwrap();
        staging.write(&Vec::from_iter(ids.map(|stack| Sample { stack, weight: 1, ..Sample::default() }))).unwrap();
        assert_eq!(block_ends(&staging, BLOCK_STACKS).unwrap(), [300_000, 600_000]);
        let found = add_up(&staging, 0, BLOCK_STACKS).unwrap();
        let weights = Vec::from_iter(found.iter().map(|total| (total.self_weight, total.total_weight)));
        assert_eq!(weights, [(599_994, 599_994), (6, 600_000)]);
    }
}
