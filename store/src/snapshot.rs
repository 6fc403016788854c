//! A run's tables, read the same way from Parquet and from a journal, and checked at the door.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::Scope;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{UInt8Type, UInt32Type};
use fathom_schemas::manifest::{Manifest, Status};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{self, Reading, Sample, StackState, TaskSpan, Wait};

use crate::journal::{Journal, Traced};
use crate::parquet_tables::Published;
use crate::{CodeTables, Dimensions, Result, Run, TaskTables};

pub type SampleBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

#[derive(Clone, Debug)]
enum Source {
    Journal(Arc<Journal>),
    Published(Arc<Published>),
}

/// A run as it was when it was opened.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub run: Run,
    pub manifest: Manifest,
    source: Source,
    stacks: usize,
    sites: usize,
    threads: usize,
}

impl Snapshot {
    /// Opens a run in any state. Every location in the dimensions has at least one frame.
    pub fn open(run: &Run) -> Result<(Snapshot, Dimensions)> {
        let mut manifest = run.manifest()?;
        let mut from_journal = None;
        if manifest.status == Status::Recording {
            from_journal = Some(Journal::open(run)?);
            let has_writer = run.has_writer();
            // It may have been published, and its journal deleted, while that was being read.
            manifest = run.manifest()?;
            match manifest.status {
                Status::Recording if !has_writer => manifest.status = Status::Recovered,
                Status::Recording => {}
                Status::Complete | Status::Recovered => from_journal = None,
            }
        }
        let (source, mut dimensions) = match from_journal {
            Some((journal, dimensions)) => {
                manifest.tally = journal.tally_over(manifest.tally);
                (Source::Journal(Arc::new(journal)), dimensions)
            }
            None => {
                let tables = Published::open(run)?;
                let dimensions = read_checked(&tables)?;
                (Source::Published(Arc::new(tables)), dimensions)
            }
        };
        dimensions.code.check(run)?;
        dimensions.tasks.check(run)?;
        dimensions.code.fill_frames();
        dimensions.tasks = run.shown(dimensions.tasks);
        // A journal has diagnostics of its own.
        let manifest = run.shown(manifest);
        if manifest.sampling.default_event >= manifest.sampling.events.len() {
            return Err(run.damaged("manifest.json", "it lists no event"));
        }
        let (stacks, threads) = (dimensions.code.stacks.len(), dimensions.tasks.threads.len());
        let sites = dimensions.code.sites.len();
        Ok((Snapshot { run: run.clone(), manifest, source, stacks, sites, threads }, dimensions))
    }

    /// The manifest as `open` gives it, without reading the tables. It notices only the plainest damage.
    pub fn glance(run: &Run) -> Result<Manifest> {
        let mut manifest = run.manifest()?;
        if manifest.status != Status::Recording {
            return Published::glance(run).map(|()| manifest);
        }
        manifest.tally = Journal::scan(run, |_| Ok(()))?.0.tally_over(manifest.tally);
        if !run.has_writer() {
            // It may have been published just now.
            return Ok(Some(run.manifest()?)
                .filter(|now| now.status != Status::Recording)
                .unwrap_or(Manifest { status: Status::Recovered, ..manifest }));
        }
        Ok(manifest)
    }

    /// A table that only finalization writes; empty until then.
    pub fn published_rows<R: Row>(&self) -> Result<Vec<R>> {
        match &self.source {
            Source::Published(tables) => tables.rows(),
            Source::Journal(_) => Ok(Vec::new()),
        }
    }

    /// Every wait. Their ids and times are valid.
    pub fn waits(&self) -> Result<Vec<Wait>> {
        let waits = match &self.source {
            Source::Published(tables) => tables.rows()?,
            Source::Journal(journal) => journal.waits().flatten().collect(),
        };
        let is_valid = |wait: &Wait| {
            (wait.site as usize) < self.sites
                && (wait.thread as usize) < self.threads
                && wait.start_ns >= 0
                && wait.start_ns.checked_add(wait.duration_ns).is_some()
                && (0..=wait.duration_ns).contains(&wait.ready_ns.unwrap_or(0))
        };
        match waits.iter().position(|wait| !is_valid(wait)) {
            Some(row) => {
                Err(self.run.damaged(Wait::TABLE, format!("row {row} has an impossible site, thread or time")))
            }
            None => Ok(waits),
        }
    }

