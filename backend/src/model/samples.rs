//! One event's samples as narrow columns, 12 bytes each, or 16 where their weights differ.
//!
//! DataFusion scans and filters them once. Each later filter or zoom is a pass that adds weights into an array
//! indexed by id, which is several times quicker than a hash aggregation (docs/performance.md).

use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::rows::{RecordBatch, Row};
use fathom_schemas::stored::{Sample, StackState};
use futures::TryStreamExt;
use tokio::runtime::Handle;

use super::cache::Cache;
use super::chunk::{Chunk, Columns, Point};
use super::ids::{StackId, StackIndex, ThreadId};
use super::stack_index::{IndexedStack, StackIndexer};
use crate::{Error, Result};

/// Below this many samples, one thread is quicker than several.
const PARALLEL_FROM: usize = 500_000;
pub const MAX_THREADS: usize = 8;
pub const BATCH_ROWS: usize = 1 << 15;
/// The sums of this many subsets are cached, so that a zoom, a search or the browser's Back needs no pass.
const CACHED_SUBSETS: usize = 4;

/// How much of a run's samples is kept in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Samples,
    /// Only their sums by stack and by thread, which is enough without a filter or a timeline.
    Totals,
}

/// The number of rows of the tables that samples refer to.
#[derive(Clone, Copy)]
pub struct TableSizes {
    pub stacks: usize,
    pub threads: usize,
}

/// Each stack that has samples, with their weight.
pub type StackWeights = Vec<(StackId, i64)>;

#[derive(PartialEq, Eq)]
struct Subset {
    range: Option<TimeRange>,
    kept_threads: Option<Vec<bool>>,
}

pub struct Samples {
    chunks: Vec<Chunk>,
    sizes: TableSizes,
    pub count: u64,
    weight_by_state: [i64; 3],
    pub weight_by_thread: Vec<i64>,
    weight_by_stack: Arc<StackWeights>,
    stacks: Vec<IndexedStack>,
    stack_of_index: Vec<StackId>,
    subsets: Cache<Subset, StackWeights>,
}

/// One thread's share of the loading. It sums each batch while that is still in the processor's cache.
#[derive(Default)]
struct Loader {
    chunks: Vec<Chunk>,
    count: u64,
    /// By `StackState`.
    by_state: [i64; 3],
    by_thread: Vec<i64>,
    by_stack_index: Vec<i64>,
}

impl Loader {
    fn new(sizes: TableSizes) -> Loader {
        Loader { by_thread: vec![0; sizes.threads], ..Loader::default() }
    }

    fn add_batch(&mut self, batch: &RecordBatch, indexer: &StackIndexer, detail: Detail) -> Result<()> {
        let columns = Columns::of(batch)?;
        let stack_indexes: Vec<u32> = columns.stacks.iter().map(|&stack| indexer.index_of(StackId(stack)).0).collect();
        let highest = stack_indexes.iter().fold(0, |highest, &index| highest.max(index));
        self.grow_to(highest as usize + 1);
        self.add_weights(&columns, &stack_indexes);
        if detail == Detail::Samples {
            columns.pack_into(&stack_indexes, &mut self.chunks);
        }
        Ok(())
    }

    fn grow_to(&mut self, stacks: usize) {
        self.by_stack_index.resize(self.by_stack_index.len().max(stacks), 0);
    }

    fn add_weights(&mut self, columns: &Columns, stack_indexes: &[u32]) {
        let by_stack_index = &mut self.by_stack_index[..];
        let by_thread = &mut self.by_thread[..];
        self.count += columns.weights.len() as u64;
        for ((&index, &thread), &weight) in stack_indexes.iter().zip(columns.threads).zip(columns.weights) {
            by_stack_index[StackIndex(index)] += weight;
            by_thread[ThreadId(thread)] += weight;
        }
        for (state, sum) in (0..).zip(&mut self.by_state) {
            if columns.states.contains(&state) {
                // A mask in place of a branch lets the loop vectorize.
                let rows = columns.states.iter().zip(columns.weights);
                *sum += rows.map(|(&row_state, &weight)| weight & -i64::from(row_state == state)).sum::<i64>();
            }
        }
    }

