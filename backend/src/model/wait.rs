//! A time that a thread spent off the CPU.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored;

use super::ids::{SiteId, ThreadId};

/// A row of the waits table, with typed ids.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    pub start_ns: i64,
    /// Until the thread ran again.
    pub duration_ns: i64,
    pub thread: ThreadId,
    pub site: SiteId,
    /// How many waits it stands for.
    pub count: u32,
    /// The last part of it, from the wake-up on, if that was seen.
    pub ready_ns: Option<i64>,
    /// None if an interrupt woke it, or the waker was not seen.
    pub waker_tid: Option<u32>,
}

// A run has millions of waits. With equal layouts, `collect` converts them within the vector that they were read into.
const _: () = assert!(size_of::<Wait>() == size_of::<stored::Wait>());

impl From<stored::Wait> for Wait {
    fn from(row: stored::Wait) -> Wait {
        let stored::Wait { start_ns, duration_ns, thread, site, count, ready_ns, waker_tid } = row;
        Wait { start_ns, duration_ns, thread: ThreadId(thread), site: SiteId(site), count, ready_ns, waker_tid }
    }
}

impl Wait {
    pub fn range(&self) -> TimeRange {
        TimeRange { start_ns: self.start_ns, end_ns: self.start_ns + self.duration_ns }
    }

    /// When it was woken, or its end if that was not seen.
    pub fn woken_ns(&self) -> i64 {
        self.range().end_ns - self.ready_ns.unwrap_or(0)
    }
}
