//! The target's calls on files, pipes and sockets.

use super::traced::is_valid_time;
use super::{MAX_AMOUNT, TracedIds, TracedRow};
use crate::filter::TimeRange;
use crate::named::named_enums;
use crate::rows::tables;

tables! {
    /// I/O calls. One that took a millisecond or more has a row of its own. Quicker ones share a row with those of the
    /// same tenth of a second that are alike in thread, stack, file, size and latency.
    #[since = 2]
    IoOp in "io_ops" {
        /// When the first call began, in nanoseconds since the run began.
        time_ns: i64,
        /// When the last one ended.
        end_ns: i64,
        /// The time inside the calls.
        duration_ns: i64,
        /// The time of the slowest.
        longest_ns: i64,
        /// The `id` in `threads`.
        thread: u32,
        /// The `id` in `stacks` of the calling code.
        stack: u32,
        /// `read`, `write`, `copy`, `sync`, `open`, `close`, `stat`, `list`, `seek`, `change`, `control`, `connect`,
        /// `accept` or `wait`.
        kind: String,
        /// The system call's name.
        call: String,
        /// The path, or a description of the pipe or socket; null if the call named none.
        file: Option<String>,
        /// How many calls it stands for. It is 0 in a row that only adds round trips to requests of earlier rows.
        count: i64,
        /// How many of those failed.
        errors: i64,
        /// The bytes that they moved.
        bytes: i64,
        /// The bytes that they asked to move.
        asked_bytes: i64,
        /// Whether they are writes to a file that was opened with `O_SYNC` or `O_DSYNC`.
        is_durable: bool,
        /// How many are requests to a server that then answered.
        round_trips: i64,
        /// The time from those requests to the first bytes of their answers.
        round_trip_ns: i64,
        /// How many begin an answer to a client's request.
        replies: i64,
    }
}

named_enums! {
    /// The values of `io_ops.kind`.
    IoKind {
        Read = "read" "",
        Write = "write" "",
        Copy = "copy" "",
        Sync = "sync" "",
        Open = "open" "",
        Close = "close" "",
        Stat = "stat" "",
        List = "list" "",
        Seek = "seek" "",
        Change = "change" "",
        Control = "control" "",
        Connect = "connect" "",
        Accept = "accept" "",
        Wait = "wait" "",
    }
}

impl IoOp {
    /// The most time in one row, which is about two weeks.
    pub const MAX_NS: i64 = 1 << 50;

    /// From the start of its first call to the end of its last.
    pub fn range(&self) -> TimeRange {
        TimeRange { start_ns: self.time_ns, end_ns: self.end_ns }
    }

    pub fn is(&self, kind: IoKind) -> bool {
        self.kind == kind.name()
    }

    /// Whether its calls wait until data has reached the disk.
    pub fn is_sync(&self) -> bool {
        self.is_durable || self.is(IoKind::Sync)
    }

    /// The power of ten of its calls' mean time in nanoseconds. The calls that share a row have the same.
    pub fn latency_magnitude(&self) -> u32 {
        (self.duration_ns / self.count.max(1)).max(1).ilog10()
    }
}

impl TracedRow for IoOp {
    /// Its end, which is the time of its samples.
    fn time_ns(&self) -> i64 {
        self.range().end_ns
    }

    fn ids_mut(&mut self) -> TracedIds<'_> {
        TracedIds { thread: &mut self.thread, stack: &mut self.stack }
    }

    fn has_valid_numbers(&self) -> bool {
        let amounts = [self.count, self.errors, self.bytes, self.asked_bytes, self.round_trips, self.replies];
        let durations = [self.duration_ns, self.longest_ns, self.round_trip_ns];
        is_valid_time(self.end_ns)
            && (0..=self.end_ns).contains(&self.time_ns)
            && durations.iter().all(|ns| (0..=IoOp::MAX_NS).contains(ns))
            && amounts.iter().all(|amount| (0..=MAX_AMOUNT).contains(amount))
    }
}
