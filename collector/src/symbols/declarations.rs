//! Where DWARF says that a function is declared, if its name holds only in one file.

use std::cell::RefCell;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, Reader as _, Unit, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::dwarf::{Reader, tidy};

/// An inlined call refers to its function, and that to its declaration. LTO and dwz add a step each.
const MAX_REFERENCES: usize = 8;

/// The units of one file's `.debug_info` that references have led into.
#[derive(Default)]
struct Units {
    /// Of all, in order. Empty until one is needed.
    starts: Vec<DebugInfoOffset>,
    parsed: FxHashMap<usize, Arc<Unit<Reader>>>,
}

#[derive(Default)]
pub struct Declarations {
    /// By the address of their file's DWARF, which the context keeps in place.
    units: RefCell<FxHashMap<usize, Units>>,
}

#[derive(Default)]
struct Declaration {
    is_external: bool,
    file: Option<String>,
    line: Option<u32>,
}

fn file_path(unit: UnitRef<Reader>, index: u64) -> Option<String> {
    let (folder, name) = match &unit.line_program {
        Some(program) => {
            let file = program.header().file(index)?;
            let folder = file.directory(program.header()).filter(|_| file.directory_index() != 0);
            (folder.and_then(|folder| unit.attr_string(folder).ok()), unit.attr_string(file.path_name()).ok()?)
        }
        // A split unit has no table of files. Its own name tells its statics from those of others.
        None => (None, unit.name.clone()?),
    };
    let parts = [unit.comp_dir.clone(), folder, Some(name)].into_iter().flatten();
    let path: std::path::PathBuf = parts.filter_map(|part| Some(part.to_string_lossy().ok()?.into_owned())).collect();
    Some(tidy(path.to_str()?))
}

impl Declarations {
    /// The file and line of a function that is not external. The file is empty for one that is.
    pub fn scope(&self, unit: UnitRef<Reader>, entry: UnitOffset) -> Option<(String, Option<u32>)> {
        let mut found = Declaration::default();
        self.read(unit, entry, MAX_REFERENCES, &mut found)?;
        if found.is_external { Some((String::new(), None)) } else { Some((found.file?, found.line)) }
    }

    /// Fills in what `found` lacks from an entry, and from those that it refers to.
    fn read(&self, unit: UnitRef<Reader>, at: UnitOffset, steps: usize, found: &mut Declaration) -> Option<()> {
        let entry = unit.entry(at).ok()?;
        found.is_external = entry.attr_value(gimli::DW_AT_external) == Some(AttributeValue::Flag(true));
        if found.is_external {
            return Some(());
        }
        if let (None, Some(AttributeValue::FileIndex(index))) = (&found.file, entry.attr_value(gimli::DW_AT_decl_file))
        {
            found.file = file_path(unit, index);
        }
        let line = || u32::try_from(entry.attr_value(gimli::DW_AT_decl_line)?.udata_value()?).ok();
        found.line = found.line.or_else(line);
        let origin =
            entry.attr_value(gimli::DW_AT_abstract_origin).or_else(|| entry.attr_value(gimli::DW_AT_specification));
        let (dwarf, offset) = match origin {
            None => return Some(()),
            Some(AttributeValue::UnitRef(next)) => return self.read(unit, next, steps.checked_sub(1)?, found),
            Some(AttributeValue::DebugInfoRef(offset)) => (unit.dwarf, offset),
            Some(AttributeValue::DebugInfoRefSup(offset)) => (unit.dwarf.sup()?, offset),
            Some(_) => return None,
        };
        let other = self.unit_around(dwarf, offset)?;
        self.read(other.unit_ref(dwarf), offset.to_unit_offset(&other.header)?, steps.checked_sub(1)?, found)
    }

    fn unit_around(&self, dwarf: &gimli::Dwarf<Reader>, offset: DebugInfoOffset) -> Option<Arc<Unit<Reader>>> {
        let mut all = self.units.borrow_mut();
        let Units { starts, parsed } = all.entry(std::ptr::from_ref(dwarf).addr()).or_default();
        if starts.is_empty() {
            let mut headers = dwarf.units();
            starts.extend(std::iter::from_fn(|| headers.next().ok()??.debug_info_offset()));
        }
        let index = starts.partition_point(|start| *start <= offset).checked_sub(1)?;
        if let Some(known) = parsed.get(&index) {
            return Some(known.clone());
        }
        let unit = dwarf.unit(dwarf.debug_info.header_from_offset(starts[index]).ok()?).ok()?;
        Some(parsed.entry(index).or_insert(Arc::new(unit)).clone())
    }
}
