//! Picks the functions whose machine code a run keeps, and reads that code.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fathom_schemas::stored::{Code, Module, module_kind};
use fathom_store::CodeTables;
use fathom_symbols::{Binary, ModuleAddress, Symbolizer};
use rustc_hash::FxHashMap;

use crate::weights::{HOT_SHARE, Weights, is_hot};

const MAX_FUNCTION_BYTES: u64 = 64 << 10;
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
    weights: FxHashMap<ModuleAddress, i64>,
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
        for (location, weight) in weights.sampled_locations(code) {
            self.total_weight += weight;
            let module = &code.modules[location.module as usize];
            if module.kind != module_kind::FILE {
                continue;
            }
            let build_id_or_stamp = module.build_id.clone().or_else(|| module.stamp.clone());
            let key = BuildKey { path: module.path.clone(), build_id_or_stamp };
            let sampled = self.modules.entry(key).or_insert_with(|| SampledModule {
                row: Module { id: module.id + first_module, ..module.clone() },
                weights: FxHashMap::default(),
            });
            if sampled.weights.len() < MAX_TRACKED_ADDRESSES {
                *sampled.weights.entry(ModuleAddress(location.address)).or_default() += weight;
            }
        }
    }

    /// The generated code, and the hot functions of the binaries that are still on this machine.
    pub fn read(self, symbolizer: &mut Symbolizer) -> Vec<Code> {
        let mut rows: Vec<Code> = self.generated.into_iter().map(|function| function.code).collect();
        for module in self.modules.values() {
            if !is_hot(module.weights.values().sum(), self.total_weight) {
                continue;
            }
            let Some(binary) = symbolizer.debug_files().local_binary(&module.row) else { continue };
            for (Function { start, size }, weight) in module.weights_by_function(&binary) {
                if !is_hot(weight, self.total_weight) || size > MAX_FUNCTION_BYTES {
                    continue;
                }
                let Some(bytes) = binary.bytes_from(start).and_then(|bytes| bytes.slice(0, size)) else { continue };
                let flags = symbolizer.compiler_flags_at(&module.row, &binary, start);
                rows.push(Code { module: module.row.id, address: start.0, bytes: bytes.to_vec(), flags });
            }
        }
        rows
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

impl SampledModule {
    fn weights_by_function(&self, binary: &Binary) -> BTreeMap<Function, i64> {
        let mut functions = BTreeMap::new();
        for (&address, weight) in &self.weights {
            if let Some(range) = binary.function_around(address) {
                *functions.entry(Function { start: range.start, size: range.end - range.start }).or_default() += weight;
            }
        }
        functions
    }
}
