//! Reads the functions, with their lines, of an ELF object that a JIT compiler has loaded.

use std::borrow::Cow;
use std::panic::catch_unwind;
use std::rc::Rc;

use fathom_core::generated::{Change, LineEntry, Method};
use gimli::{EndianSlice, LittleEndian};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, SymbolKind};

use crate::method_names;

/// Where the compiler has put a section.
#[derive(Clone, Copy, Debug)]
pub struct LoadedSection {
    pub file_offset: u64,
    pub address: u64,
}

/// A `Change::Load` for each function. `Change::UnloadObject(key)` unloads them again. Without `sections`, the section
/// headers have the addresses. An object that cannot be read gives nothing.
pub fn load(key: u64, elf: &[u8], sections: &[LoadedSection]) -> Vec<Change> {
    let read = || {
        let object = LoadedObject { elf: object::File::parse(elf).ok()?, sections };
        let mut methods: Vec<Method> = object.elf.symbols().filter_map(|symbol| object.method(&symbol, key)).collect();
        object.add_lines(&mut methods);
        Some(methods)
    };
    // The target wrote the bytes, and the DWARF parser can panic on bad ones.
    let methods = catch_unwind(read).ok().flatten().unwrap_or_default();
    methods.into_iter().map(Change::Load).collect()
}

struct LoadedObject<'a> {
    elf: object::File<'a>,
    sections: &'a [LoadedSection],
}

/// Whether a section is executable. It goes by the flag, as some compilers give the section no bytes.
fn is_code(section: &object::Section) -> bool {
    matches!(section.flags(), object::SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_EXECINSTR))
}

impl LoadedObject<'_> {
    fn method(&self, symbol: &object::Symbol, key: u64) -> Option<Method> {
        if symbol.kind() != SymbolKind::Text || symbol.size() == 0 {
            return None;
        }
        let start = self.symbol_address(symbol)?;
        let end = start.checked_add(symbol.size())?;
        Some(Method { object: key, ..method_names::method(start..end, symbol.name().ok()?) })
    }

    fn code_section_address(&self, section: &object::Section) -> u64 {
        let file_offset = section.file_range().map(|(offset, _)| offset);
        let loaded = self.sections.iter().find(|loaded| Some(loaded.file_offset) == file_offset && loaded.address != 0);
        loaded.map_or(section.address(), |loaded| loaded.address)
    }

    fn symbol_address(&self, symbol: &object::Symbol) -> Option<u64> {
        let section = self.elf.section_by_index(symbol.section_index()?).ok()?;
        // Debug sections refer to each other by offset, wherever they were put.
        let is_relative = self.elf.kind() == ObjectKind::Relocatable && is_code(&section);
        let base = if is_relative { self.code_section_address(&section) } else { 0 };
        Some(base.wrapping_add(symbol.address()))
    }

    /// A debug section with its relocations applied.
    fn relocated_section(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        let section = self.elf.section_by_name(name)?;
        let mut bytes = section.uncompressed_data().ok()?;
        for (offset, relocation) in section.relocations() {
            let (RelocationKind::Absolute, RelocationTarget::Symbol(index)) = (relocation.kind(), relocation.target())
            else {
                continue;
            };
            let symbol = self.elf.symbol_by_index(index).ok();
            let address = symbol.and_then(|symbol| self.symbol_address(&symbol)).unwrap_or(0);
            let value = address.wrapping_add_signed(relocation.addend()).to_le_bytes();
            let size = usize::from(relocation.size() / 8);
            bytes.to_mut().get_mut(offset as usize..)?.get_mut(..size)?.copy_from_slice(value.get(..size)?);
        }
        Some(bytes)
    }

    fn add_lines(&self, methods: &mut [Method]) -> Option<()> {
        let load_section = |id: gimli::SectionId| Ok::<_, ()>(self.relocated_section(id.name()).unwrap_or_default());
        let sections = gimli::DwarfSections::load(load_section).ok()?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        let lines = addr2line::Context::from_dwarf(dwarf).ok()?;
        for method in methods {
            for (address, _, location) in lines.find_location_range(method.range.start, method.range.end).ok()? {
                let file = match (location.file, &method.file) {
                    (Some(file), Some(own)) if file == &**own => Some(own.clone()),
                    (file, _) => file.map(Rc::from),
                };
                if method.file.is_none() {
                    method.file = file.clone();
                }
                let offset = address.saturating_sub(method.range.start) as u32;
                method.lines.push(LineEntry { offset, line: location.line, file });
            }
            method.lines.sort_by_key(|entry| entry.offset);
        }
        Some(())
    }
}
