//! A system without processes of its own, on which the core's tests run.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use fathom_symbols::{Binary, Stamp};
use rustc_hash::FxHashMap;

use crate::{
    Context, FileIdentity, MappedFile, MonotonicNs, Pid, Settings, System, Task, ThreadStatus, Tid, TrampolineFrame,
};

#[derive(Default)]
pub struct FakeSystem {
    /// The name of each running process, which is its command line too. Each has only its main thread.
    pub programs: RefCell<FxHashMap<Pid, String>>,
    /// The same for every process.
    pub mappings: RefCell<Vec<MappedFile>>,
}

impl System for FakeSystem {
    fn now(&self) -> MonotonicNs {
        MonotonicNs(0)
    }

    fn thread_status(&self, task: Task) -> Option<ThreadStatus> {
        let name = self.programs.borrow().get(&task.pid)?.clone();
        Some(ThreadStatus { name, parent: Pid(1), has_exited: false })
    }

    fn live_threads(&self, pid: Pid) -> Vec<Task> {
        vec![Task::main_thread_of(pid)]
    }

    fn command_line(&self, tid: Tid) -> Option<String> {
        self.programs.borrow().get(&Pid(tid.0)).cloned()
    }

    fn code_mappings(&self, _: Tid) -> Option<Vec<MappedFile>> {
        Some(self.mappings.borrow().clone())
    }

    fn open_binary(&self, _: &MappedFile, _: Tid, _: Option<Pid>, _: i64) -> Option<Arc<Binary>> {
        None
    }

    fn vdso(&self) -> Option<Arc<Binary>> {
        None
    }

    fn is_still_mapped(&self, mapping: &MappedFile, _: Tid) -> bool {
        self.mappings.borrow().contains(mapping)
    }

    fn current_stamp(&self, _: &MappedFile, _: Tid) -> Option<Stamp> {
        None
    }

    fn read_memory(&self, _: Tid, _: u64, _: usize) -> Vec<u8> {
        Vec::new()
    }

    fn trampoline_frame(&self, _: &MappedFile, _: u64) -> Option<TrampolineFrame> {
        None
    }
}

pub fn context() -> Context {
    Context::new(Rc::new(FakeSystem::default()), Settings::default())
}

pub fn mapping(range: Range<u64>, path: &str) -> MappedFile {
    let identity = FileIdentity::Inode(0);
    MappedFile { start: range.start, end: range.end, offset: 0, path: path.into(), is_deleted: false, identity }
}
