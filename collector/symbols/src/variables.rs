//! A binary's global variables, which give locks and data addresses their names.

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};

use crate::{Binary, ModuleAddress, demangle};

/// The size of the largest variable that is taken for one lock. A larger one is a structure or array that may hold
/// several locks.
const MAX_LOCK_BYTES: u64 = 64;
/// The words that threads wait on within one aligned word count as one lock.
const LOCK_ALIGNMENT: u64 = 8;

#[derive(Default)]
pub struct Variables {
    /// In order of address.
    variables: Vec<Variable>,
    /// The functions of the Rust crate parking_lot, which waits on a word of the thread and not of the lock.
    parking_lot_functions: Vec<Range<ModuleAddress>>,
}

struct Variable {
    range: Range<ModuleAddress>,
    symbol: Box<str>,
}

impl Variables {
    pub fn of(binary: &Binary) -> Variables {
        let mut found = Variables::default();
        let Some(elf) = binary.elf() else { return found };
        for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| symbol.size() > 0) {
            let Ok(name) = symbol.name() else { continue };
            let range = ModuleAddress(symbol.address())..ModuleAddress(symbol.address().saturating_add(symbol.size()));
            match symbol.kind() {
                SymbolKind::Data => found.variables.push(Variable { range, symbol: name.into() }),
                SymbolKind::Text if name.contains("parking_lot") => found.parking_lot_functions.push(range),
                _ => {}
            }
        }
        found.variables.sort_by_key(|variable| variable.range.start);
        found
    }

    /// The name of the variable that holds `address`.
    pub fn name(&self, address: ModuleAddress) -> Option<String> {
        Some(self.find(address)?.name())
    }

    /// As `name`, with the offset into a variable that is large enough for several locks.
    pub fn lock_name(&self, address: ModuleAddress) -> Option<String> {
        let variable = self.find(address)?;
        let size = variable.range.end - variable.range.start;
        let offset = (address - variable.range.start) / LOCK_ALIGNMENT * LOCK_ALIGNMENT;
        if size > MAX_LOCK_BYTES && offset > 0 {
            Some(format!("{}+{offset:#x}", variable.name()))
        } else {
            Some(variable.name())
        }
    }

    /// The addresses of the variables that are as large as a pointer, in order.
    pub fn of_pointer_size(&self) -> impl Iterator<Item = ModuleAddress> {
        let ranges = self.variables.iter().map(|variable| &variable.range);
        ranges.filter(|range| range.end - range.start == size_of::<u64>() as u64).map(|range| range.start)
    }

    pub fn is_in_parking_lot(&self, code_address: ModuleAddress) -> bool {
        self.parking_lot_functions.iter().any(|function| function.contains(&code_address))
    }

    fn find(&self, address: ModuleAddress) -> Option<&Variable> {
        let index = self.variables.partition_point(|variable| variable.range.start <= address).checked_sub(1)?;
        let variable = &self.variables[index];
        variable.range.contains(&address).then_some(variable)
    }
}

impl Variable {
    fn name(&self) -> String {
        let name = demangle(&self.symbol).name;
        match name.rsplit_once('.') {
            // GCC numbers the static variables of functions.
            Some((plain, number)) if number.parse::<u32>().is_ok() => plain.to_owned(),
            _ => name,
        }
    }
}
