//! A runtime adds what one language or JIT compiler knows to the stacks: names for generated code, or whole frames.

use std::sync::Arc;

use fathom_schemas::stored::StackState;
use fathom_unwind::{Cursor, Frame, ManagedFrame, ManagedStep, Memory};

use crate::{
    AddressSpace, Context, CoroutineState, ListLimit, Listing, LocationId, MonotonicNs, Pid, Region, Sample,
    TargetMemory, Task,
};

/// Every method does nothing by default, so a runtime has only those that it needs.
///
/// One value serves all processes of a recording. It recognises its own in `mapped`, and keeps what it learns by pid
/// until `forget`. Runtimes are called in the order in which they were registered.
#[expect(unused_variables, reason = "the names document the default methods")]
pub trait Runtime {
    /// A process has new code. A forked child inherits its parent's without this call.
    fn mapped(&mut self, task: Task, region: &Region, time: MonotonicNs, context: &mut Context) {}

    /// A new process. `context.tasks` does not have it yet.
    fn forking(&mut self, parent: Pid, child: Pid, time: MonotonicNs, context: &mut Context) {}

    fn thread_exited(&mut self, task: Task) {}

    /// Called once for each program. Its last samples may still follow.
    fn process_ended(&mut self, pid: Pid, end: ProcessEnd, time: MonotonicNs, context: &mut Context) {}

    /// The program has ended, and has no more samples. Its pid may be used again.
    fn forget(&mut self, pid: Pid) {}

    /// The engine has no more events from before `until`. This is the time to read other sources up to there.
    fn advance(&mut self, until: MonotonicNs, context: &mut Context) {}

    /// A sample is in generated code whose name is missing or may be out of date. A runtime that has news of the
    /// process's code puts them into its `generated`.
    fn refresh_code(&mut self, query: &CodeQuery, context: &mut Context) {}

    /// What unwinds and names the frames that this runtime lays out on the sample's stack. It is asked for before the
    /// sample is unwound, and again before its frames are located.
    fn managed_code(&mut self, sample: &Sample, time: MonotonicNs) -> Option<&mut (dyn ManagedCode + 'static)> {
        None
    }

    /// Takes out the native frames that are not the target's own. They are innermost first.
    fn remove_frames(&mut self, task: Task, frames: &mut Vec<Frame>, context: &mut Context) -> SampledIn {
        SampledIn::Target
    }

    /// Inserts an interpreter's frames into `entries`, which are innermost first, and hides the interpreter's own.
    fn add_frames(&mut self, native: &mut NativeStack, entries: &mut Vec<StackEntry>, context: &mut Context) {}

    /// What users call the lock in a global variable of this runtime. `variable` may end with an offset.
    fn name_of_lock(&self, variable: &str) -> Option<&'static str> {
        None
    }

    /// A handle for each of the process's coroutines. The process runs on meanwhile, and `task` is any of its threads.
    /// None if their list cannot be read.
    fn list_coroutines(&mut self, task: Task, limit: ListLimit, context: &mut Context) -> Option<Listing<u64>> {
        Some(Listing::whole(Vec::new()))
    }

    /// A number for each of these coroutines that is far cheaper than reading it. Those that do the same should mostly
    /// get the same. It only steers which are read, so it may be wrong.
    fn fingerprint_coroutines(&mut self, task: Task, handles: &[u64]) -> Vec<u64> {
        Vec::new()
    }

    /// What one coroutine of the last list does now.
    fn read_coroutine(&mut self, task: Task, handle: u64, context: &mut Context) -> CoroutineState {
        CoroutineState::Unreadable
    }

    /// `context.commit` is about to be written.
    fn before_commit(&mut self, context: &mut Context) {}

    /// A new journal segment begins. Whatever grows with the length of a run must be forgotten here.
    /// The samples up to `sampled_until` have their stacks.
    fn begin_segment(&mut self, sampled_until: MonotonicNs, context: &mut Context) {}

    /// There will be no more events. `process_ended` follows for each process that has not had it.
    fn finishing(&mut self, time: MonotonicNs, context: &mut Context) {}
}

/// The code of one process whose frames only its runtime can unwind and name.
pub trait ManagedCode {
    /// A sample is about to be unwound in these mappings.
    fn use_mappings(&mut self, _space: &Arc<AddressSpace>) {}

    /// Reads the frame at `cursor` and finds its caller. None leaves the frame to the unwind tables.
    ///
    /// `stack` is the sample's copy, or the thread's own stack. A word that it lacks ends the walk with
    /// `WalkEnd::NeedsMemory`, and the walk may then go on from that cursor.
    fn step(&mut self, cursor: &Cursor, stack: &mut dyn Memory) -> Option<ManagedStep>;

    /// The entry for a frame that `step` has read. With None, it is named like any other address.
    fn locate(&mut self, query: &CodeQuery, frame: ManagedFrame, context: &mut Context) -> Option<StackEntry>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessEnd {
    /// It has exited, or become another program.
    Gone,
    /// Only its recording has ended.
    StillRunning,
}

/// An address in generated code that a sample has.
#[derive(Clone, Copy, Debug)]
pub struct CodeQuery {
    pub task: Task,
    pub address: u64,
    pub sampled: MonotonicNs,
    /// Whether it is the sample's innermost frame.
    pub is_leaf: bool,
}

/// Whose work a sample is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampledIn {
    Target,
    /// Code that Fathom has loaded into the target.
    Fathom,
}

/// A sample's user-mode stack as the unwinder has found it.
pub struct NativeStack<'a> {
    pub sample: &'a Sample,
    /// A runtime changes it if its own frames reach the root, or are joined or cut.
    pub state: StackState,
    /// Innermost first. Until a runtime adds any, the stack has one entry for each.
    pub frames: &'a [Frame],
    pub space: &'a AddressSpace,
    /// It agrees with the sample only if the thread is stopped or asleep.
    pub memory: &'a mut TargetMemory,
}

/// One frame of a stack that is being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackEntry {
    pub location: LocationId,
    /// An interpreter's own frame, which only the sample's full stack has.
    pub is_hidden: bool,
}

impl StackEntry {
    pub fn shown(location: LocationId) -> StackEntry {
        StackEntry { location, is_hidden: false }
    }

    pub fn hidden(location: LocationId) -> StackEntry {
        StackEntry { location, is_hidden: true }
    }
}
