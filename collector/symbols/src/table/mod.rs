//! A binary's function symbols, for lookup by address.

mod builder;
mod mini_debug_info;

use std::ops::Range;

pub(crate) use builder::SymbolTableBuilder;

use crate::{Binary, ModuleAddress};

/// A small symbol may lie inside a larger one, so a lookup tries this many that begin before the address.
const MAX_NESTED_SYMBOLS: usize = 4;

#[derive(Default)]
pub struct SymbolTable {
    /// In order of address, one for each.
    symbols: Vec<Symbol>,
    /// All names, copied out so that they outlive changes to the file.
    names: String,
    source_files: Vec<String>,
}

struct Symbol {
    start: ModuleAddress,
    size: u64,
    /// A range of `names`.
    name: Range<usize>,
    /// An index into `source_files`, for a symbol that is local to one.
    source_file: Option<u32>,
}

impl SymbolTable {
    /// The symbols that `binary` itself has, without those of a debug file.
    pub fn of(binary: &Binary) -> SymbolTable {
        SymbolTableBuilder::read(binary, binary).finish()
    }

    /// The name of the symbol that covers `address`. One that merely comes before it does not count.
    pub fn find(&self, address: ModuleAddress) -> Option<&str> {
        Some(self.name_of(self.covering(address)?))
    }

    /// The name of the symbol that begins at `address`.
    pub(crate) fn starting_at(&self, address: ModuleAddress) -> Option<&str> {
        self.covering(address).filter(|symbol| symbol.start == address).map(|symbol| self.name_of(symbol))
    }

    /// The source file that the symbol at `address` is local to. Empty for a global symbol.
    pub(crate) fn file_of(&self, address: ModuleAddress) -> Option<&str> {
        match self.covering(address)?.source_file {
            Some(index) => Some(&self.source_files[index as usize]),
            None => Some(""),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.symbols.len()
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        (self.symbols.capacity() * size_of::<Symbol>() + self.names.capacity()) as u64
    }

    fn covering(&self, address: ModuleAddress) -> Option<&Symbol> {
        let before = &self.symbols[..self.symbols.partition_point(|symbol| symbol.start <= address)];
        before.iter().rev().take(MAX_NESTED_SYMBOLS).find(|symbol| address - symbol.start < symbol.size)
    }

    fn name_of(&self, symbol: &Symbol) -> &str {
        &self.names[symbol.name.clone()]
    }
}
