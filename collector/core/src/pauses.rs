//! When a run is paused. Samples arrive late, so each is judged by its own time.

use std::ops::Range;

use crate::RunNs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PausedBy {
    /// The flag `--start-paused`.
    StartPaused,
    User,
    Target,
}

#[derive(Clone, Copy, Debug)]
struct OpenPause {
    start: RunNs,
    by: PausedBy,
}

#[derive(Debug, Default)]
pub struct Pauses {
    current: Option<OpenPause>,
    /// The last pause that has ended.
    last: Range<RunNs>,
    /// The length of all that have ended.
    ended_ns: i64,
}

impl Pauses {
    pub fn by(&self) -> Option<PausedBy> {
        self.current.map(|pause| pause.by)
    }

    /// Begins a pause. During a pause it changes nothing, except that the user takes the pause over, so the target
    /// cannot end it.
    pub fn begin(&mut self, time: RunNs, by: PausedBy) {
        let start = time.max(self.last.end);
        let pause = self.current.get_or_insert(OpenPause { start, by });
        if by == PausedBy::User {
            pause.by = by;
        }
    }

    /// Returns the pause that has ended, if there was one.
    pub fn end(&mut self, time: RunNs) -> Option<Range<RunNs>> {
        let start = self.current.take()?.start;
        let end = time.max(start);
        self.last = start..end;
        self.ended_ns += end - start;
        Some(start..end)
    }

    pub fn contain(&self, time: RunNs) -> bool {
        self.current.is_some_and(|pause| time >= pause.start) || self.last.contains(&time)
    }

    pub fn total_ns(&self, now: RunNs) -> i64 {
        let current_ns = self.current.map_or(0, |pause| (now - pause.start).max(0));
        self.ended_ns + current_ns
    }
}
