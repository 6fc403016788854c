//! The target's processes and threads. Nothing is traced between samples, so births, execs and exits are read from `/proc`.

use std::collections::BTreeMap;

use super::births::NewIds;
use super::hazards::{self, Hazard};
use super::repair;
use super::thread::Thread;
use crate::engine::{Event, Sink, Task};
use crate::procfs::{self, Layout, Stat};
use crate::sys;

/// How often the threads and children of each process are listed, in case a new id has slipped through.
const LIST_EVERY_NS: i64 = 250_000_000;
/// The least time between two listings.
const LIST_PAUSE_NS: i64 = 10_000_000;
/// An id is given out a moment before `/proc` shows its task.
const UNBORN_NS: i64 = 3_000_000;
/// A child that has used this much CPU time without an exec is taken for a worker.
const WORKER_CPU_NS: i64 = 2_000_000;
/// A thread that has forked is likely to do so again within this long.
const FORKING_NS: i64 = 500_000_000;

pub struct Process {
    /// Its main thread, when it was last seen with a settled layout.
    main: Stat,
    /// A launched child runs Fathom's own code until its exec.
    is_held: bool,
    /// Looked up at the first stop of each program.
    trampoline: Option<u64>,
    /// A child that will trace it.
    own_tracer: Option<u32>,
    /// Its threads that have been seen in a call that a stray wake-up would break.
    breakable_threads: u32,
}

impl Process {
    fn new(main: Stat, is_held: bool) -> Process {
        Process { main, is_held, trampoline: None, own_tracer: None, breakable_threads: 0 }
    }

    fn has_executed(&self, now: &Stat) -> bool {
        let before = &self.main;
        match (before.layout, now.layout) {
            (_, Layout::Changing) => false,
            _ if before.is_fresh_fork != now.is_fresh_fork => true,
            (Layout::Changing, _) => true,
            (Layout::Hidden, _) | (_, Layout::Hidden) => before.layout != now.layout && before.name != now.name,
            _ => before.layout != now.layout,
        }
    }
}

pub struct Family {
    pub threads: BTreeMap<u32, Thread>,
    processes: BTreeMap<u32, Process>,
    /// Whether a process stays a member when it executes another program.
    follows_exec: bool,
    /// Stands in for the name of a launched program that was gone before it was seen.
    pub launched_name: String,
    /// An entry of the environment that only a launch's descendants have.
    pub launch_marker: Option<String>,
    /// The CPU time of threads that have gone, which no sample stands for.
    pub departed_cpu_ns: i64,
    new_ids: NewIds,
    /// Ids that had no task yet, and when to give up on each.
    unborn: Vec<(u32, i64)>,
    listed_ns: i64,
    has_missed_ids: bool,
}

impl Family {
    pub fn new(follows_exec: bool) -> Family {
        Family {
            threads: BTreeMap::new(),
            processes: BTreeMap::new(),
            follows_exec,
            launched_name: String::new(),
            launch_marker: None,
            departed_cpu_ns: 0,
            new_ids: NewIds::new(),
            unborn: Vec::new(),
            listed_ns: sys::now_ns(),
            has_missed_ids: false,
        }
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    pub fn is_held(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.is_held)
    }

    pub fn awaits_exec(&self) -> bool {
        self.processes.values().any(|process| process.is_held)
    }

    /// Takes on a process that is already running. Only its CPU time from now on counts.
    pub fn add(&mut self, pid: u32, main: Stat, is_held: bool) {
        self.remove(pid);
        self.processes.insert(pid, Process::new(main, is_held));
        for tid in procfs::tids(pid) {
            self.threads.insert(tid, Thread::running(Task { pid, tid }));
        }
    }

    pub fn remove(&mut self, pid: u32) {
        if self.processes.remove(&pid).is_some() {
            self.threads.retain(|_, thread| thread.task.pid != pid);
        }
    }

    /// Takes on the threads and children that were born since the last call.
    pub fn find_newcomers(&mut self, sink: &mut dyn Sink) {
        let now_ns = sys::now_ns();
        let mut candidates = std::mem::take(&mut self.unborn);
        match self.new_ids.take() {
            Some(ids) => candidates.extend(ids.map(|id| (id, now_ns + UNBORN_NS))),
            None => self.has_missed_ids = true,
        }
        for (id, until_ns) in candidates {
            if self.consider(id, sink).is_none() && now_ns < until_ns {
                self.unborn.push((id, until_ns));
            }
        }
    }

