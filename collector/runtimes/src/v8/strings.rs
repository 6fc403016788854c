//! Reads V8's strings, which may be joined from others, cut from others, or kept outside the heap.

use std::ops::Range;

use super::heap::{Heap, Object, Tagged};
use super::layout::WORD;
use crate::bytes::{text, u32_at};

const LENGTH: usize = 12;
/// Where a string has its characters, or else the first of the strings that it is made of.
const BODY: u64 = 16;
const REPRESENTATION_MASK: u16 = 7;
const SEQUENTIAL: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const FORWARDED: u16 = 5;
const ONE_BYTE_BIT: u16 = 8;
/// An external string with this bit has no pointer to its characters.
const UNCACHED_BIT: u16 = 16;
const MAX_PARTS: usize = 4096;
const MAX_NAME_UNITS: u32 = 4096;

impl Heap {
    fn string_object(&self, pointer: Tagged) -> Option<(Object, u32)> {
        let string =
            self.object(pointer).filter(|object| object.instance_type < self.layout().types.first_nonstring)?;
        let length = u32_at(&string.bytes, LENGTH)?;
        Some((string, length))
    }

    pub fn string_length(&self, pointer: Tagged) -> Option<u32> {
        self.string_object(pointer).map(|(_, length)| length)
    }

    /// A name or path, cut to a sane length. None if the object is no string.
    pub fn name(&self, pointer: Tagged) -> Option<String> {
        let units = self.code_units(pointer, MAX_NAME_UNITS)?;
        Some(text(String::from_utf16_lossy(&units).as_bytes()))
    }

    /// A string's first UTF-16 code units, which are what V8's positions count.
    pub fn code_units(&self, pointer: Tagged, limit: u32) -> Option<Vec<u16>> {
        let mut units = Vec::new();
        let mut pending = vec![(pointer, 0..self.string_length(pointer)?.min(limit))];
        for _ in 0..MAX_PARTS {
            let Some((part, wanted)) = pending.pop() else { return Some(units) };
            if wanted.is_empty() {
                continue;
            }
            let (string, _) = self.string_object(part).filter(|(_, length)| wanted.end <= *length)?;
            match string.instance_type & REPRESENTATION_MASK {
                SEQUENTIAL => self.append_units(&string, string.address + BODY, wanted, &mut units)?,
                EXTERNAL if string.instance_type & UNCACHED_BIT == 0 => {
                    self.append_units(&string, string.field(BODY + WORD)?.0, wanted, &mut units)?;
                }
                FORWARDED => pending.push((string.field(BODY)?, wanted)),
                SLICED => {
                    let offset = string.field(BODY + WORD)?.count()?;
                    pending.push((
                        string.field(BODY)?,
                        wanted.start.checked_add(offset)?..wanted.end.checked_add(offset)?,
                    ));
                }
                JOINED => {
                    let first = string.field(BODY)?;
                    let split = self.string_length(first)?;
                    let in_second = wanted.start.saturating_sub(split)..wanted.end.saturating_sub(split);
                    pending.push((string.field(BODY + WORD)?, in_second));
                    pending.push((first, wanted.start.min(split)..wanted.end.min(split)));
                }
                _ => return None,
            }
        }
        None
    }

    fn append_units(&self, string: &Object, start: u64, wanted: Range<u32>, units: &mut Vec<u16>) -> Option<()> {
        let unit_bytes = if string.instance_type & ONE_BYTE_BIT == 0 { 2 } else { 1 };
        let address = start.checked_add(u64::from(wanted.start) * unit_bytes)?;
        let bytes = self.bytes(address, wanted.len() as u64 * unit_bytes)?;
        if unit_bytes == 1 {
            units.extend(bytes.iter().map(|&byte| u16::from(byte)));
        } else {
            units.extend(bytes.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit)));
        }
        Some(())
    }
}
