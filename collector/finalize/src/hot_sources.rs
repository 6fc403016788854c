//! Picks the source files that a run keeps, and reads them.

use std::cmp::Reverse;

use fathom_schemas::stored::{Await, Module, Source, Wait, module_kind};
use fathom_schemas::waits::Call;
use fathom_store::CodeTables;
use fathom_symbols::{TargetFiles, source_archive};
use rustc_hash::FxHashMap;

use crate::excerpt::excerpt;
use crate::source_file::SourceOrigin;
use crate::weights::{Weights, is_hot};

/// How many of a stack's innermost frames are searched for the code that waits or allocates.
const CALLER_FRAMES: usize = 12;
/// The most source text that a run keeps.
const BUDGET_BYTES: usize = 4 << 20;
/// Of a larger file, only an excerpt around the sampled lines is kept.
const WHOLE_FILE_BYTES: usize = 1 << 20;
const EXCERPT_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct HotSources {
    total_weight: i64,
    /// The files that samples fell in, by the weight of those.
    sampled: FileWeights,
    /// The same by self weight alone, as a script's callers have their totals in `sampled`.
    innermost: FileWeights,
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
        if code.modules.iter().any(is_script) {
            self.add_scripts(code, weights);
        }
        for (location, weight) in weights.sampled_locations(code) {
            self.total_weight += weight;
            self.sampled.add(code, location.id, weight);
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
        for (site, ns) in code.sites.iter().zip(ns_by_site) {
            if site.call != Call::Preempted.name() {
                self.add_callers(code, site.stack, ns);
            }
        }
    }

    pub fn add_awaits(&mut self, code: &CodeTables, awaits: impl Iterator<Item = Await>) {
        let mut ns_by_stack = FxHashMap::<u32, f64>::default();
        for row in awaits.filter(|row| (row.stack as usize) < code.stacks.len()) {
            *ns_by_stack.entry(row.stack).or_default() += row.tasks * row.duration_ns as f64;
        }
        for (stack, ns) in ns_by_stack {
            self.add_callers(code, stack, ns as i64);
        }
    }

    /// Reads the hot files and then the callers' files, heaviest first, as far as the budget allows.
    pub fn read(&self, target_files: &TargetFiles) -> Vec<Source> {
        let mut files = self.sampled.heaviest_first();
        files.retain(|(_, file)| is_hot(file.weight, self.total_weight));
        let mut callers = self.callers.heaviest_first();
        callers.retain(|(path, _)| files.iter().all(|(hot_path, _)| hot_path != path));
        files.extend(callers);

        let mut sources = Vec::new();
        let mut archives = source_archive::Reader::default();
        let mut bytes_left = BUDGET_BYTES;
        for (path, file) in files {
            let Some(mut text) = file.origin.read_source(path, target_files, &mut archives) else { continue };
            if text.len() > WHOLE_FILE_BYTES {
                text = excerpt(&text, &self.ranked_lines(path), EXCERPT_BYTES);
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
        let rankings = [&self.innermost, &self.sampled, &self.callers].map(|weights| weights.heaviest_lines(path));
        let longest = rankings.iter().map(Vec::len).max().unwrap_or(0);
        (0..longest).flat_map(|rank| rankings.iter().filter_map(move |lines| lines.get(rank).copied())).collect()
    }

    /// Adds a script's file wherever it is on the stack, as a script's time is mostly in what it calls.
    fn add_scripts(&mut self, code: &CodeTables, weights: &Weights) {
        let mut totals = weights.by_stack.clone();
        // A stack comes after its parent, so each total is complete when it is reached.
        for stack in code.stacks.iter().rev() {
            let total = totals[stack.id as usize];
            if let Some(parent) = stack.parent {
                totals[parent as usize] += total;
            }
            if is_script(module_at(code, stack.location)) {
                self.sampled.add(code, stack.location, total);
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

fn is_script(module: &Module) -> bool {
    matches!(module.kind.as_str(), module_kind::PYTHON | module_kind::JIT)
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
