//! The samples of a run.

use crate::rows::tables;

tables! {
    /// A row for each sample and event, in time order.
    Sample in "samples" {
        /// Nanoseconds since the run began.
        time_ns: i64,
        /// The `id` in `threads`.
        thread: u32,
        /// The logical CPU.
        cpu: u32,
        /// An index into the manifest's `events`.
        event: u8,
        /// In the event's unit.
        weight: i64,
        /// The `id` in `stacks` of the innermost frame.
        stack: u32,
        /// 0 whole, 1 joined, 2 cut.
        state: u8,
        /// The same stack with a language runtime's own frames left in; null where none were left out.
        full_stack: Option<u32>,
    }
}

/// The values of `samples.state`: how much of a stack was unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackState {
    /// Unwound to its root from one snapshot.
    Whole = 0,
    /// Deeper than the snapshot, and completed by a checked read of the target.
    Joined = 1,
    /// Its outer frames are unknown.
    Cut = 2,
}

impl StackState {
    pub const NAMES: [&str; 3] = ["whole", "joined", "cut"];
}
