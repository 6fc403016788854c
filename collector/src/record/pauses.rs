//! When a run is paused. Samples arrive late, so each is judged by its own time.

use fathom_schemas::filter::TimeRange;

/// Who paused the run, which decides whether the engine rests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pauser {
    /// `--start-paused`, which the target itself may be about to end.
    Start,
    User,
    Target,
}

#[derive(Debug, Default)]
pub struct Pauses {
    current: Option<(i64, Pauser)>,
    last: TimeRange,
    /// The length of those that are over.
    over_ns: i64,
}

impl Pauses {
    pub fn by(&self) -> Option<Pauser> {
        self.current.map(|(_, pauser)| pauser)
    }

    /// Returns whether that began a pause. The user's word also takes over one of the target's.
    pub fn begin(&mut self, time_ns: i64, pauser: Pauser) -> bool {
        let before = self.current;
        let (since_ns, by) = before.unwrap_or((time_ns.max(self.last.end_ns), pauser));
        self.current = Some((since_ns, if pauser == Pauser::User { pauser } else { by }));
        before.is_none()
    }

    /// Returns the pause that is over.
    pub fn end(&mut self, time_ns: i64) -> Option<TimeRange> {
        let (start_ns, _) = self.current.take()?;
        self.last = TimeRange { start_ns, end_ns: time_ns.max(start_ns) };
        self.over_ns += self.last.length_ns();
        Some(self.last)
    }

    pub fn cover(&self, time_ns: i64) -> bool {
        self.current.is_some_and(|(since_ns, _)| time_ns >= since_ns) || self.last.contains(time_ns)
    }

    pub fn total_ns(&self, now_ns: i64) -> i64 {
        self.over_ns + self.current.map_or(0, |(since_ns, _)| (now_ns - since_ns).max(0))
    }
}
