//! A batch of samples, packed for memory.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Int64Type, UInt8Type, UInt32Type};
use fathom_schemas::filter::TimeRange;

use super::ids::{StackIndex, ThreadId};
use crate::{Error, Result};

/// The CPU of a sample that was not taken on one, such as a sample that stands for a wait.
pub const NO_CPU: u16 = u16::MAX;

/// One sample, unpacked from its chunk.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub time_ns: i64,
    pub thread: ThreadId,
    pub cpu: u16,
    pub stack_index: StackIndex,
    pub weight: i64,
}

impl Point {
    /// Its weight or 0, with no branch for the processor to guess wrong.
    #[inline(always)]
    pub fn weight_if(self, is_kept: bool) -> i64 {
        std::hint::select_unpredictable(is_kept, self.weight, 0)
    }
}

/// The columns of a batch as they are stored.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    times: &'a [i64],
    cpus: &'a [u32],
    pub threads: &'a [u32],
    pub stacks: &'a [u32],
    pub weights: &'a [i64],
    pub states: &'a [u8],
}

/// Samples that lie within about four seconds, so that their times fit 32 bits.
pub struct Chunk {
    pub span: TimeRange,
    offsets: Vec<u32>,
    /// The thread, counted from `first_thread`, above `cpu_bits` bits for the CPU.
    threads_and_cpus: Vec<u32>,
    first_thread: u32,
    cpu_bits: u32,
    stack_indexes: Vec<u32>,
    weights: Weights,
}

enum Weights {
    /// All samples weigh the same, as those of the perf engine do.
    Same(i64),
    Narrow(Vec<u32>),
    Wide(Vec<i64>),
}

fn values<'a, T: ArrowPrimitiveType>(batch: &'a RecordBatch, name: &str) -> Result<&'a [T::Native]> {
    let column = batch.column_by_name(name).and_then(|column| column.as_primitive_opt::<T>());
    column
        .map(|column| &column.values()[..])
        .ok_or_else(|| Error::Fault(format!("the samples have no column `{name}`")))
}

fn bounds<T: Copy + Ord>(values: &[T]) -> Option<(T, T)> {
    let first = *values.first()?;
    Some(values.iter().fold((first, first), |(least, most), &value| (least.min(value), most.max(value))))
}

impl<'a> Columns<'a> {
    pub fn of(batch: &'a RecordBatch) -> Result<Columns<'a>> {
        Ok(Columns {
            times: values::<Int64Type>(batch, "time_ns")?,
            cpus: values::<UInt32Type>(batch, "cpu")?,
            threads: values::<UInt32Type>(batch, "thread")?,
            stacks: values::<UInt32Type>(batch, "stack")?,
            weights: values::<Int64Type>(batch, "weight")?,
            states: values::<UInt8Type>(batch, "state")?,
        })
    }

    fn rows(self, rows: std::ops::Range<usize>) -> Columns<'a> {
        Columns {
            times: &self.times[rows.clone()],
            cpus: &self.cpus[rows.clone()],
            threads: &self.threads[rows.clone()],
            stacks: &self.stacks[rows.clone()],
            weights: &self.weights[rows.clone()],
            states: &self.states[rows],
        }
    }

