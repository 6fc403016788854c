//! Keeps a process's executable mappings current: from the engine's events, or by reading them from the system.

use std::sync::Arc;

use fathom_schemas::stored::StackState;

use super::StackResolver;
use crate::context::Notice;
use crate::{AddressSpace, Context, MappedFile, Process, Region, RunNs, Sample, SampleData, Task, UserStack};

/// The least time between two reads of a process's mappings because of an address outside them.
pub const RECHECK_NS: i64 = 20_000_000;
/// Without events for mappings, they are read again this often even when nothing looks wrong.
const STALE_NS: i64 = 500_000_000;

/// How far the known mappings can be trusted for a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The engine has reported every mapping from before the sample.
    Reported,
    /// The engine reports mappings, but the sample came another way and may have overtaken the latest.
    ReportedLate,
    /// The engine reports no mappings.
    Unreported,
}

impl Trust {
    pub fn of(sample: &Sample) -> Trust {
        match sample.stack {
            UserStack::Stopped { reports_mappings: false }
            | UserStack::Asleep { reports_mappings: false }
            | UserStack::Unsupported { is_stopped: true } => Trust::Unreported,
            UserStack::Stopped { .. } => Trust::ReportedLate,
            _ if matches!(sample.data, SampleData::FromAgent { .. }) => Trust::ReportedLate,
            _ => Trust::Reported,
        }
    }

    /// When the mappings were last known to be complete. None if they must be read for a sample at `pc`.
    pub fn last_check(self, process: &Process, pc: u64, time: RunNs) -> Option<RunNs> {
        let checked = process.space_checked?;
        if self != Trust::Unreported {
            return Some(checked);
        }
        // A runtime may have mapped a file with names for its generated code since then.
        let is_generated = process.space.find(pc).is_some_and(|region| !region.file.is_file());
        let stale_ns = if is_generated && !process.generated.has_name(pc) { RECHECK_NS } else { STALE_NS };
        (time - checked < stale_ns).then_some(checked)
    }
}

impl StackResolver {
    pub(crate) fn add_mapping(&mut self, task: Task, file: MappedFile, time: RunNs, context: &mut Context) {
        let region = self.new_region(task, file, time, context);
        Arc::make_mut(&mut context.tasks.process(task).space).insert(region);
    }

    /// Replaces the known mappings with those that the process has now, for a sample at `time`.
    pub(crate) fn read_mappings(&mut self, task: Task, time: RunNs, context: &mut Context) {
        let known = context.tasks.process(task).space.clone();
        if let Some(files) = context.system.code_mappings(task.tid) {
            let now = context.now();
            let mut space = AddressSpace::default();
            for file in files {
                let region = match known.find(file.start) {
                    Some(old) if old.file == file && !old.module.was_overwritten(&file, task.tid, &*context.system) => {
                        old.clone()
                    }
                    _ => self.new_region(task, file, now, context),
                };
                space.insert(region);
            }
            context.tasks.process(task).space = Arc::new(space);
        }
        context.tasks.process(task).space_checked = Some(time);
    }

    /// Opens the mapping's file, and tells the runtimes and probes of it.
    fn new_region(&mut self, task: Task, file: MappedFile, time: RunNs, context: &mut Context) -> Region {
        let parent = context.tasks.process(task).parent;
        let mapped_unix_ns = context.settings().start.to_unix_ns(time);
        let module = context.modules.of_mapping(&file, task.tid, parent, mapped_unix_ns);
        let region = Region { file, module };
        self.runtimes.mapped(task, &region, context.to_monotonic(time), context);
        context.notices.push_back(Notice::Mapped(region.clone()));
        region
    }

    /// Whether the files under the unwinder's frames are still mapped where they were. One library can take another's
    /// place between two samples.
    pub(super) fn are_frames_mapped(&self, task: Task, state: StackState, context: &mut Context) -> bool {
        let space = context.tasks.process(task).space.clone();
        let outermost_first = || self.unwinder.frames.iter().rev().filter_map(|frame| space.find(frame.address));

        // The program, which lies lowest, is never unmapped. Nor is the C library, in which a whole stack begins.
        let mut checked_starts = Vec::from_iter(space.regions().first().map(|program| program.file.start));
        if state == StackState::Whole {
            checked_starts.extend(outermost_first().take(2).map(|region| region.file.start));
        }
        let system = &*context.system;
        for Region { file, module } in outermost_first() {
            if !file.is_file() || checked_starts.contains(&file.start) {
                continue;
            }
            if !system.is_still_mapped(file, task.tid) || module.was_overwritten(file, task.tid, system) {
                return false;
            }
            checked_starts.push(file.start);
        }
        true
    }
}
