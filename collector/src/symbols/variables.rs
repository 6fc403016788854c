//! A binary's global variables, which give locks and data their names.

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};

use super::demangle::demangle;
use crate::binary::Binary;

/// A larger variable is a structure or array that may hold several locks, so the offset into it is shown too.
const ONE_LOCK_BYTES: u64 = 64;

#[derive(Default)]
pub struct Variables {
    /// In order of address, with their symbols.
    all: Vec<(Range<u64>, Box<str>)>,
    /// The functions of Rust's parking_lot.
    parking: Vec<Range<u64>>,
}

impl Variables {
    pub fn of(binary: &Binary) -> Variables {
        let mut variables = Variables::default();
        let Some(elf) = binary.elf() else { return variables };
        for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| symbol.size() > 0) {
            let range = symbol.address()..symbol.address().saturating_add(symbol.size());
            match (symbol.kind(), symbol.name()) {
                (SymbolKind::Data, Ok(name)) => variables.all.push((range, name.into())),
                (SymbolKind::Text, Ok(name)) if name.contains("parking_lot") => variables.parking.push(range),
                _ => {}
            }
        }
        variables.all.sort_by_key(|(range, _)| range.start);
        variables
    }

    fn find(&self, address: u64) -> Option<(&Range<u64>, String)> {
        let (range, symbol) = self.all[..self.all.partition_point(|(range, _)| range.start <= address)].last()?;
        let name = demangle(symbol).name;
        // GCC numbers the statics of functions.
        let name = name.rsplit_once('.').filter(|(_, end)| end.parse::<u32>().is_ok()).map_or(&*name, |(name, _)| name);
        range.contains(&address).then(|| (range, name.to_owned()))
    }

    pub fn whole_name(&self, address: u64) -> Option<String> {
        self.find(address).map(|(_, name)| name)
    }

    /// Of a lock.
    pub fn name(&self, address: u64) -> Option<String> {
        self.find(address).map(|(range, name)| match (address - range.start) & !7 {
            offset if offset > 0 && range.end - range.start > ONE_LOCK_BYTES => format!("{name}+{offset:#x}"),
            _ => name,
        })
    }

    pub fn is_in_parking_lot(&self, code_address: u64) -> bool {
        self.parking.iter().any(|range| range.contains(&code_address))
    }
}
