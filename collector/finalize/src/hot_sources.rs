//! Picks the source files that a run keeps, and reads them.

use std::cmp::Reverse;

use fathom_schemas::stored::{Await, Module, Source, Wait};
use fathom_schemas::waits::Call;
use fathom_store::CodeTables;
use fathom_symbols::{TargetFiles, source_archive};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::excerpt::excerpt;
use crate::source_file::SourceOrigin;
use crate::weights::{Weights, is_hot, sum, totals_by_location};

/// How many of a stack's innermost frames are searched for the code that waits or allocates.
const CALLER_FRAMES: usize = 12;
/// The most source text that a run keeps.
const BUDGET_BYTES: usize = 8 << 20;
/// The end of the budget is for short excerpts, so that the large files of a deep stack leave none out altogether.
const RESERVED_BYTES: usize = 2 << 20;
const SHORT_EXCERPT_BYTES: usize = 16 << 10;
/// Of a larger file, only an excerpt around the sampled lines is kept.
const WHOLE_FILE_BYTES: usize = 1 << 20;
const EXCERPT_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct HotSources {
    total_weight: i64,
    /// The files that samples fell in, by the weight of those.
    innermost: FileWeights,
    /// The files anywhere on their stacks, by total weight.
    on_stacks: FileWeights,
    /// The files on the stacks of waits and of other events. The longest waits are often harmless, so any weight
    /// makes a file worth keeping.
    callers: FileWeights,
}

impl HotSources {
    pub fn add_samples(&mut self, code: &CodeTables, weights: &Weights) {
        for (stack, &count) in (0..).zip(&weights.other_samples_by_stack) {
            if count > 0 {
                self.add_callers(code, stack, count);
            }
        }
        for (location, total) in weights.totals(code) {
            self.on_stacks.add(code, location.id, total);
        }
        for (location, weight) in weights.sampled_locations(code) {
            self.total_weight += weight;
            self.innermost.add(code, location.id, weight);
        }
    }

    pub fn add_waits(&mut self, code: &CodeTables, waits: impl Iterator<Item = Wait>) {
        let mut ns_by_site = vec![0; code.sites.len()];
        for wait in waits {
            if let Some(sum) = ns_by_site.get_mut(wait.site as usize) {
                *sum += wait.duration_ns;
            }
        }
        let blocked = code.sites.iter().zip(ns_by_site).filter(|(site, _)| site.call != Call::Preempted.name());
        self.add_waiting(code, blocked.map(|(site, ns)| (site.stack, ns)).collect());
    }

    pub fn add_awaits(&mut self, code: &CodeTables, awaits: impl Iterator<Item = Await>) {
        let mut ns_by_stack = FxHashMap::<u32, f64>::default();
        for row in awaits.filter(|row| (row.stack as usize) < code.stacks.len()) {
            *ns_by_stack.entry(row.stack).or_default() += row.tasks * row.duration_ns as f64;
        }
        self.add_waiting(code, ns_by_stack.into_iter().map(|(stack, ns)| (stack, ns as i64)).collect());
    }

    /// Reads the hot files and then the callers' files, heaviest first, as far as the budget allows.
    pub fn read(&self, target_files: &TargetFiles) -> Vec<Source> {
        let [innermost, on_stacks] = [&self.innermost, &self.on_stacks].map(|weights| {
            let mut files = weights.heaviest_first();
            files.retain(|(_, file)| is_hot(file.weight, self.total_weight));
            files
        });
        let mut seen = FxHashSet::default();
        let files = innermost.into_iter().chain(in_turn([self.callers.heaviest_first(), on_stacks]));

        let mut sources = Vec::new();
        let mut archives = source_archive::Reader::default();
        let mut bytes_left = BUDGET_BYTES;
        for (path, file) in files.filter(|&(path, _)| seen.insert(path)) {
            let Some(mut text) = file.origin.read_source(path, target_files, &mut archives) else { continue };
            let room = bytes_left.saturating_sub(RESERVED_BYTES).max(SHORT_EXCERPT_BYTES);
            if text.len() > room.min(WHOLE_FILE_BYTES) {
                text = excerpt(&text, &self.ranked_lines(path), room.min(EXCERPT_BYTES));
            }
            if text.len() <= bytes_left {
                bytes_left -= text.len();
                sources.push(Source { file: path.clone(), text });
            }
        }
        sources
    }

