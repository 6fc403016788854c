//! From a Firefox profile's tables of stacks, frames and functions to the run's stacks.
//!
//! Columns have moved between the format's versions. Each is read from wherever the file has it.

use std::sync::Arc;

use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{Frame, module_kind};
use fathom_schemas::text::{clip, file_name};
use object::{Object, ObjectSegment};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use crate::import::bad;
use crate::import::json::{Entry, List};
use crate::import::sketch::{KERNEL, Sketch, frame, is_address};
use crate::record::modules::Module;
use crate::{Error, Result};

/// Null and -1 both stand for none.
#[derive(Default, Deserialize)]
pub struct Column(List<Option<i64>>);

impl Column {
    fn get(&self, row: usize) -> Option<usize> {
        (*self.0.get(row)?)?.try_into().ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StackTable {
    frame: Column,
    /// The parent's row, until version 65.
    prefix: Column,
    /// How many rows back the parent is, or 0 for a root, from version 66.
    prefix_offset: Column,
    length: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrameTable {
    func: Column,
    line: Column,
    /// From the library's first segment. A return address is already moved back into its call.
    address: Column,
    /// From version 70.
    lib: Column,
    /// The place before a source map's translation, from version 64.
    original_location: Column,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FuncTable {
    name: Column,
    resource: Column,
    /// A string, until version 57.
    file_name: Column,
    /// A row of the sources, from version 58.
    source: Column,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceTable {
    name: Column,
    /// Until version 69.
    lib: Column,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SourceTable {
    filename: Column,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SourceLocationTable {
    source: Column,
    line: Column,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Library {
    name: Option<String>,
    path: Option<String>,
    /// On Linux, the ELF build id.
    code_id: Option<String>,
}

impl Entry for Library {}

/// The tables that a thread's samples refer to: its own, or from versions 56 to 60 on those of the whole profile.
pub struct Tables<'a> {
    pub stacks: &'a StackTable,
    pub frames: &'a FrameTable,
    pub functions: &'a FuncTable,
    pub resources: &'a ResourceTable,
    pub strings: &'a [String],
    pub sources: &'a SourceTable,
    pub source_locations: &'a SourceLocationTable,
}

/// A library whose binary is on this machine.
struct Binary {
    module: Arc<Module>,
    base_address: u64,
}

/// Finds the binaries that name the frames which a file has only addresses for, as samply's files have.
pub struct Libraries<'a> {
    all: &'a [Library],
    /// By row. None is a binary that was not found.
    binaries: FxHashMap<usize, Option<Binary>>,
}

impl<'a> Libraries<'a> {
    pub fn new(all: &'a [Library]) -> Libraries<'a> {
        Libraries { all, binaries: FxHashMap::default() }
    }

    fn binary(&mut self, row: usize, sketch: &mut Sketch) -> Option<&Binary> {
        let library = self.all.get(row)?;
        let find = || {
            let build_id = library.code_id.as_ref()?.to_lowercase();
            if !build_id.chars().all(|c| c.is_ascii_hexdigit()) {
                return None;
            }
            let module = sketch.binary(library.path.as_ref()?, Some(build_id), None);
            let base_address = module.binary.as_ref()?.elf()?.segments().next()?.address();
            Some(Binary { module, base_address })
        };
        self.binaries.entry(row).or_insert_with(find).as_ref()
    }

    pub fn diagnostic(&self) -> Option<Diagnostic> {
        let missing = self.binaries.iter().filter(|(_, binary)| binary.is_none());
        let mut names: Vec<_> = missing.filter_map(|(&row, _)| Some(clip(self.all[row].name.as_ref()?, 100))).collect();
        if names.is_empty() {
            return None;
        }
        names.sort();
        let more = if names.len() > 5 { format!(" and {} more", names.len() - 5) } else { String::new() };
        names.truncate(5);
        Some(Diagnostic::warning(
            "binaries_not_found",
            format!(
                "The file has only addresses in {}{more}, and no binary here has the same build id.",
                names.join(", ")
            ),
            "Import it where it was recorded, or with `--search-dir FOLDER`.",
        ))
    }
}

impl Tables<'_> {
    fn text(&self, index: Option<usize>) -> Option<&str> {
        self.strings.get(index?).map(String::as_str)
    }

    fn source_file(&self, source: Option<usize>) -> Option<&str> {
        self.text(self.sources.filename.get(source?))
    }

    fn named_frame(&self, name: &str, row: usize, function: usize) -> Frame {
        let (file, line) = match self.frames.original_location.get(row) {
            Some(original) => {
                (self.source_file(self.source_locations.source.get(original)), self.source_locations.line.get(original))
            }
            None => (
                self.source_file(self.functions.source.get(function))
                    .or(self.text(self.functions.file_name.get(function))),
                self.frames.line.get(row),
            ),
        };
        frame(name, file, line.and_then(|line| line.try_into().ok()))
    }

    fn location(&self, row: usize, function: usize, libraries: &mut Libraries, sketch: &mut Sketch) -> Result<u32> {
        let resource = self.functions.resource.get(function);
        let library = self.frames.lib.get(row).or_else(|| self.resources.lib.get(resource?));
        let library_name = library.and_then(|library| libraries.all.get(library)?.name.as_deref());
        let module_name = resource.and_then(|resource| self.text(self.resources.name.get(resource)));
        let module_name = module_name.or(library_name).unwrap_or_default();
        let name = self.text(self.functions.name.get(function)).unwrap_or_default();
        let is_kernel = module_name.starts_with("[kernel") || file_name(module_name).starts_with("vmlinux");
        let module = if is_kernel {
            sketch.module(KERNEL, module_kind::KERNEL)
        } else {
            sketch.module(module_name, module_kind::IMPORTED)
        };
        let Some((library, address)) = library.zip(self.frames.address.get(row)).filter(|_| is_address(name)) else {
            return sketch.named(&module, vec![self.named_frame(name, row, function)]);
        };
        if !is_kernel && let Some(binary) = libraries.binary(library, sketch) {
            return Ok(sketch.interner.location(&binary.module, binary.base_address.wrapping_add(address as u64)));
        }
        sketch.named(&module, vec![Frame::unnamed(0, &module.row, address as u64)])
    }

    /// The row of each stack's parent.
    fn parent(&self, row: usize) -> Option<usize> {
        match self.stacks.prefix_offset.get(row) {
            Some(0) => None,
            // An offset that reaches before the table gives a row that is not there.
            Some(offset) => Some(row.wrapping_sub(offset)),
            None => self.stacks.prefix.get(row),
        }
    }

    /// The run's stack for each row of the stack table.
    pub fn stacks(&self, libraries: &mut Libraries, sketch: &mut Sketch) -> Result<Vec<u32>> {
        let StackTable { frame, prefix, prefix_offset, length } = self.stacks;
        let rows = frame.0.len();
        if rows < *length || prefix.0.len().max(prefix_offset.0.len()) < rows {
            return Err(unknown_layout("its stack table lacks `frame`, or both `prefix` and `prefixOffset`"));
        }
        let mut stacks = Vec::with_capacity(rows);
        let mut locations = FxHashMap::default();
        for row in 0..rows {
            let broken = || bad(format!("row {row} of its stack table refers to what is not there"));
            let frame_row = frame.get(row).ok_or_else(broken)?;
            let function = self.frames.func.get(frame_row).ok_or_else(broken)?;
            if self.text(self.functions.name.get(function)).is_none() {
                return Err(unknown_layout(&format!("its function {function} has no name in `stringArray`")));
            }
            let location = match locations.get(&frame_row) {
                Some(&known) => known,
                None => self.location(frame_row, function, libraries, sketch)?,
            };
            locations.insert(frame_row, location);
            let parent = self.parent(row).map(|parent| stacks.get(parent).copied().ok_or_else(broken)).transpose()?;
            stacks.push(sketch.stack(parent, location)?);
        }
        Ok(stacks)
    }
}

fn unknown_layout(cause: &str) -> Error {
    Error::refused(
        format!("it is a Firefox profile, but {cause}"),
        "If it opens in the Firefox Profiler, its format is newer than this Fathom. Please report it",
    )
}
