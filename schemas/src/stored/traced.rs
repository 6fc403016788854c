//! Traced events, each with a time, a thread and a stack: heap allocations, memory accesses and GPU work.

use crate::filter::TimeRange;
use crate::rows::{Row, tables};

/// The most bytes or weight in one row. With at most `MAX_TRACED` rows, their sums fit 64 bits.
pub const MAX_AMOUNT: i64 = 1 << 38;
/// A recording ends once it holds this many traced events, as they are all in memory while the run is open.
pub const MAX_TRACED: u64 = 10_000_000;

tables! {
    /// Sampled heap blocks, in the order of their allocation.
    Allocation in "allocations" {
        /// Counts up through the run.
        id: u64,
        /// Nanoseconds since the run began.
        time_ns: i64,
        /// The `id` in `threads`.
        thread: u32,
        /// The `id` in `stacks` of the allocator's caller.
        stack: u32,
        /// The bytes that it stands for: its size over its chance of being sampled.
        bytes: i64,
        /// The size that was asked for.
        size: i64,
        /// Where it lay.
        address: u64,
        /// When it was freed; null if that was not seen.
        freed_ns: Option<i64>,
    }

    /// The end of a block whose allocation is in an earlier commit. Only a journal has these.
    Release in "releases" {
        /// The `id` in `allocations`.
        id: u64,
        /// Nanoseconds since the run began.
        time_ns: i64,
    }

    /// Sampled page faults and loads, with the data that they touched.
    Access in "accesses" {
        /// Nanoseconds since the run began.
        time_ns: i64,
        /// The `id` in `threads`.
        thread: u32,
        /// The `id` in `stacks` of the innermost frame.
        stack: u32,
        /// How many it stands for.
        weight: i64,
        /// The data's address; null if it was not seen.
        address: Option<u64>,
        /// `global`, `heap`, `stack`, `file`, `anonymous`, `kernel` or `unknown`.
        kind: String,
        /// The variable or the file.
        object: Option<String>,
        /// Where a load found its data; null for a page fault.
        level: Option<String>,
        /// A load's latency in cycles.
        latency: Option<u32>,
        /// Whether it found its line modified in another core's cache.
        is_contended: bool,
    }

    /// Work given to a GPU, in the order of its ends.
    GpuOp in "gpu_ops" {
        /// The kernel's name, or the operation's.
        name: String,
        /// `kernel`, `copy`, `fill` or `map`.
        kind: String,
        /// The queue's number in its process, and its device.
        queue: String,
        /// The `id` in `threads` of the thread that enqueued it.
        thread: u32,
        /// The `id` in `stacks` of the code that did.
        stack: u32,
        /// When it did, in nanoseconds since the run began.
        time_ns: i64,
        /// When it began on the device; null if it failed or was not seen to end.
        start_ns: Option<i64>,
        /// How long it ran; null in the same cases.
        duration_ns: Option<i64>,
        /// The bytes of a transfer, or the work items of a kernel.
        size: Option<i64>,
    }
}

/// The values of `accesses.kind`.
pub mod data_kind {
    pub const GLOBAL: &str = "global";
    pub const HEAP: &str = "heap";
    pub const STACK: &str = "stack";
    pub const FILE: &str = "file";
    /// A mapping of no file, and no known part of the heap.
    pub const ANONYMOUS: &str = "anonymous";
    pub const KERNEL: &str = "kernel";
    pub const UNKNOWN: &str = "unknown";
}

/// The values of `gpu_ops.kind`.
pub mod gpu_kind {
    pub const KERNEL: &str = "kernel";
    pub const COPY: &str = "copy";
    pub const FILL: &str = "fill";
    pub const MAP: &str = "map";
    /// The domain of the tasks that stand for the host's own calls, and their names.
    pub const HOST_DOMAIN: &str = "OpenCL";
    pub const BUILDING: &str = "Build program";
    pub const WAITING: &str = "Wait for device";
}

/// A row of a table of traced events. The store reads and checks all such tables with the same code.
pub trait TracedRow: Row + Send {
    fn time_ns(&self) -> i64;

    fn ids_mut(&mut self) -> TracedIds<'_>;

    /// Whether its times and amounts are possible, and small enough to be added up.
    fn has_valid_numbers(&self) -> bool;
}

/// The references from a traced event to other tables.
pub struct TracedIds<'a> {
    pub thread: &'a mut u32,
    pub stack: &'a mut u32,
}

pub(super) fn is_valid_time(ns: i64) -> bool {
    (0..1 << 61).contains(&ns)
}

impl TracedRow for Allocation {
    fn time_ns(&self) -> i64 {
        self.time_ns
    }

    fn ids_mut(&mut self) -> TracedIds<'_> {
        TracedIds { thread: &mut self.thread, stack: &mut self.stack }
    }

    fn has_valid_numbers(&self) -> bool {
        is_valid_time(self.time_ns)
            && (1..=MAX_AMOUNT).contains(&self.bytes)
            && self.size > 0
            && self.freed_ns.is_none_or(is_valid_time)
    }
}

impl TracedRow for Access {
    fn time_ns(&self) -> i64 {
        self.time_ns
    }

    fn ids_mut(&mut self) -> TracedIds<'_> {
        TracedIds { thread: &mut self.thread, stack: &mut self.stack }
    }

    fn has_valid_numbers(&self) -> bool {
        is_valid_time(self.time_ns) && (0..=MAX_AMOUNT).contains(&self.weight)
    }
}

impl TracedRow for GpuOp {
    fn time_ns(&self) -> i64 {
        self.time_ns
    }

    fn ids_mut(&mut self) -> TracedIds<'_> {
        TracedIds { thread: &mut self.thread, stack: &mut self.stack }
    }

    fn has_valid_numbers(&self) -> bool {
        is_valid_time(self.time_ns)
            && self.start_ns.is_none_or(is_valid_time)
            && self.duration_ns.is_none_or(is_valid_time)
    }
}

impl Allocation {
    /// How many allocations it stands for. Its id decides which way that is rounded, so that sums have no bias.
    pub fn calls(&self) -> i64 {
        /// Its multiples spread evenly over the range of a u64.
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let dither = (u128::from(self.id.wrapping_mul(GOLDEN_RATIO)) * self.size as u128) >> 64;
        ((self.bytes as u128 + dither) / self.size as u128) as i64
    }
}

impl GpuOp {
    /// When it ran on the device.
    pub fn range(&self) -> Option<TimeRange> {
        let start_ns = self.start_ns?;
        Some(TimeRange { start_ns, end_ns: start_ns + self.duration_ns? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_that_blocks_stand_for_add_up_without_bias() {
        for (bytes, calls) in [(103_677, 1582), (65_536, 1000), (85_000, 1297)] {
            let block = |id| Allocation { id, bytes, size: 65_536, ..Allocation::default() };
            assert!(((0..1000).map(|id| block(id).calls()).sum::<i64>() - calls).abs() <= 3, "{bytes}");
        }
    }
}
