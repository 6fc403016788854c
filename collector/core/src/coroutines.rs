//! Coroutines: a runtime's own tasks, which wait without holding a thread. They are read while the process runs.

use std::rc::Rc;

use fathom_schemas::waits::AwaitReason;

use crate::StackId;

/// One coroutine of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Coroutine {
    /// The position of its runtime among the recording's.
    pub(crate) runtime: usize,
    /// What its runtime knows it by. A later coroutine may get the same.
    pub(crate) handle: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CoroutineState {
    Suspended(Suspension),
    /// It is running or about to, or has ended a moment ago.
    Running,
    /// It has no wait of its own to show: it is a spare one, or its frames are on the stacks of those that it waits for.
    Dormant,
    /// It changed each time that it was read, or its structures make no sense.
    Unreadable,
}

/// Where a coroutine waits, and for what.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Suspension {
    pub stack: StackId,
    /// How many of the stack's innermost locations are its own. The rest are of coroutines that wait for it.
    pub depth: u32,
    pub reason: AwaitReason,
    pub object: AwaitedObject,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AwaitedObject {
    /// It is known only by where it is used.
    Unnamed,
    Variable(Rc<str>),
    Address(u64),
}
