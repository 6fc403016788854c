//! A run's sampled heap blocks: which are live when.

use fathom_schemas::events::OfHeap;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::{Allocation, Sample};
use fathom_store::TaskTables;

#[derive(Debug, Default)]
pub struct Heap {
    pub blocks: Vec<Allocation>,
    /// By thread: when its process's memory was given back.
    process_ends: Vec<i64>,
}

impl Heap {
    pub fn new(blocks: Vec<Allocation>, tasks: &TaskTables) -> Heap {
        let end = |process: u32| tasks.processes[process as usize].end_ns.unwrap_or(i64::MAX);
        Heap { blocks, process_ends: tasks.threads.iter().map(|thread| end(thread.process)).collect() }
    }

    /// It lasts at least a moment.
    pub fn life(&self, block: &Allocation) -> TimeRange {
        let end_ns = block.freed_ns.unwrap_or(self.process_ends[block.thread as usize]);
        TimeRange { start_ns: block.time_ns, end_ns: end_ns.max(block.time_ns + 1) }
    }

    /// The most bytes that sampling has added to a block, which bounds its noise. A large block is certain to be seen, and has none.
    pub fn grain(&self) -> Option<i64> {
        self.blocks.iter().map(|block| block.bytes - block.size).max()
    }

    /// The first moment of `range` at which the most bytes are live.
    pub fn peak_ns(&self, range: TimeRange) -> i64 {
        let lives = self.blocks.iter().filter_map(|block| Some((self.life(block).within(range)?, block.bytes)));
        let mut changes: Vec<_> =
            lives.flat_map(|(life, bytes)| [(life.start_ns, bytes), (life.end_ns, -bytes)]).collect();
        changes.sort_unstable();
        let levels = changes.into_iter().scan(0, |live, (time_ns, change)| {
            *live += change;
            Some((-*live, time_ns))
        });
        levels.min().map_or(range.start_ns, |(_, time_ns)| time_ns)
    }

    /// What a block weighs in `event` during `range`, whose peak is at `peak_ns`.
    pub fn weight(&self, block: &Allocation, event: OfHeap, range: TimeRange, peak_ns: i64) -> i64 {
        let is_counted = match event {
            OfHeap::Peak => self.life(block).contains(peak_ns),
            OfHeap::Live => {
                self.life(block).within(range).is_some() && block.freed_ns.is_none_or(|ns| ns >= range.end_ns)
            }
            OfHeap::Unfreed => range.contains(block.time_ns) && block.freed_ns.is_none(),
            OfHeap::Calls => range.contains(block.time_ns),
        };
        match (is_counted, event) {
            (false, _) => 0,
            (true, OfHeap::Calls) => block.calls(),
            (true, _) => block.bytes,
        }
    }

    /// A block from before the range has its sample at the range's start.
    pub fn samples(&self, event: OfHeap, range: TimeRange) -> Vec<Sample> {
        let peak_ns = if event == OfHeap::Peak { self.peak_ns(range) } else { 0 };
        let sample = |block: &Allocation| Sample {
            time_ns: block.time_ns.max(range.start_ns),
            thread: block.thread,
            stack: block.stack,
            weight: self.weight(block, event, range, peak_ns),
            ..Sample::default()
        };
        self.blocks.iter().map(sample).filter(|sample| sample.weight > 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
            let heap = Heap { blocks: blocks.iter().map(block).collect(), process_ends: vec![30, i64::MAX] };
            let range = TimeRange::between(start_ns, start_ns + length_ns);
            let held = |at: i64| {
                let is_live = |block: &&Allocation| (block.time_ns..block.freed_ns.unwrap_or([30, 99][block.thread as usize])).contains(&at);
                heap.blocks.iter().filter(is_live).map(|block| block.bytes).sum::<i64>()
            };
            let peak: i64 = heap.samples(OfHeap::Peak, range).iter().map(|sample| sample.weight).sum();
            prop_assert_eq!(Some(peak), (range.start_ns..range.end_ns).map(held).max());
        }
    }
}
