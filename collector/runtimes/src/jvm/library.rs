//! Recognises HotSpot's library, and finds the symbols that are needed in it.

use std::ops::Range;
use std::sync::Arc;

use fathom_core::Module;
use fathom_symbols::{Binary, ModuleAddress};
use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::memory::{VmMemory, until_zero};

const TABLE_PREFIX: &str = "gHotSpotVM";
/// The mangled names of the statics that describe virtual threads begin with these. The tables lack them.
const CONTINUATION_PREFIXES: [&str; 4] = [
    "_ZN26jdk_internal_vm_StackChunk",
    "_ZN28jdk_internal_vm_Continuation",
    "_ZN23InstanceStackChunkKlass",
    "_ZN12StubRoutines19_cont_",
];
/// The VM thread runs each of its operations in a `doit` method. Those of the collectors have one of these.
const COLLECTION_WORDS: [&str; 6] = ["Collect", "ParallelGC", "VM_G1", "VM_Shenandoah", "VM_Z", "VM_X"];

/// What a build of HotSpot says in its symbols.
pub struct Symbols {
    variables: FxHashMap<String, ModuleAddress>,
    collections: Vec<Range<u64>>,
}

impl Symbols {
    /// None for any other binary.
    pub fn of(binary: &Binary) -> Option<Arc<Symbols>> {
        let elf = binary.elf().filter(|_| binary.exports("gHotSpotVMStructs"))?;
        let mut symbols = Symbols { variables: FxHashMap::default(), collections: Vec::new() };
        for symbol in elf.dynamic_symbols().chain(elf.symbols()) {
            let Ok(name) = symbol.name() else { continue };
            if name.starts_with(TABLE_PREFIX) || CONTINUATION_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                symbols.variables.insert(name.to_owned(), ModuleAddress(symbol.address()));
            } else if name.ends_with("4doitEv") && COLLECTION_WORDS.iter().any(|word| name.contains(word)) {
                symbols.collections.push(symbol.address()..symbol.address().saturating_add(symbol.size()));
            }
        }
        Some(Arc::new(symbols))
    }
}

/// HotSpot's library as one process has loaded it.
#[derive(Clone)]
pub struct Library {
    pub module: Arc<Module>,
    pub symbols: Arc<Symbols>,
    pub load_bias: u64,
}

impl Library {
    /// The address of a variable in the process.
    pub fn variable(&self, name: &str) -> Option<u64> {
        Some(self.symbols.variables.get(name)?.0.wrapping_add(self.load_bias))
    }

    /// The address of a static member of a class, if the library has kept its symbol table.
    pub fn static_member(&self, class: &str, member: &str) -> Option<u64> {
        self.variable(&format!("_ZN{}{class}{}{member}E", class.len(), member.len()))
    }

    /// Whether `address` is in an operation of a garbage collector's on the VM thread.
    pub fn is_collecting_at(&self, address: u64) -> bool {
        let address = address.wrapping_sub(self.load_bias);
        self.symbols.collections.iter().any(|range| range.contains(&address))
    }

    /// A string constant. The tables have thousands, so they come from the file where that is possible.
    pub fn string(&self, address: u64, memory: &VmMemory) -> Option<String> {
        let in_file = ModuleAddress(address.wrapping_sub(self.load_bias));
        match self.module.binary.as_ref().and_then(|binary| binary.bytes_from(in_file)) {
            Some(bytes) => until_zero(&bytes),
            None => memory.c_string(address),
        }
    }
}
