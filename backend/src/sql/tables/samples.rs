//! The table `samples`, which is streamed from disk, and the table function `kept_samples`, which reads a selection.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Int64Type, UInt8Type, UInt32Type};
use fathom_schemas::filter::Filter;
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Sample, StackState};

use crate::Result;
use crate::analyses::select;
use crate::analyses::table::{Batches, Scan, batch_ranges, gather, ints, nulls, span_column, texts};
use crate::model::{Profile, StackId, ThreadId};

fn values<'a, T: ArrowPrimitiveType>(
    batch: &'a RecordBatch,
    name: &str,
) -> Option<impl Iterator<Item = T::Native> + 'a> {
    Some(batch.column_by_name(name)?.as_primitive::<T>().values().iter().copied())
}

/// Turns batches of stored samples, which hold ids, into batches of the public table.
struct Converter {
    profile: Arc<Profile>,
    scan: Scan,
    by_thread: HashMap<String, ArrayRef>,
    by_frame: HashMap<String, ArrayRef>,
    event_names: ArrayRef,
    state_names: ArrayRef,
    /// By event.
    has_cpus: Vec<bool>,
}

impl Converter {
    fn new(profile: Arc<Profile>, scan: Scan) -> Converter {
        let manifest = profile.manifest();
        let events = &manifest.sampling.events;
        Converter {
            by_thread: scan.thread_columns(&profile),
            by_frame: scan.frame_columns(&profile),
            event_names: texts(events.iter().map(|event| event.name.as_str())),
            state_names: texts(StackState::NAMES),
            has_cpus: events.iter().map(|event| manifest.has_cpus_for(&event.name)).collect(),
            profile,
            scan,
        }
    }

    /// The indexes of the stored columns that the query's columns are made from.
    fn needed_columns(&self) -> Vec<usize> {
        let mut needed = BTreeSet::new();
        for field in self.scan.schema.fields() {
            needed.extend(match field.name().as_str() {
                "stack_state" => vec!["state"],
                "iteration" => vec!["time_ns"],
                "cpu" => vec!["cpu", "event"],
                "full_stack_id" => vec!["stack", "full_stack"],
                "task" | "frame" => vec!["thread", "time_ns"],
                name if self.by_thread.contains_key(name) => vec!["thread"],
                name if self.by_frame.contains_key(name) || name == "stack_id" => vec!["stack"],
                name => vec![name],
            });
        }
        let stored = (0..).zip(Sample::columns());
        stored.filter(|(_, column)| needed.contains(column.name)).map(|(index, _)| index).collect()
    }

    fn convert(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        let innermost_frames = match values::<UInt32Type>(stored, "stack") {
            Some(stacks) if !self.by_frame.is_empty() => Some(UInt32Array::from_iter_values(
                stacks.map(|stack| self.profile.innermost_frame_row(StackId(stack)).0),
            )),
            _ => None,
        };
        self.scan.batch(stored.num_rows(), |name| {
            if let Some(by_thread) = self.by_thread.get(name) {
                take(by_thread, stored.column_by_name("thread")?, None).ok()
            } else if let Some(by_frame) = self.by_frame.get(name) {
                take(by_frame, innermost_frames.as_ref()?, None).ok()
            } else {
                self.own_column(stored, name)
            }
        })
    }

    fn own_column(&self, stored: &RecordBatch, name: &str) -> Option<ArrayRef> {
        let stacks = || values::<UInt32Type>(stored, "stack");
        match name {
            "stack_id" => Some(ints(stacks()?.map(|stack| self.scan.global_id(stack)))),
            "full_stack_id" => {
                let full_stacks = stored.column_by_name("full_stack")?.as_primitive::<UInt32Type>().iter();
                Some(ints(full_stacks.zip(stacks()?).map(|(full, stack)| self.scan.global_id(full.unwrap_or(stack)))))
            }
            "task" | "frame" => {
                let threads = values::<UInt32Type>(stored, "thread")?.map(ThreadId);
                let times = values::<Int64Type>(stored, "time_ns")?;
                Some(span_column(&self.profile, name, threads.zip(times)))
            }
            "cpu" => {
                let cpus = values::<UInt32Type>(stored, "cpu")?;
                let events = values::<UInt8Type>(stored, "event")?;
                Some(ints(
                    cpus.zip(events).map(|(cpu, event)| self.has_cpus[usize::from(event)].then_some(i64::from(cpu))),
                ))
            }
            "stack_state" => take(&self.state_names, stored.column_by_name("state")?, None).ok(),
            "event" => take(&self.event_names, stored.column_by_name("event")?, None).ok(),
            _ => cast(stored.column_by_name(name)?, &DataType::Int64).ok(),
        }
    }
}

pub fn stored_samples(profile: Arc<Profile>, scan: Scan) -> Result<Batches> {
    let partition = scan.partition;
    let converter = Converter::new(profile, scan);
    let stored = converter.profile.snapshot.samples(&converter.needed_columns(), partition.index, partition.count)?;
    Ok(Box::new(stored.map(move |batch| converter.convert(&batch?))))
}

/// Applies the filter's event, range, busy CPUs, object and task. Its threads and shape are left to the query.
pub async fn kept_samples(profile: Arc<Profile>, filter: &Filter, scan: Scan) -> Result<Batches> {
    let profile = profile.with_samples().await?;
    let selection = select(&profile, filter).await?;
    let points = selection.samples.points(selection.range());
    let by_thread = scan.thread_columns(&profile);
    let by_frame = scan.frame_columns(&profile);
    Ok(Box::new(batch_ranges(points.len()).map(move |range| {
        let points = &points[range];
        scan.batch(points.len(), |name| {
            let points = points.iter().copied();
            let stacks = points.clone().map(|point| selection.samples.stack_of(point));
            Some(match name {
                "time_ns" => ints(points.map(|point| point.time_ns)),
                "weight" => ints(points.map(|point| point.weight)),
                "cpu" => ints(points.map(selection.cpu_lookup()).map(|cpu| cpu.map(i64::from))),
                // The samples in memory do not keep these.
                "stack_state" | "full_stack_id" => nulls(),
                "task" | "frame" => span_column(&profile, name, points.map(|point| (point.thread, point.time_ns))),
                "event" => texts(points.map(|_| selection.event().name.as_str())),
                "stack_id" => ints(stacks.map(|stack| scan.global_id(stack))),
                _ => match by_thread.get(name) {
                    Some(values) => gather(values, points.map(|point| point.thread))?,
                    None => gather(by_frame.get(name)?, stacks.map(|stack| profile.innermost_frame_row(stack)))?,
                },
            })
        })
    })))
}
