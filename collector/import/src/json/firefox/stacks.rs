//! Turns a Firefox profile's tables of stacks, frames and functions into the run's stacks.
//!
//! Columns have moved between the format's versions. Each is read from wherever the file has it.

use fathom_core::{Error, LocationId, Result, StackId};
use fathom_schemas::stored::{Frame, module_kind};
use fathom_schemas::text::file_name;
use rustc_hash::FxHashMap;

use super::format::{
    FrameTable, FuncTable, ResourceTable, Shared, SourceLocationTable, SourceTable, StackTable, Thread,
};
use super::libraries::Libraries;
use crate::builder::{ProfileBuilder, is_hex_address, named_frame, unnamed_frame};
use crate::error::damaged;

/// The tables that a thread's samples refer to.
pub struct Tables<'a> {
    stacks: &'a StackTable,
    frames: &'a FrameTable,
    functions: &'a FuncTable,
    resources: &'a ResourceTable,
    strings: &'a [String],
    sources: &'a SourceTable,
    source_locations: &'a SourceLocationTable,
}

/// A frame's rows in the tables of frames and of functions.
#[derive(Clone, Copy)]
struct FrameRows {
    frame: usize,
    function: usize,
}

impl<'a> Tables<'a> {
    pub fn shared(shared: &'a Shared) -> Tables<'a> {
        Tables {
            stacks: &shared.stack_table,
            frames: &shared.frame_table,
            functions: &shared.func_table,
            resources: &shared.resource_table,
            strings: &shared.string_array,
            sources: &shared.sources,
            source_locations: &shared.source_location_table,
        }
    }

    /// A thread's own tables. None from version 60, in which threads have only the shared ones.
    pub fn of_thread(thread: &'a Thread, shared: &'a Shared) -> Option<Tables<'a>> {
        Some(Tables {
            stacks: thread.stack_table.as_ref()?,
            frames: &thread.frame_table,
            functions: &thread.func_table,
            resources: &thread.resource_table,
            strings: thread.string_array.as_ref().unwrap_or(&shared.string_array),
            ..Tables::shared(shared)
        })
    }

    /// Returns the run's stack for each row of the stack table.
    pub fn add_stacks(&self, libraries: &mut Libraries, builder: &mut ProfileBuilder) -> Result<Vec<StackId>> {
        let row_count = self.stacks.frame.row_count();
        let parent_count = self.stacks.prefix.row_count().max(self.stacks.prefix_offset.row_count());
        if row_count < self.stacks.length || parent_count < row_count {
            return Err(unknown_layout("its stack table lacks `frame`, or both `prefix` and `prefixOffset`"));
        }
        let mut stacks = Vec::with_capacity(row_count);
        let mut locations = FxHashMap::default();
        for row in 0..row_count {
            let dangling = || damaged(format!("row {row} of its stack table refers to what is not there"));
            let frame = self.stacks.frame.get(row).ok_or_else(dangling)?;
            let function = self.frames.func.get(frame).ok_or_else(dangling)?;
            let location = match locations.get(&frame) {
                Some(&known) => known,
                None => self.add_location(FrameRows { frame, function }, libraries, builder)?,
            };
            locations.insert(frame, location);
            let parent = match self.parent_row(row) {
                Some(parent_row) => Some(*stacks.get(parent_row).ok_or_else(dangling)?),
                None => None,
            };
            stacks.push(builder.child_stack(parent, location)?);
        }
        Ok(stacks)
    }

    fn parent_row(&self, row: usize) -> Option<usize> {
        match self.stacks.prefix_offset.get(row) {
            Some(0) => None,
            // An offset that reaches before the table gives a row that is not there.
            Some(offset) => Some(row.wrapping_sub(offset)),
            None => self.stacks.prefix.get(row),
        }
    }

    fn add_location(
        &self,
        rows: FrameRows,
        libraries: &mut Libraries,
        builder: &mut ProfileBuilder,
    ) -> Result<LocationId> {
        let Some(name) = self.string(self.functions.name.get(rows.function)) else {
            return Err(unknown_layout(&format!("its function {} has no name in `stringArray`", rows.function)));
        };
        let resource = self.functions.resource.get(rows.function);
        let library = self.frames.lib.get(rows.frame).or_else(|| self.resources.lib.get(resource?));
        let resource_name = resource.and_then(|resource| self.string(self.resources.name.get(resource)));
        let module_name = resource_name.or_else(|| libraries.name(library?)).unwrap_or_default();
        let is_kernel = module_name.starts_with("[kernel") || file_name(module_name).starts_with("vmlinux");
        let module = if is_kernel {
            builder.modules.kernel()
        } else {
            builder.modules.named(module_name, module_kind::IMPORTED)
        };

        if is_hex_address(name)
            && let Some(library) = library
            && let Some(address) = self.frames.address.get(rows.frame)
        {
            if !is_kernel && let Some(local) = libraries.find(library, builder) {
                return Ok(builder.location(&local.module, local.base + address as u64));
            }
            return builder.add_named_location(&module, vec![unnamed_frame(&module, address as u64)]);
        }
        builder.add_named_location(&module, vec![self.frame_with_source(name, rows)])
    }

    /// A frame with its file and line. The place that a source map gives is preferred to that in the generated script.
    fn frame_with_source(&self, name: &str, rows: FrameRows) -> Frame {
        let file;
        let line;
        if let Some(original) = self.frames.original_location.get(rows.frame) {
            file = self.source_file(self.source_locations.source.get(original));
            line = self.source_locations.line.get(original);
        } else {
            let older_file = self.string(self.functions.file_name.get(rows.function));
            file = self.source_file(self.functions.source.get(rows.function)).or(older_file);
            line = self.frames.line.get(rows.frame);
        }
        named_frame(name, file, line.and_then(|line| line.try_into().ok()))
    }

    fn source_file(&self, source_row: Option<usize>) -> Option<&str> {
        self.string(self.sources.filename.get(source_row?))
    }

    fn string(&self, index: Option<usize>) -> Option<&str> {
        self.strings.get(index?).map(String::as_str)
    }
}

fn unknown_layout(cause: &str) -> Error {
    Error::refused(
        format!("it is a Firefox profile, but {cause}"),
        "If it opens in the Firefox Profiler, its format is newer than this Fathom. Please report it",
    )
}