    /// Every task and frame. Their threads and times are valid.
    pub fn tasks(&self) -> Result<Vec<TaskSpan>> {
        let tasks: Vec<TaskSpan> = match &self.source {
            Source::Published(tables) => tables.rows()?,
            Source::Journal(journal) => journal.tasks().flatten().collect(),
        };
        let is_valid = |task: &TaskSpan| {
            (task.thread as usize) < self.threads
                && task.start_ns.min(task.duration_ns) >= 0
                && task.start_ns.checked_add(task.duration_ns).is_some()
        };
        match tasks.iter().position(|task| !is_valid(task)) {
            Some(row) => Err(self.run.damaged(TaskSpan::TABLE, format!("row {row} has an impossible thread or time"))),
            None => Ok(tasks),
        }
    }

    /// Every allocation, access or piece of GPU work. Their ids and numbers are valid.
    pub fn traced<R: Traced>(&self) -> Result<Vec<R>> {
        let mut rows: Vec<R> = match &self.source {
            Source::Published(tables) => tables.rows()?,
            Source::Journal(journal) => journal.traced().flatten().collect(),
        };
        let is_valid = |row: &mut R| {
            let (_, &mut thread, &mut stack) = row.place();
            (thread as usize) < self.threads && (stack as usize) < self.stacks && row.is_sound()
        };
        match rows.iter_mut().position(|row| !is_valid(row)) {
            Some(row) => {
                Err(self.run.damaged(R::TABLE, format!("row {row} has an impossible thread, stack or number")))
            }
            None => Ok(rows),
        }
    }

    pub fn counters(&self) -> Result<Vec<Reading>> {
        match &self.source {
            Source::Published(tables) => tables.rows(),
            Source::Journal(journal) => Ok(journal.counters().flatten().collect()),
        }
    }

    /// One of `parts` shares of the samples, with the given columns (in rising order). Their ids are valid.
    pub fn samples(&self, columns: &[usize], part: usize, parts: usize) -> Result<SampleBatches> {
        let batches: Box<dyn Iterator<Item = _> + Send> = match &self.source {
            Source::Published(tables) => Box::new(tables.reader::<Sample>(columns, part, parts)?),
            Source::Journal(_) if part > 0 => Box::new(std::iter::empty()),
            Source::Journal(journal) => {
                let columns = columns.to_vec();
                Box::new(journal.samples().map(move |rows| Sample::to_batch(&rows)?.project(&columns)))
            }
        };
        let run = self.run.clone();
        let limits = [
            ("stack", self.stacks),
            ("full_stack", self.stacks),
            ("thread", self.threads),
            ("event", self.manifest.sampling.events.len()),
            ("state", StackState::NAMES.len()),
        ];
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch.map_err(|cause| run.damaged(Sample::TABLE, cause))?;
            match limits.iter().find(|(column, limit)| largest(&batch, column).is_some_and(|id| id >= *limit)) {
                Some((column, _)) => Err(run.damaged(Sample::TABLE, format!("a sample's {column} is not there"))),
                None => Ok(batch),
            }
        })))
    }
}

/// Reads the dimensions, and checks the other tables. The large files take a thread each.
fn read_checked(tables: &Published) -> Result<Dimensions> {
    std::thread::scope(|scope| {
        let (stacks, samples) = (beside(scope, || tables.rows()), beside(scope, || tables.verify(Sample::TABLE)));
        let (modules, locations, frames) = (tables.rows()?, tables.rows()?, tables.rows()?);
        let tasks = TaskTables { processes: tables.rows()?, threads: tables.rows()?, marks: tables.rows()? };
        tables.verify(stored::Source::TABLE).and(tables.verify(stored::Code::TABLE)).and(samples())?;
        Ok(Dimensions {
            code: CodeTables {
                modules,
                locations,
                frames,
                stacks: stacks()?,
                sites: tables.rows()?,
                generated: Vec::new(),
            },
            tasks,
        })
    })
}

/// Begins `work` on another thread, and returns what waits for it. Where threads have run out, that does the work.
fn beside<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl Fn() -> T + Copy + Send + 'scope,
) -> impl FnOnce() -> T {
    let thread = std::thread::Builder::new().spawn_scoped(scope, work);
    move || thread.map_or_else(|_| work(), |thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
}

fn largest(batch: &RecordBatch, column: &str) -> Option<usize> {
    let array = batch.column_by_name(column)?;
    match array.as_primitive_opt::<UInt32Type>() {
        Some(ids) if array.null_count() > 0 => ids.iter().flatten().max().map(|id| id as usize),
        Some(ids) => largest_of(ids.values()).map(|id| id as usize),
        None => largest_of(array.as_primitive_opt::<UInt8Type>()?.values()).map(usize::from),
    }
}

/// Unlike `Iterator::max`, this fold is vectorised.
fn largest_of<T: Copy + Ord>(values: &[T]) -> Option<T> {
    Some(values.iter().fold(*values.first()?, |most, &value| most.max(value)))
}
