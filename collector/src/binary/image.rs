//! The last resort for a file that is gone, such as a library that an upgrade has replaced: what is loaded of it.
//!
//! That has no sections, but it has the build id, the unwind tables and the exported symbols.

use std::mem::offset_of;

use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{Dyn, GnuHashTable, HashTable, ProgramHeader, Sym};
use object::{Endianness, StringTable};

use super::{Binary, Identity, MappedFile};
use crate::{procfs, sys};

const MAX_IMAGE_BYTES: u64 = 512 << 20;
const ELF_64: &[u8] = b"\x7fELF\x02";

type Header = FileHeader64<Endianness>;

pub fn from_memory(code: &MappedFile, tid: u32) -> Option<Binary> {
    let all = procfs::mappings(tid)?;
    let is_wanted = |found: &MappedFile| {
        (found.start..found.end).contains(&code.start)
            && found.plain_path() == code.plain_path()
            && (matches!(code.identity, Identity::BuildId(_)) || found.identity == code.identity)
    };
    let inode = &all.iter().map(|(_, found)| found).find(|found| is_wanted(found))?.identity;
    let parts: Vec<&MappedFile> = all.iter().map(|(_, part)| part).filter(|part| part.identity == *inode).collect();
    let size =
        parts.iter().map(|part| part.offset + (part.end - part.start)).max().filter(|&size| size <= MAX_IMAGE_BYTES)?;
    // To read a large mapping of shared memory would fill it with pages, so its kind is checked first.
    let first = parts.iter().find(|part| part.offset == 0)?;
    (sys::memory::bytes(tid, first.start, ELF_64.len()) == ELF_64).then_some(())?;
    let mut image = vec![0; size as usize];
    // Where two mappings share a page of the file, the lower one has not been written to.
    for part in parts.iter().rev() {
        sys::memory::read(tid, part.start, &mut image[part.offset as usize..][..(part.end - part.start) as usize]);
    }
    image[offset_of!(Header, e_shoff)..][..8].fill(0);
    image[offset_of!(Header, e_shnum)..][..4].fill(0);
    let mut binary = Binary::parse(image.into()).ok()?;
    binary.slide = parts.first()?.start.wrapping_sub(binary.address_of(0)?);
    match &code.identity {
        Identity::BuildId(id) if binary.build_id.as_ref() != Some(id) => None,
        _ => Some(binary),
    }
}

/// Calls `each` with the address, size and name of every exported function, found without section headers.
pub fn dynamic_symbols(binary: &Binary, mut each: impl FnMut(u64, u64, &[u8])) -> Option<()> {
    let object::File::Elf64(file) = binary.elf()? else { return None };
    let endian = file.endian();
    let entries = file.elf_program_headers().iter().find_map(|header| header.dynamic(endian, file.data()).ok()?)?;
    let value = |tag| entries.iter().find(|entry| entry.d_tag(endian) == tag).map(|entry| entry.d_val(endian));
    // glibc's loader adds the load address to these entries; musl's does not.
    let table =
        |tag| value(tag).and_then(|address| binary.bytes_from(address.checked_sub(binary.slide).unwrap_or(address)));
    let gnu_count =
        || GnuHashTable::<Header>::parse(endian, &table(elf::DT_GNU_HASH)?).ok()?.symbol_table_length(endian);
    let old_count = || Some(HashTable::<Header>::parse(endian, &table(elf::DT_HASH)?).ok()?.symbol_table_length());
    let (symbols, strings) = (table(elf::DT_SYMTAB)?, table(elf::DT_STRTAB)?);
    let (symbols, _) =
        object::slice_from_bytes::<Sym64<Endianness>>(&symbols, gnu_count().or_else(old_count)? as usize).ok()?;
    let strings = StringTable::new(&*strings, 0, strings.len() as u64);
    for symbol in symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(endian)) {
        each(symbol.st_value(endian), symbol.st_size(endian), symbol.name(endian, strings).ok()?);
    }
    Some(())
}
