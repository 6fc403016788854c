//! Sizes and maps the ring buffers. Each CPU has its own, which the events of every thread on that CPU share.

use std::io;

use fathom_core::{Error, MonotonicNs, Result};

use super::config::{PerfConfig, Role, STACK_COPY_BYTES};
use super::refusal;
use crate::clock;
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::sys::ring::RingBuffer;

/// A ring should hold the clock's samples of this much time.
const BUFFERED_NS: u64 = 100_000_000;
/// The bounds of the size that is tried first.
const MAX_RING_BYTES: usize = 4 << 20;
const MIN_FIRST_RING_BYTES: usize = 256 << 10;
/// Where little memory may be locked, the size is halved down to this.
const MIN_RING_BYTES: usize = 32 << 10;
/// The limit on the main rings of all CPUs together, unless that leaves each less than `COMFORTABLE_RING_BYTES`.
const TOTAL_BUDGET_BYTES: usize = 64 << 20;
const COMFORTABLE_RING_BYTES: usize = 1 << 20;
/// A ring must hold this many samples. Each takes its whole copy of the stack, so small rings get small copies.
const MIN_SAMPLES_IN_RING: usize = 32;
const MIN_STACK_COPY_BYTES: usize = 4096;
/// The size of a ring of stacks at switches, which holds about 120. When it is full the kernel drops further ones,
/// which costs the target next to nothing.
const SWITCH_RING_BYTES: usize = 2 << 20;

pub struct Ring {
    pub buffer: RingBuffer,
    /// An event on Fathom's own thread that is never enabled, so that the ring outlives every thread of the target.
    pub owner: PerfEvent,
}

impl Ring {
    fn open(config: &PerfConfig, cpu: u32, bytes: usize) -> io::Result<Ring> {
        let mut attributes = config.attributes(Role::Clock);
        attributes.set_inherit(0);
        let owner = PerfEvent::open(attributes, Scope::CallingThread, Some(cpu), None)?;
        Ok(Ring { buffer: RingBuffer::map(&owner, bytes)?, owner })
    }
}

/// What the records so far say about a ring. It tells where a loss or a throttling began.
pub struct RingHistory {
    pub last_record: MonotonicNs,
    pub throttled_since: Option<MonotonicNs>,
}

pub struct CpuRings {
    pub cpu: u32,
    pub main: Ring,
    pub main_history: RingHistory,
    /// The stacks at switches have a ring of their own, so that a flood of them crowds out nothing else.
    pub switch_stacks: Option<Ring>,
}

impl CpuRings {
    fn open(config: &PerfConfig, cpu: u32, ring_bytes: usize) -> io::Result<CpuRings> {
        let mut switch_stacks = None;
        if config.has_switch_stacks {
            switch_stacks = Some(Ring::open(config, cpu, SWITCH_RING_BYTES.min(ring_bytes))?);
        }
        let main = Ring::open(config, cpu, ring_bytes)?;
        let main_history = RingHistory { last_record: clock::now(), throttled_since: None };
        Ok(CpuRings { cpu, main, main_history, switch_stacks })
    }

    /// The ring that an event writes to.
    pub fn ring_for(&self, role: Role) -> &Ring {
        match &self.switch_stacks {
            Some(ring) if role == Role::SwitchOut => ring,
            _ => &self.main,
        }
    }
}

/// Opens the rings of every CPU, as large as the limit on locked memory allows. Also returns the size of a main ring.
pub fn open_all(config: &PerfConfig, cpus: &[u32]) -> Result<(Vec<CpuRings>, usize)> {
    let buffered_samples = ((BUFFERED_NS / config.interval_ns) as usize).max(MIN_SAMPLES_IN_RING);
    let wanted_bytes = if config.has_bursts() { MAX_RING_BYTES } else { config.sample_bytes() * buffered_samples };
    let mut ring_bytes = first_ring_bytes(cpus.len(), wanted_bytes);
    loop {
        let opened: io::Result<Vec<_>> = cpus.iter().map(|&cpu| CpuRings::open(config, cpu, ring_bytes)).collect();
        let cause = match opened {
            Ok(rings) => return Ok((rings, ring_bytes)),
            Err(cause) => cause,
        };
        if !matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) {
            return Err(refusal::explain(&cause));
        }
        if ring_bytes <= MIN_RING_BYTES {
            let cause = "too little memory may be locked for perf's buffers";
            return Err(Error::refused(cause, refusal::LOCKED_MEMORY_FIX));
        }
        ring_bytes /= 2;
    }
}

/// The size to try first, which is a power of two.
fn first_ring_bytes(cpu_count: usize, wanted_bytes: usize) -> usize {
    let share = (TOTAL_BUDGET_BYTES / cpu_count.max(1)).max(COMFORTABLE_RING_BYTES);
    let bytes = wanted_bytes.next_power_of_two().clamp(MIN_FIRST_RING_BYTES, MAX_RING_BYTES).min(share);
    1 << bytes.ilog2()
}

/// The largest copy of the stack that suits a ring of this size.
pub fn max_stack_bytes(ring_bytes: usize) -> u32 {
    let bytes = (ring_bytes / MIN_SAMPLES_IN_RING).max(MIN_STACK_COPY_BYTES);
    STACK_COPY_BYTES.min(bytes as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_cpus_get_smaller_rings_and_tight_rings_smaller_copies() {
        assert_eq!([2, 24, 512].map(|cpus| first_ring_bytes(cpus, 3_300_000) >> 20), [4, 2, 1]);
        assert_eq!([1 << 20, 512 << 10, 32 << 10].map(max_stack_bytes), [32_768, 16_384, 4096]);
    }
}
