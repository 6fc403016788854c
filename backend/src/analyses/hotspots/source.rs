//! Cost by source line and by instruction, with the text and code that the run has kept.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use fathom_calls::function_weights;
use fathom_schemas::api::{Instruction, Label, LineCost, SourceView};
use fathom_schemas::filter::FunctionName;
use fathom_schemas::stored::{Code, Source};
use rustc_hash::FxHashMap;

use super::disassembly::{Shown, disassemble};
use crate::analyses::reporting::SourceLine;
use crate::model::{FunctionId, Profile, Selection, ShownFrame, StackId, StoredFrame};
use crate::{Error, Result};

/// The line of a frame of `function`. A frame that stands for a whole module has none.
fn line_of(profile: &Profile, function: FunctionId, stored: Option<StoredFrame>) -> SourceLine<'_> {
    let Some(stored) = stored else { return SourceLine { function, file: None, line: None } };
    let frame = &profile.code.frames[stored.row];
    SourceLine { function, file: frame.file.as_deref(), line: frame.line }
}

/// Self weight by function and line, heaviest first.
pub fn line_weights(selection: &Selection) -> Vec<(SourceLine<'_>, i64)> {
    let mut sums = FxHashMap::<SourceLine, i64>::default();
    for &(stack, weight) in selection.by_stack() {
        if let Some(ShownFrame { function, stored }) = selection.frames(stack).next() {
            *sums.entry(line_of(&selection.profile, function, stored)).or_default() += weight;
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(line, weight)| (-weight, line));
    sums
}

pub fn lines(selection: &Selection) -> Vec<(Label, LineCost)> {
    let row = |(SourceLine { function, file, line }, own): (SourceLine, i64)| {
        let cost = LineCost { file: file.map(str::to_owned), line, own, total: own };
        (selection.profile.label(function).clone(), cost)
    };
    line_weights(selection).into_iter().map(row).collect()
}

/// A frame of the wanted function on a kept stack.
struct Occurrence {
    sampled_stack: StackId,
    weight: i64,
    stored: Option<StoredFrame>,
    is_innermost: bool,
    /// Whether it has the sampled address, as it does if the frames below it are inlined into it.
    is_at_sampled_address: bool,
}

/// Goes through the kept stacks, and through each from its innermost frame.
fn for_each_occurrence(selection: &Selection, function: FunctionId, mut visit: impl FnMut(Occurrence)) {
    if selection.filter.shape.changes_frames() {
        for &(sampled_stack, weight) in selection.by_stack() {
            let mut innermost_stack = None;
            for (depth, frame) in selection.frames(sampled_stack).enumerate() {
                let stack = frame.stored.map(|stored| stored.stack);
                let is_innermost = depth == 0;
                if is_innermost {
                    innermost_stack = stack;
                }
                if frame.function == function {
                    let is_at_sampled_address = stack == innermost_stack;
                    visit(Occurrence {
                        sampled_stack,
                        weight,
                        stored: frame.stored,
                        is_innermost,
                        is_at_sampled_address,
                    });
                }
            }
        }
        return;
    }
    let profile = &selection.profile;
    let functions = &profile.functions;
    let stack_count = profile.code.stacks.len();
    // For each stack, the nearest one at or above it whose location is in the function. A walk skips the rest.
    let mut nearest = Vec::<Option<StackId>>::with_capacity(stack_count);
    for stack in StackId::all(stack_count) {
        if profile.innermost_functions(stack).contains(&function) {
            nearest.push(Some(stack));
        } else {
            nearest.push(profile.parent_of(stack).and_then(|parent| nearest[parent]));
        }
    }
    let next_above = |&stack: &StackId| nearest[profile.parent_of(stack)?];
    for &(sampled_stack, weight) in selection.by_stack() {
        for stack in std::iter::successors(nearest[sampled_stack], next_above) {
            let location = profile.location_id_of(stack);
            let is_at_sampled_address = stack == sampled_stack;
            for row in functions.frame_rows(location).filter(|&row| functions.of_frame(row) == function) {
                let is_innermost = is_at_sampled_address && row == functions.innermost_frame_row(location);
                let stored = Some(StoredFrame { stack, row });
                visit(Occurrence { sampled_stack, weight, stored, is_innermost, is_at_sampled_address });
            }
        }
    }
}

struct Cost<'a> {
    own: i64,
    total: i64,
    /// The line of the first occurrence.
    line: SourceLine<'a>,
    last_stack: StackId,
}

/// Costs by line or by address. A recursive stack adds to each only once, with its innermost occurrence.
struct Costs<'a, K>(BTreeMap<K, Cost<'a>>);

impl<'a, K: Ord + Copy> Costs<'a, K> {
    fn add(&mut self, key: K, line: SourceLine<'a>, occurrence: &Occurrence, is_own: bool) {
        let &Occurrence { sampled_stack, weight, .. } = occurrence;
        let own = if is_own { weight } else { 0 };
        match self.0.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(Cost { own, total: weight, line, last_stack: sampled_stack });
            }
            Entry::Occupied(entry) if entry.get().last_stack == sampled_stack => {}
            Entry::Occupied(entry) => {
                let cost = entry.into_mut();
                cost.own += own;
                cost.total += weight;
                cost.last_stack = sampled_stack;
            }
        }
    }

    fn heaviest(&self) -> Option<K> {
        self.0.iter().max_by_key(|(_, cost)| cost.total).map(|(key, _)| *key)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CodeAddress<'a> {
    build_id: &'a Option<String>,
    address: u64,
}

