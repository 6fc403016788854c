//! Stands in for the rows of damaged commits, which later commits still refer to by id.

use std::collections::BTreeSet;

use fathom_schemas::stored::{
    Access, Allocation, GpuOp, Location, Module, Process, Site, Stack, Thread, Wait, module_kind,
};
use fathom_schemas::waits::Call;

use super::commit::{Sealed, Traced};
use crate::CodeTables;

/// The name of every placeholder.
const NAME: &str = "[damaged journal]";

pub(super) fn process(id: u32) -> Process {
    Process { id, name: NAME.to_owned(), command: NAME.to_owned(), ..Process::default() }
}

pub(super) fn thread(id: u32, process: u32) -> Thread {
    Thread { id, process, name: NAME.to_owned(), ..Thread::default() }
}

fn module(id: u32) -> Module {
    let kind = module_kind::MARKER.to_owned();
    Module { id, name: NAME.to_owned(), path: NAME.to_owned(), kind, ..Module::default() }
}

/// The ids that a segment's samples, waits and other events refer to.
#[derive(Default)]
pub(super) struct References {
    pub processes: BTreeSet<u32>,
    pub threads: BTreeSet<u32>,
    last_stack: Option<u32>,
    last_site: Option<u32>,
}

impl References {
    pub fn add(&mut self, commit: &Sealed, open_waits: &[Wait]) {
        for sample in commit.samples().unwrap_or_default() {
            self.threads.insert(sample.thread);
            self.last_stack = self.last_stack.max(Some(sample.stack)).max(sample.full_stack);
        }
        for wait in commit.waits().unwrap_or_default().iter().chain(open_waits) {
            self.threads.insert(wait.thread);
            self.last_site = self.last_site.max(Some(wait.site));
        }
        self.threads.extend(commit.tasks().unwrap_or_default().iter().map(|task| task.thread));
        self.processes.extend(commit.counters().unwrap_or_default().iter().filter_map(|reading| reading.process));
        self.add_traced::<Allocation>(commit);
        self.add_traced::<Access>(commit);
        self.add_traced::<GpuOp>(commit);
    }

    fn add_traced<R: Traced>(&mut self, commit: &Sealed) {
        for mut row in commit.traced::<R>().unwrap_or_default() {
            let (_, thread, stack) = row.place();
            self.threads.insert(*thread);
            self.last_stack = self.last_stack.max(Some(*stack));
        }
    }

    /// Gives every id that is used a row. Returns, for each stack, whether its outer frames were lost.
    /// None if more rows are missing than the damaged bytes can have held.
    pub fn fill(&self, code: &mut CodeTables, damaged_bytes: u64) -> Option<Vec<bool>> {
        // Each placeholder refers to a new row at the end of the next table.
        let table_length = |known: usize, ids: &mut dyn Iterator<Item = u32>| {
            let length = ids.max().map_or(0, |id| u64::from(id) + 1);
            u32::try_from(length).ok().filter(|_| length <= known as u64 + damaged_bytes)
        };
        let mut site_ids = code.sites.iter().map(|row| row.id).chain(self.last_site);
        let sites = table_length(code.sites.len(), &mut site_ids)?;

        let of_stacks = code.stacks.iter().map(|row| row.id);
        let mut stack_ids = of_stacks.chain(code.sites.iter().map(|row| row.stack)).chain(self.last_stack);
        let unknown_stack = table_length(code.stacks.len(), &mut stack_ids)?;

        let of_locations = code.locations.iter().map(|row| row.id);
        let of_frames = code.frames.iter().map(|row| row.location);
        let mut location_ids = of_locations.chain(of_frames).chain(code.stacks.iter().map(|row| row.location));
        let unknown_location = table_length(code.locations.len(), &mut location_ids)?;

        let of_modules = code.modules.iter().map(|row| row.id);
        let of_generated = code.generated.iter().map(|row| row.module);
        let mut module_ids = of_modules.chain(of_generated).chain(code.locations.iter().map(|row| row.module));
        let unknown_module = table_length(code.modules.len(), &mut module_ids)?;

        let site = |id| Site { id, stack: unknown_stack, call: Call::Unknown.name().to_owned(), ..Site::default() };
        let stack = |id| Stack { id, parent: None, location: unknown_location };
        let location = |id| Location { id, module: unknown_module, address: 0 };
        fill_gaps(&mut code.sites, sites, |row| row.id, site);
        fill_gaps(&mut code.stacks, unknown_stack + 1, |row| row.id, stack);
        fill_gaps(&mut code.locations, unknown_location + 1, |row| row.id, location);
        fill_gaps(&mut code.modules, unknown_module + 1, |row| row.id, module);

        let mut is_cut = Vec::with_capacity(code.stacks.len());
        for stack in &code.stacks {
            is_cut.push(match stack.parent {
                Some(parent) => is_cut.get(parent as usize) == Some(&true),
                None => stack.location == unknown_location,
            });
        }
        Some(is_cut)
    }
}

/// `rows` are in the order of their ids.
fn fill_gaps<R>(rows: &mut Vec<R>, length: u32, id_of: impl Fn(&R) -> u32, placeholder: impl Fn(u32) -> R) {
    let mut known = std::mem::take(rows).into_iter().peekable();
    rows.extend((0..length).map(|id| known.next_if(|row| id_of(row) == id).unwrap_or_else(|| placeholder(id))));
}
