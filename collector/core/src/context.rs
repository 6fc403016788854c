//! The state of a recording that the core shares with its probes and runtimes.

use std::collections::VecDeque;
use std::rc::Rc;

use fathom_schemas::manifest::{Diagnostic, Tally};
use fathom_schemas::stored::{Mark, mark_kind};
use fathom_store::journal::Commit;
use fathom_symbols::ModuleAddress;

use crate::method_locations::MethodLocations;
use crate::pauses::Pauses;
use crate::{
    Interner, LocationId, Modules, MonotonicNs, PausedBy, Pid, Region, RunNs, RunStart, StackId, System, Task, Tasks,
};

/// Beyond this many marks in one commit, a new span extends the last one of its kind.
const MAX_MARKS_IN_COMMIT: usize = 100;
/// An engine that polls has seen a fork or an exec by this long after it.
const POLLING_DELAY_NS: i64 = 25_000_000;

/// What is fixed for a whole recording.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub start: RunStart,
    /// Whether samples get their callers. If not, a sample keeps only its innermost frame.
    pub records_stacks: bool,
    /// Whether the target may be stopped or signalled to get its frames and names.
    pub may_disturb_target: bool,
    /// Whether the engine finds forks, execs and exits by polling. It then reports them late, and misses some.
    pub engine_polls: bool,
    /// The command line of a launch. It stands in if the first process is gone before its own can be read.
    pub launch_command: Option<String>,
}

/// Something that the probes must still be told. It can happen inside a probe's own method, so it waits in a queue.
pub(crate) enum Notice {
    Mapped(Region),
    Forked { parent: Task, child: Task, time: RunNs },
    Paused(RunNs),
    Resumed(RunNs),
}

pub struct Context {
    pub system: Rc<dyn System>,
    pub tasks: Tasks,
    pub modules: Modules,
    pub interner: Interner,
    /// The rows since the last commit to the journal.
    pub commit: Commit,
    /// The run's totals and diagnostics.
    pub tally: Tally,
    settings: Settings,
    pauses: Pauses,
    target_can_resume: bool,
    pub(crate) methods: MethodLocations,
    pub(crate) sampled_cpu_ns: i64,
    pub(crate) stop_requests: Vec<Pid>,
    pub(crate) notices: VecDeque<Notice>,
}

impl Context {
    pub fn new(system: Rc<dyn System>, settings: Settings) -> Context {
        Context {
            tasks: Tasks::new(system.clone(), settings.launch_command.clone()),
            modules: Modules::new(system.clone()),
            system,
            interner: Interner::default(),
            commit: Commit::default(),
            tally: Tally::default(),
            settings,
            pauses: Pauses::default(),
            target_can_resume: false,
            methods: MethodLocations::default(),
            sampled_cpu_ns: 0,
            stop_requests: Vec::new(),
            notices: VecDeque::new(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn now(&self) -> RunNs {
        self.to_run(self.system.now())
    }

    /// Converts a time to the run's clock. Every time before the run becomes `RunNs::START`.
    pub fn to_run(&self, time: MonotonicNs) -> RunNs {
        self.settings.start.to_run(time)
    }

    pub fn to_monotonic(&self, time: RunNs) -> MonotonicNs {
        self.settings.start.to_monotonic(time)
    }

    /// The CPU time of all samples so far, including those that were left out of the run.
    pub fn sampled_cpu_ns(&self) -> i64 {
        self.sampled_cpu_ns
    }

    pub fn warn(&mut self, code: &str, message: impl Into<String>, fix: impl Into<String>) {
        self.tally.note(Diagnostic::warning(code, message, fix));
    }

    /// Adds a span to the timeline. `kind` is one of `mark_kind`.
    pub fn mark(&mut self, kind: &str, name: String, start: RunNs, end: RunNs) {
        // A storm of losses becomes one span. The user's own marks are all kept.
        let merges = self.commit.marks.len() >= MAX_MARKS_IN_COMMIT && kind != mark_kind::MARK;
        if merges && let Some(earlier) = self.commit.marks.iter_mut().rfind(|earlier| earlier.kind == kind) {
            earlier.duration_ns = end.0 - earlier.start_ns;
            return;
        }
        let duration_ns = (end - start).max(0);
        self.commit.marks.push(Mark { kind: kind.to_owned(), name, start_ns: start.0, duration_ns });
    }

    /// The stack that stands in where none was seen.
    pub fn no_stack(&mut self) -> StackId {
        let marker = self.interner.location(&self.modules.no_stack, ModuleAddress(0));
        self.interner.stack(None, marker)
    }

    /// The outermost frame of a stack whose callers are missing.
    pub fn cut_stack(&mut self) -> LocationId {
        self.interner.location(&self.modules.cut_stack, ModuleAddress(0))
    }

    /// The frame that stands for a runtime's garbage collector, whose own frames are hidden.
    pub fn garbage_collection(&mut self) -> LocationId {
        self.interner.location(&self.modules.garbage_collection, ModuleAddress(0))
    }

    /// The frame that stands for a runtime's compilers, whose own frames are hidden.
    pub fn compilation(&mut self) -> LocationId {
        self.interner.location(&self.modules.compilation, ModuleAddress(0))
    }

    /// Says that the process has frames that can be read only while a thread stands still. If the target may be
    /// disturbed, the engine then stops its threads for their samples.
    pub fn request_stops(&mut self, task: Task) {
        self.tasks.process(task).traits.needs_stops = true;
        self.stop_requests.push(task.pid);
    }

    /// Whether the engine has reported the exec of the program that was running in `pid` at `time`, or never will.
    /// The engine has no more events from before `until`. What a target reports by itself must wait for this.
    pub fn has_seen_exec(&self, pid: Pid, time: MonotonicNs, until: MonotonicNs) -> bool {
        if time > until {
            return false;
        }
        if !self.settings.engine_polls || until - time >= POLLING_DELAY_NS {
            return true;
        }
        match self.system.thread_status(Task::main_thread_of(pid)) {
            Some(status) => self.tasks.name_of(pid) == Some(&status.name),
            None => true,
        }
    }

    pub fn pause(&mut self, time: RunNs, by: PausedBy) {
        let was_paused = self.paused_by().is_some();
        self.pauses.begin(time, by);
        if !was_paused {
            self.notices.push_back(Notice::Paused(time));
        }
    }

    pub fn resume(&mut self, time: RunNs) {
        if let Some(pause) = self.pauses.end(time) {
            self.mark(mark_kind::PAUSED, "Paused".to_owned(), pause.start, pause.end);
            self.notices.push_back(Notice::Resumed(pause.end));
        }
    }

    /// Who has paused the run. None while the run is recording.
    pub fn paused_by(&self) -> Option<PausedBy> {
        self.pauses.by()
    }

    pub fn is_paused_at(&self, time: RunNs) -> bool {
        self.pauses.contain(time)
    }

    pub fn paused_ns(&self, now: RunNs) -> i64 {
        self.pauses.total_ns(now)
    }

    /// Says that the target has a way to end a pause by itself.
    pub fn allow_target_to_resume(&mut self) {
        self.target_can_resume = true;
    }

    /// Whether the engine can stop sampling. It cannot during a pause that the target may end at any moment.
    pub fn can_pause_engine(&self) -> bool {
        match self.paused_by() {
            Some(PausedBy::User) => true,
            Some(PausedBy::StartPaused) => !self.target_can_resume,
            Some(PausedBy::Target) | None => false,
        }
    }
}
