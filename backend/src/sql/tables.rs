//! The rows of each public table, made from one run's stored tables.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, TimestampNanosecondArray, UInt32Array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef, UInt8Type, UInt32Type};
use fathom_schemas::filter::{Filter, SampleFilter};
use fathom_schemas::manifest::{Event, Manifest};
use fathom_schemas::rows::Row;
use fathom_schemas::sql::global_id;
use fathom_schemas::stored::{Sample, StackState};
use fathom_store::{Run, Snapshot};

use super::columns::{batch, ints, of_frames, of_functions, of_moments, of_threads, texts};
use crate::analysis::{Trust, function_weights};
use crate::profile::{Profile, Selection};
use crate::{Library, Result};

pub const BATCH_ROWS: usize = 8192;

pub type Rows = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// What a query wants of one run.
pub struct Scan {
    pub run: Run,
    pub manifest: Manifest,
    pub number: u32,
    /// Only the columns that it uses.
    pub schema: SchemaRef,
    /// This part of so many.
    pub share: (usize, usize),
    /// The argument of a table function.
    pub filter: Option<Filter>,
}

impl Scan {
    pub fn one(&self, rows: usize, column: impl FnMut(&str) -> Option<ArrayRef>) -> Rows {
        Box::new(std::iter::once(batch(self, rows, column)))
    }

    /// The wanted columns that `column` has, by name.
    pub fn lookups(&self, column: impl Fn(&str) -> Option<ArrayRef>) -> HashMap<String, ArrayRef> {
        self.schema.fields().iter().filter_map(|field| Some((field.name().clone(), column(field.name())?))).collect()
    }
}

pub async fn rows(library: &Library, table: &str, scan: Scan) -> Result<Rows> {
    let open = || library.open(&scan.run);
    Ok(match table {
        "runs" => run(&scan, &Snapshot::glance(&scan.run)?),
        "labels" => labels(&scan),
        "events" => events(&scan, &scan.manifest),
        "samples" => match scan.filter.clone() {
            Some(filter) => super::waits::kept_samples(open().await?, &filter, scan).await?,
            None => samples(open().await?, scan)?,
        },
        "waits" => super::waits::waits(open().await?, scan).await?,
        "tasks" => super::announced::tasks(open().await?, scan),
        "counters" => super::announced::counters(&*open().await?, scan)?,
        "stack_frames" => stack_frames(open().await?, scan).await?,
        "functions" => functions(&open().await?, &scan).await?,
        "processes" => processes(&*open().await?, &scan),
        "threads" => {
            let profile = open().await?;
            scan.one(profile.tasks.threads.len(), |name| of_threads(&profile, scan.number, name))
        }
        "marks" => marks(&*open().await?, &scan),
        "diagnostics" => diagnostics(&Selection::whole(&open().await?).await?, &scan),
        "allocations" => super::traced::allocations(open().await?, scan),
        "accesses" => super::traced::accesses(open().await?, scan),
        "gpu_ops" => super::traced::gpu_ops(open().await?, scan),
        _ => {
            let profile = if scan.filter.is_some() { open().await?.with_samples().await? } else { open().await? };
            match table.parse() {
                Ok(listing) => super::traced::listing(&profile, listing, &scan).await?,
                Err(_) => super::traced::metrics(&profile, &scan).await?,
            }
        }
    })
}

fn run(scan: &Scan, manifest: &Manifest) -> Rows {
    scan.one(1, |name| {
        Some(match name {
            "uuid" => texts([manifest.uuid.as_str()]),
            "name" => texts([manifest.name.as_deref()]),
            "analysis" => texts([manifest.analysis.name()]),
            "engine" => texts([manifest.sampling.engine.name()]),
            "command" => texts([manifest.command.as_str()]),
            "started_at" => {
                Arc::new(TimestampNanosecondArray::from(vec![manifest.started_unix_ns()]).with_timezone_utc())
            }
            "elapsed_ns" => ints([manifest.elapsed_ns()]),
            "paused_ns" => ints([manifest.tally.paused_ns]),
            "exit_code" => ints([manifest.tally.exit_code.map(i64::from)]),
            "status" => texts([manifest.status.name()]),
            "interval_ns" => ints([manifest.import.is_none().then_some(manifest.sampling.interval_ns)]),
            "host" => texts([manifest.machine.host.as_str()]),
            "git_commit" => texts([manifest.provenance.git_commit.as_deref()]),
            _ => return None,
        })
    })
}

fn labels(scan: &Scan) -> Rows {
    let labels = &scan.manifest.provenance.labels;
    scan.one(labels.len(), |name| match name {
        "key" => Some(texts(labels.keys().map(String::as_str))),
        "value" => Some(texts(labels.values().map(String::as_str))),
        _ => None,
    })
}

