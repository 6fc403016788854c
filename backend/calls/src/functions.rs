//! The functions that a call tree's nodes stand for.

use fathom_schemas::api::Label;
use fathom_schemas::filter::FunctionName;

use crate::ids::FunctionId;

#[derive(Clone, Debug)]
pub struct Function {
    pub label: Label,
    /// False where symbolization found no name for it.
    pub is_named: bool,
    /// A hash of its name and module. Links hold it, so its algorithm must never change.
    pub hash: u64,
    /// The function that stands for its whole module once that is collapsed.
    pub library: FunctionId,
}

#[derive(Debug, Default)]
pub struct Functions {
    pub all: Vec<Function>,
}

/// FNV-1a.
fn hash_of(label: &Label) -> u64 {
    let bytes = label.module.bytes().chain([b'/']).chain(label.name.bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Functions {
    /// Returns the new function's id. With no `library`, the function is its own.
    pub fn add(&mut self, label: Label, is_named: bool, library: Option<FunctionId>) -> FunctionId {
        let id = FunctionId::from_index(self.all.len());
        self.all.push(Function { hash: hash_of(&label), label, is_named, library: library.unwrap_or(id) });
        id
    }

    #[inline]
    pub fn get(&self, id: FunctionId) -> &Function {
        &self.all[id]
    }

    /// For each function, whether `is_wanted` holds.
    pub fn mask(&self, is_wanted: impl Fn(&Label) -> bool) -> Vec<bool> {
        self.all.iter().map(|function| is_wanted(&function.label)).collect()
    }

    /// A mask of the functions of a module. Files of the same name have their folders as a dotted prefix, and all
    /// match.
    pub fn in_module(&self, wanted: &str) -> Vec<bool> {
        let exact = self.mask(|label| label.module == wanted);
        if exact.contains(&true) {
            return exact;
        }
        let suffix = format!(".{wanted}");
        self.mask(|label| label.module.ends_with(&suffix))
    }

    /// A mask of the functions of this name. A name without its variant, such as `(a.c)`, matches all variants.
    pub fn named(&self, wanted: &FunctionName) -> Vec<bool> {
        let mut mask = self.mask(|label| label.name == wanted.name || label.plain_name() == wanted.name);
        if !wanted.module.is_empty() {
            for (is_match, is_in_module) in mask.iter_mut().zip(self.in_module(&wanted.module)) {
                *is_match &= is_in_module;
            }
        }
        mask
    }
}
