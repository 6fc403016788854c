//! Picks the source files and machine code that a run keeps, so that it stands alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fathom_schemas::stored::{Code, Module, Sample, Source, Wait, module_kind};
use fathom_schemas::waits::Call;
use fathom_store::CodeTables;
use rustc_hash::FxHashMap;

use super::source::Build;
use crate::symbols::Namer;

/// A file or function is hot from one part in this many of the run's CPU time.
const HOT_SHARE: i64 = 200;
/// The code that waits or allocates is a few frames above the library's call.
const CALLER_FRAMES: usize = 12;
const SOURCE_BUDGET: usize = 4 << 20;
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
const MAX_TRACKED_ADDRESSES: usize = 200_000;

type WeightByAddress = FxHashMap<u64, i64>;
/// Each with a binary that it went into.
type WeightByFile = FxHashMap<String, (i64, Build)>;

#[derive(Default)]
pub struct Hot {
    total: i64,
    files: WeightByFile,
    /// The same for the files on the stacks of waits and other events. The longest waits are often harmless, so any
    /// weight counts.
    waiting_files: WeightByFile,
    /// Generated code, with its weight.
    generated: Vec<(i64, Code)>,
    /// By path and build: a module has a new row in each journal segment.
    modules: BTreeMap<(String, Option<String>), (Module, WeightByAddress)>,
}

/// Adds `weight` to the file of each frame at `location`.
fn credit(files: &mut WeightByFile, code: &CodeTables, location: u32, weight: i64) {
    let module = &code.modules[code.locations[location as usize].module as usize];
    for file in code.frames_at(location).iter().filter_map(|frame| frame.file.as_ref()) {
        let (sum, _) = files.entry(file.clone()).or_insert_with(|| (0, Build::of(module)));
        // A file counts once for each of its frames in a stack, so its sum can pass the run's.
        *sum = sum.saturating_add(weight);
    }
}

impl Hot {
    /// `code` has one segment's own ids, and `first_module` is where its modules begin in the run's table.
    pub fn add(&mut self, code: &CodeTables, first_module: u32, samples: impl Iterator<Item = Sample>) {
        let mut weights = vec![0; code.locations.len()];
        let mut by_stack = vec![0; code.stacks.len()];
        let mut of_other_events = vec![0; code.stacks.len()];
        for (sample, stack) in
            samples.filter_map(|sample| code.stacks.get(sample.stack as usize).map(|stack| (sample, stack)))
        {
            if sample.event == 0 {
                weights[stack.location as usize] += sample.weight;
                by_stack[stack.id as usize] += sample.weight;
            } else {
                of_other_events[stack.id as usize] += 1;
            }
        }
        for (stack, count) in (0..).zip(of_other_events).filter(|(_, count)| *count > 0) {
            self.add_callers(code, stack, count);
        }
        self.add_scripts(code, by_stack);
        self.add_generated(code, first_module, &weights);
        for (location, weight) in code.locations.iter().zip(weights).filter(|(_, weight)| *weight > 0) {
            self.total += weight;
            let module = &code.modules[location.module as usize];
            credit(&mut self.files, code, location.id, weight);
            if module.kind == module_kind::FILE {
                let key = (module.path.clone(), module.build_id.clone().or_else(|| module.stamp.clone()));
                let row = || (Module { id: module.id + first_module, ..module.clone() }, FxHashMap::default());
                let (_, addresses) = self.modules.entry(key).or_insert_with(row);
                if addresses.len() < MAX_TRACKED_ADDRESSES {
                    *addresses.entry(location.address).or_default() += weight;
                }
            }
        }
    }

    /// A script's time is mostly in what it calls, so its file counts wherever it is on the stack.
    fn add_scripts(&mut self, code: &CodeTables, mut by_stack: Vec<i64>) {
        let is_script = |module: &Module| matches!(module.kind.as_str(), module_kind::PYTHON | module_kind::JIT);
        for stack in code.stacks.iter().rev().filter(|_| code.modules.iter().any(is_script)) {
            let (weight, module) =
                (by_stack[stack.id as usize], &code.modules[code.locations[stack.location as usize].module as usize]);
            stack.parent.into_iter().for_each(|parent| by_stack[parent as usize] += weight);
            if is_script(module) {
                credit(&mut self.files, code, stack.location, weight);
            }
        }
    }

