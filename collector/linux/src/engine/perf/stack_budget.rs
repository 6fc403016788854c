//! A token bucket that limits how many stacks are copied and unwound at context switches.
//!
//! A wait beyond the limit keeps its times, and borrows the stack of another wait.

use fathom_core::MonotonicNs;

/// One stack is earned in this much time.
const NS_PER_STACK: i64 = 50_000;
/// One stack for each CPU is earned in this much time, while the target keeps all of them busy and so pays for the
/// unwinding too.
const NS_PER_STACK_WHEN_BUSY: i64 = 1_000_000;
const REFILL_PERIOD_NS: i64 = 50_000_000;
/// The most stacks that the bucket holds.
const CAPACITY: i64 = 2_000;
/// The most that it holds while the consumer of events is behind. It is enough for a target whose waits are rare.
const TIGHT_CAPACITY: i64 = 32;

pub struct StackBudget {
    cpu_count: i64,
    stacks_left: i64,
    last_refill: MonotonicNs,
    /// The target's CPU time since the last refill.
    target_cpu_ns: i64,
}

impl StackBudget {
    pub fn new(cpu_count: usize, now: MonotonicNs) -> StackBudget {
        StackBudget { cpu_count: cpu_count as i64, stacks_left: CAPACITY, last_refill: now, target_cpu_ns: 0 }
    }

    pub fn add_target_cpu_time(&mut self, cpu_ns: i64) {
        self.target_cpu_ns += cpu_ns;
    }

    pub fn refill(&mut self, now: MonotonicNs) {
        let elapsed_ns = now - self.last_refill;
        if elapsed_ns < REFILL_PERIOD_NS {
            return;
        }
        // The target has left less than half a CPU idle.
        let is_busy = 2 * self.target_cpu_ns > (2 * self.cpu_count - 1) * elapsed_ns;
        let ns_per_stack =
            if is_busy { (NS_PER_STACK_WHEN_BUSY / self.cpu_count).max(NS_PER_STACK) } else { NS_PER_STACK };
        self.stacks_left = (self.stacks_left + elapsed_ns / ns_per_stack).min(CAPACITY);
        self.last_refill = now;
        self.target_cpu_ns = 0;
    }

    /// Drops most of the stacks that are left, as the consumer of events is behind.
    pub fn tighten(&mut self) {
        self.stacks_left = self.stacks_left.min(TIGHT_CAPACITY.max(self.cpu_count));
    }

    /// Whether less than one stack is left for each CPU.
    pub fn is_exhausted(&self) -> bool {
        self.stacks_left < self.cpu_count
    }

    /// How many stacks to keep back while the next of `rings_left` rings is read, so that each gets an equal part.
    pub fn reserve_for_later_rings(&self, rings_left: usize) -> i64 {
        let rings_left = rings_left as i64;
        self.stacks_left * (rings_left - 1) / rings_left
    }

    /// Takes one stack, unless that would leave fewer than `reserved`.
    pub fn try_take(&mut self, reserved: i64) -> bool {
        if self.stacks_left <= reserved {
            return false;
        }
        self.stacks_left -= 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The thousands of stacks that a second gives on two CPUs, with a switch every 10 µs.
    fn thousands_granted(busy_cpus: i64) -> usize {
        let mut budget = StackBudget::new(2, MonotonicNs(0));
        let mut granted = 0;
        for step in 1..=100_001 {
            budget.add_target_cpu_time(busy_cpus * 10_000);
            budget.refill(MonotonicNs(step * 10_000));
            granted += usize::from(budget.try_take(0));
        }
        granted / 1000
    }

    #[test]
    fn a_target_that_fills_every_cpu_gets_fewer_stacks() {
        assert_eq!([thousands_granted(1), thousands_granted(2)], [21, 3]);
    }
}
