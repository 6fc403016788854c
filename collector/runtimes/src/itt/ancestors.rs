//! Forked children write to their parent's journal. This says which of its entries one of them has inherited.
//!
//! The *journal* here is the shared memory to which the agent writes, not the journal of a run.

use fathom_core::{MonotonicNs, Pid};
use fathom_linux::proc::{self, Stat};

/// The id under which the process that made a journal writes to it. A forked child uses its pid.
pub const FIRST_WRITER: u32 = 0;

#[derive(Clone, Copy)]
struct Ancestor {
    writer: u32,
    /// When it forked the next in line. What it wrote later was not inherited.
    forked: MonotonicNs,
}

#[derive(Clone, Default)]
pub struct Ancestors(Vec<Ancestor>);

impl Ancestors {
    /// The processes from the parent of `pid` up to the one that executed the program.
    pub fn of(pid: Pid) -> Ancestors {
        let mut ancestors = Vec::new();
        let mut child = pid;
        loop {
            // A start time is early by up to a tick.
            let forked = proc::start_time(child).map_or(MonotonicNs::MAX, |start| start + proc::clock_tick_ns());
            let Some(parent) = forked_parent(child) else {
                ancestors.push(Ancestor { writer: FIRST_WRITER, forked });
                return Ancestors(ancestors);
            };
            if let Some(writer) = proc::inner_pid(parent) {
                ancestors.push(Ancestor { writer, forked });
            }
            child = parent;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn have_passed_on(&self, writer: u32, written: MonotonicNs) -> bool {
        self.0.iter().any(|ancestor| ancestor.writer == writer && written <= ancestor.forked)
    }
}

/// The parent, if that too has executed no program since its fork.
fn forked_parent(child: Pid) -> Option<Pid> {
    let parent = Stat::of_main_thread(child)?.parent;
    Stat::of_main_thread(parent)?.is_fresh_fork.then_some(parent)
}
