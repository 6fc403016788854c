//! Go's own table of functions (`pclntab`, Go 1.18 and later). Go needs it at run time, so stripping leaves it in.
//!
//! The layouts are those of `pcHeader`, `_func` and `moduledata` in Go's `runtime` package.

mod inlining;

use std::ffi::CStr;
use std::ops::Range;

use fathom_unwind::{Processor, UnwindRule, aarch64};
use object::{Object, ObjectSection};

use crate::{Binary, Bytes, ModuleAddress};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const WORD_BYTES: usize = 8;
/// An entry of the list of functions has two 32-bit offsets: of a function's code, and of its `_func`. One more of code
/// ends the list.
const ENTRY_BYTES: usize = 8;

/// Byte offsets in `pcHeader`.
mod header {
    pub const INSTRUCTION_ALIGNMENT: usize = 6;
    pub const POINTER_SIZE: usize = 7;
    pub const FUNCTION_COUNT: usize = 8;
    pub const TEXT_START: usize = 24;
    pub const NAMES: usize = 32;
    pub const UNITS: usize = 40;
    pub const FILES: usize = 48;
    pub const PC_VALUES: usize = 56;
    pub const FUNCTIONS: usize = 64;
}

/// Byte offsets in `_func`.
mod func {
    pub const NAME: usize = 4;
    pub const PC_TO_FRAME_SIZE: usize = 16;
    pub const PC_TO_FILE: usize = 20;
    pub const PC_TO_LINE: usize = 24;
    pub const UNIT: usize = 32;
    pub const FLAGS_1_18: usize = 37;
    pub const FLAGS_1_20: usize = 41;
}

/// The byte offset of the start of text in `moduledata`.
const MODULE_TEXT_START: usize = 22 * WORD_BYTES;

/// `FuncFlagTopFrame`.
const FLAG_IS_ROOT: u8 = 1;
/// `FuncFlagSPWrite`.
const FLAG_SWITCHES_STACK: u8 = 2;

#[derive(Debug)]
pub struct GoTable {
    bytes: Bytes,
    processor: Processor,
    /// The tables of values count code in units of this many bytes.
    code_unit: u64,
    text_start: ModuleAddress,
    function_count: usize,
    // Where each sub-table begins in `bytes`.
    names_at: usize,
    units_at: usize,
    files_at: usize,
    pc_values_at: usize,
    functions_at: usize,
    /// Where `_func` has its flags in this version of Go.
    flags_field: usize,
    /// What the offsets of functions' `funcdata` count from. None if that was not found.
    function_data: Option<Bytes>,
}

pub struct GoFunction<'a> {
    table: &'a GoTable,
    /// Where its `_func` is in the table's bytes.
    record_at: usize,
    pub range: Range<ModuleAddress>,
}

impl GoTable {
    pub fn of(binary: &Binary) -> Option<GoTable> {
        let elf = binary.elf()?;
        let address = table_address(&elf)?;
        let bytes = binary.bytes_from(address)?;
        if usize::from(*bytes.get(header::POINTER_SIZE)?) != WORD_BYTES {
            return None;
        }
        let flags_field = match u32_at(&bytes, 0)? {
            MAGIC_1_18 => func::FLAGS_1_18,
            MAGIC_1_20 => func::FLAGS_1_20,
            _ => return None,
        };
        let text_start = match u64_at(&bytes, header::TEXT_START)? {
            0 => text_start_from_module(&elf, address)?,
            start => start,
        };
        let bounded_field = |field| Some(u64_at(&bytes, field)? as usize).filter(|&value| value <= bytes.len());
        Some(GoTable {
            processor: binary.processor,
            code_unit: (*bytes.get(header::INSTRUCTION_ALIGNMENT)?).into(),
            text_start: ModuleAddress(text_start),
            function_count: bounded_field(header::FUNCTION_COUNT)?,
            names_at: bounded_field(header::NAMES)?,
            units_at: bounded_field(header::UNITS)?,
            files_at: bounded_field(header::FILES)?,
            pc_values_at: bounded_field(header::PC_VALUES)?,
            functions_at: bounded_field(header::FUNCTIONS)?,
            flags_field,
            function_data: inlining::function_data(binary, &elf, address, flags_field),
            bytes,
        })
    }

