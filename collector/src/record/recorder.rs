//! Turns an engine's events into the journal's rows.

use std::ffi::OsStr;
use std::sync::Arc;

use fathom_schemas::manifest::{Diagnostic, Tally};
use fathom_schemas::stored::{self, Mark, StackState, mark_kind};
use fathom_store::journal::Commit;

use super::accesses::{Accesses, read_data_mappings};
use super::address_space::{AddressSpace, Region};
use super::interner::{Interner, Unnamed};
use super::modules::Modules;
use super::pauses::{Pauser, Pauses};
use super::runtimes::Runtimes;
use super::stacks::Unwinder;
use super::tasks::Tasks;
use super::threading::Watch;
use super::traces::Traces;
use crate::binary::MappedFile;
use crate::engine::{Event, Extra, Sample, Sink, Task, UserStack};
use crate::inject::is_agent;
use crate::{procfs, sys};

/// How long after a deep stack the engine is asked to hurry.
const HURRY_NS: i64 = 200_000_000;
/// The least time between two reads of a process's mappings because of an address outside them.
const RECHECK_NS: i64 = 20_000_000;
/// Without events for mappings, they are read again this often even when nothing looks wrong.
const STALE_NS: i64 = 500_000_000;
const MAX_MARKS_IN_COMMIT: usize = 100;

/// The run's beginning on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub monotonic_ns: i64,
    pub unix_ns: i64,
}

pub struct Recorder {
    pub tasks: Tasks,
    pub tally: Tally,
    pub sample_count: u64,
    /// The sum of the CPU time samples.
    pub sampled_cpu_ns: i64,
    /// Only where an agent reports allocations or GPU work.
    pub traces: Option<Box<Traces>>,
    /// Only in a Memory Access run.
    pub accesses: Option<Box<Accesses>>,
    /// Only in a run with waits.
    pub watch: Option<Box<Watch>>,
    /// None only while it has been lent this recorder.
    pub runtimes: Option<Box<Runtimes>>,
    pub pauses: Pauses,
    /// Whether runtimes may be stopped or asked, for their frames and names.
    pub may_touch: bool,
    pub(super) announced_rows: u64,
    origin: Origin,
    pub(super) records_stacks: bool,
    pub(super) modules: Modules,
    pub(super) unwinder: Unwinder,
    pub(super) interner: Interner,
    pub(super) commit: Commit,
    pub last_event_ns: i64,
    hurried_until_ns: i64,
}

impl Recorder {
    pub fn new(origin: Origin, records_stacks: bool, tasks: Tasks, modules: Modules) -> Recorder {
        Recorder {
            tasks,
            tally: Tally::default(),
            sample_count: 0,
            sampled_cpu_ns: 0,
            traces: None,
            accesses: None,
            watch: None,
            runtimes: Some(Box::default()),
            pauses: Pauses::default(),
            may_touch: false,
            announced_rows: 0,
            origin,
            records_stacks,
            modules,
            unwinder: Unwinder::default(),
            interner: Interner::default(),
            commit: Commit::default(),
            last_event_ns: 0,
            hurried_until_ns: 0,
        }
    }

    /// Nanoseconds since the run began.
    pub fn now_ns(&self) -> i64 {
        sys::now_ns() - self.origin.monotonic_ns
    }

    /// A time on the clock of events as the run counts it. All that was before the run is 0.
    pub fn since_origin(&self, monotonic_ns: i64) -> i64 {
        monotonic_ns.saturating_sub(self.origin.monotonic_ns).max(0)
    }

    pub fn pause(&mut self, time_ns: i64, pauser: Pauser) {
        if self.pauses.begin(time_ns, pauser) {
            self.watching(|watch, _| watch.pause(time_ns));
        }
    }

    pub fn resume(&mut self, time_ns: i64) {
        if let Some(pause) = self.pauses.end(time_ns) {
            self.mark(mark_kind::PAUSED, "Paused".to_owned(), pause.start_ns, pause.end_ns);
            self.watching(|watch, recorder| watch.resume(pause.end_ns, recorder));
        }
    }

    /// Lends this recorder to its runtimes, with a time of the run as one on the clock of events.
    pub fn with_runtimes<T: Default>(
        &mut self,
        time_ns: i64,
        act: impl FnOnce(&mut Runtimes, i64, &mut Recorder) -> T,
    ) -> T {
        let Some(mut runtimes) = self.runtimes.take() else { return T::default() };
        let outcome = act(&mut runtimes, self.origin.monotonic_ns + time_ns, self);
        self.runtimes = Some(runtimes);
        outcome
    }

    /// Takes in what agents have reported up to a time before which the engine has no more events.
    pub fn advance(&mut self, time_ns: i64) {
        let rings = self.with_runtimes(time_ns, |runtimes, at_ns, recorder| {
            runtimes.advance(at_ns, recorder);
            std::mem::take(&mut runtimes.rings)
        });
        let until_ns = self.origin.monotonic_ns + time_ns;
        self.tracing(|traces, recorder| traces.advance(until_ns, rings, recorder));
    }

