//! The target's processes and threads. Nothing is traced between samples, so their execs and exits are inferred from
//! `/proc`. `discovery` finds new ones, and `stop_safety` decides whether a thread may be stopped.

mod discovery;
mod new_ids;
mod stop_safety;

use std::collections::BTreeMap;

use fathom_agent_journal::SOCKET_VARIABLE;
use fathom_core::{Event, EventSink, Pid, Task, Tid};
use fathom_schemas::daemon::Target;
use fathom_schemas::text::file_name;

use discovery::Discovery;

use super::thread::Thread;
use crate::clock;
use crate::proc::{self, MemoryLayout, Stat};

struct Process {
    /// The `stat` of its main thread, when that was last seen outside an exec.
    main_stat: Stat,
    /// A launched child runs Fathom's own code until its exec.
    is_before_exec: bool,
    /// Where the code that finishes an interrupted system call may be put. It is looked up at the first stop of each
    /// program.
    trampoline: Option<u64>,
    /// A child that is going to trace it.
    own_tracer: Option<Pid>,
    /// How many of its threads have been seen in a call that a stray wake-up would break.
    breakable_threads: u32,
}

impl Process {
    fn new(main_stat: Stat, is_before_exec: bool) -> Process {
        Process { main_stat, is_before_exec, trampoline: None, own_tracer: None, breakable_threads: 0 }
    }

    /// A process that already runs the target's own code.
    fn after_exec_or_fork(main_stat: Stat) -> Process {
        let is_before_exec = false;
        Process::new(main_stat, is_before_exec)
    }

    /// Whether there has been an exec between `main_stat` and `current`.
    fn has_executed(&self, current: &Stat) -> bool {
        let previous = &self.main_stat;
        match (previous.layout, current.layout) {
            (_, MemoryLayout::Changing) => false,
            _ if previous.is_fresh_fork != current.is_fresh_fork => true,
            (MemoryLayout::Changing, _) => true,
            // A process can also hide its layout without an exec, by changing its rights.
            (MemoryLayout::Hidden, _) | (_, MemoryLayout::Hidden) => {
                previous.layout != current.layout && previous.name != current.name
            }
            _ => previous.layout != current.layout,
        }
    }
}

pub struct Processes {
    pub threads: BTreeMap<Tid, Thread>,
    by_pid: BTreeMap<Pid, Process>,
    /// Whether a process is kept when it executes another program.
    follows_exec: bool,
    /// Stands in for the name of a launched program that was gone before it was seen.
    launched_name: String,
    /// An entry of the environment that only a launch's descendants have.
    launch_marker: Option<String>,
    /// The CPU time of threads that have exited, which no sample stands for.
    exited_unsampled_ns: i64,
    discovery: Discovery,
}

impl Processes {
    pub fn new(follows_exec: bool) -> Processes {
        Processes {
            threads: BTreeMap::new(),
            by_pid: BTreeMap::new(),
            follows_exec,
            launched_name: String::new(),
            launch_marker: None,
            exited_unsampled_ns: 0,
            discovery: Discovery::from_now(),
        }
    }

    /// Remembers a launch's name and marker. It does nothing for any other target.
    pub fn note_launch(&mut self, target: &Target) {
        let Target::Launch { command, injection, .. } = target else { return };
        if let Some(program) = command.first() {
            self.launched_name = file_name(program).to_owned();
        }
        if let Some(socket) = &injection.socket {
            self.launch_marker = Some(format!("{}={socket}", SOCKET_VARIABLE.to_string_lossy()));
        }
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.by_pid.keys().copied()
    }

    pub fn tids(&self) -> Vec<Tid> {
        self.threads.keys().copied().collect()
    }

    fn tasks_of(&self, pid: Pid) -> impl Iterator<Item = Task> {
        self.threads.values().map(|thread| thread.task).filter(move |task| task.pid == pid)
    }

    pub fn is_before_exec(&self, pid: Pid) -> bool {
        self.by_pid.get(&pid).is_some_and(|process| process.is_before_exec)
    }

    pub fn awaits_exec(&self) -> bool {
        self.by_pid.values().any(|process| process.is_before_exec)
    }