    pub fn function(&self, address: ModuleAddress) -> Option<GoFunction<'_>> {
        let entries = self.bytes[self.functions_at..].as_chunks::<ENTRY_BYTES>().0.get(..self.function_count)?;
        let index = entries.partition_point(|entry| self.start_of(entry) <= address).checked_sub(1)?;
        self.function_at_index(index).filter(|function| function.range.contains(&address))
    }

    /// The functions that have any of these names, in order of address. It goes through all functions.
    pub fn functions_named<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = GoFunction<'a>> {
        let has_name = |function: &GoFunction| {
            let name = function.field(func::NAME).and_then(|offset| self.bytes.get(self.names_at + offset..));
            let is_name = |wanted: &&str| {
                name.and_then(|name| name.strip_prefix(wanted.as_bytes())).is_some_and(|rest| rest.first() == Some(&0))
            };
            names.iter().any(is_name)
        };
        (0..self.function_count).map_while(|index| self.function_at_index(index)).filter(has_name)
    }

    fn function_at_index(&self, index: usize) -> Option<GoFunction<'_>> {
        let entry = self.bytes.get(self.functions_at + ENTRY_BYTES * index..)?;
        let range = self.start_of(entry)..self.start_of(entry.get(ENTRY_BYTES..)?);
        let record_at = self.functions_at + u32_at(entry, size_of::<u32>())? as usize;
        Some(GoFunction { table: self, record_at, range })
    }

    fn start_of(&self, entry: &[u8]) -> ModuleAddress {
        self.text_start + u32_at(entry, 0).unwrap_or(0).into()
    }

    pub fn unwind_rule(&self, address: ModuleAddress) -> Option<UnwindRule> {
        let function = self.function(address)?;
        let flags = *self.bytes.get(function.record_at + self.flags_field)?;
        if flags & FLAG_IS_ROOT != 0 {
            return Some(UnwindRule::Root);
        }
        if flags & FLAG_SWITCHES_STACK != 0 {
            // The scheduler's stack begins anew at these, and the goroutine that entered them may have moved on.
            let enters_scheduler = matches!(function.name().as_deref(), Some("runtime.mcall" | "runtime.morestack"));
            return Some(if enters_scheduler { UnwindRule::Root } else { UnwindRule::SwitchesStack });
        }
        let frame_bytes = function.value_at(func::PC_TO_FRAME_SIZE, address)?.try_into().ok()?;
        let is_injected = || matches!(function.name().as_deref(), Some("runtime.asyncPreempt" | "runtime.sigpanic"));
        if self.processor == Processor::Aarch64 && is_injected() {
            return Some(aarch64::injected_call_rule(frame_bytes));
        }
        Some(UnwindRule::FixedFrame { frame_bytes })
    }

    fn string_at(&self, offset: usize) -> Option<String> {
        let string = CStr::from_bytes_until_nul(self.bytes.get(offset..)?).ok()?;
        Some(string.to_string_lossy().into_owned())
    }
}

impl GoFunction<'_> {
    pub fn name(&self) -> Option<String> {
        self.table.string_at(self.table.names_at + self.field(func::NAME)?)
    }

    pub fn file(&self, address: ModuleAddress) -> Option<String> {
        let index_in_unit = usize::try_from(self.value_at(func::PC_TO_FILE, address)?).ok()?;
        let index = self.field(func::UNIT)? + index_in_unit;
        let name_offset = u32_at(&self.table.bytes, self.table.units_at + size_of::<u32>() * index)?;
        self.table.string_at(self.table.files_at + name_offset as usize)
    }

    pub fn line(&self, address: ModuleAddress) -> Option<u32> {
        self.value_at(func::PC_TO_LINE, address)?.try_into().ok()
    }

    fn field(&self, field: usize) -> Option<usize> {
        u32_at(&self.table.bytes, self.record_at + field).map(|value| value as usize)
    }

    /// Looks `address` up in the PC-value table that `field` points to. That is a list of pairs: a change of the value,
    /// and for how much code the new value holds.
    fn value_at(&self, field: usize, address: ModuleAddress) -> Option<i32> {
        let offset = self.field(field).filter(|&offset| offset != 0)?;
        let mut list = self.table.bytes.get(self.table.pc_values_at + offset..)?;
        let mut value = -1i32;
        let mut holds_until = self.range.start.0;
        while holds_until <= address.0 {
            let change = read_varint(&mut list)?;
            // A change of 0 ends the list, except in its first pair.
            if change == 0 && holds_until != self.range.start.0 {
                return None;
            }
            value = value.wrapping_add(decode_zigzag(change));
            holds_until = holds_until.checked_add(u64::from(read_varint(&mut list)?) * self.table.code_unit)?;
        }
        Some(value)
    }
}

fn table_address(elf: &object::File) -> Option<ModuleAddress> {
    let own_section = elf.section_by_name(".gopclntab").or_else(|| elf.section_by_name(".data.rel.ro.gopclntab"));
    if let Some(section) = own_section {
        return Some(ModuleAddress(section.address()));
    }
    // An external linker merges the table into other data, which is searched only in a Go program.
    elf.section_by_name(".go.buildinfo")?;
    let section = elf.section_by_name(".data.rel.ro")?;
    // The magic number, two bytes of padding, the instruction alignment and the pointer size.
    let is_header = |word: &[u8]| matches!(word, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8]);
    let index = section.data().ok()?.chunks(WORD_BYTES).position(is_header)?;
    Some(ModuleAddress(section.address()) + (WORD_BYTES * index) as u64)
}

/// Reads the start of text from `moduledata`, as newer Go and position-independent programs leave the header's empty.
fn text_start_from_module(elf: &object::File, table_address: ModuleAddress) -> Option<u64> {
    let in_module = module_data(elf, table_address).and_then(|module| u64_at(module, MODULE_TEXT_START));
    in_module.or_else(|| Some(elf.section_by_name(".text")?.address()))
}

/// The bytes from the start of `moduledata` on. That can be found because it begins with the table's address.
fn module_data<'a>(elf: &object::File<'a>, table_address: ModuleAddress) -> Option<&'a [u8]> {
    let text = elf.section_by_name(".text")?;
    let search_section = |name| {
        let data = elf.section_by_name(name)?.data().ok()?;
        let index = data.chunks(WORD_BYTES).position(|word| word == table_address.0.to_le_bytes())?;
        let module = &data[WORD_BYTES * index..];
        (u64_at(module, MODULE_TEXT_START)?.wrapping_sub(text.address()) < text.size()).then_some(module)
    };
    search_section(".go.module").or_else(|| search_section(".noptrdata"))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn read_varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            break;
        }
    }
    Some(value)
}

fn decode_zigzag(encoded: u32) -> i32 {
    (encoded >> 1) as i32 ^ -((encoded & 1) as i32)
}