    /// Lends this recorder to its traces, if it has any.
    pub fn tracing(&mut self, act: impl FnOnce(&mut Traces, &mut Recorder)) {
        if let Some(mut traces) = self.traces.take() {
            act(&mut traces, self);
            self.traces = Some(traces);
        }
    }

    pub fn threads_of(pid: u32) -> Vec<Task> {
        procfs::tids(pid)
            .into_iter()
            .filter(|&tid| procfs::Stat::is_alive(pid, tid))
            .map(|tid| Task { pid, tid })
            .collect()
    }

    /// Takes note of a process that was there before its events: its threads, and its files while they can be had.
    pub fn meet(&mut self, pid: u32) {
        let tasks = Self::threads_of(pid);
        tasks.iter().for_each(|&task| _ = self.tasks.thread(task));
        self.watching(|watch, recorder| watch.meet(&tasks, 0, recorder));
        if let Some(&task) = tasks.first() {
            self.read_mappings(task, self.now_ns());
            if self.accesses.is_some() {
                read_data_mappings(task.tid, Arc::make_mut(&mut self.tasks.process(task).data));
            }
        }
    }

    /// Lends this recorder to its watch over waits, if it has one.
    pub fn watching(&mut self, act: impl FnOnce(&mut Watch, &mut Recorder)) {
        if let Some(mut watch) = self.watch.take() {
            act(&mut watch, self);
            self.watch = Some(watch);
        }
    }

    pub fn mark(&mut self, kind: &str, name: String, start_ns: i64, end_ns: i64) {
        // A storm of losses becomes one span.
        let is_crowded = self.commit.marks.len() >= MAX_MARKS_IN_COMMIT && kind != mark_kind::MARK;
        match self.commit.marks.iter_mut().rfind(|earlier| is_crowded && earlier.kind == kind) {
            Some(earlier) => earlier.duration_ns = end_ns - earlier.start_ns,
            None => self.commit.marks.push(Mark {
                kind: kind.to_owned(),
                name,
                start_ns,
                duration_ns: (end_ns - start_ns).max(0),
            }),
        }
    }

    /// The stack that stands in where none was seen.
    pub fn no_stack(&mut self) -> u32 {
        let marker = self.interner.location(&self.modules.no_stack, 0);
        self.interner.stack(None, marker)
    }

    pub fn has_new_module(&self) -> bool {
        self.interner.has_new_module()
    }

    pub fn load(&self) -> usize {
        self.interner.load()
    }

    /// The rows since the last call, and the locations among them that need names.
    pub fn take_commit(&mut self) -> (Commit, Vec<Unnamed>) {
        self.watching(Watch::prepare_commit);
        self.with_runtimes(0, |runtimes, _, recorder| runtimes.prepare_commit(recorder));
        let mut commit = std::mem::take(&mut self.commit);
        self.tasks.drain_into(&mut commit, self.last_event_ns);
        commit.tally = Some(self.tally.clone());
        let unnamed = self.interner.drain_into(&mut commit);
        (commit, unnamed)
    }

    /// Forgets all that grows with the length of a run. Call it right after `take_commit`.
    pub fn begin_segment(&mut self) {
        self.interner = Interner::default();
        self.watching(|watch, _| watch.forget_ids());
        self.runtimes.iter_mut().for_each(|runtimes| runtimes.begin_segment());
        self.announced_rows = if self.tally.kept_from_ns > 0 { 0 } else { self.announced_rows };
        self.unwinder.forget();
        self.modules.forget_unused();
        self.tasks.repeat_all();
    }

    fn region(&mut self, task: Task, file: MappedFile, time_ns: i64) -> Region {
        let parent_pid = self.tasks.process(task).parent_pid;
        let region =
            Region { module: self.modules.of(&file, task.tid, parent_pid, self.origin.unix_ns + time_ns), file };
        self.with_runtimes(time_ns, |runtimes, at_ns, recorder| runtimes.mapped(task, &region, at_ns, recorder));
        self.tracing(|traces, recorder| traces.mapped(&region, recorder));
        region
    }

