//! Cost by source line and by instruction, with the text and code that the run has kept.

use std::collections::BTreeMap;

use fathom_schemas::api::{CodeKind, Instruction, Label, LineCost, SourceView};
use fathom_schemas::filter::FunctionName;
use fathom_schemas::stored::{Code, Source};
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use rustc_hash::FxHashMap;

use super::function_weights;
use crate::profile::{Selection, ShownFrame};
use crate::{Error, Result};

/// An inlined function can be in many others; the code of this many is shown.
const MAX_HOSTS: usize = 3;
/// Above these bits, an address of generated code counts how often it was used.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

/// A function, a file and a line.
type Place<'a> = (u32, Option<&'a String>, Option<u32>);

/// Self weight by function and line, heaviest first.
pub fn line_weights(selection: &Selection) -> Vec<(Place<'_>, i64)> {
    let profile = &selection.profile;
    let mut sums: FxHashMap<Place, i64> = FxHashMap::default();
    for &(stack, weight) in selection.by_stack() {
        let Some(ShownFrame { function, stored }) = selection.frames(stack).next() else { continue };
        let frame = stored.map(|(_, row)| &profile.code.frames[row]);
        let place = (function, frame.and_then(|frame| frame.file.as_ref()), frame.and_then(|frame| frame.line));
        *sums.entry(place).or_default() += weight;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(key, weight)| (-weight, key));
    sums
}

pub fn lines(selection: &Selection) -> Vec<(Label, LineCost)> {
    let row = |((function, file, line), own): (Place, i64)| {
        (
            selection.profile.functions.get(function).label.clone(),
            LineCost { file: file.cloned(), line, own, total: own },
        )
    };
    line_weights(selection).into_iter().map(row).collect()
}

/// Self and total weights by some key. A stack adds to each total once, however often it passes there, and comes first with its innermost frame.
struct Costs<K>(BTreeMap<K, (i64, i64, u32)>);

impl<K: Ord> Costs<K> {
    fn add(&mut self, key: K, stack: u32, weight: i64, is_own: bool) {
        let (own, total, last_stack) = self.0.entry(key).or_insert((0, 0, u32::MAX));
        if std::mem::replace(last_stack, stack) != stack {
            *own += if is_own { weight } else { 0 };
            *total += weight;
        }
    }
}

/// A frame of a function on a kept stack.
struct Visit {
    leaf: u32,
    weight: i64,
    /// As in `ShownFrame`.
    stored: Option<(u32, usize)>,
    is_innermost: bool,
    /// Whether the innermost frame has the same address, as one that is inlined into it does.
    is_running: bool,
}

/// Goes through the kept stacks, and through each from its innermost frame.
fn each_visit(selection: &Selection, function: u32, mut visit: impl FnMut(Visit)) {
    let (functions, stacks) = (&selection.profile.functions, &selection.profile.code.stacks);
    if selection.filter.shape.changes_frames() {
        for &(leaf, weight) in selection.by_stack() {
            let mut running = None;
            for (depth, ShownFrame { function: found, stored }) in selection.frames(leaf).enumerate() {
                let stack = stored.map(|(stack, _)| stack);
                let is_running = *running.get_or_insert(stack) == stack;
                if found == function {
                    visit(Visit { leaf, weight, stored, is_innermost: depth == 0, is_running });
                }
            }
        }
        return;
    }
    // For each stack, the nearest one at or above it whose location is in the function. A walk skips the rest.
    let mut nearest = Vec::<Option<u32>>::with_capacity(stacks.len());
    for stack in stacks {
        let above = || stack.parent.and_then(|parent| nearest[parent as usize]);
        nearest.push(functions.at(stack.location).contains(&function).then_some(stack.id).or_else(above));
    }
    for &(leaf, weight) in selection.by_stack() {
        let next = |&stack: &u32| nearest[stacks[stack as usize].parent? as usize];
        for stack in std::iter::successors(nearest[leaf as usize], next) {
            let (rows, is_running) = (functions.frame_rows(stacks[stack as usize].location), stack == leaf);
            for row in rows.clone().filter(|&row| functions.of_frame(row) == function) {
                let is_innermost = is_running && row == rows.start;
                visit(Visit { leaf, weight, stored: Some((stack, row)), is_innermost, is_running });
            }
        }
    }
}

/// The function with the most self weight among those of a name, or among all.
pub fn hottest_named(selection: &Selection, name: Option<&FunctionName>) -> Option<u32> {
    let is_wanted = name.map(|name| selection.profile.functions.named(name));
    let mut sampled = function_weights(selection).into_iter().map(|found| found.function);
    sampled.find(|&function| is_wanted.as_ref().is_none_or(|is_wanted| is_wanted[function as usize]))
}

