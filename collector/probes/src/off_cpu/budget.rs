//! Bounds the CPU time that inspecting sleeping threads takes from the target. While a CPU is spare, it takes none.
//!
//! To *inspect* a thread is to read its system call and stack while it sleeps.

use fathom_core::{MonotonicNs, RunNs};
use fathom_linux::clock;

/// Inspections may take one part in this many of the time, after a first burst.
const COST_RATIO: i64 = 100;
const BURST_NS: i64 = 10_000_000;
/// The target's load is measured over windows of this length.
const WINDOW_NS: i64 = 50_000_000;
/// How much unused time a `LookupBudget` saves up as credit, so that the first few lookups need not wait for their share.
const FREE_LOOKUPS_NS: i64 = 5_000_000_000;

/// Bounds the reading of lists in `/proc` that can be long, such as a host's sockets, to the same share of the time.
#[derive(Default)]
pub struct LookupBudget {
    no_lookup_until: MonotonicNs,
}

impl LookupBudget {
    pub fn has_room(&self) -> bool {
        clock::now() >= self.no_lookup_until
    }

    /// Does a lookup, and charges its time.
    pub fn spend<T>(&mut self, look_up: impl FnOnce() -> T) -> T {
        let began = clock::now();
        let found = look_up();
        let cost_ns = clock::now() - began;
        self.no_lookup_until = self.no_lookup_until.max(began - FREE_LOOKUPS_NS) + cost_ns * COST_RATIO;
        found
    }
}

#[derive(Debug, Default)]
pub struct InspectionBudget {
    cpus: i64,
    window_start: RunNs,
    cpu_ns_at_window_start: i64,
    /// Whether the target left less than half a CPU free in the last window.
    are_cpus_busy: bool,
    /// What was spent is paid off by then.
    paid_off_at: RunNs,
}

impl InspectionBudget {
    pub fn new(cpus: usize) -> InspectionBudget {
        InspectionBudget { cpus: cpus as i64, ..InspectionBudget::default() }
    }

    /// `cpu_ns` is all that the target has used so far.
    pub fn observe(&mut self, now: RunNs, cpu_ns: i64) {
        let length_ns = now - self.window_start;
        if length_ns < WINDOW_NS {
            return;
        }
        let free_ns = self.cpus * length_ns - (cpu_ns - self.cpu_ns_at_window_start);
        self.are_cpus_busy = 2 * free_ns < length_ns;
        self.window_start = now;
        self.cpu_ns_at_window_start = cpu_ns;
    }

    pub fn has_room(&self, now: RunNs) -> bool {
        !self.are_cpus_busy || self.paid_off_at - now < BURST_NS * COST_RATIO
    }

    pub fn spend(&mut self, cost_ns: i64, now: RunNs) {
        if self.are_cpus_busy {
            // Long waits are inspected even without room, and must not put the others off for ever.
            let latest = now + (BURST_NS + cost_ns) * COST_RATIO;
            self.paid_off_at = (self.paid_off_at.max(now) + cost_ns * COST_RATIO).min(latest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In 10 seconds on 2 CPUs, with half of the time wanted.
    fn spent_ms(busy_cpus: i64) -> i64 {
        let mut budget = InspectionBudget::new(2);
        let mut spent_ns = 0;
        for now in (WINDOW_NS..10_000_000_000).step_by(100_000).map(RunNs) {
            budget.observe(now, busy_cpus * now.0);
            if budget.has_room(now) {
                budget.spend(50_000, now);
                spent_ns += 50_000;
            }
        }
        spent_ns / 1_000_000
    }

    #[test]
    fn beside_a_busy_target_inspections_get_the_burst_and_then_the_share() {
        assert!((105..115).contains(&spent_ms(2)));
        assert_eq!(spent_ms(1), 4975);
    }
}