fn events(scan: &Scan, manifest: &Manifest) -> Rows {
    let events = manifest.sampling.shown_events();
    scan.one(events.len(), |name| match name {
        "event" => Some(texts(events.iter().map(|event| event.name.as_str()))),
        "unit" => Some(texts(events.iter().map(|event| event.unit.as_str()))),
        "is_default" => Some(Arc::new(
            (0..events.len()).map(|index| Some(index == manifest.sampling.default_event)).collect::<BooleanArray>(),
        )),
        _ => None,
    })
}

fn samples(profile: Arc<Profile>, scan: Scan) -> Result<Rows> {
    let by_thread = scan.lookups(|name| of_threads(&profile, scan.number, name));
    let by_frame = scan.lookups(|name| of_frames(&profile, name));
    let (event_names, state_names) =
        (texts(profile.manifest().sampling.events.iter().map(|event| event.name.as_str())), texts(StackState::NAMES));
    let manifest = profile.manifest();
    let has_cpus: Vec<bool> = manifest.sampling.events.iter().map(|event| manifest.has_cpus_for(&event.name)).collect();
    let mut needed = BTreeSet::new();
    for field in scan.schema.fields() {
        needed.extend(match field.name().as_str() {
            "stack_state" => vec!["state"],
            "iteration" => vec!["time_ns"],
            "cpu" => vec!["cpu", "event"],
            "full_stack_id" => vec!["stack", "full_stack"],
            "task" | "frame" => vec!["thread", "time_ns"],
            name if by_thread.contains_key(name) => vec!["thread"],
            name if by_frame.contains_key(name) || name == "stack_id" => vec!["stack"],
            name => vec![name],
        });
    }
    let columns: Vec<usize> = (0..)
        .zip(Sample::columns())
        .filter(|(_, column)| needed.contains(column.name))
        .map(|(index, _)| index)
        .collect();
    let stored = profile.snapshot.samples(&columns, scan.share.0, scan.share.1)?;
    Ok(Box::new(stored.map(move |stored| {
        let stored = stored?;
        let stacks = stored.column_by_name("stack").map(|stacks| stacks.as_primitive::<UInt32Type>().values().iter());
        let innermost =
            |&stack: &u32| profile.functions.frame_rows(profile.code.stacks[stack as usize].location).start as u32;
        let frames = stacks
            .clone()
            .filter(|_| !by_frame.is_empty())
            .map(|stacks| UInt32Array::from_iter_values(stacks.map(innermost)));
        batch(&scan, stored.num_rows(), |name| match (name, by_thread.get(name), by_frame.get(name)) {
            (_, Some(values), _) => take(values, stored.column_by_name("thread")?, None).ok(),
            (_, _, Some(values)) => take(values, frames.as_ref()?, None).ok(),
            ("stack_id", ..) => Some(ints(stacks.clone()?.map(|&stack| global_id(scan.number, stack)))),
            ("full_stack_id", ..) => {
                let full = stored.column_by_name("full_stack")?.as_primitive::<UInt32Type>().iter();
                Some(ints(
                    full.zip(stacks.clone()?).map(|(full, &stack)| global_id(scan.number, full.unwrap_or(stack))),
                ))
            }
            ("task" | "frame", ..) => {
                let threads = stored.column_by_name("thread")?.as_primitive::<UInt32Type>().values().iter().copied();
                let times = stored.column_by_name("time_ns")?.as_primitive::<Int64Type>().values().iter().copied();
                Some(of_moments(&profile, name, threads.zip(times)))
            }
            ("cpu", ..) => {
                let events = stored.column_by_name("event")?.as_primitive::<UInt8Type>().values().iter();
                let cpus = stored.column_by_name("cpu")?.as_primitive::<UInt32Type>().values().iter();
                Some(ints(
                    cpus.zip(events).map(|(&cpu, &event)| has_cpus[usize::from(event)].then_some(i64::from(cpu))),
                ))
            }
            ("stack_state", ..) => take(&state_names, stored.column_by_name("state")?, None).ok(),
            ("event", ..) => take(&event_names, stored.column_by_name("event")?, None).ok(),
            _ => cast(stored.column_by_name(name)?, &DataType::Int64).ok(),
        })
    })))
}

async fn select(profile: &Arc<Profile>, event: &Event, shows_interpreter: bool) -> Result<Selection> {
    let samples = SampleFilter { event: Some(event.name.clone()), shows_interpreter, ..SampleFilter::default() };
    Selection::new(profile, &Filter { samples, ..Filter::default() }).await
}

