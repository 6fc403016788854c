//! What the timeline shows beside samples: marks, the tasks that the target announced, and counters.

use crate::rows::tables;

tables! {
    /// Moments and spans of the recording itself.
    Mark in "marks" {
        /// `mark`, `paused`, `lost` or `throttled`.
        kind: String,
        /// The mark's label, or what happened.
        name: String,
        /// When it began.
        start_ns: i64,
        /// 0 for a moment.
        duration_ns: i64,
    }

    /// Spans that the target announced, in the order of their ends.
    TaskSpan in "tasks" {
        /// The task's name; for a frame, its number in its domain.
        name: String,
        /// The ITT domain.
        domain: String,
        /// Whether it is a frame, which is of its whole process.
        is_frame: bool,
        /// The `id` in `threads` of the thread that began it.
        thread: u32,
        /// Nanoseconds since the run began.
        start_ns: i64,
        /// Its length, within the run.
        duration_ns: i64,
    }

    /// Levels over time.
    Reading in "counters" {
        /// Nanoseconds since the run began.
        time_ns: i64,
        /// The `id` in `processes`; null for the machine.
        process: Option<u32>,
        /// What was measured.
        name: String,
        /// Its unit; null if it has none.
        unit: Option<String>,
        /// The level.
        value: f64,
    }
}

/// The values of `marks.kind`.
pub mod mark_kind {
    pub const MARK: &str = "mark";
    pub const PAUSED: &str = "paused";
    pub const LOST: &str = "lost";
    pub const THROTTLED: &str = "throttled";
}
