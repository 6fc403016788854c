//! An opened run. Its tables are read the same way from Parquet and from a journal, and their ids are checked here, so
//! that later code can use them as indexes.
//!
//! A run's *dimensions* are the tables that its samples refer to, such as stacks and threads.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::Scope;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{UInt8Type, UInt32Type};
use fathom_schemas::analysis::Analysis;
use fathom_schemas::manifest::{Manifest, Status};
use fathom_schemas::rows::{Row, TableDefinition};
use fathom_schemas::stored::{Await, Code, IoOp, Reading, Sample, Source, StackState, TaskSpan, Wait};

use crate::journal::{Journal, Traced};
use crate::tables::PublishedTables;
use crate::{CodeTables, Dimensions, MANIFEST_FILE, NotRecorded, Result, Run, TaskTables};

pub type SampleBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Where a run's rows are.
#[derive(Clone, Debug)]
enum Storage {
    Journal(Arc<Journal>),
    Published(Arc<PublishedTables>),
}

impl Storage {
    fn has(&self, table: &TableDefinition, manifest: &Manifest) -> bool {
        match self {
            Storage::Journal(_) => table.since <= manifest.recorded_version(),
            Storage::Published(tables) => tables.has(table),
        }
    }
}

/// A run as it was when it was opened.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub run: Run,
    pub manifest: Manifest,
    pub not_recorded: NotRecorded,
    storage: Storage,
    stack_count: usize,
    site_count: usize,
    thread_count: usize,
}

impl Snapshot {
    /// Opens a run in any state. Every location in the dimensions has at least one frame.
    pub fn open(run: &Run) -> Result<(Snapshot, Dimensions)> {
        let mut manifest = run.manifest()?;
        let mut opened_journal = None;
        if manifest.status == Status::Recording {
            opened_journal = Some(Journal::open(run)?);
            let has_writer = run.has_writer();
            // The run may have been published, and its journal deleted, while that was being read.
            manifest = run.manifest()?;
            match manifest.status {
                Status::Recording if !has_writer => manifest.status = Status::Recovered,
                Status::Recording => {}
                Status::Complete | Status::Recovered => opened_journal = None,
            }
        }
        let (storage, mut dimensions) = match opened_journal {
            Some((journal, dimensions)) => {
                manifest.tally = journal.tally_over(manifest.tally);
                (Storage::Journal(Arc::new(journal)), dimensions)
            }
            None => {
                let tables = PublishedTables::open(run)?;
                let dimensions = read_dimensions(&tables)?;
                (Storage::Published(Arc::new(tables)), dimensions)
            }
        };
        dimensions.code.check_ids(run)?;
        dimensions.tasks.check_ids(run)?;
        dimensions.code.fill_frames();
        dimensions.tasks = run.redact_if_required(dimensions.tasks);
        // The diagnostics that came from a journal have not been redacted yet.
        let mut manifest = run.redact_if_required(manifest);
        if manifest.default_event().is_none() {
            return Err(run.damaged(MANIFEST_FILE, "it lists no event"));
        }
        let not_recorded = NotRecorded::new(manifest.recorded_version(), |table| storage.has(table, &manifest));
        not_recorded.report_in(&mut manifest.tally.diagnostics);
        let snapshot = Snapshot {
            run: run.clone(),
            manifest,
            not_recorded,
            storage,
            stack_count: dimensions.code.stacks.len(),
            site_count: dimensions.code.sites.len(),
            thread_count: dimensions.tasks.threads.len(),
        };
        Ok((snapshot, dimensions))
    }

