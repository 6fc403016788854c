//! GDB's JIT interface: a linked list of ELF objects that a JIT compiler keeps for debuggers. LLVM fills it whether or
//! not a debugger is there.

use fathom_core::{CodeQuery, Context, MonotonicNs, Pid, Region, Runtime, Tid};
use fathom_linux::memory;
use fathom_symbols::{Binary, ModuleAddress};
use object::{Object, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bytes::u64_at;
use crate::elf_object;
use crate::registration::Registration;

pub const RUNTIME: Registration = Registration::new(|_| Box::new(GdbJit::default()));

/// The least time between two walks of a process's lists.
const SEARCH_EVERY_NS: i64 = 100_000_000;
const MAX_OBJECTS: usize = 100_000;
const MAX_OBJECT_BYTES: u64 = 256 << 20;

/// The layout of `struct jit_descriptor`.
const DESCRIPTOR_BYTES: usize = 24;
const FIRST_ENTRY: usize = 16;
/// The layout of `struct jit_code_entry`.
const ENTRY_BYTES: usize = 32;
const NEXT_ENTRY: usize = 0;
const OBJECT_ADDRESS: usize = 16;
const OBJECT_SIZE: usize = 24;

#[derive(Default)]
struct GdbJit {
    processes: FxHashMap<Pid, Lists>,
}

#[derive(Default)]
struct Lists {
    loaded: FxHashSet<ListedObject>,
    searched: MonotonicNs,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ListedObject {
    address: u64,
    size: u64,
}

impl Runtime for GdbJit {
    fn refresh_code(&mut self, query: &CodeQuery, context: &mut Context) {
        let lists = self.processes.entry(query.task.pid).or_default();
        let process = context.tasks.process(query.task);
        if process.generated.has_name(query.address) || context.system.now() - lists.searched <= SEARCH_EVERY_NS {
            return;
        }
        let mut listed = FxHashSet::default();
        for descriptor in process.space.regions().iter().filter_map(descriptor_in) {
            read_list(query.task.tid, descriptor, &mut listed);
        }
        for object in listed.difference(&lists.loaded).filter(|object| object.size <= MAX_OBJECT_BYTES) {
            let elf = memory::bytes(query.task.tid, object.address, object.size as usize);
            process.generated.apply(elf_object::load(object.address, &elf, &[]));
        }
        lists.loaded = listed;
        lists.searched = context.system.now();
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }
}

/// Where a binary has the head of a list. It is looked up once for each binary.
struct Descriptor(Option<ModuleAddress>);

impl Descriptor {
    fn of(binary: &Binary) -> Descriptor {
        let is_descriptor = |symbol: &object::Symbol| {
            symbol.size() == DESCRIPTOR_BYTES as u64
                && symbol.is_definition()
                && symbol.name() == Ok("__jit_debug_descriptor")
        };
        let Some(elf) = binary.elf() else { return Descriptor(None) };
        let symbol = elf.dynamic_symbols().chain(elf.symbols()).find(is_descriptor);
        Descriptor(symbol.map(|symbol| ModuleAddress(symbol.address())))
    }
}

/// The runtime address of the descriptor of the region's binary.
fn descriptor_in(region: &Region) -> Option<u64> {
    let binary = region.module.binary.as_ref()?;
    let descriptor = binary.derived(Descriptor::of).0?;
    Some(descriptor.0.wrapping_add(binary.load_bias(region.file.range())?))
}

/// Adds the objects of one list to `listed`. The process runs on meanwhile, so the list may end early or seem to have a
/// loop.
fn read_list(tid: Tid, descriptor: u64, listed: &mut FxHashSet<ListedObject>) -> Option<()> {
    let mut next = u64_at(&memory::bytes(tid, descriptor, DESCRIPTOR_BYTES), FIRST_ENTRY)?;
    while next != 0 && listed.len() < MAX_OBJECTS {
        let entry = memory::bytes(tid, next, ENTRY_BYTES);
        let object = ListedObject { address: u64_at(&entry, OBJECT_ADDRESS)?, size: u64_at(&entry, OBJECT_SIZE)? };
        if !listed.insert(object) {
            break;
        }
        next = u64_at(&entry, NEXT_ENTRY)?;
    }
    Some(())
}
