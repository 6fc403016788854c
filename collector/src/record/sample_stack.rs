//! Gives a sample its stack: unwinds it in mappings that are current, and interns its frames.

use std::ffi::OsStr;
use std::sync::Arc;

use fathom_schemas::stored::StackState;

use super::address_space::{AddressSpace, Region};
use super::modules::Modules;
use super::recorder::Recorder;
use super::runtimes::Runtimes;
use crate::binary::MappedFile;
use crate::engine::{Extra, Sample, Task, UserStack};
use crate::inject::{HEAP_AGENT, is_agent};
use crate::procfs;
use crate::unwind::Frame;

/// How long after a deep stack the engine is asked to hurry.
const HURRY_NS: i64 = 200_000_000;
/// The least time between two reads of a process's mappings because of an address outside them.
const RECHECK_NS: i64 = 20_000_000;
/// Without events for mappings, they are read again this often even when nothing looks wrong.
const STALE_NS: i64 = 500_000_000;

impl Recorder {
    pub(super) fn region(&mut self, task: Task, file: MappedFile, time_ns: i64) -> Region {
        let parent_pid = self.tasks.process(task).parent_pid;
        let region =
            Region { module: self.modules.of(&file, task.tid, parent_pid, self.origin.unix_ns + time_ns), file };
        self.with_runtimes(time_ns, |runtimes, at_ns, recorder| runtimes.mapped(task, &region, at_ns, recorder));
        self.tracing(|traces, recorder| traces.mapped(&region, recorder));
        region
    }

    pub(super) fn read_mappings(&mut self, task: Task, time_ns: i64) {
        let known = self.tasks.process(task).space.clone();
        if let Some(files) = procfs::code_mappings(task.tid) {
            let (mut space, now_ns) = (AddressSpace::default(), self.now_ns());
            for file in files {
                let unchanged = known
                    .find(file.start)
                    .filter(|old| old.file == file && !old.module.was_overwritten(&file, task.tid))
                    .cloned();
                space.insert(unchanged.unwrap_or_else(|| self.region(task, file, now_ns)));
            }
            self.tasks.process(task).space = Arc::new(space);
        }
        self.tasks.process(task).checked_ns = Some(time_ns);
    }

    /// Whether the files under the last sample's frames are still mapped where they were. One library can take
    /// another's place between two samples, and only the perf engine is told.
    fn frames_are_current(&self, tid: u32, space: &AddressSpace, state: StackState) -> bool {
        let regions = || self.unwinder.frames.iter().rev().filter_map(|frame| space.find(frame.address));
        // The program, which lies lowest, stays. So does the C library, in which a thread begins.
        let lasting = regions().take(if state == StackState::Whole { 2 } else { 0 }).chain(space.regions().first());
        let mut checked: Vec<u64> = lasting.map(|region| region.file.start).collect();
        regions().all(|Region { file, module }| {
            let is_new = file.is_file() && !checked.contains(&file.start);
            checked.extend(is_new.then_some(file.start));
            let is_mapped = || std::fs::read_link(file.link(tid)).is_ok_and(|path| OsStr::new(&path) == file.path);
            !is_new || (is_mapped() && !module.was_overwritten(file, tid))
        })
    }