/// The function's instructions, or else only its sampled addresses, with the reason if its code cannot be decoded.
fn instructions(
    profile: &Profile,
    function: &Label,
    stored_name: &str,
    by_address: &Costs<CodeAddress>,
) -> Result<(Vec<Instruction>, Option<String>)> {
    let manifest = profile.manifest();
    let has_addresses = !function.is_python() && manifest.import.as_ref().is_none_or(|import| import.has_addresses);
    // Two builds of one module have different code at the same addresses, so only the heavier is shown.
    let build_id = match by_address.heaviest() {
        Some(heaviest) if has_addresses => heaviest.build_id,
        _ => return Ok((Vec::new(), None)),
    };
    let mut sampled = Vec::new();
    for (key, cost) in by_address.0.iter().filter(|(key, _)| key.build_id == build_id) {
        let line = if cost.line.file == function.file.as_deref() { cost.line.line } else { None };
        sampled.push(Instruction {
            address: key.address,
            line,
            own: cost.own,
            total: cost.total,
            ..Instruction::default()
        });
    }
    let is_of_build = |code: &Code| {
        let module = profile.code.modules.get(code.module as usize);
        module.is_some_and(|module| module.name == function.module && module.build_id == *build_id)
    };
    let shown = Shown { name: stored_name, file: function.file.as_deref() };
    let functions = profile.machine_code()?.into_iter().filter(is_of_build).collect();
    Ok(match disassemble(&shown, &sampled, functions, manifest) {
        Ok(decoded) if !decoded.is_empty() => (decoded, None),
        outcome => (sampled, outcome.err()),
    })
}

/// The function with the most self weight among those of a name, or among all.
pub fn hottest_named(selection: &Selection, name: Option<&FunctionName>) -> Option<FunctionId> {
    let is_wanted = name.map(|name| selection.profile.functions.named(name));
    let mut sampled = function_weights(selection).into_iter().map(|weights| weights.function);
    sampled.find(|&function| is_wanted.as_ref().is_none_or(|is_wanted| is_wanted[function]))
}

/// The source and code of the function of this name, or else of the hottest function.
pub fn source(selection: &Selection, name: Option<&FunctionName>) -> Result<SourceView> {
    let profile = &selection.profile;
    let function = hottest_named(selection, name).ok_or_else(|| match name {
        Some(FunctionName { name, .. }) => Error::Empty(format!(
            "no sample has `{name}` on its stack. Choose a function from the hotspots, or widen the filter"
        )),
        None => Error::Empty("there are no samples here. Widen the filter".to_owned()),
    })?;

    let mut by_line = Costs(BTreeMap::new());
    let mut by_address = Costs(BTreeMap::new());
    let mut stored_name = "";
    for_each_occurrence(selection, function, |occurrence| {
        let line = line_of(profile, function, occurrence.stored);
        by_line.add(line, line, &occurrence, occurrence.is_innermost);
        if let Some(StoredFrame { stack, row }) = occurrence.stored {
            stored_name = &profile.code.frames[row].function;
            let build_id = &profile.module_of(stack).build_id;
            let address = profile.location_of(stack).address;
            by_address.add(CodeAddress { build_id, address }, line, &occurrence, occurrence.is_at_sampled_address);
        }
    });

    let file = by_line.heaviest().and_then(|line| line.file);
    let label = Label { file: file.map(str::to_owned), ..profile.label(function).clone() };
    let sources: Vec<Source> = profile.snapshot.published_rows()?;
    let line_cost =
        |Cost { own, total, line, .. }| LineCost { file: line.file.map(str::to_owned), line: line.line, own, total };
    let (instructions, undecoded) = instructions(profile, &label, stored_name, &by_address)?;
    Ok(SourceView {
        unit: selection.event().measure(),
        total: selection.total(),
        text: sources.into_iter().find(|source| Some(source.file.as_str()) == file).map(|source| source.text),
        lines: by_line.0.into_values().map(line_cost).collect(),
        instructions,
        undecoded,
        function: label,
        base: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::testing::select;

    #[test]
    fn a_line_counts_a_recursive_stack_once_and_inlined_time_as_total() {
        let view = source(&select("main;walk;walk 1\nmain;walk;+step 2", ""), Some(&"/walk".parse().unwrap())).unwrap();
        assert_eq!(
            view.lines.iter().map(|cost| (cost.line, cost.own, cost.total)).collect::<Vec<_>>(),
            [(Some(1), 1, 1), (Some(2), 0, 2)]
        );
    }

    #[test]
    fn a_line_has_the_time_of_the_callees_that_the_shape_hides() {
        for shape in ["transform=merge:/memcpy", "stacks=user-only"] {
            let selection = select("main;walk 1\nmain;walk;libc:memcpy 2", shape);
            let view = source(&selection, Some(&"/walk".parse().unwrap())).unwrap();
            assert_eq!(
                Vec::from_iter(view.lines.iter().map(|cost| (cost.line, cost.own))),
                [(Some(1), 1), (Some(2), 2)]
            );
            assert!(lines(&selection).iter().all(|(label, _)| label.name == "walk"));
        }
    }
}