    fn add_generated(&mut self, code: &CodeTables, first_module: u32, weights: &[i64]) {
        let name = |module: u32| code.modules.get(module as usize).map(|module| &module.name);
        let sampled =
            code.locations.iter().zip(weights).filter(|(_, weight)| **weight > 0 && !code.generated.is_empty());
        let mut by_address = BTreeMap::<_, i64>::new();
        sampled.for_each(|(at, weight)| *by_address.entry((name(at.module), at.address)).or_default() += weight);
        for row in &code.generated {
            let within =
                (name(row.module), row.address)..(name(row.module), row.address.saturating_add(row.bytes.len() as u64));
            let weight = by_address.range(within).map(|(_, weight)| weight).sum();
            self.generated.push((weight, Code { module: row.module + first_module, ..row.clone() }));
        }
        self.generated.sort_by_key(|(weight, _)| -weight);
        self.generated.truncate(HOT_SHARE as usize);
    }

    pub fn add_waits(&mut self, code: &CodeTables, waits: impl Iterator<Item = Wait>) {
        let mut weights = vec![0; code.sites.len()];
        waits.for_each(|wait| weights.get_mut(wait.site as usize).into_iter().for_each(|sum| *sum += wait.duration_ns));
        for (site, weight) in code.sites.iter().zip(weights).filter(|(site, _)| site.call != Call::Preempted.name()) {
            self.add_callers(code, site.stack, weight);
        }
    }

    fn add_callers(&mut self, code: &CodeTables, stack: u32, weight: i64) {
        for stack in std::iter::successors(Some(stack), |&stack| code.stacks[stack as usize].parent).take(CALLER_FRAMES)
        {
            credit(&mut self.waiting_files, code, code.stacks[stack as usize].location, weight);
        }
    }

    fn is_hot(&self, weight: i64) -> bool {
        weight.saturating_mul(HOT_SHARE) >= self.total
    }

    pub fn sources(&self) -> Vec<Source> {
        let mut files: Vec<_> = self.files.iter().filter(|(_, (weight, _))| self.is_hot(*weight)).collect();
        files.sort_by_key(|(file, (weight, _))| (Reverse(*weight), *file));
        let is_new = |(file, _): &(&String, _)| files.iter().all(|(hot, _)| hot != file);
        let mut waiting: Vec<_> = self.waiting_files.iter().filter(is_new).collect();
        waiting.sort_by_key(|(file, (weight, _))| (Reverse(*weight), *file));
        files.extend(waiting);
        let mut room = SOURCE_BUDGET;
        let read = files
            .into_iter()
            .filter_map(|(file, (_, build))| Some(Source { file: file.clone(), text: build.read_source(file)? }));
        read.filter(|source| room.checked_sub(source.text.len()).map(|left| room = left).is_some()).collect()
    }

    pub fn code(&self, namer: &mut Namer) -> Vec<Code> {
        let mut code: Vec<Code> = self.generated.iter().map(|(_, row)| row.clone()).collect();
        for (module, addresses) in self.modules.values().filter(|(_, addresses)| self.is_hot(addresses.values().sum()))
        {
            let Some(binary) = namer.files().local_binary(module) else { continue };
            let mut functions: BTreeMap<(u64, u64), i64> = BTreeMap::new();
            for (range, weight) in
                addresses.iter().filter_map(|(address, weight)| Some((binary.function_around(*address)?, weight)))
            {
                *functions.entry((range.start, range.end.wrapping_sub(range.start))).or_default() += weight;
            }
            for ((address, size), _) in
                functions.into_iter().filter(|((_, size), weight)| self.is_hot(*weight) && *size <= MAX_FUNCTION_BYTES)
            {
                let bytes = binary.bytes_from(address).and_then(|bytes| bytes.slice(0, size));
                let flags = namer.flags_at(module, &binary, address);
                code.extend(bytes.map(|bytes| Code { module: module.id, address, bytes: bytes.to_vec(), flags }));
            }
        }
        code
    }
}
