//! Finds the binaries of a Firefox profile's libraries, to name frames that have only an address, as samply's do.

use std::sync::Arc;

use fathom_core::Module;
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::text::clip;
use fathom_symbols::ModuleAddress;
use object::{Object, ObjectSegment};
use rustc_hash::FxHashMap;

use super::format::Library;
use crate::builder::{BinaryIdentity, ProfileBuilder};

/// The most missing libraries that the diagnostic names.
const MAX_LISTED: usize = 5;

/// A library whose binary is on this machine.
pub struct LocalLibrary {
    pub module: Arc<Module>,
    /// The profile's addresses count from here.
    pub base: ModuleAddress,
}

pub struct Libraries<'a> {
    table: &'a [Library],
    /// The result of each search so far, by the library's row.
    found: FxHashMap<usize, Option<LocalLibrary>>,
}

impl<'a> Libraries<'a> {
    pub fn new(table: &'a [Library]) -> Libraries<'a> {
        Libraries { table, found: FxHashMap::default() }
    }

    pub fn name(&self, row: usize) -> Option<&'a str> {
        self.table.get(row)?.name.as_deref()
    }

    pub fn find(&mut self, row: usize, builder: &mut ProfileBuilder) -> Option<&LocalLibrary> {
        let library = self.table.get(row)?;
        self.found.entry(row).or_insert_with(|| search(library, builder)).as_ref()
    }

    /// Names the libraries that were needed and not found.
    pub fn diagnostic(&self) -> Option<Diagnostic> {
        let missing = self.found.iter().filter(|(_, found)| found.is_none());
        let mut names: Vec<_> = missing.filter_map(|(&row, _)| self.name(row)).map(|name| clip(name, 100)).collect();
        if names.is_empty() {
            return None;
        }
        names.sort();
        let unlisted = names.len().saturating_sub(MAX_LISTED);
        names.truncate(MAX_LISTED);
        let mut list = names.join(", ");
        if unlisted > 0 {
            list += &format!(" and {unlisted} more");
        }
        Some(Diagnostic::warning(
            "binaries_not_found",
            format!("The file has only addresses in {list}, and no binary here has the same build id."),
            "Import it where it was recorded, or with `--search-dir FOLDER`.",
        ))
    }
}

fn search(library: &Library, builder: &mut ProfileBuilder) -> Option<LocalLibrary> {
    let build_id = library.code_id.as_ref()?.to_lowercase();
    if !build_id.chars().all(|c| c.is_ascii_hexdigit()) {
        return None;
    }
    let path = library.path.clone()?;
    let module = builder.add_binary(BinaryIdentity { path, build_id: Some(build_id), inode: None });
    let base = ModuleAddress(module.binary.as_ref()?.elf()?.segments().next()?.address());
    Some(LocalLibrary { module, base })
}
