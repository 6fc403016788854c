//! The two clocks of a recording. A time on either is a type; a duration is plain nanoseconds.

use std::ops::{Add, Sub};

/// A time on the system's monotonic clock, which engines and agents stamp their events with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MonotonicNs(pub i64);

/// A time since the run began, which is what the tables store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunNs(pub i64);

impl MonotonicNs {
    /// Later than every event.
    pub const MAX: MonotonicNs = MonotonicNs(i64::MAX);
}

impl RunNs {
    pub const START: RunNs = RunNs(0);
}

/// A time plus or minus a duration is a time, and the difference of two times on one clock is a duration.
/// It saturates, as some times come from the target and may be anything.
macro_rules! time_arithmetic {
    ($time:ident) => {
        impl Add<i64> for $time {
            type Output = $time;

            fn add(self, duration_ns: i64) -> $time {
                $time(self.0.saturating_add(duration_ns))
            }
        }

        impl Sub<i64> for $time {
            type Output = $time;

            fn sub(self, duration_ns: i64) -> $time {
                $time(self.0.saturating_sub(duration_ns))
            }
        }

        impl Sub for $time {
            type Output = i64;

            fn sub(self, earlier: $time) -> i64 {
                self.0.saturating_sub(earlier.0)
            }
        }
    };
}

time_arithmetic!(MonotonicNs);
time_arithmetic!(RunNs);

/// The moment at which a run began. It converts between the clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunStart {
    pub monotonic: MonotonicNs,
    pub unix_ns: i64,
}

impl RunStart {
    /// Converts a time to the run's clock. Every time before the run becomes `RunNs::START`.
    pub fn to_run(self, time: MonotonicNs) -> RunNs {
        RunNs((time - self.monotonic).max(0))
    }

    pub fn to_monotonic(self, time: RunNs) -> MonotonicNs {
        self.monotonic + time.0
    }

    pub fn to_unix_ns(self, time: RunNs) -> i64 {
        self.unix_ns + time.0
    }
}
