//! Encodes rows as Parquet, with the encoding for each column that makes its file smallest.

use std::io::Write;

use arrow_schema::DataType;
use fathom_schemas::rows::Row;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::BATCH_ROWS;

const ZSTD_LEVEL: i32 = 5;
const ROW_GROUP_ROWS: usize = 1 << 19;
/// The columns that are delta-encoded. They mostly count upwards, or have small values that seldom repeat.
const DELTA_COLUMNS: [&str; 6] = ["id", "parent", "time_ns", "start_ns", "duration_ns", "ready_ns"];
/// The size limit of the dictionary for the samples' stack ids, beyond which they are delta-encoded. With that many
/// distinct stacks, most are new and their ids count upwards.
const STACK_DICTIONARY_BYTES: usize = 64 << 10;
/// The rows in a page of `stacks`. It is large, as call paths repeat far apart, and zstd sees one page at a time.
const STACKS_PAGE_ROWS: usize = 1 << 18;

fn properties<R: Row>() -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).unwrap_or_default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    for column in R::columns() {
        let qualified_name = (R::TABLE, column.name);
        let is_delta = DELTA_COLUMNS.contains(&column.name) || qualified_name == ("frames", "location");
        let is_sampled_stack = matches!(qualified_name, ("samples", "stack" | "full_stack"));
        if is_delta || is_sampled_stack {
            properties = properties.set_column_encoding(column.name.into(), Encoding::DELTA_BINARY_PACKED);
        }
        if is_sampled_stack {
            properties = properties.set_column_dictionary_page_size_limit(column.name.into(), STACK_DICTIONARY_BYTES);
        }
        // zstd finds the repeats in these better than a dictionary's packed indexes do.
        if is_delta || column.data_type == DataType::UInt64 || qualified_name == ("stacks", "location") {
            properties = properties.set_column_dictionary_enabled(column.name.into(), false);
        }
    }
    if R::TABLE == "stacks" {
        properties = properties.set_data_page_row_count_limit(STACKS_PAGE_ROWS);
    }
    properties.build()
}

pub(super) fn new_writer<R: Row, W: Write + Send>(out: W) -> Result<ArrowWriter<W>> {
    let options = ArrowWriterOptions::new().with_properties(properties::<R>()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(out, R::schema(), options)
}

pub(super) fn write_rows<R: Row, W: Write + Send>(writer: &mut ArrowWriter<W>, rows: &[R]) -> Result<()> {
    for chunk in rows.chunks(BATCH_ROWS) {
        writer.write(&R::to_batch(chunk)?)?;
    }
    Ok(())
}

/// Encodes the rows as a whole Parquet file, in memory.
pub(super) fn encode<R: Row>(rows: &[R]) -> Result<Vec<u8>> {
    let mut writer = new_writer::<R, _>(Vec::new())?;
    write_rows(&mut writer, rows)?;
    writer.into_inner()
}
