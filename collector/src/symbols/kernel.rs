//! The running kernel's function names, from `/proc/kallsyms`.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use crate::cache::{Cache, lock};

/// The list has no sizes. An address further than this past a symbol belongs to code that it does not list.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct KernelSymbols {
    /// An empty name marks data, which ends the function before it.
    starts: Vec<(u64, Range<u32>)>,
    names: String,
    /// The loaded modules and their addresses when the list was read.
    modules: String,
}

fn loaded_modules() -> String {
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().flat_map(|line| line.split(' ').step_by(5)).collect()
}

impl KernelSymbols {
    /// Reading the list takes the kernel about a tenth of a second, so it is read again only when modules change.
    pub fn current(cache: &Cache) -> Arc<KernelSymbols> {
        let modules = loaded_modules();
        let mut cached = lock(&cache.kernel);
        let read = || {
            Arc::new(Self {
                modules: modules.clone(),
                ..Self::parse(&fs::read_to_string("/proc/kallsyms").unwrap_or_default())
            })
        };
        let symbols =
            cached.take().filter(|known| known.modules == modules && !known.starts.is_empty()).unwrap_or_else(read);
        cached.insert(symbols).clone()
    }

    fn parse(list: &str) -> KernelSymbols {
        let mut symbols = KernelSymbols::default();
        for line in list.lines() {
            let mut words = line.split_ascii_whitespace();
            let address = words.next().and_then(|address| u64::from_str_radix(address, 16).ok());
            // Addresses are 0 for a reader who may not see them.
            if let (Some(address @ 1..), Some(kind), Some(name)) = (address, words.next(), words.next()) {
                let start = symbols.names.len() as u32;
                if matches!(kind, "t" | "T" | "w" | "W") && name != "_etext" && !name.starts_with("__pfx_") {
                    symbols.names.push_str(name);
                }
                symbols.starts.push((address, start..symbols.names.len() as u32));
            }
        }
        // Of symbols at one address the last wins: section markers come first, and a name beats none.
        symbols.starts.sort_by_key(|(address, name)| (*address, !name.is_empty()));
        symbols
    }

    pub fn first_function(&self) -> Option<u64> {
        self.starts.iter().find(|(_, name)| !name.is_empty()).map(|(start, _)| *start)
    }

    pub fn find(&self, address: u64) -> Option<&str> {
        let (start, name) = &self.starts[self.starts.partition_point(|(start, _)| *start <= address).checked_sub(1)?];
        (address - start < MAX_FUNCTION_BYTES && !name.is_empty())
            .then(|| &self.names[name.start as usize..name.end as usize])
    }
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
