//! Decides whether a running thread may be stopped now, from what is known of it and of its process.
//!
//! A *repair* undoes what a stop did to a system call, and its *trampoline* is code that it puts into the target.

use fathom_core::{Pid, Task};

use super::Processes;
use crate::clock;
use crate::engine::ptrace::hazard::Hazard;
use crate::engine::ptrace::repair;
use crate::proc::{self, MemoryLayout, Stat};

/// A child that has used this much CPU time without an exec is taken for a worker, which will not exec.
const WORKER_CPU_NS: i64 = 2_000_000;
/// A thread that has forked is likely to do so again within this long.
const FORKING_NS: i64 = 500_000_000;

impl Processes {
    /// One more of the process's threads has been seen in a call that a stray wake-up would break.
    pub fn count_breakable_thread(&mut self, pid: Pid) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            process.breakable_threads += 1;
        }
    }

    /// If the thread may be stopped, returns the address of the trampoline that a repair of its call would need.
    pub fn check_safe_to_stop(&mut self, task: Task, stat: &Stat) -> Result<u64, Hazard> {
        let process = self.by_pid.get_mut(&task.pid).ok_or(Hazard::Refused)?;
        let thread = self.threads.get(&task.tid).ok_or(Hazard::Refused)?;
        let MemoryLayout::Known { stack_start, .. } = stat.layout else { return Err(Hazard::Refused) };
        let is_32_bit = stack_start <= u64::from(u32::MAX);
        if is_32_bit || thread.had_failed_repair {
            return Err(Hazard::NoRepair);
        }
        if process.main_stat.is_fresh_fork && stat.threads == 1 && thread.cpu_ns() < WORKER_CPU_NS {
            return Err(Hazard::AboutToExec);
        }
        process.own_tracer = process.own_tracer.filter(|&tracer| proc::is_alive(Task::main_thread_of(tracer)));
        if process.own_tracer.is_some() {
            return Err(Hazard::TracesItself);
        }
        let has_breakable_sibling = process.breakable_threads > u32::from(thread.has_breakable_calls);
        // A stop can meet a fork, and the child can be gone before its parent has a CPU to stop on.
        let is_forking = thread.last_fork.is_some_and(|last_fork| clock::now() - last_fork < FORKING_NS);
        if has_breakable_sibling && stat.has_default_sigchld && (is_forking || has_running_child(task)) {
            return Err(Hazard::ChildMayExit);
        }
        if process.trampoline.is_none() {
            process.trampoline = repair::trampoline_address(task.tid);
        }
        process.trampoline.ok_or(Hazard::NoRepair)
    }
}

/// Whether a thread has a child that may exit during a stop. A sleeping one cannot: it must wake and run in order to
/// exit, and that takes longer than a stop.
fn has_running_child(parent: Task) -> bool {
    let is_running = |pid: Pid| {
        let mut threads = proc::tids(pid).into_iter().filter_map(|tid| Stat::of(Task { pid, tid }));
        threads.any(|stat| matches!(stat.state, 'R' | 'D'))
    };
    proc::children(parent).into_iter().any(is_running)
}
