//! The *dimensions*: the tables that samples refer to. Once checked, every id in them is a valid index.

use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Code, Frame, Location, Mark, Module, Process, Site, Stack, Thread};

use crate::{Result, Run};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dimensions {
    pub code: CodeTables,
    pub tasks: TaskTables,
}

/// Call stacks, and the code that they lead to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CodeTables {
    pub modules: Vec<Module>,
    pub locations: Vec<Location>,
    /// In order of location, then depth, after `fill_frames`.
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    pub sites: Vec<Site>,
    /// Generated code, which a journal has to keep itself. Published tables have it with the rest of `code`.
    pub generated: Vec<Code>,
}

/// The processes and threads that were sampled, and the marks on the run's timeline.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskTables {
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub marks: Vec<Mark>,
}

/// What to add to a journal segment's own ids to get those of the whole run, whose tables join all segments'.
#[derive(Clone, Copy, Debug, Default)]
pub struct IdOffsets {
    pub module: u32,
    pub location: u32,
    pub stack: u32,
    pub site: u32,
}

impl IdOffsets {
    /// Returns the next segment's offsets. `code` has this segment's tables.
    pub(crate) fn after(self, code: &CodeTables) -> IdOffsets {
        IdOffsets {
            module: self.module + code.modules.len() as u32,
            location: self.location + code.locations.len() as u32,
            stack: self.stack + code.stacks.len() as u32,
            site: self.site + code.sites.len() as u32,
        }
    }
}

/// Fails with the first row that is not valid. `is_valid` is given each row with its number.
fn check_rows<R: Row>(run: &Run, rows: &[R], is_valid: impl Fn(u32, &R) -> bool) -> Result<()> {
    match (0..).zip(rows).find(|(index, row)| !is_valid(*index, row)) {
        Some((index, _)) => Err(run.damaged(R::TABLE, format!("row {index} refers to a row that is not there"))),
        None => Ok(()),
    }
}

fn is_row_of<R>(id: u32, rows: &[R]) -> bool {
    (id as usize) < rows.len()
}

impl CodeTables {
    pub(crate) fn check_ids(&self, run: &Run) -> Result<()> {
        check_rows(run, &self.modules, |index, row| row.id == index)?;
        check_rows(run, &self.locations, |index, row| row.id == index && is_row_of(row.module, &self.modules))?;
        check_rows(run, &self.frames, |_, row| is_row_of(row.location, &self.locations))?;
        check_rows(run, &self.sites, |index, row| row.id == index && is_row_of(row.stack, &self.stacks))?;
        check_rows(run, &self.stacks, |index, row| {
            row.id == index && row.parent.is_none_or(|id| id < index) && is_row_of(row.location, &self.locations)
        })
    }

    /// The locations that have no frame yet.
    pub fn unsymbolized_locations(&self) -> Vec<&Location> {
        let mut has_frame = vec![false; self.locations.len()];
        for frame in &self.frames {
            has_frame[frame.location as usize] = true;
        }
        self.locations.iter().filter(|location| !has_frame[location.id as usize]).collect()
    }

    /// Gives every location that lacks a frame its module and offset as one, and puts the frames in order.
    pub fn fill_frames(&mut self) {
        let unnamed = |row: &Location| Frame::unnamed(row.id, &self.modules[row.module as usize], row.address);
        let missing: Vec<_> = self.unsymbolized_locations().into_iter().map(unnamed).collect();
        self.frames.extend(missing);
        self.frames.sort_by_key(|frame| (frame.location, frame.depth));
    }

    /// The frames at a location, innermost offsets.
    pub fn frames_at(&self, location: u32) -> &[Frame] {
        let rest = &self.frames[self.frames.partition_point(|frame| frame.location < location)..];
        &rest[..rest.partition_point(|frame| frame.location == location)]
    }

    /// Turns one segment's ids into those of the whole run.
    pub fn shifted(mut self, offsets: IdOffsets) -> CodeTables {
        for row in &mut self.modules {
            row.id += offsets.module;
        }
        for row in &mut self.frames {
            row.location += offsets.location;
        }
        for row in &mut self.generated {
            row.module += offsets.module;
        }
        for row in &mut self.locations {
            row.id += offsets.location;
            row.module += offsets.module;
        }
        for row in &mut self.sites {
            row.id += offsets.site;
            row.stack += offsets.stack;
        }
        for row in &mut self.stacks {
            row.id += offsets.stack;
            row.parent = row.parent.map(|parent| parent + offsets.stack);
            row.location += offsets.location;
        }
        self
    }

    pub(crate) fn append(&mut self, more: CodeTables) {
        self.modules.extend(more.modules);
        self.locations.extend(more.locations);
        self.frames.extend(more.frames);
        self.stacks.extend(more.stacks);
        self.sites.extend(more.sites);
        self.generated.extend(more.generated);
    }
}

impl TaskTables {
    pub(crate) fn check_ids(&self, run: &Run) -> Result<()> {
        check_rows(run, &self.processes, |index, row| row.id == index)?;
        check_rows(run, &self.threads, |index, row| row.id == index && is_row_of(row.process, &self.processes))
    }
}
