//! Folded stacks: a line for each, with its frames from the root between semicolons, and then a count.

use fathom_schemas::events::COUNT;
use fathom_schemas::stored::{Sample, module_kind};
use fathom_schemas::text::clip;
use rustc_hash::FxHashMap;

use super::amounts::{billionths, in_units, unit_for};
use super::cut;
use super::foreign::LineTally;
use super::input::{Line, Lines};
use super::sketch::{KERNEL, Sketch, UNKNOWN, frame};
use crate::{Error, Result};

const FORMAT: &str = "folded stacks";

/// The frames, and the last word if that is made like a number.
fn split(line: &str) -> Option<(&str, &str)> {
    // py-spy writes a sample without frames as a space and its count.
    let (frames, count) = line.trim_end().rsplit_once([' ', '\t', '\u{a0}'])?;
    is_number(count).then_some((frames.trim(), count))
}

fn is_number(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit()) && word.chars().all(|c| c.is_ascii_digit() || "+-.,eE".contains(c))
}

/// Whether the text before a count is more like frames than like the other columns of a table of numbers.
fn is_like_frames(path: &str) -> bool {
    let is_name = |word: &str| !is_number(word) && word.contains(char::is_alphabetic);
    let has_name = path.split([';', ' ', '\t']).any(is_name);
    has_name && (path.contains(';') || split(path).is_none())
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

/// A frame's label, taken apart.
#[derive(Debug, PartialEq)]
struct Label<'a> {
    function: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
}

/// `FILE:LINE` or `FILE:LINE:COLUMN`.
fn file_and_line(place: &str) -> Option<(&str, u32)> {
    fn without_number(text: &str) -> Option<(&str, u32)> {
        let (rest, number) = text.rsplit_once(':')?;
        Some((rest, number.parse().ok()?))
    }
    let (file, line) = without_number(place).map(|last| without_number(last.0).unwrap_or(last))?;
    file.contains(['.', '/', '<']).then_some((file, line))
}

/// `NAME (TEXT)`, where both may have brackets of their own.
fn without_brackets(label: &str) -> Option<(&str, &str)> {
    let inner = label.strip_suffix(')')?;
    let mut depth = 1;
    for (at, bracket) in inner.rmatch_indices(['(', ')']) {
        depth += if bracket == ")" { 1 } else { -1 };
        if depth == 0 {
            return Some((inner[..at].strip_suffix(' ')?, &inner[at + 1..]));
        }
    }
    None
}

/// py-spy writes `FUNCTION (FILE:LINE)`, or `FUNCTION (FILE)` for native code and with `--nolineno`.
fn parse_label(label: &str) -> Label<'_> {
    if let Some((function, place)) = without_brackets(label) {
        if let Some((file, line)) = file_and_line(place) {
            return Label { function, file: Some(file), line: Some(line) };
        }
        if place.ends_with(".py") || place.starts_with("<frozen ") || is_library(place) {
            return Label { function, file: Some(place), line: None };
        }
    }
    Label { function: label, file: None, line: None }
}

fn is_library(file: &str) -> bool {
    file.ends_with(".so") || file.contains(".so.")
}

fn location(label: &str, sketch: &mut Sketch) -> Result<u32> {
    // The flame graph scripts mark kernel, JIT and inlined frames so.
    let (label, marked) = match label.rsplit_once("_[") {
        Some((label, "k]")) => (label, Some(sketch.module(KERNEL, module_kind::KERNEL))),
        Some((label, "j]" | "i]")) => (label, Some(sketch.module("[jit]", module_kind::JIT))),
        _ => (label, None),
    };
    let Label { function, file, line } = parse_label(label);
    let module = marked.unwrap_or_else(|| sketch.module(file.unwrap_or(UNKNOWN), module_kind::IMPORTED));
    sketch.named(&module, vec![frame(function, file.filter(|file| !is_library(file)), line)])
}

#[derive(Default)]
struct Reader {
    locations: FxHashMap<String, u32>,
    /// By stack, in billionths.
    counts: FxHashMap<u32, i128>,
    lines: LineTally,
    counted_lines: u64,
    /// Those with another number before their count.
    doubled_lines: u64,
}

impl Reader {
    fn add_stack(&mut self, path: &str, count: i128, sketch: &mut Sketch) -> Result<()> {
        let mut stack = None;
        for label in frames(path) {
            let location = match self.locations.get(label) {
                Some(&known) => known,
                None => {
                    sketch.hold_names(size_of::<String>() + label.len())?;
                    let new = location(label, sketch)?;
                    self.locations.insert(label.to_owned(), new);
                    new
                }
            };
            stack = Some(sketch.stack(stack, location)?);
        }
        let sum = self.counts.entry(stack.map_or_else(|| sketch.path([]), Ok)?).or_default();
        *sum = sum.saturating_add(count);
        Ok(())
    }

    fn take(&mut self, Line { text, number, is_ended }: Line, sketch: &mut Sketch) -> Result<()> {
        if is_comment(text) {
            return Ok(());
        }
        let (path, word) = split(text).unwrap_or_default();
        let Some(count) = count_of(word) else {
            if word.trim_end_matches(',').contains(',') {
                return Err(Error::refused(
                    format!("the count `{}` at line {number} has a comma", clip(word, 40)),
                    "Write counts like 1234 or 1.5",
                ));
            }
            if !is_ended && text.contains(';') {
                return Err(cut(format!("at line {number}, which has no count")));
            }
            sketch.skip("with no count", || format!("line {number}"));
            return self.lines.add_odd(number, FORMAT);
        };
        self.counted_lines += 1;
        self.doubled_lines += u64::from(split(path).is_some());
        if is_like_frames(path) {
            self.lines.add_fitting();
        } else {
            self.lines.add_odd(number, FORMAT)?;
        }
        self.add_stack(path, count, sketch)
    }
}

pub fn read(lines: Lines, sketch: &mut Sketch) -> Result<()> {
    sketch.import.format = FORMAT.to_owned();
    let mut reader = Reader::default();
    lines.each(|line| reader.take(line, sketch))?;
    reader.lines.check(FORMAT)?;
    if reader.counted_lines > 1 && reader.doubled_lines == reader.counted_lines {
        return Err(Error::refused(
            "every line has two counts, as difffolded writes them",
            "Import its two sources, and use `fathom diff`",
        ));
    }
    let mut counts: Vec<_> = reader.counts.into_iter().filter(|(_, count)| *count != 0).collect();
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
    fn a_label_gives_up_only_what_is_a_file_and_line() {
        for (label, function, file, line) in [
            ("run (my app/a (old).py:3)", "run", Some("my app/a (old).py"), Some(3)),
            ("<module> (<string>:1)", "<module>", Some("<string>"), Some(1)),
            ("run (a.py)", "run", Some("a.py"), None),
            ("f(void (*)(int)) (a.cpp:7:12)", "f(void (*)(int))", Some("a.cpp"), Some(7)),
            ("0x7f26 (libc.so.6)", "0x7f26", Some("libc.so.6"), None),
        ] {
            assert_eq!(parse_label(label), Label { function, file, line });
        }
        for label in ["thread (11444)", "(anonymous a.js:3)", "f(a.b:3)", "void (*)(int)", "worker (pool:3)"] {
            assert_eq!(parse_label(label), Label { function: label, file: None, line: None });
        }
    }

    #[test]
    fn a_comment_that_ends_with_a_number_is_no_stack() {
        assert!(["# total 12", "#version 2", "  // a;b 3", ""].into_iter().all(is_comment));
        assert!(!is_comment("#private;run 3"));
    }
}
