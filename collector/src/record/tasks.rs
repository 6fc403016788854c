//! The processes and threads of a run, by the ids that the kernel uses for them now.

use std::collections::BTreeMap;
use std::sync::Arc;

use fathom_schemas::stored;
use fathom_store::journal::Commit;
use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use super::data::DataMap;
use crate::engine::Task;
use crate::procfs::{self, Stat};

/// A task's last samples can come after its exit, so it is remembered this long.
const GRACE_NS: i64 = 1_000_000_000;
const COMMAND_TRIES: u8 = 3;

#[derive(Default)]
pub struct Process {
    row: stored::Process,
    pub parent_pid: Option<u32>,
    /// Shared with the parent until either maps something.
    pub space: Arc<AddressSpace>,
    pub data: Arc<DataMap>,
    /// When `space` was last read from `/proc`; None if it must be before its next use.
    pub checked_ns: Option<i64>,
    live_threads: u32,
    last_exit_ns: i64,
    command_tries: u8,
}

/// Our ids for a process's threads, by those that it knows them under.
pub struct InnerIds {
    pid: u32,
    /// None if both are the same.
    outer: Option<FxHashMap<u32, u32>>,
}

impl InnerIds {
    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn known_as(pid: u32, inner_pid: u32) -> InnerIds {
        InnerIds { pid, outer: (inner_pid != pid).then(FxHashMap::default) }
    }

    /// A thread that has gone from another namespace cannot be told any more, and its main thread stands in.
    pub fn task(&mut self, inner_tid: u32) -> Task {
        let pid = self.pid;
        let Some(ids) = &mut self.outer else { return Task { pid, tid: inner_tid } };
        if !ids.contains_key(&inner_tid) {
            ids.extend(procfs::tids(pid).into_iter().filter_map(|tid| Some((procfs::inner_id(tid)?, tid))));
        }
        Task { pid, tid: *ids.entry(inner_tid).or_insert(pid) }
    }
}

#[derive(Default)]
pub struct Tasks {
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<u32, (u32, stored::Thread)>,
    changed_processes: BTreeMap<u32, stored::Process>,
    changed_threads: BTreeMap<u32, stored::Thread>,
    /// By tid. A name can come before its thread's birth has been seen.
    announced_names: FxHashMap<u32, String>,
    /// Threads that only an agent has told of, with the time of their last word. Their exit may never be reported.
    unconfirmed: FxHashMap<u32, (Task, i64)>,
    process_count: u32,
    thread_count: u32,
    /// The command line of a launch, which stands in if its first process is gone before `/proc` is read.
    launch_command: Option<String>,
}

impl Tasks {
    pub fn new(launch_command: Option<String>) -> Tasks {
        Tasks { launch_command, ..Tasks::default() }
    }

    fn add_process(&mut self, row: stored::Process, parent_pid: Option<u32>) -> &mut Process {
        let row = stored::Process { id: self.process_count, ..row };
        self.process_count += 1;
        self.changed_processes.insert(row.id, row.clone());
        self.processes.entry(row.pid).insert_entry(Process { row, parent_pid, ..Process::default() }).into_mut()
    }

    fn add_thread(&mut self, task: Task, name: Option<String>, start_ns: i64) -> u32 {
        let id = self.thread_count;
        self.thread_count += 1;
        let name = self.announced_names.get(&task.tid).cloned().or(name);
        let process = self.process(task);
        process.live_threads += 1;
        let name = name.unwrap_or_else(|| process.row.name.clone());
        let row = stored::Thread { id, process: process.row.id, tid: task.tid, name, start_ns, end_ns: None };
        self.changed_threads.insert(id, row.clone());
        self.threads.insert(task.tid, (task.pid, row));
        id
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.live_row(pid).is_some()
    }

    pub fn live_row(&self, pid: u32) -> Option<u32> {
        self.processes.get(&pid).filter(|process| process.row.end_ns.is_none()).map(|process| process.row.id)
    }

    pub fn live_pids(&self) -> impl Iterator<Item = u32> {
        self.processes.iter().filter(|(_, process)| process.row.end_ns.is_none()).map(|(pid, _)| *pid)
    }

    /// The row of the oldest that is running, or has only just ended.
    pub fn first_process(&self) -> Option<u32> {
        self.processes.values().map(|process| process.row.id).min()
    }

