//! The rows of a comparison, each with its value in every iteration.

use fathom_calls::FunctionWeights;
use fathom_schemas::api::Label;
use fathom_schemas::compare::Subject;
use fathom_schemas::stored::Source;
use fathom_schemas::text::file_name;
use fathom_schemas::waits::{Lock, WaitKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::matcher::Matcher;
use super::matching::same_files;
use super::names::plain_module;
use super::per_side::{PerSide, Side};
use super::statistics::Series;
use crate::analyses::hotspots::{UNSAMPLED_KERNEL, function_weights, line_weights, unsampled_kernel_ns};
use crate::analyses::{SourceLine, threading};
use crate::model::{FunctionId, Profile, Selection};
use crate::{Error, Result};

#[derive(Default)]
pub struct Heading {
    pub label: Label,
    /// For a line, its place and text.
    pub detail: String,
    /// For a line, its number on each side that has samples of it.
    pub lines: PerSide<Option<u32>>,
}

/// The heading and the values of each row.
#[derive(Default)]
pub struct Rows {
    pub headings: Vec<Heading>,
    pub series: Vec<Series>,
}

/// What the rows of the two sides are matched by. Functions are those of the `Matcher`.
#[derive(PartialEq, Eq, Hash)]
enum RowKey {
    Function(FunctionId),
    Line { function: FunctionId, text_or_place: String },
    Name(String),
}

/// What one iteration has of one row.
struct Entry {
    key: RowKey,
    heading: Heading,
    weight: i64,
    waits: i64,
}

impl Entry {
    fn named(name: &str, weight: i64) -> Entry {
        let label = Label { name: name.to_owned(), ..Label::default() };
        Entry { key: RowKey::Name(name.to_owned()), heading: Heading { label, ..Heading::default() }, weight, waits: 0 }
    }

    fn of_lock(lock: &Lock) -> Entry {
        let name = &lock.object.name;
        let kind = lock.object.kind;
        // Addresses, thread ids and socket numbers change from run to run.
        let is_transient = name.is_empty()
            || lock.object.function().is_some()
            || name.starts_with("0x")
            || name.ends_with(']')
            || kind == WaitKind::Join;
        let name = if is_transient { format!("in {}", lock.function) } else { name.clone() };
        Entry { waits: lock.cost.count, ..Entry::named(&format!("{} {name}", kind.name()), lock.cost.wait_ns) }
    }
}

/// The source files that the two sides have kept.
#[derive(Default)]
struct SourceFiles {
    /// The trimmed lines of each file.
    lines: PerSide<FxHashMap<String, Vec<String>>>,
    /// The files that the other side has too.
    shared: PerSide<FxHashSet<String>>,
}

impl SourceFiles {
    fn load(profiles: PerSide<&Profile>) -> Result<SourceFiles> {
        let mut files = SourceFiles::default();
        for side in Side::BOTH {
            let profile = profiles[side];
            if profile.code.frames.iter().all(|frame| frame.line.is_none()) {
                return Err(Error::Request(format!("run {} has no lines. Compare by function", profile.run_id())));
            }
            for Source { file, text, .. } in profile.snapshot.published_rows()? {
                files.lines[side].insert(file, text.lines().map(|line| line.trim().to_owned()).collect());
            }
        }
        for (base, new) in same_files(files.lines.map(|lines| lines.keys().map(String::as_str).collect())) {
            files.shared.base.insert(base.to_owned());
            files.shared.new.insert(new.to_owned());
        }
        Ok(files)
    }

    fn text(&self, side: Side, path: &str, line: u32) -> Option<&str> {
        Some(self.lines[side].get(path)?.get(line.checked_sub(1)? as usize)?)
    }
}

/// Splits an iteration's weight into rows.
struct Splitter {
    /// Whether both sides have recorded them. Otherwise the tasks of one would seem new.
    has_awaits: bool,
    subject: Subject,
    matcher: Matcher,
    sources: SourceFiles,
}

impl Splitter {
    fn function_entry(&self, side: Side, function: FunctionId, weight: i64) -> Entry {
        let function = self.matcher.ids[side][function];
        let heading = Heading { label: self.matcher.functions.get(function).label.clone(), ..Heading::default() };
        Entry { key: RowKey::Function(function), heading, weight, waits: 0 }
    }

    fn line_entry(&self, side: Side, source: SourceLine, weight: i64) -> Entry {
        let path = source.file.unwrap_or_default();
        let line = source.line.unwrap_or(0);
        let file = file_name(path);
        let place = if file.is_empty() || line == 0 { "[no line]".to_owned() } else { format!("{file}:{line}") };
        let text = self.sources.text(side, path, line).unwrap_or_default();
        let detail = format!("{place}  {text}").trim_end().to_owned();
        // An edit moves the lines below it, so they are matched by their text where both sides have that.
        let text_or_place =
            if !text.is_empty() && self.sources.shared[side].contains(path) { text.to_owned() } else { place };
        let function = self.matcher.ids[side][source.function];
        let lines = PerSide::from_fn(|of| source.line.filter(|_| of == side));
        let heading = Heading { label: self.matcher.functions.get(function).label.clone(), detail, lines };
        Entry { key: RowKey::Line { function, text_or_place }, heading, weight, waits: 0 }
    }

    fn entries(&self, side: Side, iteration: &Selection) -> Result<Vec<Entry>> {
        let functions = || function_weights(iteration).into_iter();
        let module_entry = |weights: FunctionWeights| {
            Entry::named(plain_module(&iteration.profile.label(weights.function).module), weights.own)
        };
        let mut entries: Vec<Entry> = match self.subject {
            Subject::Function => {
                functions().map(|weights| self.function_entry(side, weights.function, weights.own)).collect()
            }
            Subject::Total => {
                functions().map(|weights| self.function_entry(side, weights.function, weights.total)).collect()
            }
            Subject::Module => functions().map(module_entry).collect(),
            Subject::Line => {
                line_weights(iteration).into_iter().map(|(line, weight)| self.line_entry(side, line, weight)).collect()
            }
            Subject::Lock => {
                let locks = threading::locks(iteration, usize::MAX)?.rows;
                locks.iter().filter(|lock| self.has_awaits || lock.cost.tasks.is_none()).map(Entry::of_lock).collect()
            }
        };
        if self.subject != Subject::Lock {
            entries.push(Entry::named(UNSAMPLED_KERNEL, unsampled_kernel_ns(iteration)));
        }
        entries.retain(|entry| entry.weight != 0);
        Ok(entries)
    }
}

/// What one read of a goroutine or asyncio task stands for, on average.
fn await_sample_ns(profile: &Profile) -> f64 {
    let reads = profile.manifest().tally.await_reads;
    reads.covered_ns as f64 / reads.rounds.max(1) as f64 * reads.listed as f64 / reads.picked.max(1) as f64
}

/// Measures each row in every iteration. Each side has at least one iteration.
pub fn measure(subject: Subject, iterations: &PerSide<Vec<Selection>>, sample_weight: f64) -> Result<Rows> {
    let profiles = iterations.map(|iterations| &*iterations[0].profile);
    let sources = if subject == Subject::Line { SourceFiles::load(profiles)? } else { SourceFiles::default() };
    let has_awaits = profiles.iter().all(|profile| profile.manifest().sampling.has_awaits);
    let splitter = Splitter { has_awaits, subject, matcher: Matcher::new(profiles), sources };
    let zeros = Series { values: iterations.map(|iterations| vec![0.0; iterations.len()]), sample_weight };
    let mut rows = Rows::default();
    let mut row_of_key = FxHashMap::default();
    let mut waits_by_row = Vec::new();
    // The new side is first, so that a row that both have gets its heading.
    for side in [Side::New, Side::Base] {
        for (index, iteration) in iterations[side].iter().enumerate() {
            for Entry { key, heading, weight, waits } in splitter.entries(side, iteration)? {
                let line = heading.lines[side];
                let row = *row_of_key.entry(key).or_insert_with(|| {
                    rows.headings.push(heading);
                    rows.series.push(zeros.clone());
                    waits_by_row.push(0);
                    rows.series.len() - 1
                });
                let known_line = &mut rows.headings[row].lines[side];
                *known_line = known_line.or(line);
                rows.series[row].values[side][index] += weight as f64;
                waits_by_row[row] += waits;
            }
        }
    }
    // Waits are measured and not sampled, so a few long ones are enough. Awaits are sampled, and have no count.
    for (series, waits) in rows.series.iter_mut().zip(waits_by_row) {
        if waits != 0 {
            let mean_wait_ns = series.values.iter().flatten().sum::<f64>() / waits as f64;
            series.sample_weight = mean_wait_ns.clamp(1.0, sample_weight);
        } else if subject == Subject::Lock {
            series.sample_weight = await_sample_ns(profiles.base).max(await_sample_ns(profiles.new)).max(sample_weight);
        }
    }
    Ok(rows)
}
