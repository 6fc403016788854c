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
            let mut attributes = plan.attributes(Role::Sampled(0));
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

/// Bounds the stacks that are unwound at switches. Past it, waits keep their times and borrow their stacks.
pub struct StackBudget {
    left: i64,
    refilled_ns: i64,
}

impl StackBudget {
    const EVERY_NS: i64 = 50_000;
    const BURST: i64 = 2_000;

    pub fn new() -> StackBudget {
        StackBudget { left: Self::BURST, refilled_ns: sys::now_ns() }
    }

    pub fn refill(&mut self) {
        let earned = (sys::now_ns() - self.refilled_ns) / Self::EVERY_NS;
        self.refilled_ns += earned * Self::EVERY_NS;
        self.left = (self.left + earned).min(Self::BURST);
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
