//! Each function's self and total weight, stored so that a history of many runs need not open them.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt8Type, UInt32Type};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Frame, Location, Module, Sample, Stack, Total};
use rustc_hash::FxHashMap;

use crate::parquet_tables::Published;
use crate::{Result, Run, Staging};

const NONE: u32 = u32::MAX;

/// Only what the sums need, as the recorder that makes them is held to little memory.
#[derive(Default)]
struct Calls {
    totals: Vec<Total>,
    /// Each location with one of its functions, innermost first.
    frames: Vec<(u32, u32)>,
    /// Each stack's parent and location.
    stacks: Vec<(u32, u32)>,
    weights: Vec<i64>,
}

impl Calls {
    fn read(staging: &Staging, event: usize) -> Result<Calls> {
        let (mut calls, mut modules, mut module_at) = (Calls::default(), Vec::new(), Vec::new());
        staging.each(|module: Module| modules.push(module.name))?;
        staging.each(|location: Location| module_at.push(location.module))?;
        let mut ids = FxHashMap::default();
        staging.each(|frame: Frame| {
            let module = module_at.get(frame.location as usize).and_then(|&module| modules.get(module as usize));
            let next = ids.len() as u32;
            calls.frames.push((frame.location, *ids.entry((module, frame.function)).or_insert(next)));
        })?;
        calls.frames.sort_by_key(|&(location, _)| location);
        calls.totals.resize(ids.len(), Total::default());
        for ((module, function), id) in ids {
            calls.totals[id as usize] =
                Total { function, module: module.cloned().unwrap_or_default(), ..Total::default() };
        }
        staging.each(|stack: Stack| {
            calls.stacks.push((stack.parent.filter(|&parent| parent < stack.id).unwrap_or(NONE), stack.location));
        })?;
        calls.weights.resize(calls.stacks.len(), 0);
        staging.batches::<Sample>(&["event", "weight", "stack"], |batch| {
            let events = batch.column(0).as_primitive::<UInt8Type>().values();
            let weights = batch.column(1).as_primitive::<Int64Type>().values();
            let stacks = batch.column(2).as_primitive::<UInt32Type>().values();
            for row in (0..batch.num_rows()).filter(|&row| usize::from(events[row]) == event) {
                if let Some(sum) = calls.weights.get_mut(stacks[row] as usize) {
                    *sum = sum.saturating_add(weights[row]);
                }
            }
            Ok(())
        })?;
        Ok(calls)
    }

    fn add_up(self) -> Vec<Total> {
        let Calls { mut totals, frames, stacks, mut weights } = self;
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
        totals.retain(|total| total.self_weight != 0 || total.total_weight != 0);
        totals.sort_by_key(|total| std::cmp::Reverse((total.self_weight, total.total_weight)));
        totals
    }
}

impl Staging {
    /// Call it once the samples and the tables of code are staged. `event` is the default one's index.
    pub fn write_totals(&self, event: usize) -> Result<()> {
        self.write(&Calls::read(self, event)?.add_up())
    }
}

impl Run {
    /// Calls `each` with a finished run's functions, the heaviest first: name, module, self and total weight.
    pub fn totals(&self, mut each: impl FnMut(&str, &str, i64, i64)) -> Result<()> {
        let tables = Published::open(self)?;
        tables.verify(Total::TABLE)?;
        for batch in tables.reader::<Total>(&[0, 1, 2, 3], 0, 1)? {
            let batch = batch.map_err(|cause| tables.damaged(Total::TABLE, cause))?;
            let [functions, modules] = [0, 1].map(|column| batch.column(column).as_string::<i32>());
            let [own, total] = [2, 3].map(|column| batch.column(column).as_primitive::<Int64Type>());
            (0..batch.num_rows())
                .for_each(|row| each(functions.value(row), modules.value(row), own.value(row), total.value(row)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn the_walk_agrees_with_following_each_stack(
            inlined in prop::collection::vec(prop::collection::vec(0..5u32, 1..4), 6),
            nodes in prop::collection::vec((any::<Option<u32>>(), 0..6u32, 1..100i64), 0..40),
        ) {
            let parent_of = |id: u32, parent: Option<u32>| parent.and_then(|parent| parent.checked_rem(id)).unwrap_or(NONE);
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
            let frames = (0..).zip(&inlined).flat_map(|(location, all)| all.iter().map(move |&function| (location, function))).collect();
            let mut found = Calls { totals: named, frames, stacks, weights: nodes.iter().map(|node| node.2).collect() }.add_up();
            found.sort_by(|a, b| a.function.cmp(&b.function));
            prop_assert_eq!(found, expected);
        }
    }
}
