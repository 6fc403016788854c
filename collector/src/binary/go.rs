//! Go's own table of functions (`pclntab`, Go 1.18 and later). The runtime needs it, so stripping leaves it in.

use std::ops::Range;

use object::{Object, ObjectSection};

use super::Binary;
use crate::sys::bytes::Bytes;
use crate::unwind::Step;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const IS_ROOT: u8 = 1;
const SWITCHES_STACK: u8 = 2;

#[derive(Debug)]
pub struct Table {
    bytes: Bytes,
    text_start: u64,
    function_count: usize,
    /// Offsets of the sub-tables.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
    /// Where a function's record has its flags; Go 1.20 put a field before them.
    flags_at: usize,
}

pub struct Function<'a> {
    table: &'a Table,
    record: usize,
    pub range: Range<u64>,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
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

impl Table {
    pub fn of(binary: &Binary) -> Option<Table> {
        let elf = binary.elf()?;
        let named = [".gopclntab", ".data.rel.ro.gopclntab"].iter().find_map(|name| elf.section_by_name(name));
        let address = named.map(|section| section.address()).or_else(|| {
            // An outside linker merges the table into other data.
            elf.section_by_name(".go.buildinfo")?;
            let section = elf.section_by_name(".data.rel.ro")?;
            let is_header = |start: &[u8]| matches!(start, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8]);
            Some(section.address() + 8 * section.data().ok()?.chunks(8).position(is_header)? as u64)
        })?;
        let bytes = binary.bytes_from(address)?;
        let flags_at = match (u32_at(&bytes, 0)?, bytes.get(7)?) {
            (MAGIC_1_18, 8) => 37,
            (MAGIC_1_20, 8) => 41,
            _ => return None,
        };
        let word = |index: usize| u64_at(&bytes, 8 + 8 * index);
        let offset = |index| word(index).map(|offset| offset as usize).filter(|&offset| offset <= bytes.len());
        let text_start = Some(word(2)?).filter(|&start| start != 0).or_else(|| text_start(&elf, address))?;
        Some(Table {
            text_start,
            function_count: offset(0)?,
            names: offset(3)?,
            units: offset(4)?,
            files: offset(5)?,
            values: offset(6)?,
            functions: offset(7)?,
            flags_at,
            bytes,
        })
    }

    pub fn function(&self, address: u64) -> Option<Function<'_>> {
        // Pairs of start and record, with one more start at the end.
        let (pairs, _) = self.bytes[self.functions..].as_chunks::<8>();
        let start = |pair: &[u8]| self.text_start.wrapping_add(u32_at(pair, 0).unwrap_or(0).into());
        let index = pairs.get(..self.function_count)?.partition_point(|pair| start(pair) <= address).checked_sub(1)?;
        let range = start(&pairs[index])..start(self.bytes.get(self.functions + 8 * (index + 1)..)?);
        let record = self.functions + u32_at(&pairs[index], 4)? as usize;
        range.contains(&address).then_some(Function { table: self, record, range })
    }

    pub fn step(&self, address: u64) -> Option<Step> {
        let function = self.function(address)?;
        let flags = *self.bytes.get(function.record + self.flags_at)?;
        // The scheduler's stack begins anew at these, and the goroutine that entered them may have moved on.
        let is_scheduler_entry = || matches!(function.name().as_deref(), Some("runtime.mcall" | "runtime.morestack"));
        if flags & IS_ROOT != 0 || (flags & SWITCHES_STACK != 0 && is_scheduler_entry()) {
            Some(Step::Root)
        } else if flags & SWITCHES_STACK != 0 {
            Some(Step::SwitchesStack)
        } else {
            Some(Step::Fixed { frame_bytes: function.value(16, address)?.try_into().ok()? })
        }
    }

    fn string(&self, offset: usize) -> Option<String> {
        Some(std::ffi::CStr::from_bytes_until_nul(self.bytes.get(offset..)?).ok()?.to_string_lossy().into_owned())
    }
}

/// Newer Go and position-independent programs leave the header's start of text empty. The runtime's module
/// record has it: that begins with the table's address, and its 23rd word is the start of text.
fn text_start(elf: &object::File, table_address: u64) -> Option<u64> {
    let text = elf.section_by_name(".text")?;
    let from_module = [".go.module", ".noptrdata"].iter().find_map(|name| {
        let data = elf.section_by_name(name)?.data().ok()?;
        let record = data.chunks(8).position(|word| word == table_address.to_le_bytes())?;
        u64_at(data, 8 * (record + 22)).filter(|start| start.wrapping_sub(text.address()) < text.size())
    });
    Some(from_module.unwrap_or(text.address()))
}

impl Function<'_> {
    fn field(&self, offset: usize) -> Option<usize> {
        u32_at(&self.table.bytes, self.record + offset).map(|value| value as usize)
    }

    pub fn name(&self) -> Option<String> {
        self.table.string(self.table.names + self.field(4)?)
    }

    pub fn file(&self, address: u64) -> Option<String> {
        let index = self.field(32)? + usize::try_from(self.value(20, address)?).ok()?;
        self.table.string(self.table.files + u32_at(&self.table.bytes, self.table.units + 4 * index)? as usize)
    }

    pub fn line(&self, address: u64) -> Option<u32> {
        self.value(24, address)?.try_into().ok()
    }

    /// Reads the list that `field` points to: pairs of a change in value and the bytes of code that it holds for.
    fn value(&self, field: usize, address: u64) -> Option<i32> {
        let mut list = self.table.bytes.get(self.table.values + self.field(field).filter(|&offset| offset != 0)?..)?;
        let (mut value, mut end) = (-1i32, self.range.start);
        while end <= address {
            let change = varint(&mut list).filter(|&change| change != 0 || end == self.range.start)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(varint(&mut list)?.into())?;
        }
        Some(value)
    }
}
