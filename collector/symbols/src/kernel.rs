//! The running kernel's function names, from `/proc/kallsyms`.

use std::fs;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::lock;

/// The symbols as they were last read.
pub type KernelSymbolsCache = Mutex<Option<Arc<KernelSymbols>>>;

/// An address further than this past a symbol gets no name. The list has no sizes, and leaves some code out.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct KernelSymbols {
    /// In order of address.
    symbols: Vec<Symbol>,
    names: String,
    /// What `loaded_modules` returned when the list was read.
    loaded_modules: String,
}

struct Symbol {
    start: u64,
    /// A range of `names`. It is empty for what is no function, which serves to end the function before it.
    name: Range<u32>,
}

impl Symbol {
    fn is_function(&self) -> bool {
        !self.name.is_empty()
    }
}

impl KernelSymbols {
    /// The running kernel's symbols. Reading the list takes the kernel about a tenth of a second, so it is read again
    /// only when modules change.
    pub fn current(cache: &KernelSymbolsCache) -> Arc<KernelSymbols> {
        let loaded_modules = loaded_modules();
        let mut cached = lock(cache);
        if let Some(known) = &*cached
            && known.loaded_modules == loaded_modules
            && !known.symbols.is_empty()
        {
            return known.clone();
        }
        *cached = None;
        let list = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let symbols = Arc::new(KernelSymbols { loaded_modules, ..KernelSymbols::parse(&list) });
        *cached = Some(symbols.clone());
        symbols
    }

    fn parse(list: &str) -> KernelSymbols {
        let mut symbols = Vec::new();
        let mut names = String::new();
        for line in list.lines() {
            let mut words = line.split_ascii_whitespace();
            let (Some(address), Some(kind), Some(name)) = (words.next(), words.next(), words.next()) else { continue };
            // Addresses are 0 for a reader who may not see them.
            let Ok(start @ 1..) = u64::from_str_radix(address, 16) else { continue };
            let name_start = names.len() as u32;
            // `_etext` marks the end of the code, and `__pfx_` the padding before a function.
            if matches!(kind, "t" | "T" | "w" | "W") && name != "_etext" && !name.starts_with("__pfx_") {
                names.push_str(name);
            }
            symbols.push(Symbol { start, name: name_start..names.len() as u32 });
        }
        // Of the symbols at one address the last is used: the list has section markers first, and functions sort last.
        symbols.sort_by_key(|symbol| (symbol.start, symbol.is_function()));
        KernelSymbols { symbols, names, loaded_modules: String::new() }
    }

    pub fn first_function(&self) -> Option<u64> {
        Some(self.symbols.iter().find(|symbol| symbol.is_function())?.start)
    }

    pub fn find(&self, address: u64) -> Option<&str> {
        let index = self.symbols.partition_point(|symbol| symbol.start <= address).checked_sub(1)?;
        let symbol = &self.symbols[index];
        if !symbol.is_function() || address - symbol.start >= MAX_FUNCTION_BYTES {
            return None;
        }
        Some(&self.names[symbol.name.start as usize..symbol.name.end as usize])
    }
}

/// The name and address of each kernel module, in one string. The other columns change while a module stays loaded.
fn loaded_modules() -> String {
    const ADDRESS_COLUMN: usize = 5;
    let mut summary = String::new();
    for line in fs::read_to_string("/proc/modules").unwrap_or_default().lines() {
        summary.extend(line.split(' ').next());
        summary.extend(line.split(' ').nth(ADDRESS_COLUMN));
    }
    summary
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_inside_functions_get_names() {
        let symbols = KernelSymbols::parse("1000 T read\n2000 D table\n900000 t probe\t[driver]\n0000 T hidden\n");
        let found = [0x10, 0x1fff, 0x2008, 0x90_0010, 0xa0_0000].map(|address| symbols.find(address));
        assert_eq!(found, [None, Some("read"), None, Some("probe"), None]);
    }
}
