//! Folded stacks: a line for each stack, with its frames from the root between semicolons, and then a count.

mod label;
mod line;

use fathom_core::{Error, LocationId, Result, StackId};
use fathom_schemas::events::COUNT;
use fathom_schemas::stored::module_kind;
use fathom_schemas::text::clip;
use rustc_hash::FxHashMap;

use crate::builder::{ProfileBuilder, Sample, UNKNOWN, named_frame};
use crate::error::truncated;
use crate::input::Input;
use crate::lines::{Line, LineCounts, for_each_line};
use crate::units::{Decimal, StoredUnit};
use label::{Label, is_library};
use line::{is_comment, looks_like_stack, parse_count, split_count, split_frames};

const FORMAT: &str = "folded stacks";

/// Whether a file looks like folded stacks. `head` is its start, or with `is_whole_file` all of it.
pub fn detect(head: &str, is_whole_file: bool) -> bool {
    if head.contains('\0') || head.trim().is_empty() {
        return false;
    }
    let lines: Vec<&str> = head.split(['\n', '\r']).filter(|line| !is_comment(line)).collect();
    // The first stack, or the comments before it, may be longer than the head.
    if !is_whole_file && lines.len() <= 1 && lines.iter().all(|line| line.contains(';')) {
        return true;
    }
    let lines_with_count = lines.iter().filter(|line| split_count(line).is_some()).count();
    lines_with_count > 0 && 2 * lines_with_count >= lines.len()
}

pub fn read(input: Input, builder: &mut ProfileBuilder) -> Result<()> {
    builder.source.format = FORMAT.to_owned();
    let mut reader = Reader {
        builder,
        locations: FxHashMap::default(),
        counts: FxHashMap::default(),
        lines: LineCounts::new(FORMAT),
        lines_with_count: 0,
        lines_with_two_counts: 0,
    };
    for_each_line(input, |line| reader.read_line(line))?;
    reader.finish()
}

struct Reader<'a> {
    builder: &'a mut ProfileBuilder,
    /// By the frame's label.
    locations: FxHashMap<String, LocationId>,
    /// The total of each stack. Samples are added at the end, when it is known how fine a unit the counts need.
    counts: FxHashMap<StackId, Decimal>,
    lines: LineCounts,
    lines_with_count: u64,
    lines_with_two_counts: u64,
}

impl Reader<'_> {
    fn read_line(&mut self, line: Line) -> Result<()> {
        if is_comment(line.text) {
            return Ok(());
        }
        let (frames, count_text) = split_count(line.text).unwrap_or_default();
        let Some(count) = parse_count(count_text) else { return self.skip_line_without_count(line, count_text) };
        self.lines_with_count += 1;
        if split_count(frames).is_some() {
            self.lines_with_two_counts += 1;
        }
        if looks_like_stack(frames) {
            self.lines.add_valid();
        } else {
            self.lines.add_invalid(line.number)?;
        }
        let stack = self.stack(frames)?;
        let sum = self.counts.entry(stack).or_default();
        *sum = sum.plus(count);
        Ok(())
    }

    fn skip_line_without_count(&mut self, line: Line, count_text: &str) -> Result<()> {
        let number = line.number;
        // A comma may group thousands or begin a fraction.
        if count_text.trim_end_matches(',').contains(',') {
            return Err(Error::refused(
                format!("the count `{}` at line {number} has a comma", clip(count_text, 40)),
                "Write counts like 1234 or 1.5",
            ));
        }
        if !line.is_terminated && line.text.contains(';') {
            return Err(truncated(format!("at line {number}, which has no count")));
        }
        self.builder.skip("with no count", || format!("line {number}"));
        self.lines.add_invalid(number)
    }

    fn stack(&mut self, frames: &str) -> Result<StackId> {
        let mut stack = None;
        for label in split_frames(frames) {
            let location = self.location(label)?;
            stack = Some(self.builder.child_stack(stack, location)?);
        }
        self.builder.stack_or_empty(stack)
    }

    fn location(&mut self, label: &str) -> Result<LocationId> {
        if let Some(&known) = self.locations.get(label) {
            return Ok(known);
        }
        self.builder.charge_name_memory(size_of::<String>() + label.len())?;
        let location = add_location(label, self.builder)?;
        self.locations.insert(label.to_owned(), location);
        Ok(location)
    }

    fn finish(self) -> Result<()> {
        self.lines.check_mostly_valid()?;
        if self.lines_with_count > 1 && self.lines_with_two_counts == self.lines_with_count {
            return Err(Error::refused(
                "every line has two counts, as difffolded writes them",
                "Import its two sources, and use `fathom diff`",
            ));
        }
        let mut counts: Vec<_> = self.counts.into_iter().filter(|(_, count)| *count != Decimal::ZERO).collect();
        counts.sort_unstable();
        let unit = StoredUnit::fitting(counts.iter().map(|(_, count)| *count), COUNT);
        let event = self.builder.events.add_default("samples", &unit.name)?;
        let thread = self.builder.default_thread()?;
        for (stack, count) in counts {
            self.builder.add_sample(Sample::new(thread, event, stack, unit.count(count)))?;
        }
        Ok(())
    }
}

fn add_location(label: &str, builder: &mut ProfileBuilder) -> Result<LocationId> {
    // The flame graph scripts end kernel, JIT and inlined frames with `_[k]`, `_[j]` and `_[i]`.
    let (label, annotated_module) = match label.rsplit_once("_[") {
        Some((label, "k]")) => (label, Some(builder.modules.kernel())),
        Some((label, "j]" | "i]")) => (label, Some(builder.modules.jit())),
        _ => (label, None),
    };
    let Label { function, file, line } = Label::parse(label);
    let module =
        annotated_module.unwrap_or_else(|| builder.modules.named(file.unwrap_or(UNKNOWN), module_kind::IMPORTED));
    let source_file = file.filter(|file| !is_library(file));
    builder.add_named_location(&module, vec![named_frame(function, source_file, line)])
}
