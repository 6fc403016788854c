//! The processes and threads of an imported profile.

use fathom_core::{Pid, ProcessRowId, Result, RunNs, Task, ThreadRowId};
use fathom_schemas::stored::{Process, Thread};
use fathom_schemas::text::clip;
use fathom_store::journal::Commit;
use rustc_hash::FxHashMap;

use super::MAX_NAME_CHARS;
use crate::limits::check_count;

const MAX_THREADS: usize = 1_000_000;

#[derive(Default)]
pub struct TaskTable {
    processes: Vec<Process>,
    threads: Vec<Thread>,
    /// The latest row of each pid. One gets another when it is used again, and at an exec.
    process_rows: FxHashMap<Pid, ProcessRowId>,
    thread_rows: FxHashMap<Task, ThreadRowId>,
    name_bytes: usize,
}

impl TaskTable {
    pub fn find_process(&self, pid: Pid) -> Option<ProcessRowId> {
        self.process_rows.get(&pid).copied()
    }

    /// A new process, which from now on is the one with this pid. It has no threads yet.
    pub fn add_process(&mut self, pid: Pid, name: &str) -> ProcessRowId {
        let id = ProcessRowId(self.processes.len() as u32);
        let name = clip(name, MAX_NAME_CHARS).into_owned();
        self.name_bytes += size_of::<Process>() + 2 * name.len();
        self.processes.push(Process { id: id.0, pid: pid.0, command: name.clone(), name, ..Process::default() });
        self.process_rows.insert(pid, id);
        id
    }

    /// The process with this pid. If it is new it gets `name`.
    pub fn ensure_process(&mut self, pid: Pid, name: &str) -> ProcessRowId {
        self.find_process(pid).unwrap_or_else(|| self.add_process(pid, name))
    }

    /// The thread's row, if it has one in the latest process with its pid.
    pub fn find_thread(&self, task: Task) -> Option<ThreadRowId> {
        let thread = *self.thread_rows.get(&task)?;
        let process = ProcessRowId(self.threads[thread.0 as usize].process);
        (self.find_process(task.pid) == Some(process)).then_some(thread)
    }

    pub(super) fn add_thread(&mut self, task: Task, name: &str) -> Result<ThreadRowId> {
        check_count(self.threads.len() + 1, MAX_THREADS, "threads")?;
        let id = ThreadRowId(self.threads.len() as u32);
        let process = self.ensure_process(task.pid, name);
        let name = clip(name, MAX_NAME_CHARS).into_owned();
        self.name_bytes += size_of::<Thread>() + name.len();
        self.threads.push(Thread { id: id.0, process: process.0, tid: task.tid.0, name, ..Thread::default() });
        self.thread_rows.insert(task, id);
        Ok(id)
    }

    pub fn process_mut(&mut self, process: ProcessRowId) -> &mut Process {
        &mut self.processes[process.0 as usize]
    }

    pub fn thread_mut(&mut self, thread: ThreadRowId) -> &mut Thread {
        &mut self.threads[thread.0 as usize]
    }

    /// Moves every end that is later than `last` back to it.
    pub fn clamp_ends(&mut self, last: RunNs) {
        let thread_ends = self.threads.iter_mut().filter_map(|thread| thread.end_ns.as_mut());
        let process_ends = self.processes.iter_mut().filter_map(|process| process.end_ns.as_mut());
        for end_ns in thread_ends.chain(process_ends) {
            *end_ns = last.0.min(*end_ns);
        }
    }

    pub(super) fn name_bytes(&self) -> usize {
        self.name_bytes
    }

    pub(super) fn move_into(self, commit: &mut Commit) {
        commit.processes = self.processes;
        commit.threads = self.threads;
    }
}
