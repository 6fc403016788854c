//! One event's samples as narrow columns, 14 bytes each.
//!
//! DataFusion scans and filters them once. Each later filter or zoom is a pass that adds weights into an array
//! indexed by id, which is several times quicker than a hash aggregation.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Int64Type, UInt8Type, UInt32Type};
use datafusion::execution::SendableRecordBatchStream;
use fathom_schemas::filter::TimeRange;
use futures::TryStreamExt;

use super::Profile;
use crate::{Error, Result, sql};

/// Below this many samples, one thread is quicker than several.
const PARALLEL_FROM: u64 = 500_000;
const MAX_THREADS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub time_ns: i64,
    pub thread: u32,
    pub cpu: u16,
    pub stack: u32,
    pub weight: i64,
}

/// Samples that lie within about four seconds, so that their times fit 32 bits.
struct Chunk {
    span: TimeRange,
    offsets: Vec<u32>,
    threads: Vec<u32>,
    cpus: Vec<u16>,
    stacks: Vec<u32>,
    /// A single one if all are the same, as on the perf engine.
    weights: Vec<i64>,
}

#[derive(Default)]
pub struct Samples {
    chunks: Vec<Chunk>,
    pub count: u64,
    /// By `StackState`.
    pub weight_by_state: [i64; 3],
}

fn values<'a, T: ArrowPrimitiveType>(batch: &'a RecordBatch, name: &str) -> Result<&'a [T::Native]> {
    let column = batch.column_by_name(name).and_then(|column| column.as_primitive_opt::<T>());
    column
        .map(|column| &column.values()[..])
        .ok_or_else(|| Error::Fault(format!("the samples have no column `{name}`")))
}

impl Samples {
    pub(super) async fn load(profile: &Arc<Profile>, event: usize) -> Result<Arc<Samples>> {
        let parts =
            sql::stored_samples(profile, event).await?.into_iter().map(|stream| tokio::spawn(Samples::gather(stream)));
        let mut all = Samples::default();
        for part in parts.collect::<Vec<_>>() {
            let part = part.await??;
            all.chunks.extend(part.chunks);
            all.count += part.count;
            all.weight_by_state.iter_mut().zip(part.weight_by_state).for_each(|(sum, more)| *sum += more);
        }
        all.chunks.sort_by_key(|chunk| chunk.span.start_ns);
        Ok(Arc::new(all))
    }

    async fn gather(mut stream: SendableRecordBatchStream) -> Result<Samples> {
        let mut samples = Samples::default();
        while let Some(batch) = stream.try_next().await? {
            samples.add(&batch)?;
        }
        Ok(samples)
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let times = values::<Int64Type>(batch, "time_ns")?;
        let (Some(&start_ns), Some(&last_ns)) = (times.iter().min(), times.iter().max()) else { return Ok(()) };
        if last_ns.abs_diff(start_ns) > u32::MAX.into() {
            let half = times.len() / 2;
            return self.add(&batch.slice(0, half)).and_then(|()| self.add(&batch.slice(half, times.len() - half)));
        }
        let (weights, states) = (values::<Int64Type>(batch, "weight")?, values::<UInt8Type>(batch, "state")?);
        for (state, sum) in (0..).zip(&mut self.weight_by_state).filter(|(state, _)| states.contains(state)) {
            *sum += states
                .iter()
                .zip(weights)
                .map(|(found, weight)| if *found == state { *weight } else { 0 })
                .sum::<i64>();
        }
        self.count += times.len() as u64;
        self.chunks.push(Chunk {
            span: TimeRange { start_ns, end_ns: last_ns.saturating_add(1) },
            offsets: times.iter().map(|time_ns| (time_ns - start_ns) as u32).collect(),
            threads: values::<UInt32Type>(batch, "thread")?.to_vec(),
            cpus: values::<UInt32Type>(batch, "cpu")?.iter().map(|&cpu| cpu as u16).collect(),
            stacks: values::<UInt32Type>(batch, "stack")?.to_vec(),
            weights: weights[..if weights[1..] == weights[..weights.len() - 1] { 1 } else { weights.len() }].to_vec(),
        });
        Ok(())
    }

    /// Adds each sample in `range` to a sum. Returns one sum for each thread that took part.
    pub fn fold<S: Send>(
        &self,
        range: Option<TimeRange>,
        start: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, Point) + Sync,
    ) -> Vec<S> {
        let range = range.unwrap_or(TimeRange { start_ns: i64::MIN, end_ns: i64::MAX });
        let overlaps = |chunk: &&Chunk| chunk.span.start_ns < range.end_ns && range.start_ns < chunk.span.end_ns;
        let chunks: Vec<&Chunk> = self.chunks.iter().filter(overlaps).collect();
        let fold_some = |chunks: &[&Chunk]| {
            let mut sum = start();
            chunks.iter().for_each(|chunk| chunk.each(range, |point| add(&mut sum, point)));
            sum
        };
        if chunks.iter().map(|chunk| chunk.offsets.len() as u64).sum::<u64>() < PARALLEL_FROM {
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
        let parts = self.fold(range, || vec![0i64; length], |sums, point| add(sums, point));
        let merge = |mut sums: Vec<i64>, more: Vec<i64>| {
            // Most are 0, and a page that is never written is never allocated.
            sums.iter_mut().zip(more).filter(|(_, more)| *more != 0).for_each(|(sum, more)| *sum += more);
            sums
        };
        parts.into_iter().reduce(merge).unwrap_or_default()
    }
}

impl Chunk {
    #[inline(always)]
    fn each(&self, range: TimeRange, mut visit: impl FnMut(Point)) {
        let is_inside = range.start_ns <= self.span.start_ns && self.span.end_ns <= range.end_ns;
        let rows = self.offsets.iter().zip(&self.threads).zip(&self.cpus).zip(&self.stacks);
        let point = |(((&offset, &thread), &cpu), &stack), weight| Point {
            time_ns: self.span.start_ns + i64::from(offset),
            thread,
            cpu,
            stack,
            weight,
        };
        match *self.weights {
            [weight] if is_inside => rows.for_each(|row| visit(point(row, weight))),
            _ => {
                let points = rows.zip(self.weights.iter().cycle()).map(|(row, &weight)| point(row, weight));
                points.filter(|point| range.contains(point.time_ns)).for_each(visit);
            }
        }
    }
}