    /// Adds a process that is already running. Only its CPU time from now on counts.
    pub fn add_running(&mut self, pid: Pid, main_stat: Stat, is_before_exec: bool) {
        self.remove(pid);
        self.by_pid.insert(pid, Process::new(main_stat, is_before_exec));
        for tid in proc::tids(pid) {
            self.threads.insert(tid, Thread::already_running(Task { pid, tid }));
        }
    }

    fn remove(&mut self, pid: Pid) {
        if self.by_pid.remove(&pid).is_some() {
            self.threads.retain(|_, thread| thread.task.pid != pid);
        }
    }

    /// The CPU time of all threads since their last samples. No later sample will stand for that.
    pub fn take_unsampled_ns(&mut self) -> i64 {
        let mut unsampled_ns = std::mem::take(&mut self.exited_unsampled_ns);
        for thread in self.threads.values_mut().filter(|thread| !thread.has_exited) {
            unsampled_ns += thread.take_unsampled_ns();
        }
        unsampled_ns
    }

    /// Reports any exec or exit that a thread's `stat` shows, which is None if the thread is gone. Returns true if the
    /// thread is still in the same program, and not in the middle of leaving it.
    pub fn detect_exec_or_exit(&mut self, task: Task, stat: Option<&Stat>, sink: &mut dyn EventSink) -> bool {
        let Some(process) = self.by_pid.get_mut(&task.pid) else { return false };
        let Some(stat) = stat.filter(|stat| !stat.has_exited()) else {
            // A launched program can begin and end between two ticks.
            if process.is_before_exec {
                process.is_before_exec = false;
                let name = stat.map_or(&self.launched_name, |stat| &stat.name).clone();
                sink.handle(clock::now(), Event::Exec { pid: task.pid, name });
            }
            self.report_exit(task, sink);
            // A main thread stays as a zombie while others run, and one of those may take its place with an exec.
            let stays_as_zombie = task.is_main_thread() && stat.is_some_and(|stat| stat.threads > 1);
            if !stays_as_zombie {
                self.remove_exited(task, sink);
            }
            return false;
        };
        if stat.layout == MemoryLayout::Changing {
            return false;
        }
        if !task.is_main_thread() {
            return true;
        }
        if !process.has_executed(stat) {
            process.main_stat = stat.clone();
            return true;
        }
        self.handle_exec(task, stat, sink);
        false
    }

    fn handle_exec(&mut self, main: Task, stat: &Stat, sink: &mut dyn EventSink) {
        let is_launch = self.is_before_exec(main.pid);
        self.by_pid.insert(main.pid, Process::after_exec_or_fork(stat.clone()));
        sink.handle(clock::now(), Event::Exec { pid: main.pid, name: stat.name.clone() });
        if !self.follows_exec {
            self.remove(main.pid);
            return;
        }
        let was_single_threaded = self.tasks_of(main.pid).count() == 1;
        if was_single_threaded
            && !is_launch
            && let Some(thread) = self.threads.get_mut(&main.tid)
            && thread.is_same_task()
        {
            thread.forget_blocking_calls();
            return;
        }
        // The thread that called exec has taken over the main thread's id, and the others are gone.
        self.threads.retain(|_, thread| thread.task.pid != main.pid);
        let thread = if is_launch { Thread::just_started(main) } else { Thread::already_running(main) };
        self.threads.insert(main.tid, thread);
        self.discovery.request_listing();
    }

    /// Reports a thread's exit, unless that has been done.
    fn report_exit(&mut self, task: Task, sink: &mut dyn EventSink) {
        let Some(thread) = self.threads.get_mut(&task.tid).filter(|thread| !thread.has_exited) else { return };
        self.exited_unsampled_ns += thread.note_exit(sink);
        if thread.has_breakable_calls
            && let Some(process) = self.by_pid.get_mut(&task.pid)
        {
            process.breakable_threads = process.breakable_threads.saturating_sub(1);
        }
        sink.handle(clock::now(), Event::Exit(task));
    }

    /// Forgets a thread that has exited. With a main thread, it forgets the whole process.
    fn remove_exited(&mut self, task: Task, sink: &mut dyn EventSink) {
        let was_known = self.threads.remove(&task.tid).is_some();
        if !was_known || !task.is_main_thread() {
            return;
        }
        let others: Vec<Task> = self.tasks_of(task.pid).collect();
        for other in others {
            self.report_exit(other, sink);
            self.threads.remove(&other.tid);
        }
        self.by_pid.remove(&task.pid);
    }
}