/// Under a shape, a frame that stands for a whole module has no address, file or line.
async fn stack_frames(profile: Arc<Profile>, scan: Scan) -> Result<Rows> {
    let mut sampled = BTreeSet::<u32>::new();
    for shows_interpreter in [false].into_iter().chain(profile.has_python().then_some(true)) {
        for event in &profile.manifest().sampling.events {
            sampled
                .extend(select(&profile, event, shows_interpreter).await?.by_stack().iter().map(|(stack, _)| *stack));
        }
    }
    sampled.extend(profile.threading().await?.iter().flat_map(|found| found.threads.wait_stacks()));
    sampled.extend(profile.gpu_ops.iter().map(|op| op.stack).chain(profile.accesses.iter().map(|access| access.stack)));
    let shaped = scan.filter.as_ref().map(|filter| (filter.shape.clone(), profile.tree(&filter.shape)));
    let by_function = scan.lookups(|name| of_functions(&profile, name));
    let by_frame = scan.lookups(|name| of_frames(&profile, name).filter(|_| !by_function.contains_key(name)));
    let mut sampled = sampled.into_iter().peekable();
    Ok(Box::new(std::iter::from_fn(move || {
        sampled.peek()?;
        let (mut stack_ids, mut depths, mut frames) = (Vec::new(), Vec::new(), Vec::<(u32, Option<usize>)>::new());
        while let Some(stack) = sampled.next_if(|_| frames.len() < BATCH_ROWS) {
            let (before, stacks, functions) = (frames.len(), &profile.code.stacks, &profile.functions);
            if let Some((shape, tree)) = &shaped {
                let shown = profile.shown_frames(shape, tree, stack);
                frames.extend(shown.map(|frame| (frame.function, frame.stored.map(|(_, row)| row))));
            } else {
                let path = std::iter::successors(Some(stack), |&stack| stacks[stack as usize].parent);
                let rows = path.flat_map(|stack| functions.frame_rows(stacks[stack as usize].location));
                frames.extend(rows.map(|row| (functions.of_frame(row), Some(row))));
            }
            stack_ids.resize(frames.len(), global_id(scan.number, stack));
            depths.extend(0..(frames.len() - before) as i64);
        }
        let functions = UInt32Array::from_iter_values(frames.iter().map(|(function, _)| *function));
        let rows: UInt32Array = frames.iter().map(|(_, row)| row.map(|row| row as u32)).collect();
        Some(batch(&scan, frames.len(), |name| match (name, by_function.get(name)) {
            ("stack_id", _) => Some(ints(stack_ids.iter().copied())),
            ("depth", _) => Some(ints(depths.iter().copied())),
            (_, Some(values)) => take(values, &functions, None).ok(),
            _ => take(by_frame.get(name)?, &rows, None).ok(),
        }))
    })))
}

async fn functions(profile: &Arc<Profile>, scan: &Scan) -> Result<Rows> {
    let of_event = |selection: &Selection| {
        let weights = function_weights(selection);
        let rows = UInt32Array::from_iter_values(weights.iter().map(|weights| weights.function));
        scan.one(weights.len(), |name| match name {
            "event" => Some(texts(std::iter::repeat_n(selection.event().name.as_str(), weights.len()))),
            "self_weight" => Some(ints(weights.iter().map(|weights| weights.own))),
            "total_weight" => Some(ints(weights.iter().map(|weights| weights.total))),
            _ => take(&of_functions(profile, name)?, &rows, None).ok(),
        })
    };
    let mut batches = Vec::new();
    for event in &profile.events {
        batches.extend(of_event(&select(profile, event, false).await?));
    }
    Ok(Box::new(batches.into_iter()))
}

fn processes(profile: &Profile, scan: &Scan) -> Rows {
    let rows = &profile.tasks.processes;
    scan.one(rows.len(), |name| {
        Some(match name {
            "process_id" => ints(rows.iter().map(|row| global_id(scan.number, row.id))),
            "parent_id" => ints(rows.iter().map(|row| row.parent.map(|parent| global_id(scan.number, parent)))),
            "pid" => ints(rows.iter().map(|row| i64::from(row.pid))),
            "process" | "name" => texts(rows.iter().map(|row| row.name.as_str())),
            "command" => texts(rows.iter().map(|row| row.command.as_str())),
            "start_ns" => ints(rows.iter().map(|row| row.start_ns)),
            "end_ns" => ints(rows.iter().map(|row| row.end_ns)),
            _ => return None,
        })
    })
}

fn marks(profile: &Profile, scan: &Scan) -> Rows {
    let rows = &profile.tasks.marks;
    scan.one(rows.len(), |name| {
        Some(match name {
            "kind" => texts(rows.iter().map(|row| row.kind.as_str())),
            "name" => texts(rows.iter().map(|row| row.name.as_str())),
            "start_ns" => ints(rows.iter().map(|row| row.start_ns)),
            "duration_ns" => ints(rows.iter().map(|row| row.duration_ns)),
            _ => return None,
        })
    })
}

fn diagnostics(whole: &Selection, scan: &Scan) -> Rows {
    let rows = Trust::of(whole).diagnostics;
    scan.one(rows.len(), |name| {
        Some(match name {
            "code" => texts(rows.iter().map(|row| row.code.as_str())),
            "severity" => texts(rows.iter().map(|row| row.severity.name())),
            "count" => ints(rows.iter().map(|row| row.count as i64)),
            "message" => texts(rows.iter().map(|row| row.message.as_str())),
            "fix" => texts(rows.iter().map(|row| row.fix.as_str())),
            _ => return None,
        })
    })
}
