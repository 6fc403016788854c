//! One CPU's rings, which the events of every thread there share.

use std::io;

use super::attributes::{Plan, Role};
use crate::sys;
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::sys::ring::Ring;

/// Room for about 120 stacks. When it is full the kernel drops further ones, which costs the target next to nothing.
const SWITCH_RING_BYTES: usize = 2 << 20;

pub struct Buffer {
    pub ring: Ring,
    /// An event of our own that is never enabled, so that the ring outlives every thread of the target.
    pub owner: PerfEvent,
}

pub struct Lane {
    pub cpu: u32,
    pub main: Buffer,
    /// Stacks at switches have a ring of their own, so that a flood of them crowds out nothing else.
    pub leaving: Option<Buffer>,
    pub last_record_ns: i64,
    pub throttled_ns: Option<i64>,
}

impl Lane {
    pub fn open(plan: &Plan, cpu: u32, ring_bytes: usize) -> io::Result<Lane> {
        let buffer = |bytes| {
            let mut attributes = plan.attributes(Role::Clock);
            attributes.set_inherit(0);
            let owner = PerfEvent::open(attributes, Scope::Thread(0), cpu)?;
            Ok::<_, io::Error>(Buffer { ring: Ring::map(&owner, bytes)?, owner })
        };
        let leaving = plan.has_switch_stacks.then(|| buffer(SWITCH_RING_BYTES.min(ring_bytes))).transpose()?;
        Ok(Lane { cpu, main: buffer(ring_bytes)?, leaving, last_record_ns: sys::now_ns(), throttled_ns: None })
    }

    pub fn owner_for(&self, role: Role) -> &PerfEvent {
        &self.leaving.as_ref().filter(|_| role == Role::Leaving).unwrap_or(&self.main).owner
    }
}

/// Bounds the stacks that are copied and unwound at switches. Past it, waits keep their times and borrow their stacks.
pub struct StackBudget {
    cpus: i64,
    left: i64,
    refilled_ns: i64,
    /// The target's CPU time since then.
    sampled_ns: i64,
    is_spent: bool,
}

impl StackBudget {
    const EVERY_NS: i64 = 50_000;
    /// For each CPU, while the target keeps them all busy and so pays for the unwinding too.
    const EVERY_BUSY_NS: i64 = 1_000_000;
    const REFILL_NS: i64 = 50_000_000;
    const BURST: i64 = 2_000;
    /// Enough for a target whose waits are rare.
    const TIGHT: i64 = 32;

    pub fn new(cpus: usize, now_ns: i64) -> StackBudget {
        StackBudget { cpus: cpus as i64, left: Self::BURST, refilled_ns: now_ns, sampled_ns: 0, is_spent: false }
    }

    pub fn count_cpu_time(&mut self, ns: i64) {
        self.sampled_ns += ns;
    }

    pub fn refill(&mut self, now_ns: i64) {
        let passed_ns = now_ns - self.refilled_ns;
        if passed_ns >= Self::REFILL_NS {
            let is_busy = 2 * std::mem::take(&mut self.sampled_ns) > (2 * self.cpus - 1) * passed_ns;
            let every_ns = if is_busy { (Self::EVERY_BUSY_NS / self.cpus).max(Self::EVERY_NS) } else { Self::EVERY_NS };
            (self.left, self.refilled_ns) = ((self.left + passed_ns / every_ns).min(Self::BURST), now_ns);
        }
    }

    pub fn tighten(&mut self) {
        self.left = self.left.min(Self::TIGHT.max(self.cpus));
    }

    /// Whether it is spent, if that has changed since the last call.
    pub fn turn(&mut self) -> Option<bool> {
        let is_spent = self.left < self.cpus;
        (std::mem::replace(&mut self.is_spent, is_spent) != is_spent).then_some(is_spent)
    }

    /// Takes one stack from it, unless that would leave less than `reserved`.
    pub fn take(&mut self, reserved: i64) -> bool {
        let is_granted = self.left > reserved;
        self.left -= i64::from(is_granted);
        is_granted
    }

    /// What to keep back for `later` of `lanes` CPUs, so that each gets its part.
    pub fn reserve_for(&self, later: usize, lanes: usize) -> i64 {
        self.left * later as i64 / lanes as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_fills_every_cpu_gets_fewer_stacks() {
        let granted = |busy_cpus: i64| {
            let mut budget = StackBudget::new(2, 0);
            let take = |now_ns: &i64| {
                budget.count_cpu_time(busy_cpus * 10_000);
                budget.refill(*now_ns);
                budget.take(0)
            };
            (1..=100_001).map(|step| step * 10_000).filter(take).count() / 1000
        };
        assert_eq!([granted(1), granted(2)], [21, 3]);
    }
}
