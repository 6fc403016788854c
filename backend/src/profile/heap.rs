//! A run's sampled heap blocks: which are live when.

use fathom_schemas::events::OfHeap;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::{Allocation, Sample};
use fathom_store::TaskTables;

use super::NO_CPU;

/// The times that the figures of some blocks refer to.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub range: TimeRange,
    /// The first at which the most bytes are live.
    pub peak_ns: i64,
    /// A process that ended before this has nothing live at the end.
    last_ns: i64,
    /// Each execution of the target has the same leaks, so only those of the last count.
    last_iteration_ns: i64,
}

#[derive(Debug, Default)]
pub struct Heap {
    pub blocks: Vec<Allocation>,
    /// By thread: the life of its process, at whose end the memory was given back.
    processes: Vec<TimeRange>,
}

impl Heap {
    pub fn new(blocks: Vec<Allocation>, tasks: &TaskTables) -> Heap {
        let processes = tasks.threads.iter().map(|thread| &tasks.processes[thread.process as usize]);
        let lives = processes.map(|row| TimeRange { start_ns: row.start_ns, end_ns: row.end_ns.unwrap_or(i64::MAX) });
        Heap { blocks, processes: lives.collect() }
    }

    /// It lasts at least a moment.
    pub fn life(&self, block: &Allocation) -> TimeRange {
        let end_ns = block.freed_ns.unwrap_or(self.processes[block.thread as usize].end_ns);
        TimeRange { start_ns: block.time_ns, end_ns: end_ns.max(block.time_ns + 1) }
    }

    /// The most bytes that sampling has added to a block, which bounds its noise. A large block is certain to be seen, and has none.
    pub fn grain(&self) -> Option<i64> {
        self.blocks.iter().map(|block| block.bytes - block.size).max()
    }

    /// `repeated_ns` is when each iteration after the first began.
    pub fn moments(&self, range: TimeRange, is_kept: impl Fn(&Allocation) -> bool, repeated_ns: &[i64]) -> Moments {
        let kept = self.blocks.iter().filter(|block| is_kept(block));
        let lives = kept.filter_map(|block| Some((self.life(block).within(range)?, block.bytes)));
        let mut changes: Vec<_> =
            lives.flat_map(|(life, bytes)| [(life.start_ns, bytes), (life.end_ns, -bytes)]).collect();
        changes.sort_unstable();
        let latest_ns = changes.iter().rfind(|(_, change)| *change > 0).map_or(range.start_ns, |(time_ns, _)| *time_ns);
        let levels = changes.into_iter().scan(0, |live, (time_ns, change)| {
            *live += change;
            Some((-*live, time_ns))
        });
        // A run outlasts its processes by a moment, so their own ends stand for its end.
        let is_midway = self.processes.iter().any(|life| life.start_ns < range.end_ns && range.end_ns < life.end_ns);
        Moments {
            range,
            peak_ns: levels.min().map_or(range.start_ns, |(_, time_ns)| time_ns),
            last_ns: if is_midway { range.end_ns - 1 } else { latest_ns },
            last_iteration_ns: repeated_ns.iter().copied().rfind(|&began_ns| began_ns <= latest_ns).unwrap_or(0),
        }
    }

    /// What a block weighs in `event`.
    pub fn weight(&self, block: &Allocation, event: OfHeap, moments: &Moments) -> i64 {
        let Moments { range, peak_ns, last_ns, last_iteration_ns } = *moments;
        let is_counted = match event {
            OfHeap::Peak => self.life(block).contains(peak_ns),
            OfHeap::Live => self.life(block).contains(last_ns) && block.freed_ns.is_none_or(|ns| ns >= range.end_ns),
            OfHeap::Unfreed => {
                range.contains(block.time_ns) && block.time_ns >= last_iteration_ns && block.freed_ns.is_none()
            }
            OfHeap::Calls => range.contains(block.time_ns),
        };
        match (is_counted, event) {
            (false, _) => 0,
            (true, OfHeap::Calls) => block.calls(),
            (true, _) => block.bytes,
        }
    }

    /// A block from before the range has its sample at the range's start.
    pub fn samples(&self, event: OfHeap, moments: &Moments, is_kept: impl Fn(&Allocation) -> bool) -> Vec<Sample> {
        let sample = |block: &Allocation| Sample {
            time_ns: block.time_ns.max(moments.range.start_ns),
            thread: block.thread,
            cpu: NO_CPU.into(),
            stack: block.stack,
            weight: self.weight(block, event, moments),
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
        let processes = (0..3).map(|index| TimeRange::between(10 * index, 10 * index + 9)).collect();
        let heap = Heap { blocks: (0..3).map(block).collect(), processes };
        let moments = heap.moments(TimeRange::between(0, 30), |_| true, &[10, 20]);
        for event in [OfHeap::Peak, OfHeap::Live, OfHeap::Unfreed] {
            assert_eq!(
                heap.blocks.iter().map(|block| heap.weight(block, event, &moments)).sum::<i64>(),
                45,
                "{event:?}"
            );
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
            let heap = Heap { blocks: blocks.iter().map(block).collect(), processes: [30, i64::MAX].map(|end_ns| TimeRange::between(0, end_ns)).into() };
            let is_kept = |block: &Allocation| block.bytes % 3 != 0;
            let range = TimeRange::between(start_ns, start_ns + length_ns);
            let held = |at: i64| {
                let is_live = |block: &&Allocation| (block.time_ns..block.freed_ns.unwrap_or([30, 99][block.thread as usize])).contains(&at);
                heap.blocks.iter().filter(|block| is_kept(block)).filter(is_live).map(|block| block.bytes).sum::<i64>()
            };
            let moments = heap.moments(range, is_kept, &[]);
            let sum = |event| heap.samples(event, &moments, is_kept).iter().map(|sample| sample.weight).sum::<i64>();
            let peak = sum(OfHeap::Peak);
            prop_assert_eq!(sum(OfHeap::Live), held(range.end_ns - 1));
            prop_assert_eq!(Some(peak), (range.start_ns..range.end_ns).map(held).max());
        }
    }
}