    /// The same by listing threads and children, when that is due. It is slow, so no thread should be stopped.
    pub fn list_if_due(&mut self, sink: &mut dyn Sink) {
        if sys::now_ns() - self.listed_ns < if self.has_missed_ids { LIST_PAUSE_NS } else { LIST_EVERY_NS } {
            return;
        }
        self.has_missed_ids = false;
        for pid in self.pids().collect::<Vec<_>>() {
            for tid in procfs::tids(pid) {
                self.consider(tid, sink);
                // A thread that has not run has not forked.
                let has_run = self.threads.get_mut(&tid).is_some_and(Thread::take_has_run);
                for child in if has_run { procfs::children(pid, tid) } else { Vec::new() } {
                    if self.follows_exec || Stat::of(child, child).is_some_and(|stat| stat.is_fresh_fork) {
                        self.consider(child, sink);
                    }
                }
            }
        }
        self.listed_ns = sys::now_ns();
    }

    /// Takes on the task if it is one of the target's. None if there is no such task.
    fn consider(&mut self, tid: u32, sink: &mut dyn Sink) -> Option<()> {
        if self.threads.contains_key(&tid) {
            return Some(());
        }
        let stat = Stat::of(tid, tid)?;
        // Only a thread has no exit signal at all.
        if stat.exit_signal == -1 {
            let pid = procfs::status_number(tid, "Tgid")?;
            if self.processes.contains_key(&pid) && !stat.has_exited() {
                let child = Task { pid, tid };
                sink.handle(sys::now_ns(), Event::Fork { parent: Task { pid, tid: pid }, child });
                self.threads.insert(tid, Thread::newborn(child));
            }
        } else if let Some(parent) = self.parent_of(tid, &stat) {
            self.adopt_process(tid, stat, parent, sink);
        }
        Some(())
    }

    /// The member that has forked the process. For an orphan that we never saw with its parent, a stand-in.
    fn parent_of(&self, pid: u32, stat: &Stat) -> Option<u32> {
        if self.processes.contains_key(&stat.parent) {
            return Some(stat.parent);
        }
        if !self.follows_exec || pid == std::process::id() {
            return None;
        }
        // Only an orphan is in our process group while its parent is in another session.
        let fellow = self.processes.iter().find(|(_, member)| member.main.process_group == stat.process_group);
        if let Some((&fellow, _)) = fellow
            && stat.process_group != 0
            && Stat::of(stat.parent, stat.parent).is_some_and(|parent| parent.session != stat.session)
        {
            return Some(fellow);
        }
        let marker = self.launch_marker.as_deref()?;
        let environment = procfs::read(format!("/proc/{pid}/environ"))?;
        self.pids().next().filter(|_| environment.split('\0').any(|entry| entry == marker))
    }

    fn adopt_process(&mut self, pid: u32, stat: Stat, parent_pid: u32, sink: &mut dyn Sink) {
        // A child that has the layout of its parent's new program was forked after that exec.
        if self.processes.get(&parent_pid).is_some_and(|parent| parent.main.layout != stat.layout)
            && let Some(now) = Stat::of(parent_pid, parent_pid).filter(|now| now.layout == stat.layout)
        {
            self.observe(Task { pid: parent_pid, tid: parent_pid }, Some(&now), sink);
        }
        let Some(parent) = self.processes.get_mut(&parent_pid) else { return };
        // A child that is to trace its parent is cloned without an exit signal, so that the program never learns of it.
        if stat.exit_signal == 0 && stat.is_fresh_fork {
            parent.own_tracer = Some(pid);
            return;
        }
        let layout = parent.main.layout;
        if parent.main.threads > 1 || parent.breakable_threads > 0 {
            self.note_fork(parent_pid, pid);
        }
        if stat.has_exited() || !(stat.is_fresh_fork || self.follows_exec) {
            return;
        }
        // It began as a copy of its parent, so that a look finds any exec since then.
        let at_fork = Stat { is_fresh_fork: true, layout, ..stat.clone() };
        let main = if stat.is_fresh_fork && stat.layout != Layout::Changing { stat } else { at_fork };
        let child = Task { pid, tid: pid };
        self.processes.insert(pid, Process::new(main, false));
        self.threads.insert(pid, Thread::newborn(child));
        sink.handle(sys::now_ns(), Event::Fork { parent: Task { pid: parent_pid, tid: parent_pid }, child });
        if let Some(stat) = Stat::of(pid, pid) {
            self.observe(child, Some(&stat), sink);
        }
        for tid in procfs::tids(pid) {
            self.consider(tid, sink);
        }
    }

    fn note_fork(&mut self, parent_pid: u32, child: u32) {
        let mut busy = self.threads.values_mut().filter(|thread| thread.task.pid == parent_pid && !thread.is_idle());
        if let Some(forker) = busy.find(|thread| procfs::children(parent_pid, thread.task.tid).contains(&child)) {
            forker.forked_ns = Some(sys::now_ns());
        }
    }