    /// The manifest with the status and tally that `open` gives, without reading the tables. It notices only the
    /// plainest damage.
    pub fn glance(run: &Run) -> Result<Manifest> {
        let mut manifest = run.manifest()?;
        if manifest.status != Status::Recording {
            PublishedTables::check_quickly(run)?;
            return Ok(manifest);
        }
        let (journal, _) = Journal::scan(run, |_| Ok(()))?;
        manifest.tally = journal.tally_over(manifest.tally);
        if run.has_writer() {
            return Ok(manifest);
        }
        // The writer may have published the run and left just now.
        let latest = run.manifest()?;
        if latest.status != Status::Recording {
            return Ok(latest);
        }
        Ok(Manifest { status: Status::Recovered, ..manifest })
    }

    /// Whether the run has the table. It does not if it is older than the table, and reading that then fails with
    /// `Error::NotRecorded`.
    pub fn has_table<R: Row>(&self) -> bool {
        self.storage.has(&TableDefinition::of::<R>(), &self.manifest)
    }

    /// A whole table, unchecked. `from_journal` gives its rows while the run has no Parquet files.
    fn rows<R: Row>(&self, from_journal: impl FnOnce(&Journal) -> Vec<R>) -> Result<Vec<R>> {
        if !self.has_table::<R>() {
            return Err(self.run.not_recorded(R::TABLE));
        }
        match &self.storage {
            Storage::Published(tables) => tables.rows(),
            Storage::Journal(journal) => Ok(from_journal(journal)),
        }
    }

    /// A table that only finalization writes; empty until then.
    pub fn published_rows<R: Row>(&self) -> Result<Vec<R>> {
        self.rows(|_| Vec::new())
    }

    /// Every wait. Their ids and times are valid.
    pub fn waits(&self) -> Result<Vec<Wait>> {
        let waits = self.rows(|journal| journal.waits().flatten().collect())?;
        for (index, wait) in waits.iter().enumerate() {
            let is_valid = (wait.site as usize) < self.site_count
                && (wait.thread as usize) < self.thread_count
                && is_valid_span(wait.start_ns, wait.duration_ns)
                && (0..=wait.duration_ns).contains(&wait.ready_ns.unwrap_or(0));
            if !is_valid {
                return Err(self.impossible_row::<Wait>(index, "site, thread or time"));
            }
        }
        Ok(waits)
    }

    /// Every task and frame. Their threads and times are valid.
    pub fn tasks(&self) -> Result<Vec<TaskSpan>> {
        let tasks = self.rows(|journal| journal.tasks().flatten().collect())?;
        for (index, task) in tasks.iter().enumerate() {
            let is_valid = (task.thread as usize) < self.thread_count && is_valid_span(task.start_ns, task.duration_ns);
            if !is_valid {
                return Err(self.impossible_row::<TaskSpan>(index, "thread or time"));
            }
        }
        Ok(tasks)
    }

    /// Every allocation, access or piece of GPU work. Their ids and numbers are valid.
    pub fn traced<R: Traced>(&self) -> Result<Vec<R>> {
        let mut rows = self.rows(|journal| journal.traced::<R>().flatten().collect())?;
        for (index, row) in rows.iter_mut().enumerate() {
            let ids = row.ids_mut();
            let has_valid_ids = (*ids.thread as usize) < self.thread_count && (*ids.stack as usize) < self.stack_count;
            if !has_valid_ids || !row.has_valid_numbers() {
                return Err(self.impossible_row::<R>(index, "thread, stack or number"));
            }
        }
        Ok(rows)
    }

    /// Every await. A run from before they were recorded has none, and its manifest says so.
    pub fn awaits(&self) -> Result<Vec<Await>> {
        if self.manifest.sampling.has_awaits { self.traced() } else { Ok(Vec::new()) }
    }

    /// Every row of I/O calls. Only an I/O run has any.
    pub fn io_ops(&self) -> Result<Vec<IoOp>> {
        if self.manifest.analysis != Analysis::Io {
            return Ok(Vec::new());
        }
        Ok(self.run.redact_if_required(self.traced()?))
    }

    fn impossible_row<R: Row>(&self, index: usize, fields: &str) -> crate::Error {
        self.run.damaged(R::TABLE, format!("row {index} has an impossible {fields}"))
    }

