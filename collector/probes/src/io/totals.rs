//! The sums of the calls that share a row. The target has written their numbers, so each is bounded.

use fathom_agent_trace::io::{Call, IoCall};
use fathom_core::{RunNs, ThreadRowId};
use fathom_schemas::stored::{IoKind, IoOp, MAX_AMOUNT};

#[derive(Clone, Copy)]
pub struct Totals {
    thread: ThreadRowId,
    pub start: RunNs,
    pub first_end: RunNs,
    pub end: RunNs,
    pub count: i64,
    duration_ns: i64,
    longest_ns: i64,
    bytes: i64,
    asked_bytes: i64,
    round_trips: i64,
    round_trip_ns: i64,
    pub replies: i64,
}

impl Totals {
    fn empty(start: RunNs, end: RunNs, thread: ThreadRowId) -> Totals {
        Totals {
            thread,
            start,
            first_end: end,
            end,
            count: 0,
            duration_ns: 0,
            longest_ns: 0,
            bytes: 0,
            asked_bytes: 0,
            round_trips: 0,
            round_trip_ns: 0,
            replies: 0,
        }
    }

    pub fn of_call(call: &IoCall, end: RunNs, thread: ThreadRowId) -> Totals {
        let count = i64::from(call.thinning);
        let duration_ns = call.duration_ns.min(end.0 as u64) as i64;
        let bytes = if call.call.moves_bytes() { call.result.clamp(0, MAX_AMOUNT) } else { 0 };
        Totals {
            count,
            duration_ns: duration_ns.saturating_mul(count),
            longest_ns: duration_ns,
            bytes: bytes * count,
            asked_bytes: i64::from(call.asked_bytes) * count,
            ..Totals::empty(end - duration_ns, end, thread)
        }
    }

    /// It belongs to the moment of its request.
    pub fn of_round_trip(sent: RunNs, answered: RunNs, thread: ThreadRowId) -> Totals {
        Totals { round_trips: 1, round_trip_ns: (answered - sent).max(0), ..Totals::empty(sent, sent, thread) }
    }

    pub fn add(&mut self, other: &Totals) {
        self.start = self.start.min(other.start);
        self.first_end = self.first_end.min(other.first_end);
        self.end = self.end.max(other.end);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        for (sum, more) in [
            (&mut self.count, other.count),
            (&mut self.bytes, other.bytes),
            (&mut self.asked_bytes, other.asked_bytes),
            (&mut self.round_trips, other.round_trips),
            (&mut self.replies, other.replies),
            (&mut self.duration_ns, other.duration_ns),
            (&mut self.round_trip_ns, other.round_trip_ns),
        ] {
            *sum = sum.saturating_add(more);
        }
    }

    /// A row with its thread, times and amounts.
    pub fn to_row(self) -> IoOp {
        IoOp {
            thread: self.thread.0,
            time_ns: self.start.0,
            end_ns: self.end.0,
            duration_ns: self.duration_ns.min(IoOp::MAX_NS),
            longest_ns: self.longest_ns.min(IoOp::MAX_NS),
            round_trip_ns: self.round_trip_ns.min(IoOp::MAX_NS),
            count: self.count,
            bytes: self.bytes.min(MAX_AMOUNT),
            asked_bytes: self.asked_bytes.min(MAX_AMOUNT),
            round_trips: self.round_trips,
            replies: self.replies,
            ..IoOp::default()
        }
    }
}

pub fn kind_of(call: Call) -> IoKind {
    use Call::*;
    match call {
        _ if call.reads() => IoKind::Read,
        _ if call.writes() => IoKind::Write,
        _ if call.copies() => IoKind::Copy,
        _ if call.opens() => IoKind::Open,
        Fsync | Fdatasync | Syncfs | Msync => IoKind::Sync,
        Close => IoKind::Close,
        Stat | Lstat | Fstat | Fstatat | Statx | Access | Faccessat | Faccessat2 | Readlink | Readlinkat => {
            IoKind::Stat
        }
        Getdents => IoKind::List,
        Lseek => IoKind::Seek,
        Unlink | Unlinkat | Rmdir | Rename | Renameat | Renameat2 | Mkdir | Mkdirat | Ftruncate | Fallocate => {
            IoKind::Change
        }
        Connect => IoKind::Connect,
        Accept | Accept4 => IoKind::Accept,
        Poll | Ppoll => IoKind::Wait,
        _ => IoKind::Control,
    }
}
