//! Folded stacks: a line for each, with its frames from the root between semicolons, and then a count.

use fathom_schemas::events::COUNT;
use fathom_schemas::stored::{Sample, module_kind};
use rustc_hash::FxHashMap;

use super::amounts::{billionths, in_units, unit_for};
use super::cut;
use super::input::{Line, Lines};
use super::sketch::{KERNEL, Sketch, UNKNOWN, frame};
use crate::{Error, Result};

/// The frames, and the last word if that is made like a number.
fn split(line: &str) -> Option<(&str, &str)> {
    let (frames, count) = line.trim().rsplit_once([' ', '\t', '\u{a0}'])?;
    let is_number = count.contains(|c: char| c.is_ascii_digit())
        && count.chars().all(|c| c.is_ascii_digit() || "+-.,eE".contains(c));
    is_number.then_some((frames.trim_end(), count))
}

/// A frame's name may begin with `#` too.
fn is_comment(line: &str) -> bool {
    let rest = line.trim_start().strip_prefix('#').or(line.trim_start().strip_prefix("//"));
    line.trim().is_empty()
        || rest.is_some_and(|rest| rest.starts_with([' ', '#']) || !rest.contains(';') || split(rest).is_none())
}

fn count_of(word: &str) -> Option<i128> {
    let whole = word.parse::<i64>().ok().map(|count| i128::from(count) * 1_000_000_000);
    whole.or_else(|| word.parse::<f64>().ok().filter(|count| count.is_finite()).map(billionths))
}

/// Rust's `[u8; 4]` has a semicolon that parts nothing.
fn frames(text: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut at) = (0usize, 0);
    let is_parting = move |c: char| {
        at += c.len_utf8();
        depth = match c {
            '[' => depth + 1,
            ']' => depth.saturating_sub(1),
            ';' if !text[at..].starts_with(' ') => 0,
            _ => depth,
        };
        c == ';' && depth == 0
    };
    text.split(is_parting).map(str::trim).filter(|name| !name.is_empty())
}

pub fn is_it(head: &str, is_whole: bool) -> bool {
    let lines: Vec<_> = head.split(['\n', '\r']).filter(|line| !is_comment(line)).collect();
    let stacks = lines.iter().filter(|line| split(line).is_some()).count();
    // The first stack, or the comments before it, may be longer than the head.
    let is_unfinished =
        !is_whole && lines.len() <= 1 && lines.iter().all(|line| line.contains(';')) && !head.trim().is_empty();
    !head.contains('\0') && (is_unfinished || (stacks > 0 && 2 * stacks >= lines.len()))
}

fn location(name: &str, sketch: &mut Sketch) -> u32 {
    // The flame graph scripts mark kernel, JIT and inlined frames so.
    let (name, module) = match name.rsplit_once("_[") {
        Some((name, "k]")) => (name, sketch.module(KERNEL, module_kind::KERNEL)),
        Some((name, "j]" | "i]")) => (name, sketch.module("[jit]", module_kind::JIT)),
        _ => (name, sketch.module(UNKNOWN, module_kind::IMPORTED)),
    };
    sketch.named(&module, vec![frame(name, None, None)])
}

pub fn read(lines: Lines, sketch: &mut Sketch) -> Result<()> {
    sketch.import.format = "folded stacks".to_owned();
    let (mut known, mut counts) = (FxHashMap::<String, u32>::default(), FxHashMap::<u32, i128>::default());
    // How many lines have a count, and how many of those have a number before it too.
    let (mut counted, mut doubled) = (0, 0);
    lines.each(|Line { text, number, is_ended }| {
        let (path, word) = split(text).unwrap_or_default();
        match count_of(word) {
            _ if is_comment(text) => {}
            Some(count) => {
                (counted, doubled) = (counted + 1, doubled + usize::from(split(path).is_some()));
                let mut stack = None;
                for name in frames(path) {
                    let location = known
                        .get(name)
                        .copied()
                        .unwrap_or_else(|| *known.entry(name.to_owned()).or_insert(location(name, sketch)));
                    stack = Some(sketch.stack(stack, location)?);
                }
                let sum = counts.entry(stack.map_or_else(|| sketch.path([]), Ok)?).or_default();
                *sum = sum.saturating_add(count);
            }
            None if word.contains(',') => {
                return Err(Error::refused(
                    format!("the count `{word}` at line {number} has a comma"),
                    "Write counts like 1234 or 1.5",
                ));
            }
            None if !is_ended && text.contains(';') => {
                return Err(cut(format!("at line {number}, which has no count")));
            }
            None => sketch.skip("with no count", || format!("line {number}")),
        }
        Ok(())
    })?;
    if counted > 1 && doubled == counted {
        return Err(Error::refused(
            "every line has two counts, as difffolded writes them",
            "Import its two sources, and use `fathom diff`",
        ));
    }
    let mut counts: Vec<_> = counts.into_iter().filter(|(_, count)| *count != 0).collect();
    counts.sort_unstable();
    let (unit, name) = unit_for(counts.iter().map(|(_, count)| *count), COUNT);
    let (event, thread) = (sketch.event("samples", &name, 0)?, sketch.only_thread()?);
    counts.into_iter().try_for_each(|(stack, count)| {
        sketch.sample(Sample { thread, event, stack, weight: in_units(count, unit), ..Sample::default() })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_semicolon_between_frames_parts_them() {
        let parted = |text| frames(text).collect::<Vec<_>>();
        assert_eq!(parted("main;drop<[u8; 4]>; run (a.py:3)"), ["main", "drop<[u8; 4]>", "run (a.py:3)"]);
        assert_eq!(parted("operator[;[unknown];é"), ["operator[", "[unknown]", "é"]);
    }

    #[test]
    fn a_comment_that_ends_with_a_number_is_no_stack() {
        assert!(["# total 12", "#version 2", "  // a;b 3", ""].into_iter().all(is_comment));
        assert!(!is_comment("#private;run 3"));
    }
}