/// The source and code of `function`, or of the hottest function if none is given.
pub fn source(selection: &Selection, function: Option<&FunctionName>) -> Result<SourceView> {
    let profile = &selection.profile;
    let found = hottest_named(selection, function).ok_or_else(|| match function {
        Some(function) => Error::Request(format!(
            "no sample has `{}` on its stack. Choose a function from the hotspots, or widen the filter",
            function.name
        )),
        None => Error::Request("there are no samples here. Widen the filter".to_owned()),
    })?;

    let (mut by_line, mut by_address) = (Costs(BTreeMap::new()), Costs(BTreeMap::new()));
    let mut line_at = BTreeMap::new();
    each_visit(selection, found, |Visit { leaf, weight, stored, is_innermost, is_running }| {
        let Some((stack, row)) = stored else { return by_line.add((&None, None), leaf, weight, is_innermost) };
        let frame = &profile.code.frames[row];
        by_line.add((&frame.file, frame.line), leaf, weight, is_innermost);
        let location = &profile.code.locations[profile.code.stacks[stack as usize].location as usize];
        let place = (&profile.code.modules[location.module as usize].build_id, location.address);
        by_address.add(place, leaf, weight, is_running);
        line_at.entry(place).or_insert((&frame.file, frame.line));
    });

    let mut label = profile.functions.get(found).label.clone();
    label.file = by_line.0.iter().max_by_key(|(_, (_, total, _))| *total).and_then(|((file, _), _)| (*file).clone());
    let text = profile
        .snapshot
        .published_rows::<Source>()?
        .into_iter()
        .find(|source| Some(&source.file) == label.file.as_ref());
    let lines =
        by_line.0.into_iter().map(|((file, line), (own, total, _))| LineCost { file: file.clone(), line, own, total });

    // Two builds of one module have different code at the same addresses, so only the heavier is shown.
    let build = by_address.0.iter().max_by_key(|(_, (_, total, _))| *total).map(|((build, _), _)| *build);
    let sampled =
        by_address.0.iter().filter(|((found, _), _)| Some(*found) == build).map(|(place, &(own, total, _))| {
            let line = line_at.get(place).filter(|(file, _)| **file == label.file).and_then(|(_, line)| *line);
            Instruction { address: place.1, text: String::new(), line, own, total }
        });
    let mut code: Vec<Code> = profile.snapshot.published_rows()?;
    code.extend(profile.code.generated.iter().cloned());
    code.retain(|code| {
        profile
            .code
            .modules
            .get(code.module as usize)
            .is_some_and(|module| module.name == label.module && Some(&module.build_id) == build)
    });
    code.retain(|_| profile.manifest().machine.architecture == "x86_64");
    let has_addresses = label.kind != Some(CodeKind::Python)
        && profile.manifest().import.as_ref().is_none_or(|import| import.has_addresses);
    let instructions = if has_addresses { with_code(sampled.collect(), code) } else { Vec::new() };
    Ok(SourceView {
        unit: selection.event().measure(),
        total: selection.total(),
        text: text.map(|source| source.text),
        lines: lines.collect(),
        instructions,
        function: label,
        base: None,
    })
}

/// Disassembles the kept functions that the sampled addresses fall in. Without any, the addresses stand alone.
fn with_code(sampled: Vec<Instruction>, code: Vec<Code>) -> Vec<Instruction> {
    let within = |start: u64, length: usize| {
        let rest = &sampled[sampled.partition_point(|found| found.address < start)..];
        &rest[..rest.partition_point(|found| found.address - start < length as u64)]
    };
    let mut hosts: Vec<_> = code
        .into_iter()
        .map(|code| (within(code.address, code.bytes.len()).iter().map(|found| found.total).sum::<i64>(), code))
        .collect();
    hosts.retain(|(weight, _)| *weight > 0);
    hosts.sort_by_key(|(weight, _)| -weight);

    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(8);
    let decoded = hosts.iter().take(MAX_HOSTS).flat_map(|(_, code)| {
        let decoder = Decoder::with_ip(64, &code.bytes, code.address & ADDRESS_BITS, DecoderOptions::NONE);
        decoder.into_iter().map(|decoded| (code.address & !ADDRESS_BITS, decoded))
    });
    let instructions: Vec<_> = decoded
        .map(|(uses, decoded)| {
            let (hits, mut text) = (within(uses | decoded.ip(), decoded.len()), String::new());
            formatter.format(&decoded, &mut text);
            let (own, total) = (hits.iter().map(|hit| hit.own).sum(), hits.iter().map(|hit| hit.total).sum());
            Instruction { address: decoded.ip(), text, line: hits.first().and_then(|hit| hit.line), own, total }
        })
        .collect();
    if instructions.is_empty() { sampled } else { instructions }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::testing::select;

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

    #[test]
    fn a_callers_address_falls_on_its_call() {
        let sampled = vec![Instruction { address: 0x1005, total: 9, ..Instruction::default() }];
        let code = Code { address: 0x1000, bytes: vec![0x55, 0xe8, 0xfa, 0x00, 0x00, 0x00, 0xc3], ..Code::default() };
        let shown: Vec<_> = with_code(sampled, vec![code]).into_iter().map(|row| (row.text, row.total)).collect();
        assert_eq!(shown, [("push    rbp".into(), 0), ("call    0x1100".into(), 9), ("ret".into(), 0)]);
    }
}
