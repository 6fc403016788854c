//! Stands in for the rows of damaged commits, which later commits still refer to by id.

use std::collections::BTreeSet;

use fathom_schemas::stored::{Location, Module, Process, Site, Stack, Thread, Wait, module_kind};
use fathom_schemas::waits::Call;

use super::commit::EncodedCommit;
use super::{Traced, for_each_traced_table};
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
    max_stack: Option<u32>,
    max_site: Option<u32>,
}

impl References {
    pub fn add(&mut self, commit: &EncodedCommit, open_waits: &[Wait]) {
        for sample in commit.samples().unwrap_or_default() {
            self.threads.insert(sample.thread);
            self.max_stack = self.max_stack.max(Some(sample.stack)).max(sample.full_stack);
        }
        for wait in commit.waits().unwrap_or_default().iter().chain(open_waits) {
            self.threads.insert(wait.thread);
            self.max_site = self.max_site.max(Some(wait.site));
        }
        self.threads.extend(commit.tasks().unwrap_or_default().iter().map(|task| task.thread));
        self.processes.extend(commit.counters().unwrap_or_default().iter().filter_map(|reading| reading.process));
        for_each_traced_table!(R => self.add_traced::<R>(commit));
    }

    fn add_traced<R: Traced>(&mut self, commit: &EncodedCommit) {
        for mut row in commit.traced::<R>().unwrap_or_default() {
            let ids = row.ids_mut();
            self.threads.insert(*ids.thread);
            self.max_stack = self.max_stack.max(Some(*ids.stack));
        }
    }

    /// Gives every id that is used a row. Returns, for each stack, whether its outer frames were lost.
    /// None if more rows are missing than the damaged bytes can have held.
    pub fn add_placeholders(&self, code: &mut CodeTables, damaged_bytes: u64) -> Option<Vec<bool>> {
        // Placeholder sites refer to one more stack at the end of its table, placeholder stacks to one more location,
        // and placeholder locations to one more module.
        let site_ids = code.sites.iter().map(|row| row.id).chain(self.max_site);
        let site_count = rows_needed(site_ids, code.sites.len(), damaged_bytes)?;

        let stacks_of_sites = code.sites.iter().map(|row| row.stack);
        let stack_ids = code.stacks.iter().map(|row| row.id).chain(stacks_of_sites).chain(self.max_stack);
        let unknown_stack = rows_needed(stack_ids, code.stacks.len(), damaged_bytes)?;

        let locations_of_frames = code.frames.iter().map(|row| row.location);
        let locations_of_stacks = code.stacks.iter().map(|row| row.location);
        let location_ids =
            code.locations.iter().map(|row| row.id).chain(locations_of_frames).chain(locations_of_stacks);
        let unknown_location = rows_needed(location_ids, code.locations.len(), damaged_bytes)?;

        let modules_of_generated = code.generated.iter().map(|row| row.module);
        let modules_of_locations = code.locations.iter().map(|row| row.module);
        let module_ids = code.modules.iter().map(|row| row.id).chain(modules_of_generated).chain(modules_of_locations);
        let unknown_module = rows_needed(module_ids, code.modules.len(), damaged_bytes)?;

        let site = |id| Site { id, stack: unknown_stack, call: Call::Unknown.name().to_owned(), ..Site::default() };
        let stack = |id| Stack { id, parent: None, location: unknown_location };
        let location = |id| Location { id, module: unknown_module, address: 0 };
        fill_gaps(&mut code.sites, site_count, |row| row.id, site);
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

/// The length of a table that has a row for each of `ids`. None if that takes more than one new row a damaged byte.
fn rows_needed(ids: impl Iterator<Item = u32>, known_rows: usize, damaged_bytes: u64) -> Option<u32> {
    let length = ids.max().map_or(0, |id| u64::from(id) + 1);
    if length > known_rows as u64 + damaged_bytes {
        return None;
    }
    u32::try_from(length).ok()
}

/// Adds a placeholder for each id below `length` that has no row. `rows` are in the order of their ids.
fn fill_gaps<R>(rows: &mut Vec<R>, length: u32, id_of: impl Fn(&R) -> u32, placeholder: impl Fn(u32) -> R) {
    let mut known = std::mem::take(rows).into_iter().peekable();
    for id in 0..length {
        rows.push(known.next_if(|row| id_of(row) == id).unwrap_or_else(|| placeholder(id)));
    }
}
