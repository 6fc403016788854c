//! What a query wants of one table of one run.

use std::collections::HashMap;
use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use fathom_schemas::filter::Filter;
use fathom_schemas::manifest::Manifest;
use fathom_schemas::sql::global_id;
use fathom_schemas::what_if::Changes;
use fathom_store::Run;

use super::columns::{frame_column, ints, nulls, texts, thread_column};
use crate::model::Profile;
use crate::{Error, Result};

pub const BATCH_ROWS: usize = 8192;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub fn no_batches() -> Batches {
    Box::new(std::iter::empty())
}

/// The rows of each batch of a table of `count` rows.
pub fn batch_ranges(count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(BATCH_ROWS).map(move |first| first..count.min(first + BATCH_ROWS))
}

/// One of `count` parts of a table that are read in parallel.
#[derive(Clone, Copy)]
pub struct Partition {
    pub index: usize,
    pub count: usize,
}

pub struct Scan {
    pub run: Run,
    pub manifest: Manifest,
    /// Makes the run's ids unique among the runs of the query.
    pub run_number: u32,
    /// Only the columns that the query uses.
    pub schema: SchemaRef,
    pub partition: Partition,
    /// The argument of a table function.
    pub filter: Option<Filter>,
    /// That of `what_if`.
    pub changes: Changes,
}

impl Scan {
    pub fn global_id(&self, id: impl Into<u32>) -> i64 {
        global_id(self.run_number, id.into())
    }

    /// A batch of `rows` rows, whose columns `column` makes by name. It is a fault if that does not know one.
    ///
    /// `run` and `iteration` are filled in here, and times that an import lacks are made null.
    pub fn batch(&self, rows: usize, mut column: impl FnMut(&str) -> Option<ArrayRef>) -> Result<RecordBatch> {
        let repeated_ns = &self.manifest.tally.repeated_ns;
        let iteration_at = |time_ns: &i64| repeated_ns.partition_point(|began_ns| began_ns <= time_ns) as i64;
        let mut arrays = Vec::new();
        for field in self.schema.fields() {
            let array = match field.name().as_str() {
                "run" => Some(texts(std::iter::repeat_n(self.run.id(), rows))),
                "iteration" if repeated_ns.is_empty() => Some(ints(std::iter::repeat_n(0, rows))),
                "iteration" => {
                    let times = column("time_ns").or_else(|| column("start_ns"));
                    times.map(|times| ints(times.as_primitive::<Int64Type>().values().iter().map(iteration_at)))
                }
                "time_ns" | "start_ns" if !self.manifest.has_times() => Some(nulls()),
                name => column(name),
            };
            let array = array.ok_or_else(|| Error::Fault(format!("nothing fills the column `{}`", field.name())))?;
            arrays.push(if array.data_type().is_null() { new_null_array(field.data_type(), rows) } else { array });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options).map_err(Error::fault)
    }

    /// A whole table in one batch.
    pub fn single_batch(&self, rows: usize, column: impl FnMut(&str) -> Option<ArrayRef>) -> Batches {
        Box::new(std::iter::once(self.batch(rows, column)))
    }

    /// Those of the wanted columns that `column` can make, by name.
    pub fn wanted_columns(&self, column: impl Fn(&str) -> Option<ArrayRef>) -> HashMap<String, ArrayRef> {
        self.schema.fields().iter().filter_map(|field| Some((field.name().clone(), column(field.name())?))).collect()
    }

    /// The wanted columns that describe a thread, with a value for each of the run's threads.
    pub fn thread_columns(&self, profile: &Profile) -> HashMap<String, ArrayRef> {
        self.wanted_columns(|name| thread_column(profile, self.run_number, name))
    }

    /// The wanted columns that describe a frame, with a value for each row of the frames table.
    pub fn frame_columns(&self, profile: &Profile) -> HashMap<String, ArrayRef> {
        self.wanted_columns(|name| frame_column(profile, name))
    }
}
