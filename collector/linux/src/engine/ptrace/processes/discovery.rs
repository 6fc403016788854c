//! Finds the target's new threads and child processes. Each tick checks the ids that the kernel has given out since the
//! last. A slower listing of every process's threads and children catches any that this has missed.

use fathom_core::{Event, EventSink, MonotonicNs, Pid, Task, Tid};

use super::new_ids::{GivenIds, NewIds};
use super::{Process, Processes};
use crate::clock;
use crate::engine::ptrace::thread::Thread;
use crate::proc::{self, MemoryLayout, Stat};

/// The usual time between two listings.
const LISTING_PERIOD_NS: i64 = 250_000_000;
/// The least time between two listings, when ids are known to have been missed.
const MIN_LISTING_GAP_NS: i64 = 10_000_000;
/// An id is given out a moment before `/proc` shows its task, so it is tried again for this long.
const CANDIDATE_RETRY_NS: i64 = 3_000_000;
/// A process cannot be told to be the target's in the middle of its exec, so it is tried again for this long.
const EXEC_RETRY_NS: i64 = 1_000_000_000;

/// A new id, which may be anyone's.
struct Candidate {
    tid: Tid,
    noticed: MonotonicNs,
}

/// What came of looking at an id.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lookup {
    /// It is known now whether its task is the target's.
    Decided,
    NoTask,
    InExec,
}

/// Whose child a process is.
enum Descent {
    /// The process of the target that has forked it. For an orphan whose parent was never seen, a stand-in.
    From(Pid),
    Outsider,
    InExec,
}

pub struct Discovery {
    new_ids: NewIds,
    /// The new ids that could not be decided at the last tick.
    candidates: Vec<Candidate>,
    last_listing: MonotonicNs,
    has_missed_ids: bool,
}

impl Discovery {
    pub fn from_now() -> Discovery {
        let new_ids = NewIds::from_now();
        Discovery { new_ids, candidates: Vec::new(), last_listing: clock::now(), has_missed_ids: false }
    }

    pub fn request_listing(&mut self) {
        self.has_missed_ids = true;
    }
}

impl Processes {
    /// Adds the threads and children that have started since the last call.
    pub fn discover_by_new_ids(&mut self, sink: &mut dyn EventSink) {
        let now = clock::now();
        let mut candidates = std::mem::take(&mut self.discovery.candidates);
        let given = self.discovery.new_ids.take();
        let candidate = |id| Candidate { tid: Tid(id), noticed: now };
        if let Some(ids) = given.as_ref().and_then(GivenIds::few) {
            candidates.extend(ids.map(candidate));
        } else {
            self.discovery.request_listing();
            // No listing leads to an orphan.
            candidates.extend(given.iter().flat_map(GivenIds::processes).map(|pid| candidate(pid.0)));
        }
        for candidate in candidates {
            let retry_ns = match self.add_if_in_target(candidate.tid, sink) {
                Lookup::Decided => 0,
                Lookup::NoTask => CANDIDATE_RETRY_NS,
                Lookup::InExec => EXEC_RETRY_NS,
            };
            if now - candidate.noticed < retry_ns {
                self.discovery.candidates.push(candidate);
            }
        }
    }

    /// Lists every process's threads and children, if that is due. It is slow, so no thread should be stopped
    /// meanwhile.
    pub fn discover_by_listing_if_due(&mut self, sink: &mut dyn EventSink) {
        let gap_ns = if self.discovery.has_missed_ids { MIN_LISTING_GAP_NS } else { LISTING_PERIOD_NS };
        if clock::now() - self.discovery.last_listing < gap_ns {
            return;
        }
        self.discovery.has_missed_ids = false;
        let pids: Vec<Pid> = self.pids().collect();
        for pid in pids {
            for tid in proc::tids(pid) {
                self.add_if_in_target(tid, sink);
                // A thread that has not run has not forked.
                if self.threads.get_mut(&tid).is_some_and(Thread::take_has_run) {
                    self.discover_children(Task { pid, tid }, sink);
                }
            }
        }
        self.discovery.last_listing = clock::now();
    }

    fn discover_children(&mut self, parent: Task, sink: &mut dyn EventSink) {
        for child in proc::children(parent) {
            if self.follows_exec || Stat::of_main_thread(child).is_some_and(|stat| stat.is_fresh_fork) {
                self.add_if_in_target(child.main_thread(), sink);
            }
        }
    }