    fn merge(mut self, mut other: Loader) -> Loader {
        self.chunks.append(&mut other.chunks);
        self.count += other.count;
        add_to(&mut self.by_state, &other.by_state);
        add_to(&mut self.by_thread, &other.by_thread);
        self.grow_to(other.by_stack_index.len());
        add_to(&mut self.by_stack_index, &other.by_stack_index);
        self
    }

    fn finish(mut self, indexer: &StackIndexer, sizes: TableSizes) -> Samples {
        self.chunks.sort_by_key(|chunk| chunk.span.start_ns);
        let stacks = indexer.stacks();
        let mut stack_of_index = vec![StackId::default(); indexer.count()];
        for &IndexedStack { stack, index } in &stacks {
            stack_of_index[index] = stack;
        }
        Samples {
            chunks: self.chunks,
            sizes,
            count: self.count,
            weight_by_state: self.by_state,
            weight_by_thread: self.by_thread,
            weight_by_stack: Arc::new(stack_weights(&stacks, &self.by_stack_index)),
            stacks,
            stack_of_index,
            subsets: Cache::new(CACHED_SUBSETS),
        }
    }
}

fn add_to(sums: &mut [i64], addends: &[i64]) {
    for (sum, addend) in sums.iter_mut().zip(addends) {
        *sum += addend;
    }
}

fn stack_weights(stacks: &[IndexedStack], by_stack_index: &[i64]) -> StackWeights {
    let weights = stacks.iter().map(|&IndexedStack { stack, index }| (stack, by_stack_index[index]));
    weights.filter(|(_, weight)| *weight != 0).collect()
}

/// Each sum that is not 0, after its index.
pub fn nonzero_sums(sums: Vec<i64>) -> Vec<(u32, i64)> {
    (0..).zip(sums).filter(|(_, weight)| *weight != 0).collect()
}

impl Samples {
    pub(super) async fn load(
        streams: Vec<SendableRecordBatchStream>,
        sizes: TableSizes,
        detail: Detail,
    ) -> Result<Samples> {
        let indexer = Arc::new(StackIndexer::new(sizes.stacks));
        let mut tasks = Vec::new();
        for mut stream in streams {
            let indexer = indexer.clone();
            let load = async move {
                let mut loader = Loader::new(sizes);
                while let Some(batch) = stream.try_next().await? {
                    loader.add_batch(&batch, &indexer, detail)?;
                }
                Ok::<_, Error>(loader)
            };
            // Decoding never yields, so on the runtime's own threads it would hold up every other request.
            tasks.push(tokio::task::spawn_blocking(move || Handle::current().block_on(load)));
        }
        let mut loaders = Vec::new();
        for task in tasks {
            loaders.push(task.await??);
        }
        Ok(loaders.into_iter().reduce(Loader::merge).unwrap_or_default().finish(&indexer, sizes))
    }

    pub(super) fn empty() -> Samples {
        Loader::default().finish(&StackIndexer::new(0), TableSizes { stacks: 0, threads: 0 })
    }

    pub(super) fn from_rows(rows: &[Sample], sizes: TableSizes) -> Result<Samples> {
        Samples::from_batches(rows.chunks(BATCH_ROWS), sizes)
    }

    fn from_batches(batches: impl Iterator<Item = impl AsRef<[Sample]>>, sizes: TableSizes) -> Result<Samples> {
        let indexer = StackIndexer::new(sizes.stacks);
        let mut loader = Loader::new(sizes);
        for rows in batches {
            let batch = Sample::to_batch(rows.as_ref()).map_err(Error::fault)?;
            loader.add_batch(&batch, &indexer, Detail::Samples)?;
        }
        Ok(loader.finish(&indexer, sizes))
    }

    /// A copy with only the samples that pass.
    pub(super) fn filtered(&self, is_kept: impl Fn(Point) -> bool) -> Result<Samples> {
        let add_if_kept = |rows: &mut Vec<Sample>, point: Point| {
            if is_kept(point) {
                let Point { time_ns, thread, cpu, weight, .. } = point;
                let stack = self.stack_of(point).0;
                rows.push(Sample { time_ns, thread: thread.0, cpu: cpu.into(), weight, stack, ..Sample::default() });
            }
        };
        let batches = self.chunks.iter().map(|chunk| {
            let mut rows = Vec::new();
            chunk.fold(chunk.span, &mut rows, &add_if_kept);
            rows
        });
        Samples::from_batches(batches, self.sizes)
    }

