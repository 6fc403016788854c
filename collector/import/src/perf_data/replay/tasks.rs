//! Follows the processes and threads of a perf.data through their forks, execs, names and exits.
//!
//! A system-wide recording mentions every thread, so one gets a row only when it has a sample or a switch.

use fathom_core::ProcessRowId;
use fathom_core::{Pid, Result, RunNs, Task, ThreadRowId, Tid};
use rustc_hash::FxHashMap;

use crate::builder::{ProfileBuilder, TaskTable};

/// A thread's name is clipped to this. Linux keeps 15 bytes, but a damaged file may have more, which every fork would
/// copy.
const MAX_NAME_BYTES: usize = 64;
pub const IDLE_THREAD: Tid = Tid(0);

#[derive(Default)]
pub struct TaskTracker {
    names: FxHashMap<Tid, String>,
    /// The processes that have no row since their fork or exec.
    new_processes: FxHashMap<Pid, NewProcess>,
}

#[derive(Default)]
struct NewProcess {
    /// The process that it comes from. After an exec this is its own pid, whose row is still that of its former
    /// program.
    parent: Option<Pid>,
    start: RunNs,
}

impl TaskTracker {
    pub fn tracked_ids(&self) -> usize {
        self.names.len().max(self.new_processes.len())
    }

    /// The thread's row. It is added now if it has none, and so is its process's.
    pub fn thread(&mut self, task: Task, now: RunNs, builder: &mut ProfileBuilder) -> Result<ThreadRowId> {
        if let Some(known) = self.find_thread(task, &builder.tasks) {
            return Ok(known);
        }
        let new_process = self.new_processes.remove(&task.pid);
        if new_process.is_some() || builder.tasks.find_process(task.pid).is_none() {
            self.add_process(task.pid, new_process.unwrap_or_default(), &mut builder.tasks);
        }
        let thread = builder.thread(task, &self.name_of(task.tid))?;
        builder.tasks.thread_mut(thread).start_ns = now.0;
        Ok(thread)
    }

    /// Records the thread's end, and returns its row if it has one.
    pub fn end_thread(&self, task: Task, now: RunNs, table: &mut TaskTable) -> Option<ThreadRowId> {
        let thread = self.find_thread(task, table)?;
        let row = table.thread_mut(thread);
        row.end_ns = Some(now.0);
        let process = ProcessRowId(row.process);
        let process = table.process_mut(process);
        // Other threads can end after the main one.
        if task.is_main_thread() || process.end_ns.is_some() {
            process.end_ns = Some(now.0);
        }
        Some(thread)
    }

    pub fn rename(&mut self, task: Task, mut name: String, table: &mut TaskTable) {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        name.shrink_to_fit();
        if let Some(thread) = self.find_thread(task, table) {
            table.thread_mut(thread).name.clone_from(&name);
        }
        self.names.insert(task.tid, name);
    }

    pub fn inherit_name(&mut self, child: Tid, parent: Tid) {
        self.names.insert(child, self.name_of(parent));
    }

    pub fn fork(&mut self, child: Pid, parent: Pid, now: RunNs) {
        self.new_processes.insert(child, NewProcess { parent: Some(parent), start: now });
    }

    pub fn exec(&mut self, pid: Pid, now: RunNs) {
        // A process that got no row between its fork and its exec stays the child of the one that forked it.
        let parent = self.new_processes.get(&pid).map_or(Some(pid), |forked| forked.parent);
        self.new_processes.insert(pid, NewProcess { parent, start: now });
    }

    /// The thread's row, if it has one in the program that its process now runs.
    fn find_thread(&self, task: Task, table: &TaskTable) -> Option<ThreadRowId> {
        if self.new_processes.contains_key(&task.pid) { None } else { table.find_thread(task) }
    }

    fn add_process(&self, pid: Pid, new: NewProcess, table: &mut TaskTable) {
        let parent = new.parent.and_then(|parent| table.find_process(parent));
        let process = table.add_process(pid, &self.name_of(pid.main_thread()));
        let row = table.process_mut(process);
        row.parent = parent.map(|parent| parent.0);
        row.start_ns = new.start.0;
    }

    fn name_of(&self, tid: Tid) -> String {
        match self.names.get(&tid) {
            Some(name) => name.clone(),
            None if tid == IDLE_THREAD => "swapper".to_owned(),
            None => format!("[tid {}]", tid.0 as i32),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::request;

    #[test]
    fn a_process_ends_with_a_thread_that_outlives_its_main_one() {
        let folder = tempfile::tempdir().unwrap();
        let results = fathom_store::Results::new(folder.path());
        let draft = results.draft().unwrap();
        let mut builder = ProfileBuilder::new(&draft.run, &request(), 0).unwrap();
        let mut tracker = TaskTracker::default();
        for (tid, now_ns, process_end_ns) in [(8, 1, None), (7, 2, Some(2)), (9, 3, Some(3))] {
            let task = Task { pid: Pid(7), tid: Tid(tid) };
            tracker.thread(task, RunNs(now_ns), &mut builder).unwrap();
            tracker.end_thread(task, RunNs(now_ns), &mut builder.tasks).unwrap();
            assert_eq!(builder.tasks.process_mut(ProcessRowId(0)).end_ns, process_end_ns);
        }
    }
}