    /// Appends the rows as one chunk, or as several if their times or threads are too far apart for one.
    pub fn pack_into(self, stack_indexes: &[u32], chunks: &mut Vec<Chunk>) {
        let Some((start_ns, last_ns)) = bounds(self.times) else { return };
        let Some((first_thread, last_thread)) = bounds(self.threads) else { return };
        let cpu_bits = u16::BITS - (self.cpus.iter().fold(0, |bits, cpu| bits | cpu) as u16).leading_zeros();
        let count = stack_indexes.len();
        let times_fit = last_ns.abs_diff(start_ns) <= u32::MAX.into();
        let threads_fit = (last_thread - first_thread).leading_zeros() >= cpu_bits;
        if !times_fit || !threads_fit {
            let half = count / 2;
            self.rows(0..half).pack_into(&stack_indexes[..half], chunks);
            self.rows(half..count).pack_into(&stack_indexes[half..], chunks);
            return;
        }
        let thread_and_cpu = |(thread, cpu): (&u32, &u32)| ((thread - first_thread) << cpu_bits) | (cpu & 0xffff);
        let weights = if self.weights[1..] == self.weights[..count - 1] {
            Weights::Same(self.weights[0])
        } else if self.weights.iter().all(|&weight| u32::try_from(weight).is_ok()) {
            Weights::Narrow(self.weights.iter().map(|&weight| weight as u32).collect())
        } else {
            Weights::Wide(self.weights.to_vec())
        };
        chunks.push(Chunk {
            span: TimeRange { start_ns, end_ns: last_ns.saturating_add(1) },
            offsets: self.times.iter().map(|time_ns| (time_ns - start_ns) as u32).collect(),
            threads_and_cpus: self.threads.iter().zip(self.cpus).map(thread_and_cpu).collect(),
            first_thread,
            cpu_bits,
            stack_indexes: stack_indexes.to_vec(),
            weights,
        });
    }
}

impl Chunk {
    pub fn count(&self) -> usize {
        self.offsets.len()
    }

    /// Adds each sample in `range` to `sum`. Each arm compiles to a loop of its own, which reads only the columns that
    /// `add` uses.
    pub fn fold<S: ?Sized>(&self, range: TimeRange, sum: &mut S, add: &impl Fn(&mut S, Point)) {
        let Chunk { first_thread, cpu_bits, .. } = *self;
        let start_ns = self.span.start_ns;
        let is_inside = range.start_ns <= start_ns && self.span.end_ns <= range.end_ns;
        let rows = self.offsets.iter().zip(&self.threads_and_cpus).zip(&self.stack_indexes);
        let point = |((&offset, &thread_and_cpu), &stack_index): ((&u32, &u32), &u32), weight| Point {
            time_ns: start_ns + i64::from(offset),
            thread: ThreadId(first_thread + (thread_and_cpu >> cpu_bits)),
            cpu: (thread_and_cpu & ((1 << cpu_bits) - 1)) as u16,
            stack_index: StackIndex(stack_index),
            weight,
        };
        let mut add_within = |point: Point| {
            if range.contains(point.time_ns) {
                add(sum, point);
            }
        };
        match self.weights {
            Weights::Same(weight) if is_inside => rows.for_each(|row| add(sum, point(row, weight))),
            Weights::Same(weight) => rows.for_each(|row| add_within(point(row, weight))),
            Weights::Narrow(ref weights) => {
                rows.zip(weights).for_each(|(row, &weight)| add_within(point(row, weight.into())));
            }
            Weights::Wide(ref weights) => rows.zip(weights).for_each(|(row, &weight)| add_within(point(row, weight))),
        }
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::rows::Row;
    use fathom_schemas::stored::Sample;

    use super::*;

    #[test]
    fn far_times_far_threads_and_wide_weights_survive_packing() {
        let far = 10_000_000_000;
        let samples = [(0, 7), (5, 7), (far, 7), (far + 1, 8), (3 * far, 1 << 40), (3 * far + 1, 1), (4 * far, 2)];
        let rows = samples.map(|(time_ns, weight)| Sample {
            time_ns,
            weight,
            thread: (time_ns as u32 & 4) << 28,
            cpu: 511,
            ..Sample::default()
        });
        let mut chunks = Vec::new();
        let mut found = Vec::new();
        Columns::of(&Sample::to_batch(&rows).unwrap()).unwrap().pack_into(&[0; 7], &mut chunks);
        for chunk in chunks {
            chunk.fold(TimeRange::between(1, 4 * far), &mut found, &|found, at| {
                found.push((at.time_ns, at.weight, at.thread.0, at.cpu))
            });
        }
        assert_eq!(found, rows.map(|row| (row.time_ns, row.weight, row.thread, 511))[1..6]);
    }
}
