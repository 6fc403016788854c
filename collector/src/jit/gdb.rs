//! The list of ELF objects that a JIT compiler keeps for debuggers. LLVM fills it whether or not one is there.

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashSet;

use super::{Change, number, object::loads};
use crate::binary::Binary;
use crate::sys::memory;

const MAX_OBJECTS: usize = 100_000;
const MAX_OBJECT_BYTES: u64 = 256 << 20;

/// Where a binary has the list's head, as its symbols count.
pub fn descriptor_in(binary: &Binary) -> Option<u64> {
    let elf = binary.elf()?;
    let is_it = |symbol: &object::Symbol| {
        symbol.size() == 24 && symbol.is_definition() && symbol.name() == Ok("__jit_debug_descriptor")
    };
    elf.dynamic_symbols().chain(elf.symbols()).find(is_it).map(|symbol| symbol.address())
}

#[derive(Default)]
pub struct GdbList {
    /// The address and size of each object that has been read.
    known: FxHashSet<(u64, u64)>,
}

impl GdbList {
    /// What has changed in the lists that begin at `descriptors`. The process runs on, so a list may end early.
    pub fn read_new(&mut self, tid: u32, descriptors: &[u64]) -> Vec<Change> {
        let mut listed = FxHashSet::default();
        for &descriptor in descriptors {
            let mut next = number::<8>(&memory::bytes(tid, descriptor, 24), 16);
            while let Some(entry) = next.filter(|&entry| entry != 0 && listed.len() < MAX_OBJECTS) {
                let entry = memory::bytes(tid, entry, 32);
                let is_new =
                    number::<8>(&entry, 16).zip(number::<8>(&entry, 24)).is_some_and(|object| listed.insert(object));
                next = number::<8>(&entry, 0).filter(|_| is_new);
            }
        }
        let new = listed.difference(&self.known).filter(|(_, size)| *size <= MAX_OBJECT_BYTES);
        let changes =
            new.flat_map(|&(address, size)| loads(address, &memory::bytes(tid, address, size as usize), &[])).collect();
        self.known = listed;
        changes
    }
}