    /// Whether the process is running, or has only just ended.
    pub fn has(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn process_row(&mut self, pid: u32) -> u32 {
        self.process(Task { pid, tid: pid }).row.id
    }

    /// Gives a thread the name that the target has announced for it, which outranks the kernel's.
    pub fn christen(&mut self, task: Task, name: String) {
        if name.is_empty() {
            return;
        }
        self.announced_names.insert(task.tid, name.clone());
        if self.find(task).is_some() {
            self.rename(task, name);
        }
    }

    pub fn live(&self) -> Vec<Task> {
        let live = self.threads.iter().filter(|(_, (_, row))| row.end_ns.is_none());
        live.map(|(&tid, &(pid, _))| Task { pid, tid }).collect()
    }

    /// The row of a thread that is running, or has only just ended.
    pub fn find(&self, task: Task) -> Option<&stored::Thread> {
        self.threads.get(&task.tid).filter(|(pid, _)| *pid == task.pid).map(|(_, row)| row)
    }

    /// The task's process. One whose start was not seen is looked up in `/proc`.
    pub fn process(&mut self, task: Task) -> &mut Process {
        if !self.processes.contains_key(&task.pid) {
            let stat = Stat::of(task.pid, task.pid);
            let parent_pid = stat.as_ref().map(|stat| stat.parent);
            let name = stat.map_or_else(|| format!("[pid {}]", task.pid), |stat| stat.name);
            let command =
                procfs::arguments(task.tid).map_or_else(|| name.clone(), |words| procfs::command_line(&words));
            let parent = parent_pid.and_then(|pid| Some(self.processes.get(&pid)?.row.id));
            return self.add_process(
                stored::Process { pid: task.pid, parent, name, command, ..Default::default() },
                parent_pid,
            );
        }
        self.processes.entry(task.pid).or_default()
    }

    /// The id of the task's row.
    pub fn thread(&mut self, task: Task) -> u32 {
        match self.threads.get(&task.tid) {
            Some((pid, row)) if *pid == task.pid => row.id,
            _ => self.add_thread(task, Stat::of(task.pid, task.tid).map(|stat| stat.name), 0),
        }
    }

    /// The same for a thread that an agent has heard from. It may have lived between two looks of the ptrace engine.
    pub fn sighted(&mut self, task: Task, time_ns: i64) -> u32 {
        if self.find(task).is_none() {
            let is_new_process = !self.has(task.pid);
            self.add_thread(task, Stat::of(task.pid, task.tid).map(|stat| stat.name), time_ns);
            self.mark_unconfirmed(task, time_ns);
            if is_new_process {
                let row = &mut self.process(task).row;
                row.start_ns = time_ns;
                let row = row.clone();
                self.changed_processes.insert(row.id, row);
            }
        }
        if let Some((_, seen_ns)) = self.unconfirmed.get_mut(&task.tid) {
            *seen_ns = time_ns.max(*seen_ns);
        }
        self.thread(task)
    }

    pub fn mark_unconfirmed(&mut self, task: Task, time_ns: i64) {
        self.unconfirmed.insert(task.tid, (task, time_ns));
    }

    /// Those of them that have gone, and when each was last heard from.
    pub fn take_vanished(&mut self) -> Vec<(Task, i64)> {
        self.unconfirmed.extract_if(|_, (task, _)| !Stat::is_alive(task.pid, task.tid)).map(|(_, gone)| gone).collect()
    }

    pub fn name_of(&self, pid: u32) -> Option<&str> {
        self.processes.get(&pid).map(|process| process.row.name.as_str())
    }

    pub fn fork(&mut self, parent: Task, child: Task, time_ns: i64) {
        // A thread with two events reports its children twice.
        if self.threads.get(&child.tid).is_some_and(|(pid, row)| *pid == child.pid && row.end_ns.is_none()) {
            self.unconfirmed.remove(&child.tid);
            return;
        }
        self.thread(parent);
        let name = self.threads.get(&parent.tid).map(|(_, row)| row.name.clone());
        if child.pid != parent.pid {
            let Process { row, space, data, checked_ns, .. } = self.process(parent);
            let inherited = (space.clone(), data.clone(), *checked_ns);
            let row = stored::Process {
                pid: child.pid,
                parent: Some(row.id),
                start_ns: time_ns,
                end_ns: None,
                ..row.clone()
            };
            let process = self.add_process(row, Some(parent.pid));
            (process.space, process.data, process.checked_ns) = inherited;
        }
        self.add_thread(child, name, time_ns);
    }

    /// Ends the process's row and starts another, with an empty address space.
    pub fn exec(&mut self, pid: u32, name: String, time_ns: i64) {
        let before = self.processes.get(&pid).filter(|old| old.row.end_ns.is_none());
        let (parent, parent_pid, live_threads) =
            before.map_or((None, None, 0), |old| (Some(old.row.id), old.parent_pid, old.live_threads));
        self.exit(Task { pid, tid: pid }, time_ns);
        if live_threads > 1 || self.knows(pid) {
            self.end_process(pid, time_ns);
        }
        let launched = self.launch_command.take().filter(|_| self.process_count == 0);
        let command = launched.unwrap_or_else(|| name.clone());
        let row = stored::Process { pid, parent, name, command, start_ns: time_ns, ..Default::default() };
        let process = self.add_process(row, parent_pid);
        (process.checked_ns, process.command_tries) = (Some(time_ns), COMMAND_TRIES);
        self.add_thread(Task { pid, tid: pid }, None, time_ns);
        self.read_command(pid);
    }

    /// Reads the command line of a new program, which is empty for a moment after its exec.
    pub fn read_command(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid).filter(|process| process.command_tries > 0) else { return };
        process.command_tries -= 1;
        // Another name means that it has already gone on to another program.
        if let Some(words) =
            procfs::arguments(pid).filter(|_| Stat::of(pid, pid).is_some_and(|stat| stat.name == process.row.name))
        {
            (process.row.command, process.command_tries) = (procfs::command_line(&words), 0);
            self.changed_processes.insert(process.row.id, process.row.clone());
        }
    }