    /// Leaves the user frames in the unwinder.
    fn unwind(&mut self, sample: &Sample, monotonic_ns: i64, time_ns: i64) -> StackState {
        self.unwinder.frames.clear();
        let Some(registers) = sample.registers else { return StackState::Whole };
        let is_stopped = matches!(
            sample.stack,
            UserStack::Stopped { sees_mappings: false }
                | UserStack::Unsupported { is_stopped: true }
                | UserStack::Asleep { sees_mappings: false }
        );
        let (is_in_agent, process) = (matches!(sample.extra, Extra::InAgent), self.tasks.process(sample.task));
        let is_generated = process.space.find(registers.pc()).is_some_and(|region| !region.file.is_file());
        // Its runtime may have mapped a dump or a journal since the last look.
        let awaits_name = |runtimes: &Runtimes| runtimes.lacks_name(sample.task.pid, registers.pc());
        let stale_ns =
            if is_generated && self.runtimes.as_deref().is_some_and(awaits_name) { RECHECK_NS } else { STALE_NS };
        let mut checked_ns = process.checked_ns.filter(|ns| !is_stopped || time_ns - ns < stale_ns);
        loop {
            if checked_ns.is_none() {
                self.read_mappings(sample.task, time_ns);
            }
            let space = self.tasks.process(sample.task).space.clone();
            let is_leaf_mapped = space.find(registers.pc()).is_some();
            let (mut state, mut met_unmapped) = (StackState::Cut, !is_leaf_mapped);
            self.unwinder.keep_leaf(&registers);
            if !is_leaf_mapped && !sample.kernel.is_empty() {
                // In the middle of an exec, the registers are still those of the program before.
                self.unwinder.frames.clear();
                return StackState::Whole;
            } else if self.records_stacks || is_in_agent {
                let unwound = self.unwinder.unwind(sample.task.tid, monotonic_ns, registers, &sample.stack, &space);
                self.hurried_until_ns = if unwound.was_deep { time_ns + HURRY_NS } else { self.hurried_until_ns };
                (state, met_unmapped) = (unwound.state, met_unmapped || unwound.met_unmapped);
            }
            let is_doubtful = |checked_ns: i64| match is_stopped {
                true => !is_leaf_mapped || met_unmapped || !self.frames_are_current(sample.task.tid, &space, state),
                // The kernel's word of a new mapping is later than a stop in it.
                false if is_in_agent || matches!(sample.stack, UserStack::Stopped { .. }) => {
                    !is_leaf_mapped || (met_unmapped && time_ns - checked_ns > RECHECK_NS)
                }
                false => !is_leaf_mapped && time_ns - checked_ns > RECHECK_NS,
            };
            if !checked_ns.take().is_some_and(is_doubtful) {
                return state;
            }
        }
    }

    /// Takes the agents' hooks out of the last sample's frames. Returns whether it was of an agent's own work, and not
    /// of a call that a hook has passed on.
    fn remove_agents_frames(&mut self, sample: &Sample) -> bool {
        let (space, frames) = (&self.tasks.process(sample.task).space, &mut self.unwinder.frames);
        if !space.has_agent() {
            return false;
        }
        let module = |frame: &Frame| space.find(frame.address).map_or("", |region| region.module.row.name.as_str());
        let Some(first) = frames.iter().position(|frame| is_agent(module(frame))) else { return false };
        let is_own_work = match (first.checked_sub(1).map(|callee| module(&frames[callee])), module(&frames[first])) {
            (None, _) => true,
            // A hook passes a call on from its own frame, and does its work in further ones.
            (Some(_), HEAP_AGENT) => frames.get(first + 1).is_some_and(|frame| module(frame) == HEAP_AGENT),
            (Some(callee), _) => callee.starts_with("libc.") || callee == "[vdso]",
        };
        frames.retain(|frame| !is_agent(module(frame)));
        is_own_work
    }

    /// The id of the sample's stack, and of its full one if that differs. Its user frames stay in the unwinder.
    /// None for a sample of an agent's own work.
    pub(super) fn stack_of(&mut self, sample: &Sample, time_ns: i64) -> Option<(u32, Option<u32>, StackState)> {
        let state = if self.records_stacks || sample.kernel.is_empty() {
            self.unwind(sample, self.origin.monotonic_ns + time_ns, time_ns)
        } else {
            self.unwinder.frames.clear();
            StackState::Cut
        };
        let is_own_work = self.remove_agents_frames(sample);
        if matches!(sample.extra, Extra::InAgent) {
            self.unwinder.frames.truncate(if self.records_stacks { usize::MAX } else { 1 });
        } else if is_own_work && sample.weight > 0 {
            return None;
        }
        let mut located =
            self.with_runtimes(time_ns, |runtimes, at_ns, recorder| runtimes.locate(sample, state, at_ns, recorder));
        let Recorder { modules: Modules { kernel, cut_stack, .. }, interner, .. } = self;
        let is_empty = self.unwinder.frames.is_empty() && sample.kernel.is_empty();
        if (state == StackState::Cut && self.records_stacks) || is_empty {
            located.insert(0, (interner.location(cut_stack, 0), false));
        }
        let in_kernel =
            sample.kernel.iter().enumerate().rev().map(|(depth, address)| address.wrapping_sub(u64::from(depth > 0)));
        located.extend(in_kernel.map(|address| (interner.location(kernel, address), false)));
        let mut intern = |has_hidden: bool| {
            let shown = located.iter().filter(|(_, is_hidden)| has_hidden || !is_hidden);
            shown.fold(None, |parent, (location, _)| Some(interner.stack(parent, *location)))
        };
        let (stack, is_sampled) = (intern(false)?, sample.weight > 0);
        let full_stack =
            (is_sampled && located.iter().any(|(_, is_hidden)| *is_hidden)).then(|| intern(true)).flatten();
        Some((stack, full_stack, if is_empty { StackState::Cut } else { state }))
    }
}