    pub fn counters(&self) -> Result<Vec<Reading>> {
        self.rows(|journal| journal.counters().flatten().collect())
    }

    /// Reads the samples, split into `partitions` parts, of which this gives number `partition`. `columns` are indexes
    /// into `Sample::columns()`. Their ids are valid.
    pub fn samples(&self, columns: &[usize], partition: usize, partitions: usize) -> Result<SampleBatches> {
        let batches: Box<dyn Iterator<Item = _> + Send> = match &self.storage {
            Storage::Published(tables) => Box::new(tables.read_partition::<Sample>(columns, partition, partitions)?),
            Storage::Journal(_) if partition > 0 => Box::new(std::iter::empty()),
            Storage::Journal(journal) => {
                let columns = columns.to_vec();
                Box::new(journal.samples().map(move |rows| Sample::to_batch(&rows)?.project(&columns)))
            }
        };
        let run = self.run.clone();
        let id_limits = [
            ("stack", self.stack_count),
            ("full_stack", self.stack_count),
            ("thread", self.thread_count),
            ("event", self.manifest.sampling.events.len()),
            ("state", StackState::NAMES.len()),
        ];
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch.map_err(|cause| run.damaged(Sample::TABLE, cause))?;
            for (column, limit) in id_limits {
                if max_id(&batch, column).is_some_and(|id| id >= limit) {
                    return Err(run.damaged(Sample::TABLE, format!("a sample's {column} is not there")));
                }
            }
            Ok(batch)
        })))
    }
}

fn is_valid_span(start_ns: i64, duration_ns: i64) -> bool {
    start_ns >= 0 && duration_ns >= 0 && start_ns.checked_add(duration_ns).is_some()
}

/// Reads the dimensions, and verifies the checksums of the samples, source text and machine code. The two largest files
/// take a thread each.
fn read_dimensions(tables: &PublishedTables) -> Result<Dimensions> {
    std::thread::scope(|scope| {
        let join_stacks = spawn_or_defer(scope, || tables.rows());
        let join_samples_check = spawn_or_defer(scope, || tables.verify(Sample::TABLE));
        let modules = tables.rows()?;
        let locations = tables.rows()?;
        let frames = tables.rows()?;
        let tasks = TaskTables { processes: tables.rows()?, threads: tables.rows()?, marks: tables.rows()? };
        tables.verify(Source::TABLE)?;
        tables.verify(Code::TABLE)?;
        join_samples_check()?;
        let stacks = join_stacks()?;
        let sites = tables.rows()?;
        let code = CodeTables { modules, locations, frames, stacks, sites, generated: Vec::new() };
        Ok(Dimensions { code, tasks })
    })
}

/// Begins `work` on another thread, and returns a function that waits for its result. If no thread can be started, that
/// function does the work.
fn spawn_or_defer<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl Fn() -> T + Copy + Send + 'scope,
) -> impl FnOnce() -> T {
    let thread = std::thread::Builder::new().spawn_scoped(scope, work);
    move || match thread {
        Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
        Err(_) => work(),
    }
}

/// The largest id in a column. None if the batch lacks the column, or has no value in it.
fn max_id(batch: &RecordBatch, column: &str) -> Option<usize> {
    let array = batch.column_by_name(column)?;
    match array.as_primitive_opt::<UInt32Type>() {
        Some(ids) if array.null_count() > 0 => ids.iter().flatten().max().map(|id| id as usize),
        Some(ids) => vectorized_max(ids.values()).map(|id| id as usize),
        None => vectorized_max(array.as_primitive_opt::<UInt8Type>()?.values()).map(usize::from),
    }
}

/// The largest value. The compiler vectorizes this fold, and not `Iterator::max`.
fn vectorized_max<T: Copy + Ord>(values: &[T]) -> Option<T> {
    Some(values.iter().fold(*values.first()?, |max, &value| max.max(value)))
}
