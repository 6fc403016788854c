//! Coroutines that were suspended: goroutines and asyncio tasks, which wait without holding a thread.

use super::{TracedIds, TracedRow};
use crate::filter::TimeRange;
use crate::rows::tables;

/// Far more than any process has.
const MAX_TASKS: f64 = 1e9;
/// The most task time in one row.
const MAX_AWAIT_NS: f64 = 1e18;

tables! {
    /// How many goroutines or asyncio tasks waited in one place during a span, in the order of the spans' commits.
    #[since = 2]
    Await in "awaits" {
        /// Nanoseconds since the run began.
        start_ns: i64,
        /// The span's length.
        duration_ns: i64,
        /// The `id` in `threads` of the process's main thread.
        thread: u32,
        /// The `id` in `stacks` of the innermost frame.
        stack: u32,
        /// How many of the stack's innermost locations are the task's own. The rest are of tasks that wait for it.
        depth: u32,
        /// `mutex`, `rwlock`, `semaphore`, `send`, `receive`, `select`, `condition`, `join`, `sleep`, `io`, `accept`,
        /// `future`, `ready`, `runtime` or `unknown`.
        reason: String,
        /// The variable or address of a lock or channel; null if it is known only by where it is used.
        object: Option<String>,
        /// The mean number of tasks over the span, scaled up where only some were read.
        tasks: f64,
        /// Roughly how many of these waits ended. It tells waits that end from those that last, and is no count.
        ended: f64,
    }
}

impl Await {
    pub fn range(&self) -> TimeRange {
        TimeRange { start_ns: self.start_ns, end_ns: self.start_ns.saturating_add(self.duration_ns) }
    }
}

impl TracedRow for Await {
    /// Its end, so that a span which reaches into the kept time is kept.
    fn time_ns(&self) -> i64 {
        self.range().end_ns
    }

    fn ids_mut(&mut self) -> TracedIds<'_> {
        TracedIds { thread: &mut self.thread, stack: &mut self.stack }
    }

    fn has_valid_numbers(&self) -> bool {
        self.start_ns >= 0
            && self.duration_ns >= 0
            && self.start_ns.checked_add(self.duration_ns).is_some()
            && (0.0..=MAX_TASKS).contains(&self.tasks)
            && self.tasks * self.duration_ns as f64 <= MAX_AWAIT_NS
            && self.ended >= 0.0
    }
}
