//! Turns an engine's events into the journal's rows.

use std::sync::Arc;

use fathom_schemas::manifest::{Diagnostic, Tally};
use fathom_schemas::stored::{self, Mark, mark_kind};
use fathom_store::journal::Commit;

use super::accesses::{Accesses, read_data_mappings};
use super::interner::{Interner, Unnamed};
use super::modules::Modules;
use super::pauses::{Pauser, Pauses};
use super::runtimes::Runtimes;
use super::stacks::Unwinder;
use super::tasks::Tasks;
use super::threading::Watch;
use super::traces::Traces;
use crate::engine::{Event, Extra, Loss, Sample, Sink, Task};
use crate::inject::is_agent;
use crate::{procfs, sys};

const MAX_MARKS_IN_COMMIT: usize = 100;
/// The ptrace engine has seen a fork or an exec by this long after it.
const POLLING_DELAY_NS: i64 = 25_000_000;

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
    /// Whether the engine finds forks and execs by looking for them, and so a little late.
    pub is_polling: bool,
    pub(super) announced_rows: u64,
    pub(super) origin: Origin,
    pub(super) records_stacks: bool,
    pub(super) modules: Modules,
    pub(super) unwinder: Unwinder,
    pub(super) interner: Interner,
    pub(super) commit: Commit,
    pub last_event_ns: i64,
    pub(super) hurried_until_ns: i64,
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
            is_polling: false,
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

    pub fn count_loss(&mut self, Loss { samples, switches }: Loss) {
        self.tally.lost_samples += samples;
        if switches > 0 {
            let message = "Threads switched faster than that could be taken in, so some waits are missing or too long.";
            let fix = "Leave Fathom a CPU, as with `taskset`, or record when the machine is quieter.";
            self.tally.note(Diagnostic::warning("lost_switches", message, fix).times(switches));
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

    /// Whether the engine has told of the exec before an agent's start at `started_ns`, or never will.
    pub fn is_ready_for(&self, pid: u32, started_ns: i64, until_ns: i64) -> bool {
        let is_behind = || procfs::Stat::of(pid, pid).is_some_and(|stat| self.tasks.name_of(pid) != Some(&stat.name));
        started_ns <= until_ns && !(self.is_polling && until_ns - started_ns < POLLING_DELAY_NS && is_behind())
    }

    fn fork(&mut self, parent: Task, child: Task, time_ns: i64) {
        if parent.pid != child.pid && !self.tasks.knows(child.pid) {
            self.with_runtimes(time_ns, |runtimes, at_ns, recorder| {
                runtimes.fork(parent.pid, child.pid, at_ns, recorder)
            });
        }
        self.tasks.fork(parent, child, time_ns);
        self.watching(|watch, recorder| watch.born(child, parent, time_ns, recorder));
    }

    /// For a forked child that an agent has heard from, perhaps before the engine has.
    pub fn sighted_child(&mut self, parent: u32, child: u32, time_ns: i64) {
        if self.tasks.has(parent) && !self.tasks.has(child) {
            let [parent, child] = [parent, child].map(|pid| Task { pid, tid: pid });
            self.fork(parent, child, time_ns);
            self.tasks.mark_unconfirmed(child, time_ns);
        }
    }

    fn exit(&mut self, task: Task, time_ns: i64) {
        self.watching(|watch, recorder| watch.exit(task, time_ns, recorder));
        self.tasks.exit(task, time_ns);
        self.with_runtimes(time_ns, |runtimes, at_ns, recorder| runtimes.exit(task, at_ns, recorder));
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
        for (task, seen_ns) in self.tasks.take_vanished() {
            self.exit(task, seen_ns);
        }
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
        self.interner.begin_segment();
        self.watching(|watch, _| watch.forget_ids());
        self.with_runtimes(self.last_event_ns, Runtimes::begin_segment);
        self.announced_rows = if self.tally.kept_from_ns > 0 { 0 } else { self.announced_rows };
        self.unwinder.forget();
        self.modules.forget_unused();
        self.tasks.repeat_all();
    }

    /// What an agent of ours touches says nothing about the target's memory.
    fn is_agents_access(&mut self, sample: &Sample) -> bool {
        let Extra::Access { address, .. } = sample.extra else { return false };
        let process = self.tasks.process(sample.task);
        let is_shared = process.data.find(address).is_some_and(|(_, path)| path.contains("memfd:fathom-"));
        is_shared || process.space.owner_of(address).is_some_and(|(module, _)| is_agent(&module.row.name))
    }

    fn sample(&mut self, sample: &Sample, time_ns: i64) {
        let thread = self.tasks.thread(sample.task);
        self.tasks.read_command(sample.task.pid);
        if self.pauses.cover(time_ns) {
            // It is not missing from the kernel's count.
            return self.sampled_cpu_ns += if sample.event == 0 { sample.weight } else { 0 };
        }
        if self.is_agents_access(sample) {
            return;
        }
        let Some((stack, full_stack, state)) = self.stack_of(sample, time_ns) else {
            return self.sampled_cpu_ns += if sample.event == 0 { sample.weight } else { 0 };
        };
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
            Event::Fork { parent, child } => self.fork(parent, child, time_ns),
            Event::Exec { pid, name } => {
                self.watching(|watch, recorder| watch.end(|task| task.pid == pid, time_ns, recorder));
                self.with_runtimes(time_ns, |runtimes, at_ns, recorder| runtimes.replace(pid, at_ns, recorder));
                self.tasks.exec(pid, name, time_ns);
            }
            Event::Rename { task, name } => self.tasks.rename(task, name),
            Event::Exit(task) => self.exit(task, time_ns),
            Event::Map { task, mapping } => {
                self.tasks.read_command(task.pid);
                let region = self.region(task, mapping, time_ns);
                Arc::make_mut(&mut self.tasks.process(task).space).insert(region);
            }
            Event::MapData { task, mapping } => Arc::make_mut(&mut self.tasks.process(task).data).insert(&mapping),
            Event::Foreign => {
                let message =
                    "Processes outside Fathom's pid namespace cannot be told apart, so their samples were left out.";
                let fix = "Record on the host, or start the container with `--pid=host`.";
                self.tally.note(Diagnostic::warning("other_namespace", message, fix));
            }
            Event::Lost { loss, since_ns } => {
                self.count_loss(loss);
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