    pub fn rename(&mut self, task: Task, name: String) {
        self.thread(task);
        let name = self.announced_names.get(&task.tid).cloned().unwrap_or(name);
        if let Some((_, row)) = self.threads.get_mut(&task.tid).filter(|(_, row)| row.name != name) {
            row.name = name;
            self.changed_threads.insert(row.id, row.clone());
        }
    }

    /// A process ends with its last thread, which need not be its main one.
    pub fn exit(&mut self, task: Task, time_ns: i64) {
        let Some((pid, row)) = self.threads.get_mut(&task.tid).filter(|(_, row)| row.end_ns.is_none()) else { return };
        row.end_ns = Some(time_ns);
        self.announced_names.remove(&task.tid);
        self.changed_threads.insert(row.id, row.clone());
        if let Some(process) = self.processes.get_mut(pid).filter(|process| process.row.id == row.process) {
            process.live_threads = process.live_threads.saturating_sub(1);
            process.last_exit_ns = process.last_exit_ns.max(time_ns);
            if process.live_threads == 0 {
                process.row.end_ns = Some(process.last_exit_ns);
                self.changed_processes.insert(process.row.id, process.row.clone());
            }
        }
    }

    fn end_process(&mut self, pid: u32, time_ns: i64) {
        let tids: Vec<u32> = self.threads.iter().filter(|(_, (owner, _))| *owner == pid).map(|(tid, _)| *tid).collect();
        tids.into_iter().for_each(|tid| self.exit(Task { pid, tid }, time_ns));
    }

    /// Catches up after a span without events, in which tasks may have ended, executed or mapped anything.
    pub fn resync(&mut self, time_ns: i64) {
        for task in self.live() {
            let stat = Stat::of(task.pid, task.tid).filter(|stat| !stat.has_exited());
            let row = &self.process(task).row;
            let is_new_program = |stat: &Stat| {
                task.tid == task.pid
                    && stat.name != row.name
                    && procfs::arguments(task.pid).is_some_and(|words| procfs::command_line(&words) != row.command)
            };
            match stat {
                Some(stat) if is_new_program(&stat) => self.exec(task.pid, stat.name, time_ns),
                Some(_) => {}
                None => self.exit(task, time_ns),
            }
        }
        self.distrust_mappings();
    }

    pub fn distrust_mappings(&mut self) {
        self.processes.values_mut().for_each(|process| process.checked_ns = None);
    }

    /// Has every row written again, for a segment that must stand alone.
    pub fn repeat_all(&mut self) {
        self.changed_processes.extend(self.processes.values().map(|process| (process.row.id, process.row.clone())));
        self.changed_threads.extend(self.threads.values().map(|(_, row)| (row.id, row.clone())));
    }

    /// Moves the changed rows into `commit`, and forgets tasks that ended well before `time_ns`.
    pub fn drain_into(&mut self, commit: &mut Commit, time_ns: i64) {
        commit.processes = std::mem::take(&mut self.changed_processes).into_values().collect();
        commit.threads = std::mem::take(&mut self.changed_threads).into_values().collect();
        let is_recent = |end_ns: Option<i64>| end_ns.is_none_or(|end_ns| time_ns - end_ns < GRACE_NS);
        self.processes.retain(|_, process| is_recent(process.row.end_ns));
        self.threads.retain(|_, (_, row)| is_recent(row.end_ns));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Above any real pid, so that `/proc` has nothing to say.
    const PID: u32 = 9_000_000;

    fn main_thread(pid: u32) -> Task {
        Task { pid, tid: pid }
    }

    fn lives(tasks: &mut Tasks) -> Vec<(String, Option<u32>, i64, Option<i64>)> {
        let mut commit = Commit::default();
        tasks.drain_into(&mut commit, 0);
        commit.processes.into_iter().map(|row| (row.name, row.parent, row.start_ns, row.end_ns)).collect()
    }

    #[test]
    fn a_fork_and_an_exec_each_start_a_row() {
        let mut tasks = Tasks::new(None);
        tasks.exec(PID, "make".into(), 1);
        tasks.fork(main_thread(PID), main_thread(PID + 1), 2);
        tasks.exec(PID + 1, "cc".into(), 3);
        tasks.exit(main_thread(PID + 1), 4);
        let expected =
            [("make".into(), None, 1, None), ("make".into(), Some(0), 2, Some(3)), ("cc".into(), Some(1), 3, Some(4))];
        assert_eq!(lives(&mut tasks), expected);
    }

    #[test]
    fn a_process_outlives_its_main_thread() {
        let (mut tasks, worker) = (Tasks::new(None), Task { pid: PID, tid: PID + 1 });
        tasks.exec(PID, "server".into(), 1);
        tasks.fork(main_thread(PID), worker, 2);
        tasks.exit(main_thread(PID), 3);
        assert!(tasks.knows(PID));
        tasks.exit(worker, 9);
        assert_eq!(lives(&mut tasks), [("server".into(), None, 1, Some(9))]);
    }
}
