//! Converts a device's timestamps to the monotonic clock.
//!
//! Drivers may not tell their offset. But a command gets its "queued" timestamp during the call that enqueues it, so
//! each call bounds the offset.

use std::ops::RangeInclusive;

use fathom_core::MonotonicNs;

#[derive(Default)]
pub struct DeviceClock {
    offset_ns: Option<i64>,
}

impl DeviceClock {
    /// The time of a "queued" timestamp that was taken during `call`. The offset moves no more than each call demands,
    /// and so follows a drift too.
    pub fn queued_at(&mut self, timestamp: u64, call: RangeInclusive<MonotonicNs>) -> MonotonicNs {
        let estimate = match self.offset_ns {
            Some(offset_ns) => MonotonicNs(offset_ns.wrapping_add(timestamp as i64)),
            None => *call.start(),
        };
        let queued = estimate.min(*call.end()).max(*call.start());
        self.offset_ns = Some(queued.0.wrapping_sub(timestamp as i64));
        queued
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_call_borrows_the_offset_that_a_quick_one_found_and_a_drift_is_followed() {
        let mut clock = DeviceClock::default();
        let mut queued_at =
            |stamp, called, returned| clock.queued_at(stamp, MonotonicNs(called)..=MonotonicNs(returned));
        // The device's clock is 5000 ahead, and later 5100.
        assert_eq!(queued_at(5_105, 100, 106), MonotonicNs(100));
        assert_eq!(queued_at(6_400, 1_000, 9_000), MonotonicNs(1_395));
        assert_eq!(queued_at(15_101, 10_000, 10_002), MonotonicNs(10_002));
    }
}
