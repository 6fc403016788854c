//! Recognises a binary that has CPython in it, whatever it is called.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::layout::Layout;
use crate::binary::Binary;

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
/// Before `Py_Version`, a version is known by a function that it was the first to export.
const FIRST_EXPORTS: [(&str, u8); 3] = [("PyIter_Send", 10), ("PyCMethod_New", 9), ("PyCode_NewWithPosOnlyArgs", 8)];
/// Two of Python's exports that are further apart may have a stripped host's code between them.
const MAX_GAP_BYTES: u64 = 128 << 10;

/// Addresses are as the binary's symbols count them.
#[derive(Debug)]
pub struct Build {
    pub runtime: u64,
    /// The error completes "Python's frames are missing, as".
    pub layout: Result<Layout, String>,
    evaluator: Vec<Range<u64>>,
    /// In order.
    own_code: Vec<Range<u64>>,
}

fn is_pythons(name: &str) -> bool {
    name.trim_start_matches('_').starts_with("Py")
}

impl Build {
    /// This looks at every binary of a run, so one without Python must cost little.
    pub fn of(binary: &Binary) -> Option<Build> {
        let elf = binary.elf()?;
        let section = elf.section_by_name(".PyRuntime").map(|section| section.address());
        let exported = elf.section_by_name(".dynstr").and_then(|names| names.data().ok());
        (section.is_some() || exported.is_some_and(|names| memchr::memmem::find(names, b"_PyRuntime\0").is_some()))
            .then_some(())?;

        let symbols = elf.dynamic_symbols().chain(elf.symbols()).filter(|symbol| symbol.is_definition());
        let symbols: Vec<_> = symbols.filter_map(|symbol| Some((symbol.name().ok()?, symbol))).collect();
        let address_of =
            |wanted: &str| symbols.iter().find(|(name, _)| *name == wanted).map(|(_, symbol)| symbol.address());
        // A program that only refers to the runtime may have a copy of the variable.
        let runtime = section.or_else(|| address_of(EVALUATOR).and(address_of("_PyRuntime")))?;
        let start = binary.bytes_from(runtime).unwrap_or_default();
        let stated = address_of("Py_Version")
            .and_then(|at| binary.bytes_from(at))
            .or_else(|| start.slice(8, 8).filter(|_| start.starts_with(b"xdebugpy")));
        let minor = match stated.as_deref() {
            Some([_, _, minor, 3, ..]) => Ok(*minor),
            Some(_) => Err("it is not a version of Python 3"),
            None => FIRST_EXPORTS
                .iter()
                .find(|(name, _)| address_of(name).is_some())
                .map(|(_, minor)| *minor)
                .ok_or("it is older than 3.8, or its version cannot be told"),
        };
        let range = |symbol: &object::Symbol| symbol.address()..symbol.address().saturating_add(symbol.size());
        let evaluator =
            symbols.iter().filter(|(name, _)| name.starts_with(EVALUATOR)).map(|(_, symbol)| range(symbol)).collect();

        // Python's global functions all have its prefix, and its static ones lie between them.
        let globals = symbols
            .iter()
            .filter(|(name, symbol)| symbol.kind() == SymbolKind::Text && (symbol.is_global() || is_pythons(name)));
        let mut globals: Vec<_> = globals.map(|(name, symbol)| (range(symbol), is_pythons(name))).collect();
        globals.sort_by_key(|(range, _)| range.start);
        let runs = globals
            .chunk_by(|(a, first), (b, second)| *first && *second && b.start.saturating_sub(a.end) < MAX_GAP_BYTES);
        let own_code = runs.filter(|run| run[0].1).map(|run| run[0].0.start..run[run.len() - 1].0.end).collect();
        Some(Build {
            runtime,
            layout: minor.map_err(str::to_owned).and_then(|minor| Layout::of(minor, &start)),
            evaluator,
            own_code,
        })
    }

    pub fn is_evaluator(&self, address: u64) -> bool {
        self.evaluator.iter().any(|range| range.contains(&address))
    }

    /// For a binary that has other code too.
    pub fn is_own(&self, address: u64) -> bool {
        self.own_code
            .get(self.own_code.partition_point(|range| range.end <= address))
            .is_some_and(|range| range.contains(&address))
    }
}
