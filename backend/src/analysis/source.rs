//! Cost by source line and by instruction, with the text and code that the run has kept.

use std::collections::BTreeMap;

use fathom_schemas::api::{CodeKind, Instruction, Label, LineCost, SourceView};
use fathom_schemas::filter::FunctionName;
use fathom_schemas::stored::{Code, Frame, Source};
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use rustc_hash::FxHashMap;

use super::function_weights;
use crate::profile::Selection;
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
        let location = profile.code.stacks[stack as usize].location;
        let functions = profile.functions.at(location);
        let depth = if selection.filter.shape.hides_inlined { functions.len() - 1 } else { 0 };
        let frame = &profile.code.frames[profile.functions.frame_rows(location).start + depth];
        *sums.entry((functions[depth], frame.file.as_ref(), frame.line)).or_default() += weight;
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

/// Self and total weights by some key. A stack adds to each total once, however often it passes there.
struct Costs<K>(BTreeMap<K, (i64, i64, u32)>);

impl<K: Ord> Costs<K> {
    fn add(&mut self, key: K, stack: u32, weight: i64, is_own: bool) {
        let (own, total, last_stack) = self.0.entry(key).or_insert((0, 0, u32::MAX));
        *own += if is_own { weight } else { 0 };
        *total += if std::mem::replace(last_stack, stack) == stack { 0 } else { weight };
    }
}

/// The source and code of `function`, or of the hottest function if none is given.
pub fn source(selection: &Selection, function: Option<&FunctionName>) -> Result<SourceView> {
    let (profile, is_wanted) = (&selection.profile, function.map(|name| selection.profile.functions.named(name)));
    let found = function_weights(selection)
        .into_iter()
        .find(|found| is_wanted.as_ref().is_none_or(|is_wanted| is_wanted[found.function as usize]));
    let found = found.ok_or_else(|| match function {
        Some(function) => Error::Request(format!(
            "no sample has `{}` on its stack. Choose a function from the hotspots, or widen the filter",
            function.name
        )),
        None => Error::Request("there are no samples here. Widen the filter".to_owned()),
    })?;

    let hides_inlined = selection.filter.shape.hides_inlined;
    let frames_at = |location: u32| {
        let frames =
            profile.code.frames[profile.functions.frame_rows(location)].iter().zip(profile.functions.at(location));
        let shown = frames.skip(if hides_inlined { profile.functions.at(location).len() - 1 } else { 0 });
        shown.filter(|(_, function)| **function == found.function).map(|(frame, _)| frame).collect::<Vec<&Frame>>()
    };
    let frames: Vec<_> = profile.code.locations.iter().map(|location| frames_at(location.id)).collect();
    // For each stack, the nearest one at or above it whose location is in the function.
    let (stacks, mut nearest) = (&profile.code.stacks, Vec::<Option<u32>>::with_capacity(profile.code.stacks.len()));
    for stack in stacks {
        nearest.push(if frames[stack.location as usize].is_empty() {
            stack.parent.and_then(|parent| nearest[parent as usize])
        } else {
            Some(stack.id)
        });
    }
    let (mut by_line, mut by_address) = (Costs(BTreeMap::new()), Costs(BTreeMap::new()));
    let mut line_at = BTreeMap::new();
    for &(leaf, weight) in selection.by_stack() {
        for stack in
            std::iter::successors(nearest[leaf as usize], |&stack| nearest[stacks[stack as usize].parent? as usize])
        {
            let location = &profile.code.locations[stacks[stack as usize].location as usize];
            let place = (&profile.code.modules[location.module as usize].build_id, location.address);
            by_address.add(place, leaf, weight, stack == leaf);
            for frame in &frames[location.id as usize] {
                let is_innermost = frame.depth == 0 || hides_inlined;
                by_line.add((&frame.file, frame.line), leaf, weight, stack == leaf && is_innermost);
                line_at.entry(place).or_insert((&frame.file, frame.line));
            }
        }
    }

    let mut label = profile.functions.get(found.function).label.clone();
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
    fn a_callers_address_falls_on_its_call() {
        let sampled = vec![Instruction { address: 0x1005, total: 9, ..Instruction::default() }];
        let code = Code { module: 0, address: 0x1000, bytes: vec![0x55, 0xe8, 0xfa, 0x00, 0x00, 0x00, 0xc3] };
        let shown: Vec<_> = with_code(sampled, vec![code]).into_iter().map(|row| (row.text, row.total)).collect();
        assert_eq!(shown, [("push    rbp".into(), 0), ("call    0x1100".into(), 9), ("ret".into(), 0)]);
    }
}
