//! One event's samples as narrow columns, 12 bytes each, or 16 where their weights differ.
//!
//! DataFusion scans and filters them once. Each later filter or zoom is a pass that adds weights into an array
//! indexed by id, which is several times quicker than a hash aggregation (docs/performance.md).

use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::rows::{RecordBatch, Row};
use fathom_schemas::stored::Sample;
use futures::TryStreamExt;
use tokio::runtime::Handle;

use super::chunk::{Chunk, Columns, Point};
use super::recent::Recent;
use super::slots::Slots;
use super::{Detail, Profile};
use crate::{Error, Result, sql};

/// Below this many samples, one thread is quicker than several.
const PARALLEL_FROM: usize = 500_000;
pub const MAX_THREADS: usize = 8;
const BATCH_ROWS: usize = 1 << 15;
/// The sums of this many choices of range and threads are kept, so that a zoom, a search or Back needs no pass.
const KEPT_CHOICES: usize = 4;

/// Each stored stack that has samples, with their weight.
pub type StackWeights = Vec<(u32, i64)>;

/// A range, and for each thread whether it is kept.
type Choice = (Option<TimeRange>, Option<Vec<bool>>);

pub struct Samples {
    chunks: Vec<Chunk>,
    pub count: u64,
    /// By `StackState`.
    pub weight_by_state: [i64; 3],
    pub weight_by_thread: Vec<i64>,
    weight_by_stack: Arc<StackWeights>,
    /// Each sampled stack with its slot.
    slots: Vec<(u32, u32)>,
    stack_of_slot: Vec<u32>,
    chosen: Recent<Choice, StackWeights>,
}

/// One thread's share of the loading. It sums each batch while that is still in the processor's cache.
#[derive(Default)]
struct Loaded {
    chunks: Vec<Chunk>,
    count: u64,
    by_state: [i64; 3],
    by_thread: Vec<i64>,
    by_slot: Vec<i64>,
}

impl Loaded {
    async fn gather(profile: &Profile, slots: &Slots, mut stream: SendableRecordBatchStream) -> Result<Loaded> {
        let mut loaded = Loaded { by_thread: vec![0; profile.tasks.threads.len()], ..Loaded::default() };
        while let Some(batch) = stream.try_next().await? {
            loaded.take(&batch, slots, profile.detail)?;
        }
        Ok(loaded)
    }

    fn take(&mut self, batch: &RecordBatch, slots: &Slots, detail: Detail) -> Result<()> {
        let columns = Columns::of(batch)?;
        let of_rows: Vec<u32> = columns.stacks.iter().map(|&stack| slots.of(stack)).collect();
        self.reach(of_rows.iter().fold(0, |most, &slot| most.max(slot)) as usize + 1);
        self.add(&columns, &of_rows);
        if detail == Detail::Samples {
            columns.pack_into(&of_rows, &mut self.chunks);
        }
        Ok(())
    }

    fn reach(&mut self, slots: usize) {
        self.by_slot.resize(self.by_slot.len().max(slots), 0);
    }

    fn add(&mut self, columns: &Columns, slots: &[u32]) {
        let (by_slot, by_thread) = (&mut self.by_slot[..], &mut self.by_thread[..]);
        self.count += columns.weights.len() as u64;
        for ((&slot, &thread), &weight) in slots.iter().zip(columns.threads).zip(columns.weights) {
            by_slot[slot as usize] += weight;
            by_thread[thread as usize] += weight;
        }
        for (state, sum) in (0..).zip(&mut self.by_state).filter(|(state, _)| columns.states.contains(state)) {
            let weights = columns.states.iter().zip(columns.weights);
            *sum += weights.map(|(&found, &weight)| weight & -i64::from(found == state)).sum::<i64>();
        }
    }

    fn merged(mut self, mut more: Loaded) -> Loaded {
        self.chunks.append(&mut more.chunks);
        self.count += more.count;
        add_to(&mut self.by_state, &more.by_state);
        add_to(&mut self.by_thread, &more.by_thread);
        self.reach(more.by_slot.len());
        add_to(&mut self.by_slot, &more.by_slot);
        self
    }
}

