//! Coroutines: a runtime's own tasks, which wait without holding a thread. They are read while the process runs.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::rc::Rc;

use fathom_schemas::waits::AwaitReason;
use rustc_hash::FxBuildHasher;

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
    Suspended(Suspension, WaitToken),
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

/// Tells one wait of a coroutine from its next at the same stack, as in a loop of queries. It stays the same during a
/// wait. Two waits may share one by chance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WaitToken {
    /// Where the frames are. A garbage collector that moves them rewrites their pointers.
    frames_at: u64,
    hash: u64,
}

impl WaitToken {
    pub fn new(frames_at: u64, contents: impl Hash) -> WaitToken {
        WaitToken { frames_at, hash: FxBuildHasher.hash_one(contents) }
    }

    /// Whether a token is made only of the callers of the function that waits. A function that loops over a timer or a
    /// queue then has one long wait, which ends when that function returns.
    pub fn is_of_callers(reason: AwaitReason) -> bool {
        matches!(reason, AwaitReason::Sleep | AwaitReason::Receive | AwaitReason::Select | AwaitReason::Condition)
    }

    pub fn is_of_another_wait(self, earlier: WaitToken) -> bool {
        self.frames_at == earlier.frames_at && self.hash != earlier.hash
    }
}

/// A process's coroutines, or one of several parts of them.
#[derive(Debug)]
pub struct Listing<T> {
    pub coroutines: Vec<T>,
    pub parts: usize,
}

impl<T> Listing<T> {
    pub fn whole(coroutines: Vec<T>) -> Listing<T> {
        Listing { coroutines, parts: 1 }
    }
}

/// Bounds a listing. A longer list is dealt into parts, which take turns.
#[derive(Clone, Copy, Debug)]
pub struct ListLimit {
    pub coroutines: usize,
    pub turn: usize,
}

impl ListLimit {
    /// A list is dealt out in blocks, each of which takes one read.
    const BLOCK: usize = 256;

    /// Lists this turn's part of a table of `length` entries. None if `read` fails for any range of them.
    pub fn list<T>(self, length: usize, mut read: impl FnMut(Range<usize>) -> Option<Vec<T>>) -> Option<Listing<T>> {
        let parts = length.div_ceil(self.coroutines.max(Self::BLOCK));
        if parts <= 1 {
            return read(0..length).map(Listing::whole);
        }
        let mut coroutines = Vec::new();
        for start in (self.turn % parts * Self::BLOCK..length).step_by(parts * Self::BLOCK) {
            coroutines.extend(read(start..length.min(start + Self::BLOCK))?);
        }
        Some(Listing { coroutines, parts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_long_list_are_short_and_have_each_coroutine_once() {
        let list = |turn| ListLimit { coroutines: 1024, turn }.list(10_000, |range| Some(range.collect())).unwrap();
        let parts = Vec::from_iter((7..7 + list(0).parts).map(|turn| list(turn).coroutines));
        assert!(parts.iter().all(|part: &Vec<usize>| part.len() <= 1024));
        let mut all = parts.concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..10_000));
    }

    #[test]
    fn a_list_that_cannot_be_read_is_not_an_empty_one() {
        for length in [10, 10_000] {
            assert!(ListLimit { coroutines: 1024, turn: 0 }.list::<u64>(length, |_| None).is_none());
        }
    }
}
