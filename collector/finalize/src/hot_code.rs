//! Picks the functions whose machine code a run keeps, and reads that code.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use fathom_schemas::stored::{Code, Location, Module, Outline, module_kind};
use fathom_store::CodeTables;
use fathom_symbols::{Binary, ModuleAddress, Symbolizer, processor_name};
use rustc_hash::FxHashMap;

use crate::weights::{HOT_SHARE, Weights, is_hot};

const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// The most code that is kept of functions that are hot only by what they call.
const CALLER_BYTES: u64 = 1 << 20;
/// The most distinct addresses whose weights are summed, in each module.
const MAX_TRACKED_ADDRESSES: usize = 200_000;
/// How many functions of generated code are kept. No more than this many can be hot.
const MAX_GENERATED_FUNCTIONS: usize = HOT_SHARE as usize;

#[derive(Default)]
pub struct HotCode {
    total_weight: i64,
    /// The code of JIT compilers, which the journal holds. The heaviest is first.
    generated: Vec<GeneratedFunction>,
    modules: BTreeMap<BuildKey, SampledModule>,
}

struct GeneratedFunction {
    weight: i64,
    code: Code,
}

/// Identifies a binary across journal segments, in each of which it has a new row.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BuildKey {
    path: String,
    build_id_or_stamp: Option<String>,
}

struct SampledModule {
    /// The module's row, with its id in the whole run's table.
    row: Module,
    weights: FxHashMap<ModuleAddress, Weight>,
}

#[derive(Clone, Copy, Default)]
struct Weight {
    own: i64,
    total: i64,
}

impl Weight {
    fn add(&mut self, more: Weight) {
        self.own = self.own.saturating_add(more.own);
        self.total = self.total.saturating_add(more.total);
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Function {
    start: ModuleAddress,
    size: u64,
}

impl HotCode {
    /// Adds the weights of one journal segment. `code` has that segment's own ids, and `first_module` is where its
    /// modules begin in the run's table.
    pub fn add_samples(&mut self, code: &CodeTables, weights: &Weights, first_module: u32) {
        if !code.generated.is_empty() {
            self.add_generated(code, weights, first_module);
        }
        for (location, own) in weights.sampled_locations(code) {
            self.total_weight += own;
            self.add_location(code, location, Weight { own, total: 0 }, first_module);
        }
        for (location, total) in weights.totals(code) {
            self.add_location(code, location, Weight { own: 0, total }, first_module);
        }
    }

    /// The generated code, and the functions on hot stacks of the binaries that are still on this machine.
    pub fn read(self, symbolizer: &mut Symbolizer) -> Vec<Code> {
        let total_weight = self.total_weight.max(1);
        let is_hot = |weight| is_hot(weight, total_weight);
        let mut functions = Vec::new();
        for module in self.modules.values() {
            if !is_hot(module.weights.values().fold(0, |sum: i64, weight| sum.saturating_add(weight.total))) {
                continue;
            }
            let Some(binary) = symbolizer.debug_files().local_binary(&module.row) else { continue };
            for (function, weight) in module.weights_by_function(&binary) {
                if is_hot(weight.total) && function.size <= MAX_FUNCTION_BYTES {
                    functions.push((function, weight, &module.row, binary.clone()));
                }
            }
        }
        functions.sort_by_key(|(_, weight, ..)| Reverse(weight.total));

        let mut rows: Vec<Code> = self.generated.into_iter().map(|function| function.code).collect();
        let mut caller_bytes_left = CALLER_BYTES;
        for (Function { start, size }, weight, module, binary) in functions {
            if !is_hot(weight.own) {
                let Some(left) = caller_bytes_left.checked_sub(size) else { continue };
                caller_bytes_left = left;
            }
            let Some(bytes) = binary.bytes_from(start).and_then(|bytes| bytes.slice(0, size)) else { continue };
            let processor = processor_name(&binary);
            let mut code =
                Code { module: module.id, address: start.0, bytes: bytes.to_vec(), processor, ..Code::default() };
            describe(&mut code, module, &binary, symbolizer);
            rows.push(code);
        }
        rows
    }

    fn add_location(&mut self, code: &CodeTables, location: &Location, weight: Weight, first_module: u32) {
        let module = &code.modules[location.module as usize];
        if module.kind != module_kind::FILE {
            return;
        }
        let build_id_or_stamp = module.build_id.clone().or_else(|| module.stamp.clone());
        let key = BuildKey { path: module.path.clone(), build_id_or_stamp };
        let sampled = self.modules.entry(key).or_insert_with(|| SampledModule {
            row: Module { id: module.id + first_module, ..module.clone() },
            weights: FxHashMap::default(),
        });
        let address = ModuleAddress(location.address);
        if sampled.weights.len() < MAX_TRACKED_ADDRESSES || sampled.weights.contains_key(&address) {
            sampled.weights.entry(address).or_default().add(weight);
        }
    }

    fn add_generated(&mut self, code: &CodeTables, weights: &Weights, first_module: u32) {
        // Code and samples are matched by their module's name, which several rows may share.
        let module_name = |module: u32| code.modules.get(module as usize).map(|module| &module.name);
        let mut by_place = BTreeMap::<_, i64>::new();
        for (location, weight) in weights.sampled_locations(code) {
            *by_place.entry((module_name(location.module), location.address)).or_default() += weight;
        }
        for row in &code.generated {
            let name = module_name(row.module);
            let end = row.address.saturating_add(row.bytes.len() as u64);
            let weight = by_place.range((name, row.address)..(name, end)).map(|(_, weight)| weight).sum();
            let code = Code { module: row.module + first_module, ..row.clone() };
            self.generated.push(GeneratedFunction { weight, code });
        }
        self.generated.sort_by_key(|function| Reverse(function.weight));
        self.generated.truncate(MAX_GENERATED_FUNCTIONS);
    }
}

/// Adds to a function's code what the debug information and symbols say about it. What they lack stays as it is.
fn describe(code: &mut Code, module: &Module, binary: &Arc<Binary>, symbolizer: &mut Symbolizer) {
    code.flags = symbolizer.compiler_flags_at(module, binary, ModuleAddress(code.address)).or(code.flags.take());
    code.outline = symbolizer.outline(module, binary, code).stored().or(code.outline.take());
}

/// Gives lines to the stored code that has none, from the debug files that can be found now.
pub fn with_new_lines(mut rows: Vec<Code>, modules: &[Module], symbolizer: &mut Symbolizer) -> Vec<Code> {
    for code in rows.iter_mut().filter(|code| Outline::of(code).spans.is_empty()) {
        if let Some(module) = modules.get(code.module as usize).filter(|module| module.kind == module_kind::FILE)
            && let Some(binary) = symbolizer.debug_files().binary_or_debug_file(module)
        {
            code.processor = code.processor.take().or_else(|| processor_name(&binary));
            describe(code, module, &binary, symbolizer);
        }
    }
    rows
}

impl SampledModule {
    fn weights_by_function(&self, binary: &Binary) -> BTreeMap<Function, Weight> {
        let mut functions = BTreeMap::<_, Weight>::new();
        for (&address, &weight) in &self.weights {
            if let Some(range) = binary.function_around(address) {
                functions
                    .entry(Function { start: range.start, size: range.end - range.start })
                    .or_default()
                    .add(weight);
            }
        }
        functions
    }
}