fn add_to(sums: &mut [i64], more: &[i64]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

fn of_stacks(slots: &[(u32, u32)], by_slot: &[i64]) -> StackWeights {
    slots.iter().map(|&(stack, slot)| (stack, by_slot[slot as usize])).filter(|(_, weight)| *weight != 0).collect()
}

/// The indexes whose sums are not 0, with them.
pub fn weighted(sums: Vec<i64>) -> Vec<(u32, i64)> {
    (0..).zip(sums).filter(|(_, weight)| *weight != 0).collect()
}

impl Samples {
    pub(super) async fn load(profile: &Arc<Profile>, event: usize, is_full: bool) -> Result<Arc<Samples>> {
        let slots = Arc::new(Slots::new(profile.code.stacks.len()));
        // Decoding never yields, so on the runtime's own threads it would hold up every other request.
        let start = |stream| {
            let (profile, slots) = (profile.clone(), slots.clone());
            tokio::task::spawn_blocking(move || Handle::current().block_on(Loaded::gather(&profile, &slots, stream)))
        };
        let mut parts = Vec::new();
        for part in sql::stored_samples(profile, event, is_full).await?.into_iter().map(start).collect::<Vec<_>>() {
            parts.push(part.await??);
        }
        Ok(Arc::new(Samples::of(parts.into_iter().reduce(Loaded::merged).unwrap_or_default(), &slots)))
    }

    /// From rows that were worked out and not stored.
    pub(super) fn from_rows(profile: &Profile, rows: &[Sample]) -> Result<Samples> {
        Samples::from_batches(profile, rows.chunks(BATCH_ROWS))
    }

    fn from_batches(profile: &Profile, batches: impl Iterator<Item = impl AsRef<[Sample]>>) -> Result<Samples> {
        let slots = Slots::new(profile.code.stacks.len());
        let mut loaded = Loaded { by_thread: vec![0; profile.tasks.threads.len()], ..Loaded::default() };
        for rows in batches {
            loaded.take(
                &Sample::to_batch(rows.as_ref()).map_err(|cause| Error::Fault(cause.to_string()))?,
                &slots,
                Detail::Samples,
            )?;
        }
        Ok(Samples::of(loaded, &slots))
    }

    /// Those that pass.
    pub(super) fn only(&self, profile: &Profile, is_kept: impl Fn(Point) -> bool) -> Result<Samples> {
        let keep = |rows: &mut Vec<Sample>, point: Point| {
            let Point { time_ns, thread, cpu, weight, .. } = point;
            rows.extend(is_kept(point).then(|| Sample {
                time_ns,
                thread,
                cpu: cpu.into(),
                weight,
                stack: self.stack_of(point),
                ..Sample::default()
            }));
        };
        let kept = self.chunks.iter().map(|chunk| {
            let mut rows = Vec::new();
            chunk.each(chunk.span, &mut rows, &keep);
            rows
        });
        Samples::from_batches(profile, kept)
    }

    fn of(mut all: Loaded, slots: &Slots) -> Samples {
        all.chunks.sort_by_key(|chunk| chunk.span.start_ns);
        let (mut stack_of_slot, slots) = (vec![0; slots.count()], slots.pairs());
        slots.iter().for_each(|&(stack, slot)| stack_of_slot[slot as usize] = stack);
        Samples {
            chunks: all.chunks,
            count: all.count,
            weight_by_state: all.by_state,
            weight_by_thread: all.by_thread,
            weight_by_stack: Arc::new(of_stacks(&slots, &all.by_slot)),
            slots,
            stack_of_slot,
            chosen: Recent::new(KEPT_CHOICES),
        }
    }

    /// The samples that are held in memory.
    pub fn held(&self) -> u64 {
        if self.chunks.is_empty() { 0 } else { self.count }
    }

    /// The weights of the samples in `range`, of the threads that `threads` marks. None stands for all.
    pub fn by_stack(&self, range: Option<TimeRange>, threads: Option<&[bool]>) -> Arc<StackWeights> {
        if range.is_none() && threads.is_none() {
            return self.weight_by_stack.clone();
        }
        self.chosen.get_or_make((range, threads.map(<[bool]>::to_vec)), || match threads {
            None => self.by_stack_where(range, |_| true),
            Some(threads) => self.by_stack_where(range, move |point| threads[point.thread as usize]),
        })
    }

    pub fn by_stack_where(&self, range: Option<TimeRange>, is_kept: impl Fn(Point) -> bool + Sync) -> StackWeights {
        let add = move |sums: &mut [i64], point: Point| sums[point.slot as usize] += point.weight_if(is_kept(point));
        of_stacks(&self.slots, &self.sums(range, self.stack_of_slot.len(), add))
    }

    pub fn stack_of(&self, point: Point) -> u32 {
        self.stack_of_slot[point.slot as usize]
    }

    /// For each slot, whether its stack passes.
    pub fn slot_mask(&self, is_kept: impl Fn(u32) -> bool) -> Vec<bool> {
        let mut mask = vec![false; self.stack_of_slot.len()];
        self.slots.iter().for_each(|&(stack, slot)| mask[slot as usize] = is_kept(stack));
        mask
    }

    /// Adds each sample in `range` to a sum. Returns one sum for each thread that took part, in time order.
    pub fn fold<S: Send>(
        &self,
        range: Option<TimeRange>,
        start: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, Point) + Sync,
    ) -> Vec<S> {
        self.each_chunk(range, start, |sum, chunk, range| chunk.each(range, sum, &add))
    }

    fn each_chunk<S: Send>(
        &self,
        range: Option<TimeRange>,
        start: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, &Chunk, TimeRange) + Sync,
    ) -> Vec<S> {
        debug_assert_eq!(self.held(), self.count, "only the totals were loaded");
        let range = range.unwrap_or(TimeRange { start_ns: i64::MIN, end_ns: i64::MAX });
        let overlaps = |chunk: &&Chunk| chunk.span.start_ns < range.end_ns && range.start_ns < chunk.span.end_ns;
        let chunks: Vec<&Chunk> = self.chunks.iter().filter(overlaps).collect();
        let fold_some = |chunks: &[&Chunk]| {
            let mut sum = start();
            chunks.iter().for_each(|chunk| add(&mut sum, chunk, range));
            sum
        };
        if chunks.iter().map(|chunk| chunk.count()).sum::<usize>() < PARALLEL_FROM {
            return vec![fold_some(&chunks)];
        }
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        std::thread::scope(|scope| {
            let parts: Vec<_> =
                chunks.chunks(chunks.len().div_ceil(threads)).map(|part| scope.spawn(|| fold_some(part))).collect();
            parts.into_iter().map(|part| part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        })
    }

    /// `length` sums, to which `add` adds each sample in `range`.
    pub fn sums(&self, range: Option<TimeRange>, length: usize, add: impl Fn(&mut [i64], Point) + Sync) -> Vec<i64> {
        let parts =
            self.each_chunk(range, || vec![0i64; length], |sums, chunk, range| chunk.each(range, &mut sums[..], &add));
        let merge = |mut sums: Vec<i64>, more: Vec<i64>| {
            add_to(&mut sums, &more);
            sums
        };
        parts.into_iter().reduce(merge).unwrap_or_default()
    }
}