    /// Reports the exec or exit that a thread's `stat` shows. Returns whether it goes on as it was.
    pub fn observe(&mut self, task: Task, stat: Option<&Stat>, sink: &mut dyn Sink) -> bool {
        let Some(process) = self.processes.get_mut(&task.pid) else { return false };
        let is_main = task.tid == task.pid;
        let Some(stat) = stat.filter(|stat| !stat.has_exited()) else {
            if process.is_held {
                let name = stat.map_or_else(|| self.launched_name.clone(), |stat| stat.name.clone());
                process.is_held = false;
                sink.handle(sys::now_ns(), Event::Exec { pid: task.pid, name });
            }
            // A main thread stays as a zombie while others run, and one of those may take its place with an exec.
            let stays = is_main && stat.is_some_and(|stat| stat.threads > 1);
            self.exit(task, stays, sink);
            return false;
        };
        if !is_main || stat.layout == Layout::Changing {
            return stat.layout != Layout::Changing;
        }
        if !process.has_executed(stat) {
            process.main = stat.clone();
            return true;
        }
        let was_held = process.is_held;
        *process = Process::new(stat.clone(), false);
        sink.handle(sys::now_ns(), Event::Exec { pid: task.pid, name: stat.name.clone() });
        let is_alone = self.threads.values().filter(|thread| thread.task.pid == task.pid).count() == 1;
        let keeps_counters = is_alone && !was_held && self.threads.get_mut(&task.tid).is_some_and(Thread::is_same_task);
        if !self.follows_exec {
            self.remove(task.pid);
        } else if keeps_counters {
            self.threads.entry(task.tid).and_modify(Thread::forget_waits);
        } else {
            // The thread that called exec has taken over the main thread's id, and the others are gone.
            self.threads.retain(|_, thread| thread.task.pid != task.pid);
            self.threads.insert(task.tid, if was_held { Thread::newborn(task) } else { Thread::running(task) });
            self.has_missed_ids = true;
        }
        false
    }

    fn exit(&mut self, task: Task, stays: bool, sink: &mut dyn Sink) {
        let Some(thread) = self.threads.get_mut(&task.tid) else { return };
        if !thread.has_exited {
            self.departed_cpu_ns += thread.exit(sink);
            if let Some(process) = self.processes.get_mut(&task.pid) {
                process.breakable_threads -= u32::from(thread.has_breakable_waits).min(process.breakable_threads);
            }
            sink.handle(sys::now_ns(), Event::Exit(task));
        }
        if stays {
            return;
        }
        self.threads.remove(&task.tid);
        if task.tid == task.pid {
            let others: Vec<Task> =
                self.threads.values().map(|thread| thread.task).filter(|other| other.pid == task.pid).collect();
            for other in others {
                self.exit(other, false, sink);
            }
            self.processes.remove(&task.pid);
        }
    }

    pub fn count_breakable_thread(&mut self, pid: u32) {
        self.processes.entry(pid).and_modify(|process| process.breakable_threads += 1);
    }

    /// The address of the trampoline if the thread may be stopped now, and else the reason why not.
    pub fn clear_for_stop(&mut self, task: Task, stat: &Stat) -> Result<u64, Hazard> {
        let (Some(process), Some(thread)) = (self.processes.get_mut(&task.pid), self.threads.get(&task.tid)) else {
            return Err(Hazard::Refused);
        };
        let Layout::Known { stack_start, .. } = stat.layout else { return Err(Hazard::Refused) };
        if stack_start <= u64::from(u32::MAX) || thread.had_failed_repair {
            return Err(Hazard::NoRepair);
        }
        if process.main.is_fresh_fork && stat.threads == 1 && thread.cpu_ns() < WORKER_CPU_NS {
            return Err(Hazard::AboutToExec);
        }
        process.own_tracer = process.own_tracer.filter(|&tracer| Stat::is_alive(tracer, tracer));
        if process.own_tracer.is_some() {
            return Err(Hazard::TracesItself);
        }
        let has_breakable_sibling = process.breakable_threads > u32::from(thread.has_breakable_waits);
        // A stop can meet a fork, and the child can be gone before its parent has a CPU to stop on.
        let is_forking = thread.forked_ns.is_some_and(|forked_ns| sys::now_ns() - forked_ns < FORKING_NS);
        if has_breakable_sibling && stat.has_default_sigchld && (is_forking || hazards::has_running_child(task)) {
            return Err(Hazard::ChildMayExit);
        }
        if process.trampoline.is_none() {
            process.trampoline = repair::trampoline_address(task.tid);
        }
        process.trampoline.ok_or(Hazard::NoRepair)
    }
}
