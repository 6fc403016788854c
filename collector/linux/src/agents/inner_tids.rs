//! Translates the thread ids that an agent reports. They are those of the target's own pid namespace.

use fathom_core::{Pid, Task, Tid};
use rustc_hash::FxHashMap;

use crate::proc;

pub struct InnerTids {
    pid: Pid,
    /// Our id for each inner one. None if the process is in our namespace.
    outer_tids: Option<FxHashMap<u32, Tid>>,
}

impl InnerTids {
    /// Starts translating for the process `pid`. `inner_pid` is the id that the process has for itself.
    pub fn new(pid: Pid, inner_pid: u32) -> InnerTids {
        let is_in_other_namespace = inner_pid != pid.0;
        InnerTids { pid, outer_tids: is_in_other_namespace.then(FxHashMap::default) }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// The thread that has this inner id. For one that has exited in another namespace, the main thread stands in.
    pub fn task(&mut self, inner_tid: u32) -> Task {
        let pid = self.pid;
        let Some(outer_tids) = &mut self.outer_tids else { return Task { pid, tid: Tid(inner_tid) } };
        if !outer_tids.contains_key(&inner_tid) {
            for tid in proc::tids(pid) {
                if let Some(inner) = proc::inner_tid(tid) {
                    outer_tids.insert(inner, tid);
                }
            }
        }
        Task { pid, tid: *outer_tids.entry(inner_tid).or_insert(pid.main_thread()) }
    }
}
