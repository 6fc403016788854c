//! The functions of an ELF object that a JIT compiler has loaded, with their lines.

use std::borrow::Cow;
use std::panic::catch_unwind;
use std::rc::Rc;

use gimli::{EndianSlice, LittleEndian};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, SymbolKind};

use super::{Change, Method, names};

struct Loaded<'a> {
    elf: object::File<'a>,
    /// Pairs of a section's offset in the file and its address. Without any, the section headers have the addresses.
    places: &'a [(u64, u64)],
}

/// By its flag, as some compilers give the section no bytes.
fn is_code(section: &object::Section) -> bool {
    matches!(section.flags(), object::SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_EXECINSTR))
}

impl Loaded<'_> {
    fn address_of(&self, section: &object::Section) -> u64 {
        let offset = section.file_range().map(|(offset, _)| offset).filter(|_| is_code(section));
        self.places
            .iter()
            .find(|(at, address)| Some(*at) == offset && *address != 0)
            .map_or(section.address(), |(_, address)| *address)
    }

    fn symbol_address(&self, symbol: &object::Symbol) -> Option<u64> {
        let section = self.elf.section_by_index(symbol.section_index()?).ok()?;

        // Debug sections refer to each other by offset, wherever they were put.
        let base =
            if self.elf.kind() == ObjectKind::Relocatable && is_code(&section) { self.address_of(&section) } else { 0 };
        Some(base.wrapping_add(symbol.address()))
    }

    /// A debug section with its relocations applied.
    fn relocated(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        let section = self.elf.section_by_name(name)?;
        let mut bytes = section.uncompressed_data().ok()?;
        for (offset, relocation) in section.relocations().filter(|(_, found)| found.kind() == RelocationKind::Absolute)
        {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let value =
                self.elf.symbol_by_index(index).ok().and_then(|symbol| self.symbol_address(&symbol)).unwrap_or(0);
            let (value, size) =
                (value.wrapping_add_signed(relocation.addend()).to_le_bytes(), usize::from(relocation.size() / 8));
            bytes.to_mut().get_mut(offset as usize..)?.get_mut(..size)?.copy_from_slice(value.get(..size)?);
        }
        Some(bytes)
    }

    fn add_lines(&self, methods: &mut [Method]) -> Option<()> {
        let sections =
            gimli::DwarfSections::load(|id| Ok::<_, ()>(self.relocated(id.name()).unwrap_or_default())).ok()?;
        let context =
            addr2line::Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian))).ok()?;
        for method in methods {
            for (address, _, place) in context.find_location_range(method.range.start, method.range.end).ok()? {
                let file = place
                    .file
                    .map(|file| method.file.clone().filter(|known| **known == *file).unwrap_or_else(|| Rc::from(file)));
                method.file = method.file.take().or_else(|| file.clone());
                method.lines.push((address.saturating_sub(method.range.start) as u32, place.line, file));
            }
            method.lines.sort_by_key(|(offset, ..)| *offset);
        }
        Some(())
    }
}

/// A load for each function. `key` is what ends them again. An object that cannot be read gives none.
pub fn loads(key: u64, elf: &[u8], places: &[(u64, u64)]) -> Vec<Change> {
    let parse = || {
        let loaded = Loaded { elf: object::File::parse(elf).ok()?, places };
        let method = |symbol: object::Symbol| {
            let address =
                loaded.symbol_address(&symbol).filter(|_| symbol.kind() == SymbolKind::Text && symbol.size() > 0)?;
            Some(Method {
                object: key,
                ..names::of_symbol(address..address.checked_add(symbol.size())?, symbol.name().ok()?)
            })
        };
        let mut methods: Vec<Method> = loaded.elf.symbols().filter_map(method).collect();
        loaded.add_lines(&mut methods);
        Some(methods)
    };
    catch_unwind(parse).ok().flatten().into_iter().flatten().map(Change::Load).collect()
}
