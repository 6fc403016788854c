//! Reads a Parquet file of any earlier format version as batches of the current one.
//!
//! Columns are matched by name. One that the file lacks is read as null.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{ArrowError, FieldRef, Schema, SchemaRef};
use fathom_schemas::rows::Row;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use super::BATCH_ROWS;

/// Yields batches that have exactly the requested columns, in the requested order.
pub(crate) struct TableReader {
    stored: ParquetRecordBatchReader,
    requested: SchemaRef,
}

impl TableReader {
    /// Opens a file to read some columns of some row groups. `columns` are indexes into `R::columns()`. `is_wanted` is
    /// given each row group with its index.
    pub(super) fn open<R: Row>(
        path: &Path,
        columns: &[usize],
        is_wanted: impl Fn(usize, &RowGroupMetaData) -> bool,
    ) -> Result<TableReader> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
        let current = R::schema();
        if !is_same_or_earlier_schema(builder.schema(), &current) {
            return Err(ParquetError::General("it has other columns than expected".to_owned()));
        }
        let requested = Arc::new(current.project(columns)?);
        let stored_columns = requested.fields().iter().filter_map(|field| builder.schema().index_of(field.name()).ok());
        let projection = ProjectionMask::roots(builder.parquet_schema(), stored_columns);
        let mut row_groups = Vec::new();
        for (index, group) in builder.metadata().row_groups().iter().enumerate() {
            if is_wanted(index, group) {
                row_groups.push(index);
            }
        }
        let builder = builder.with_projection(projection).with_row_groups(row_groups).with_batch_size(BATCH_ROWS);
        Ok(TableReader { stored: builder.build()?, requested })
    }

    fn with_requested_columns(&self, stored: &RecordBatch) -> std::result::Result<RecordBatch, ArrowError> {
        let arrays = self.requested.fields().iter().map(|field| match stored.column_by_name(field.name()) {
            Some(array) => array.clone(),
            None => new_null_array(field.data_type(), stored.num_rows()),
        });
        // A query that only counts rows requests no column.
        let options = RecordBatchOptions::new().with_row_count(Some(stored.num_rows()));
        RecordBatch::try_new_with_options(self.requested.clone(), arrays.collect(), &options)
    }
}

impl Iterator for TableReader {
    type Item = std::result::Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let stored = self.stored.next()?;
        Some(stored.and_then(|batch| self.with_requested_columns(&batch)))
    }
}

/// Whether `stored` has only columns of `current`, and lacks none that must have a value.
fn is_same_or_earlier_schema(stored: &Schema, current: &Schema) -> bool {
    let has = |schema: &Schema, field: &FieldRef| schema.fields().iter().any(|other| other == field);
    let has_only_known = stored.fields().iter().all(|field| has(current, field));
    let has_required = current.fields().iter().all(|field| field.is_nullable() || has(stored, field));
    has_only_known && has_required
}

/// The indexes of all of a table's columns.
pub(super) fn all_columns<R: Row>() -> Vec<usize> {
    (0..R::columns().len()).collect()
}

/// Whether the row group's statistics allow one of `ids` in the column.
pub(crate) fn may_hold_ids(group: &RowGroupMetaData, column: &str, ids: &Range<u32>) -> bool {
    let chunk = group.columns().iter().find(|chunk| chunk.column_descr().name() == column);
    let Some(Statistics::Int32(statistics)) = chunk.and_then(|chunk| chunk.statistics()) else { return true };
    let (Some(min), Some(max)) = (statistics.min_opt(), statistics.max_opt()) else { return true };
    min.cast_unsigned() < ids.end && max.cast_unsigned() >= ids.start
}
