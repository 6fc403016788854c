//! Reads code objects and their strings from a process.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::layout::{CODE_BYTES, Layout};
use super::lines::{self, Lines};
use crate::sys::memory;

const TYPE: u64 = 8;
/// Of a string or of bytes.
const LENGTH: u64 = 16;
const TYPE_NAME: u64 = 24;
const STRING_STATE: usize = 32;
const BYTES_DATA: u64 = 32;
const MAX_CHARACTERS: u64 = 1024;
const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_KNOWN: usize = 100_000;

pub fn field(bytes: &[u8], offset: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset as usize..)?.first_chunk()?))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub lines: Lines,
    /// Its place among the run's functions, once it has one.
    pub number: std::cell::Cell<Option<u32>>,
}

struct Known {
    /// The words that tell it from a later object at its address.
    identity: [u64; 5],
    function: Rc<Function>,
    /// Whether it has been on a stack since the last eviction.
    is_used: bool,
}

#[derive(Default)]
pub struct CodeObjects {
    /// By address.
    known: FxHashMap<u64, Known>,
    code_type: Option<u64>,
}

fn string(tid: u32, address: u64, layout: &Layout) -> Option<String> {
    let head = memory::bytes(tid, address, STRING_STATE + 1);
    let (state, length) = (*head.get(STRING_STATE)?, field(&head, LENGTH)?.min(MAX_CHARACTERS) as usize);
    let (width, is_compact, is_ascii) = (usize::from(state >> 2 & 7), state & 0x20 != 0, state & 0x40 != 0);
    (is_compact && width.is_power_of_two()).then_some(())?;
    let bytes =
        memory::bytes(tid, address + if is_ascii { layout.characters.0 } else { layout.characters.1 }, length * width);
    let character = |unit: &[u8]| char::from_u32(unit.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte)));
    (bytes.len() == length * width)
        .then(|| bytes.chunks(width).map(|unit| character(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}

impl CodeObjects {
    fn is_code(&mut self, tid: u32, type_address: u64) -> bool {
        let is_named_code = || {
            let name = field(&memory::bytes(tid, type_address.wrapping_add(TYPE_NAME), 8), 0);
            name.is_some_and(|name| memory::bytes(tid, name, 5) == b"code\0")
        };
        self.code_type = self.code_type.or_else(|| is_named_code().then_some(type_address));
        self.code_type == Some(type_address)
    }

    /// What is at each address, or None where that is no code object. Objects are freed and their memory used
    /// again all the time, so even a known one is looked at.
    pub fn functions(&mut self, tid: u32, addresses: &[u64], layout: &Layout) -> Option<Vec<Option<Rc<Function>>>> {
        let mut distinct = addresses.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        if self.known.len() > MAX_KNOWN {
            self.known.clear();
        }
        let heads =
            Some(memory::read_each::<CODE_BYTES>(tid, &distinct)).filter(|heads| heads.len() == distinct.len())?;
        for (&address, head) in distinct.iter().zip(&heads) {
            let [of_type, file, name, table, line] =
                [TYPE, layout.file, layout.name, layout.line_table, layout.first_line].map(|at| field(head, at));
            let identity = [of_type?, file?, name?, table?, u64::from(line? as u32)];
            if let Some(known) = self.known.get_mut(&address).filter(|known| known.identity == identity) {
                known.is_used = true;
            } else if let Some(function) = self.read(tid, identity, layout) {
                self.known.insert(address, Known { identity, function: Rc::new(function), is_used: true });
            } else {
                self.known.remove(&address);
            }
        }
        Some(addresses.iter().map(|address| self.known.get(address).map(|known| known.function.clone())).collect())
    }

    /// Forgets the objects that no stack has had since the last call. They are read again if one does.
    pub fn evict_unused(&mut self) {
        self.known.retain(|_, known| std::mem::take(&mut known.is_used));
    }

    fn read(
        &mut self,
        tid: u32,
        [of_type, file, name, table, first_line]: [u64; 5],
        layout: &Layout,
    ) -> Option<Function> {
        self.is_code(tid, of_type).then_some(())?;
        let length = field(&memory::bytes(tid, table.wrapping_add(LENGTH), 8), 0)?.min(MAX_TABLE_BYTES);
        let lines = lines::decode(
            layout.minor,
            first_line as u32,
            &memory::bytes(tid, table.wrapping_add(BYTES_DATA), length as usize),
        );
        let (name, file) = (string(tid, name, layout)?, string(tid, file, layout)?);
        Some(Function { name, file, first_line: first_line as u32, lines, number: Default::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_kept_for_one_eviction_after_its_last_use() {
        let mut objects = CodeObjects::default();
        let function =
            Function { name: "f".into(), file: "f.py".into(), first_line: 1, lines: Vec::new(), number: None.into() };
        objects.known.insert(8, Known { identity: [0; 5], function: Rc::new(function), is_used: true });
        for kept in [1, 0] {
            objects.evict_unused();
            assert_eq!(objects.known.len(), kept);
        }
    }
}
