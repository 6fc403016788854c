//! A run's sampled heap blocks: which are live when, and what each weighs in the heap's events.

use fathom_schemas::events::OfHeap;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::{Allocation, Sample};

use crate::model::{NO_CPU, Profile, Selection};

/// The times to which the figures of a set of blocks refer.
#[derive(Clone, Copy, Debug)]
pub struct HeapTimes {
    pub range: TimeRange,
    /// The first moment at which the most bytes are live.
    pub peak_ns: i64,
    /// The moment at which "live at the end" is measured. A process that ended before it has nothing live.
    last_ns: i64,
    /// When the last iteration began. Each has the same leaks, so only those from this time on count.
    last_iteration_ns: i64,
}

/// The most bytes that sampling has added to a block, which bounds the noise. A large block is always sampled, and has
/// none.
pub fn most_added_by_sampling(profile: &Profile) -> Option<i64> {
    profile.allocations.iter().map(|block| block.bytes - block.size).max()
}

pub struct Heap<'a> {
    pub blocks: &'a [Allocation],
    /// By thread: the life of its process, at whose end the memory was given back.
    process_lives: Vec<TimeRange>,
}

impl<'a> Heap<'a> {
    pub fn of(profile: &'a Profile) -> Heap<'a> {
        let processes = profile.tasks.threads.iter().map(|thread| &profile.tasks.processes[thread.process as usize]);
        let lives = processes.map(|row| TimeRange { start_ns: row.start_ns, end_ns: row.end_ns.unwrap_or(i64::MAX) });
        Heap { blocks: &profile.allocations, process_lives: lives.collect() }
    }

    /// The time from a block's allocation until it was freed or its process ended. It is at least a nanosecond.
    pub fn life(&self, block: &Allocation) -> TimeRange {
        let end_ns = block.freed_ns.unwrap_or(self.process_lives[block.thread as usize].end_ns);
        TimeRange { start_ns: block.time_ns, end_ns: end_ns.max(block.time_ns + 1) }
    }

    /// The times of the blocks that the selection's filter keeps.
    pub fn times_under(&self, selection: &Selection) -> HeapTimes {
        let repeated_ns = &selection.profile.manifest().tally.repeated_ns;
        self.times(selection.span(), |block| selection.keeps_origin(block), repeated_ns)
    }

    /// Finds the peak and the end of the kept blocks within `range`. `repeated_ns` is when each iteration after the
    /// first began.
    fn times(&self, range: TimeRange, is_kept: impl Fn(&Allocation) -> bool, repeated_ns: &[i64]) -> HeapTimes {
        let mut changes = Vec::new();
        for block in self.blocks.iter().filter(|block| is_kept(block)) {
            if let Some(life) = self.life(block).within(range) {
                changes.push((life.start_ns, block.bytes));
                changes.push((life.end_ns, -block.bytes));
            }
        }
        changes.sort_unstable();
        let mut live_bytes = 0;
        let mut peak_bytes = i64::MIN;
        let mut peak_ns = range.start_ns;
        let mut last_allocation_ns = range.start_ns;
        for (time_ns, change) in changes {
            live_bytes += change;
            if live_bytes > peak_bytes {
                peak_bytes = live_bytes;
                peak_ns = time_ns;
            }
            if change > 0 {
                last_allocation_ns = time_ns;
            }
        }
        // A run outlasts its processes by a moment, so their own ends stand for its end.
        let ends_midway =
            self.process_lives.iter().any(|life| life.start_ns < range.end_ns && range.end_ns < life.end_ns);
        HeapTimes {
            range,
            peak_ns,
            last_ns: if ends_midway { range.end_ns - 1 } else { last_allocation_ns },
            last_iteration_ns: repeated_ns
                .iter()
                .copied()
                .rfind(|&began_ns| began_ns <= last_allocation_ns)
                .unwrap_or(0),
        }
    }

    /// What a block weighs in `event`.
    pub fn weight(&self, block: &Allocation, event: OfHeap, times: &HeapTimes) -> i64 {
        let HeapTimes { range, peak_ns, last_ns, last_iteration_ns } = *times;
        let is_counted = match event {
            OfHeap::Peak => self.life(block).contains(peak_ns),
            OfHeap::Live => self.life(block).contains(last_ns) && block.freed_ns.is_none_or(|ns| ns >= range.end_ns),
            OfHeap::Unfreed => {
                range.contains(block.time_ns) && block.time_ns >= last_iteration_ns && block.freed_ns.is_none()
            }
            OfHeap::Calls => range.contains(block.time_ns),
        };
        match event {
            _ if !is_counted => 0,
            OfHeap::Calls => block.calls(),
            _ => block.bytes,
        }
    }

    /// A sample for each kept block that counts in `event`. A block from before the range has its sample at the range's
    /// start.
    pub fn samples(&self, event: OfHeap, times: &HeapTimes, is_kept: impl Fn(&Allocation) -> bool) -> Vec<Sample> {
        let sample = |block: &Allocation| Sample {
            time_ns: block.time_ns.max(times.range.start_ns),
            thread: block.thread,
            cpu: NO_CPU.into(),
            stack: block.stack,
            weight: self.weight(block, event, times),
            ..Sample::default()
        };
        self.blocks.iter().filter(|block| is_kept(block)).map(sample).filter(|sample| sample.weight > 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_leak_counts_once_however_often_the_program_is_run() {
        let block = |thread: u32| Allocation {
            time_ns: 10 * i64::from(thread) + 1,
            bytes: 45,
            thread,
            ..Allocation::default()
        };
        let process_lives = (0..3).map(|index| TimeRange::between(10 * index, 10 * index + 9)).collect();
        let blocks: Vec<_> = (0..3).map(block).collect();
        let heap = Heap { blocks: &blocks, process_lives };
        let times = heap.times(TimeRange::between(0, 30), |_| true, &[10, 20]);
        for event in [OfHeap::Peak, OfHeap::Live, OfHeap::Unfreed] {
            assert_eq!(heap.blocks.iter().map(|block| heap.weight(block, event, &times)).sum::<i64>(), 45, "{event:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_peak_is_the_most_that_any_moment_holds(
            blocks in prop::collection::vec((0..30i64, prop::option::of(1..20i64), 1..99i64, 0..2u32), 0..15),
            (start_ns, length_ns) in (0..30i64, 1..30i64),
        ) {
            let block = |&(time_ns, life, bytes, thread): &(i64, Option<i64>, i64, u32)| {
                Allocation { time_ns, freed_ns: life.map(|life| time_ns + life), bytes, size: 1, thread, ..Allocation::default() }
            };
            let blocks: Vec<_> = blocks.iter().map(block).collect();
            let heap = Heap { blocks: &blocks, process_lives: [30, i64::MAX].map(|end_ns| TimeRange::between(0, end_ns)).into() };
            let is_kept = |block: &Allocation| block.bytes % 3 != 0;
            let range = TimeRange::between(start_ns, start_ns + length_ns);
            let held = |at: i64| {
                let is_live = |block: &&Allocation| (block.time_ns..block.freed_ns.unwrap_or([30, 99][block.thread as usize])).contains(&at);
                heap.blocks.iter().filter(|block| is_kept(block)).filter(is_live).map(|block| block.bytes).sum::<i64>()
            };
            let times = heap.times(range, is_kept, &[]);
            let sum = |event| heap.samples(event, &times, is_kept).iter().map(|sample| sample.weight).sum::<i64>();
            let peak = sum(OfHeap::Peak);
            prop_assert_eq!(sum(OfHeap::Live), held(range.end_ns - 1));
            prop_assert_eq!(Some(peak), (range.start_ns..range.end_ns).map(held).max());
        }
    }
}
