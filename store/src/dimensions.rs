//! The tables that samples refer to. Once checked, every id in them is a valid index.

use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Code, Frame, Location, Mark, Module, Process, Site, Stack, Thread};

use crate::{Result, Run};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dimensions {
    pub code: CodeTables,
    pub tasks: TaskTables,
}

/// Where the samples fell.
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

/// Who was sampled, and when.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskTables {
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub marks: Vec<Mark>,
}

/// Where one journal segment's own ids begin in the joined tables.
#[derive(Clone, Copy, Debug, Default)]
pub struct FirstRows {
    pub module: u32,
    pub location: u32,
    pub stack: u32,
    pub site: u32,
}

impl FirstRows {
    pub(crate) fn after(self, code: &CodeTables) -> FirstRows {
        FirstRows {
            module: self.module + code.modules.len() as u32,
            location: self.location + code.locations.len() as u32,
            stack: self.stack + code.stacks.len() as u32,
            site: self.site + code.sites.len() as u32,
        }
    }
}

fn holds<R: Row>(run: &Run, rows: &[R], valid: impl Fn(u32, &R) -> bool) -> Result<()> {
    match (0..).zip(rows).find(|(index, row)| !valid(*index, row)) {
        Some((index, _)) => Err(run.damaged(R::TABLE, format!("row {index} refers to a row that is not there"))),
        None => Ok(()),
    }
}

fn within<R>(id: u32, rows: &[R]) -> bool {
    (id as usize) < rows.len()
}

impl CodeTables {
    pub(crate) fn check(&self, run: &Run) -> Result<()> {
        holds(run, &self.modules, |index, row| row.id == index)?;
        holds(run, &self.locations, |index, row| row.id == index && within(row.module, &self.modules))?;
        holds(run, &self.frames, |_, row| within(row.location, &self.locations))?;
        holds(run, &self.sites, |index, row| row.id == index && within(row.stack, &self.stacks))?;
        holds(run, &self.stacks, |index, row| {
            row.id == index && row.parent.is_none_or(|id| id < index) && within(row.location, &self.locations)
        })
    }

    /// The locations that have no frame yet.
    pub fn nameless(&self) -> Vec<&Location> {
        let mut has_frame = vec![false; self.locations.len()];
        self.frames.iter().for_each(|frame| has_frame[frame.location as usize] = true);
        self.locations.iter().filter(|location| !has_frame[location.id as usize]).collect()
    }

    /// Gives every location that lacks a frame its module and offset as one, and puts the frames in order.
    pub fn fill_frames(&mut self) {
        let unnamed = |at: &Location| Frame::unnamed(at.id, &self.modules[at.module as usize], at.address);
        let missing: Vec<_> = self.nameless().into_iter().map(unnamed).collect();
        self.frames.extend(missing);
        self.frames.sort_by_key(|frame| (frame.location, frame.depth));
    }

    /// The frames at a location, innermost first.
    pub fn frames_at(&self, location: u32) -> &[Frame] {
        let rest = &self.frames[self.frames.partition_point(|frame| frame.location < location)..];
        &rest[..rest.partition_point(|frame| frame.location == location)]
    }

    pub fn shifted(mut self, first: FirstRows) -> CodeTables {
        self.modules.iter_mut().for_each(|row| row.id += first.module);
        self.frames.iter_mut().for_each(|row| row.location += first.location);
        self.generated.iter_mut().for_each(|row| row.module += first.module);
        for row in &mut self.locations {
            row.id += first.location;
            row.module += first.module;
        }
        for row in &mut self.sites {
            row.id += first.site;
            row.stack += first.stack;
        }
        for row in &mut self.stacks {
            row.id += first.stack;
            row.parent = row.parent.map(|parent| parent + first.stack);
            row.location += first.location;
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
    pub(crate) fn check(&self, run: &Run) -> Result<()> {
        holds(run, &self.processes, |index, row| row.id == index)?;
        holds(run, &self.threads, |index, row| row.id == index && within(row.process, &self.processes))
    }
}