    fn read_mappings(&mut self, task: Task, time_ns: i64) {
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

    /// The id of the sample's stack, and of its full one if that differs. Its user frames stay in the unwinder.
    pub(super) fn stack_of(&mut self, sample: &Sample, time_ns: i64) -> Option<(u32, Option<u32>, StackState)> {
        let state = if self.records_stacks || sample.kernel.is_empty() {
            self.unwind(sample, self.origin.monotonic_ns + time_ns, time_ns)
        } else {
            self.unwinder.frames.clear();
            StackState::Cut
        };
        if matches!(sample.extra, Extra::InAgent) {
            let (space, frames) = (&self.tasks.process(sample.task).space, &mut self.unwinder.frames);
            let is_own = |address| space.find(address).is_some_and(|region| is_agent(&region.module.row.name));
            frames.drain(..frames.iter().take_while(|frame| is_own(frame.address)).count());
            frames.truncate(if self.records_stacks { usize::MAX } else { 1 });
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

    fn sample(&mut self, sample: &Sample, time_ns: i64) {
        let thread = self.tasks.thread(sample.task);
        self.tasks.read_command(sample.task.pid);
        if self.pauses.cover(time_ns) {
            // It is not missing from the kernel's count.
            return self.sampled_cpu_ns += if sample.event == 0 { sample.weight } else { 0 };
        }
        let Some((stack, full_stack, state)) = self.stack_of(sample, time_ns) else { return };
        self.watching(|watch, recorder| watch.sampled(sample.task, stack, recorder));
        let state = state as u8;
        let Sample { cpu, event, weight, .. } = *sample;
        let others = if let Extra::Weights(others) = &sample.extra { &others[..] } else { &[] };
        for &(event, weight) in std::iter::once(&(event, weight)).chain(others) {
            let row = stored::Sample { time_ns, thread, cpu, event, weight, stack, state, full_stack };
            if let Some(mut accesses) = self.accesses.take() {
                accesses.take(sample, &row, self);
                self.accesses = Some(accesses);
            }
            self.commit.samples.push(row);
        }
        self.sample_count += 1;
        self.sampled_cpu_ns += if event == 0 { weight } else { 0 };
    }
}

impl Sink for Recorder {
    fn handle(&mut self, monotonic_ns: i64, event: Event) {
        let time_ns = self.since_origin(monotonic_ns);
        self.last_event_ns = self.last_event_ns.max(time_ns);
        self.advance(time_ns);
        match event {
            Event::Held(tid) => self.watching(|watch, _| watch.held(tid, time_ns)),
            // A task at the very end of its exit has no id any more.
            Event::Sample(sample) if sample.task.tid == u32::MAX => {}
            Event::Sample(sample) => self.sample(&sample, time_ns),
            Event::Switch(task, turn) => self.watching(|watch, recorder| watch.switch(task, turn, time_ns, recorder)),
            Event::Leaving(sample) => self.watching(|watch, recorder| _ = watch.leaving(&sample, time_ns, recorder)),
            Event::Wake { tid, waker_tid } => self.watching(|watch, _| watch.wake(tid, waker_tid, time_ns)),
            Event::Fork { parent, child } => {
                if parent.pid != child.pid && !self.tasks.knows(child.pid) {
                    self.with_runtimes(time_ns, |runtimes, at_ns, recorder| {
                        runtimes.fork(parent.pid, child.pid, at_ns, recorder)
                    });
                }
                self.tasks.fork(parent, child, time_ns);
                self.watching(|watch, recorder| watch.born(child, parent, time_ns, recorder));
            }
            Event::Exec { pid, name } => {
                self.watching(|watch, recorder| watch.end(|task| task.pid == pid, time_ns, recorder));
                self.with_runtimes(time_ns, |runtimes, at_ns, recorder| runtimes.replace(pid, at_ns, recorder));
                self.tasks.exec(pid, name, time_ns);
            }
            Event::Rename { task, name } => self.tasks.rename(task, name),
            Event::Exit(task) => {
                self.watching(|watch, recorder| watch.exit(task, time_ns, recorder));
                self.tasks.exit(task, time_ns);
                self.with_runtimes(time_ns, |runtimes, at_ns, recorder| runtimes.exit(task, at_ns, recorder));
            }
            Event::Map { task, mapping } => {
                self.tasks.read_command(task.pid);
                let region = self.region(task, mapping, time_ns);
                Arc::make_mut(&mut self.tasks.process(task).space).insert(region);
            }
            Event::MapData { task, mapping } => Arc::make_mut(&mut self.tasks.process(task).data).insert(&mapping),
            Event::Lost { count, since_ns } => {
                self.tally.lost_samples += count;
                self.tasks.distrust_mappings();
                self.mark(mark_kind::LOST, "Samples were lost".to_owned(), self.since_origin(since_ns), time_ns);
            }
            Event::Throttled { since_ns } => {
                let message = "The kernel held back sampling for a while, as the rate was above its limit.";
                let fix = "Use a longer --interval, or run `sudo sysctl kernel.perf_event_max_sample_rate=100000`.";
                self.tally.note(Diagnostic::warning("throttled", message, fix));
                self.mark(
                    mark_kind::THROTTLED,
                    "The kernel held back sampling".to_owned(),
                    self.since_origin(since_ns),
                    time_ns,
                );
            }
        }
    }

    fn caught_up(&mut self) {
        self.watching(Watch::look_at_sleepers);
    }

    fn wants_stopped(&mut self) -> Vec<u32> {
        let pids = self.runtimes.as_mut().map(|runtimes| std::mem::take(&mut runtimes.python_pids));
        pids.into_iter()
            .flatten()
            .filter(|&pid| self.may_touch && self.runtimes.as_ref().is_some_and(|found| found.is_python(pid)))
            .collect()
    }

    fn is_in_a_hurry(&self) -> bool {
        let now_ns = self.now_ns();
        now_ns < self.hurried_until_ns
            || self.traces.as_ref().is_some_and(|traces| traces.is_crowded())
            || self.watch.as_ref().is_some_and(|watch| watch.is_in_a_hurry(now_ns))
    }
}