    /// Adds the thread or process with this id, if it is the target's.
    fn add_if_in_target(&mut self, tid: Tid, sink: &mut dyn EventSink) -> Lookup {
        if self.threads.contains_key(&tid) {
            return Lookup::Decided;
        }
        // `/proc` has a folder for every thread's id, as if that were a process's.
        let id_as_pid = Pid(tid.0);
        let Some(stat) = Stat::of_main_thread(id_as_pid) else { return Lookup::NoTask };
        if stat.is_main_thread() {
            match self.descent(id_as_pid, &stat) {
                Descent::From(parent) => self.add_child_process(id_as_pid, stat, parent, sink),
                Descent::Outsider => {}
                Descent::InExec => return Lookup::InExec,
            }
            return Lookup::Decided;
        }
        let Some(pid) = proc::status_number(tid, "Tgid").map(Pid) else { return Lookup::NoTask };
        if self.by_pid.contains_key(&pid) && !stat.has_exited() {
            let child = Task { pid, tid };
            sink.handle(clock::now(), Event::Fork { parent: Task::main_thread_of(pid), child });
            self.threads.insert(tid, Thread::just_started(child));
        }
        Lookup::Decided
    }

    fn descent(&self, pid: Pid, stat: &Stat) -> Descent {
        if self.by_pid.contains_key(&stat.parent) {
            return Descent::From(stat.parent);
        }
        if !self.follows_exec || pid == proc::own_pid() {
            return Descent::Outsider;
        }
        // Only an orphan is in a process group of the target while its parent is in another session.
        let in_same_group = self.by_pid.iter().find(|(_, known)| known.main_stat.process_group == stat.process_group);
        if let Some((&stand_in, _)) = in_same_group
            && stat.process_group != 0
            && Stat::of_main_thread(stat.parent).is_some_and(|parent| parent.session != stat.session)
        {
            return Descent::From(stand_in);
        }
        self.descent_by_environment(pid, stat)
    }

    /// Goes by the variable that every process of a launch inherits.
    fn descent_by_environment(&self, pid: Pid, stat: &Stat) -> Descent {
        // A kernel thread is in no process group.
        let Some(marker) = self.launch_marker.as_deref().filter(|_| stat.process_group != 0) else {
            return Descent::Outsider;
        };
        // This is read for every new process on the machine, so the environment is searched and not parsed.
        let environment = proc::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        if environment.split('\0').any(|entry| entry == marker) {
            return self.pids().next().map_or(Descent::Outsider, Descent::From);
        }
        // An exec empties the environment for a moment, or cuts the read short.
        match Stat::of_main_thread(pid).filter(|after| !after.has_exited()) {
            Some(after) if after.layout == MemoryLayout::Changing || after.layout != stat.layout => Descent::InExec,
            _ => Descent::Outsider,
        }
    }

    fn add_child_process(&mut self, pid: Pid, stat: Stat, parent_pid: Pid, sink: &mut dyn EventSink) {
        self.detect_exec_before_fork(parent_pid, stat.layout, sink);
        let Some(parent) = self.by_pid.get_mut(&parent_pid) else { return };
        // A child that is to trace its parent is cloned without an exit signal, so that the program never learns of it.
        if stat.exit_signal == 0 && stat.is_fresh_fork {
            parent.own_tracer = Some(pid);
            return;
        }
        let parent_layout = parent.main_stat.layout;
        if parent.main_stat.threads > 1 || parent.breakable_threads > 0 {
            self.note_forking_thread(parent_pid, pid);
        }
        let is_followed = stat.is_fresh_fork || self.follows_exec;
        if stat.has_exited() || !is_followed {
            return;
        }

        // It is added as the copy of its parent that it began as, so that any exec since then is detected.
        let stat_at_fork = if stat.is_fresh_fork && stat.layout != MemoryLayout::Changing {
            stat
        } else {
            Stat { is_fresh_fork: true, layout: parent_layout, ..stat }
        };
        let child = Task::main_thread_of(pid);
        self.by_pid.insert(pid, Process::after_exec_or_fork(stat_at_fork));
        self.threads.insert(child.tid, Thread::just_started(child));
        sink.handle(clock::now(), Event::Fork { parent: Task::main_thread_of(parent_pid), child });
        if let Some(current) = Stat::of(child) {
            self.detect_exec_or_exit(child, Some(&current), sink);
        }
        for tid in proc::tids(pid) {
            self.add_if_in_target(tid, sink);
        }
    }

    /// Reports a parent's exec before its fork, if the child has the memory layout of the parent's new program.
    fn detect_exec_before_fork(&mut self, parent_pid: Pid, child_layout: MemoryLayout, sink: &mut dyn EventSink) {
        if self.by_pid.get(&parent_pid).is_some_and(|parent| parent.main_stat.layout != child_layout)
            && let Some(current) = Stat::of_main_thread(parent_pid)
            && current.layout == child_layout
        {
            self.detect_exec_or_exit(Task::main_thread_of(parent_pid), Some(&current), sink);
        }
    }

    /// Finds the thread that has forked `child`, as it may be unsafe to stop for a while.
    fn note_forking_thread(&mut self, parent_pid: Pid, child: Pid) {
        let mut active = self.threads.values_mut().filter(|thread| thread.task.pid == parent_pid && !thread.is_idle());
        if let Some(thread) = active.find(|thread| proc::children(thread.task).contains(&child)) {
            thread.last_fork = Some(clock::now());
        }
    }
}