    /// A file's lines, taken in turn from the heaviest by self weight, by total weight, and as callers.
    fn ranked_lines(&self, path: &str) -> Vec<u32> {
        in_turn([&self.innermost, &self.on_stacks, &self.callers].map(|weights| weights.heaviest_lines(path)))
    }

    /// Adds the near callers of each stack that waited, and all frames of the hot ones.
    fn add_waiting(&mut self, code: &CodeTables, waits: Vec<(u32, i64)>) {
        if waits.is_empty() {
            return;
        }
        let mut ns_by_stack = vec![0i64; code.stacks.len()];
        for (stack, ns) in waits {
            self.add_callers(code, stack, ns);
            ns_by_stack[stack as usize] = ns_by_stack[stack as usize].saturating_add(ns);
        }
        let all_ns = sum(&ns_by_stack);
        for (location, ns) in totals_by_location(code, &ns_by_stack) {
            if is_hot(ns, all_ns) {
                self.callers.add(code, location.id, ns);
            }
        }
    }

    fn add_callers(&mut self, code: &CodeTables, stack: u32, weight: i64) {
        let ancestors = std::iter::successors(Some(stack), |&stack| code.stacks[stack as usize].parent);
        for stack in ancestors.take(CALLER_FRAMES) {
            self.callers.add(code, code.stacks[stack as usize].location, weight);
        }
    }
}

/// The first of each ranking, then the second of each, and so on.
fn in_turn<T: Copy, const N: usize>(rankings: [Vec<T>; N]) -> Vec<T> {
    let longest = rankings.iter().map(Vec::len).max().unwrap_or(0);
    (0..longest).flat_map(|rank| rankings.iter().filter_map(move |items| items.get(rank).copied())).collect()
}

fn module_at(code: &CodeTables, location: u32) -> &Module {
    &code.modules[code.locations[location as usize].module as usize]
}

/// The weight of each source file, by the path that the debug information has.
#[derive(Default)]
struct FileWeights(FxHashMap<String, WeightedFile>);

struct WeightedFile {
    weight: i64,
    by_line: FxHashMap<u32, i64>,
    /// The first module that the file was seen in.
    origin: SourceOrigin,
}

impl FileWeights {
    /// Adds `weight` to the file of each frame at `location`.
    fn add(&mut self, code: &CodeTables, location: u32, weight: i64) {
        let origin = || SourceOrigin::of(module_at(code, location));
        let new_file = || WeightedFile { weight: 0, by_line: FxHashMap::default(), origin: origin() };
        for frame in code.frames_at(location) {
            let Some(path) = &frame.file else { continue };
            let file = self.0.entry(path.clone()).or_insert_with(new_file);
            // A file counts once for each of its frames in a stack, so its sum can pass the run's.
            file.weight = file.weight.saturating_add(weight);
            if let Some(line) = frame.line {
                let sum = file.by_line.entry(line).or_default();
                *sum = sum.saturating_add(weight);
            }
        }
    }

    fn heaviest_lines(&self, path: &str) -> Vec<u32> {
        let mut lines: Vec<_> = self.0.get(path).into_iter().flat_map(|file| &file.by_line).collect();
        lines.sort_by_key(|&(line, weight)| (Reverse(weight), line));
        lines.into_iter().map(|(&line, _)| line).collect()
    }

    fn heaviest_first(&self) -> Vec<(&String, &WeightedFile)> {
        let mut files: Vec<_> = self.0.iter().collect();
        files.sort_by_key(|(path, file)| (Reverse(file.weight), *path));
        files
    }
}