    /// The number of individual samples that are held. It is 0 where only the totals were loaded.
    pub(super) fn count_in_memory(&self) -> u64 {
        if self.chunks.is_empty() { 0 } else { self.count }
    }

    pub fn weight_in_state(&self, state: StackState) -> i64 {
        self.weight_by_state[state as usize]
    }

    /// The weights of the samples in `range`, of the threads that `kept_threads` marks. None stands for all.
    pub fn by_stack(&self, range: Option<TimeRange>, kept_threads: Option<&[bool]>) -> Arc<StackWeights> {
        if range.is_none() && kept_threads.is_none() {
            return self.weight_by_stack.clone();
        }
        let subset = Subset { range, kept_threads: kept_threads.map(<[bool]>::to_vec) };
        self.subsets.get_or_compute(subset, || match kept_threads {
            None => self.by_stack_where(range, |_| true),
            Some(threads) => self.by_stack_where(range, move |point| threads[point.thread]),
        })
    }

    pub fn by_stack_where(&self, range: Option<TimeRange>, is_kept: impl Fn(Point) -> bool + Sync) -> StackWeights {
        let add = move |sums: &mut [i64], point: Point| sums[point.stack_index] += point.weight_if(is_kept(point));
        stack_weights(&self.stacks, &self.sums(range, self.stack_of_index.len(), add))
    }

    pub fn stack_of(&self, point: Point) -> StackId {
        self.stack_of_index[point.stack_index]
    }

    /// For each `Point::stack_index`, the value of its stack.
    pub fn by_stack_index<T: Clone + Default>(&self, value_of: impl Fn(StackId) -> T) -> Vec<T> {
        let mut values = vec![T::default(); self.stack_of_index.len()];
        for &IndexedStack { stack, index } in &self.stacks {
            values[index] = value_of(stack);
        }
        values
    }

    /// The samples in `range`, roughly in time order.
    pub fn points(&self, range: Option<TimeRange>) -> Vec<Point> {
        self.fold(range, Vec::new, |points, point| points.push(point)).concat()
    }

    /// Adds each sample in `range` to an accumulator. Returns the accumulator of each worker thread, in time order.
    pub fn fold<S: Send>(
        &self,
        range: Option<TimeRange>,
        start: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, Point) + Sync,
    ) -> Vec<S> {
        self.fold_chunks(range, start, |sum, chunk, range| chunk.fold(range, sum, &add))
    }

    /// Returns `length` sums, to which `add` has added each sample in `range`.
    pub fn sums(&self, range: Option<TimeRange>, length: usize, add: impl Fn(&mut [i64], Point) + Sync) -> Vec<i64> {
        let zeros = || vec![0i64; length];
        let parts = self.fold_chunks(range, zeros, |sums, chunk, range| chunk.fold(range, &mut sums[..], &add));
        let merge = |mut sums: Vec<i64>, part: Vec<i64>| {
            add_to(&mut sums, &part);
            sums
        };
        parts.into_iter().reduce(merge).unwrap_or_default()
    }

    fn fold_chunks<S: Send>(
        &self,
        range: Option<TimeRange>,
        start: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, &Chunk, TimeRange) + Sync,
    ) -> Vec<S> {
        debug_assert_eq!(self.count_in_memory(), self.count, "only the totals were loaded");
        let range = range.unwrap_or(TimeRange { start_ns: i64::MIN, end_ns: i64::MAX });
        let overlaps = |chunk: &&Chunk| chunk.span.start_ns < range.end_ns && range.start_ns < chunk.span.end_ns;
        let chunks: Vec<&Chunk> = self.chunks.iter().filter(overlaps).collect();
        let fold_part = |part: &[&Chunk]| {
            let mut sum = start();
            for chunk in part {
                add(&mut sum, chunk, range);
            }
            sum
        };
        if chunks.iter().map(|chunk| chunk.count()).sum::<usize>() < PARALLEL_FROM {
            return vec![fold_part(&chunks)];
        }
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        std::thread::scope(|scope| {
            let parts = chunks.chunks(chunks.len().div_ceil(threads));
            let workers: Vec<_> = parts.map(|part| scope.spawn(|| fold_part(part))).collect();
            workers
                .into_iter()
                .map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }
}
