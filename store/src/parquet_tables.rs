//! A finished run's Parquet files: written beside the run, published by one rename, checked when read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use fathom_schemas::rows::Row;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;
use rustix::fs::{CWD, RenameFlags};

use crate::{Error, Result, Run};

/// Parquet notices little damage by itself, so each file's CRC-32 is kept here.
const CHECKSUMS_FILE: &str = "checksums.json";
pub const CHECKSUMS_PART: &str = "tables/checksums.json";
const CHANGED: &str = "it was cut short or changed after it was written";
const BATCH_ROWS: usize = 32_768;
const ROW_GROUP_ROWS: usize = 1 << 19;
/// Columns that mostly count upwards, or have small values that seldom repeat.
const DELTA_COLUMNS: [&str; 6] = ["id", "parent", "time_ns", "start_ns", "duration_ns", "ready_ns"];
/// Where samples have more distinct stacks than fit in this dictionary, most are new and their ids count upwards.
const STACK_DICTIONARY_BYTES: usize = 64 << 10;
/// Call paths repeat far apart, and zstd sees one page at a time.
const STACKS_PAGE_ROWS: usize = 1 << 18;

fn properties<R: Row>() -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(5).unwrap_or_default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    for column in R::columns() {
        let (place, path) = ((R::TABLE, column.name), || column.name.into());
        let is_delta = DELTA_COLUMNS.contains(&column.name) || place == ("frames", "location");
        let is_stack = matches!(place, ("samples", "stack" | "full_stack"));
        if is_delta || is_stack {
            properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
        }
        if is_stack {
            properties = properties.set_column_dictionary_page_size_limit(path(), STACK_DICTIONARY_BYTES);
        }
        // zstd finds the repeats in these better than a dictionary's packed indexes do.
        if is_delta || column.data_type == DataType::UInt64 || place == ("stacks", "location") {
            properties = properties.set_column_dictionary_enabled(path(), false);
        }
    }
    if R::TABLE == "stacks" {
        properties = properties.set_data_page_row_count_limit(STACKS_PAGE_ROWS);
    }
    properties.build()
}

fn writer<R: Row, W: io::Write + Send>(out: W) -> parquet::errors::Result<ArrowWriter<W>> {
    let options = ArrowWriterOptions::new().with_properties(properties::<R>()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(out, R::schema(), options)
}

fn file_name(table: &str) -> String {
    format!("{table}.parquet")
}

/// A table's path within a run's folder.
pub fn table_part(table: &str) -> String {
    format!("tables/{}", file_name(table))
}

fn reader<R: Row>(
    path: &Path,
    columns: &[usize],
    is_wanted: impl Fn(usize, &RowGroupMetaData) -> bool,
) -> parquet::errors::Result<ParquetRecordBatchReader> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
    // A table grows only by columns at its end that can be null, which the files of an earlier format lack.
    let (found, expected) = (builder.schema().fields(), R::schema());
    let added = expected.fields().strip_prefix(&found[..]);
    if !added.is_some_and(|added| added.iter().all(|field| field.is_nullable())) {
        return Err(ParquetError::General("it has other columns than expected".to_owned()));
    }
    let present = columns.iter().copied().filter(|&column| column < found.len());
    let projection = ProjectionMask::roots(builder.parquet_schema(), present);
    let all = builder.metadata().row_groups().iter().enumerate();
    let row_groups = all.filter(|&(index, group)| is_wanted(index, group)).map(|(index, _)| index).collect();
    builder.with_projection(projection).with_row_groups(row_groups).with_batch_size(BATCH_ROWS).build()
}

/// Whether the row group's statistics allow one of `ids` in the column.
pub(crate) fn may_hold(group: &RowGroupMetaData, column: &str, ids: &Range<u32>) -> bool {
    let chunk = group.columns().iter().find(|chunk| chunk.column_descr().name() == column);
    let Some(Statistics::Int32(known)) = chunk.and_then(|chunk| chunk.statistics()) else { return true };
    let bounds = known.min_opt().zip(known.max_opt());
    bounds.is_none_or(|(least, most)| least.cast_unsigned() < ids.end && most.cast_unsigned() >= ids.start)
}

fn checksum(path: &Path) -> io::Result<u32> {
    let mut input = BufReader::with_capacity(1 << 18, File::open(path)?);
    let mut hasher = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = input.fill_buf()? {
        hasher.update(bytes);
        let length = bytes.len();
        input.consume(length);
    }
    Ok(hasher.finalize())
}

/// Keeps the operating system's error, whose kind decides the advice that the user gets.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast::<io::Error>().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}

/// A new set of tables that no reader sees until `publish`. Dropping it removes what it wrote.
#[derive(Debug)]
pub struct Staging {
    folder: PathBuf,
    published: PathBuf,
}

pub struct TableWriter<R> {
    writer: ArrowWriter<File>,
    path: PathBuf,
    rows: PhantomData<R>,
}

impl Staging {
    pub fn new(run: &Run) -> Result<Staging> {
        let folder = run.path().join("tables.new");
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).map_err(Error::writing(&folder))?;
        Ok(Staging { folder, published: run.tables_path() })
    }

    pub fn table<R: Row>(&self) -> Result<TableWriter<R>> {
        let path = self.folder.join(file_name(R::TABLE));
        let writer = File::create(&path)
            .and_then(|file| writer::<R, _>(file).map_err(io_error))
            .map_err(Error::writing(&path))?;
        Ok(TableWriter { writer, path, rows: PhantomData })
    }

    pub fn write<R: Row>(&self, rows: &[R]) -> Result<()> {
        let mut table = self.table()?;
        table.append(rows)?;
        table.finish()
    }

    /// Takes over from `run`, unchanged, each table that is not staged yet and is not `except`.
    pub fn take_rest(&self, run: &Run, except: Option<&str>) -> Result<()> {
        for (table, ..) in fathom_schemas::stored::all() {
            let to = self.folder.join(file_name(table));
            if !to.exists() && Some(table) != except {
                let from = run.part(&table_part(table))?;
                fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop)).map_err(Error::writing(&to))?;
            }
        }
        Ok(())
    }

    /// Reads these columns of a staged table's wanted row groups back, in the table's order.
    pub(crate) fn batches<R: Row>(
        &self,
        columns: &[&str],
        is_wanted: impl Fn(&RowGroupMetaData) -> bool,
        mut each: impl FnMut(RecordBatch) -> parquet::errors::Result<()>,
    ) -> Result<()> {
        let path = self.folder.join(file_name(R::TABLE));
        let wanted = (0..).zip(R::columns()).filter(|(_, column)| columns.contains(&column.name));
        reader::<R>(&path, &Vec::from_iter(wanted.map(|(index, _)| index)), |_, group| is_wanted(group))
            .and_then(|mut batches| batches.try_for_each(|batch| each(batch?)))
            .map_err(io_error)
            .map_err(Error::reading(&path))
    }

    pub(crate) fn each<R: Row>(&self, each: impl FnMut(R)) -> Result<()> {
        self.each_among(|_| true, each)
    }

    pub(crate) fn each_among<R: Row>(
        &self,
        is_wanted: impl Fn(&RowGroupMetaData) -> bool,
        mut each: impl FnMut(R),
    ) -> Result<()> {
        let columns = Vec::from_iter(R::columns().iter().map(|column| column.name));
        self.batches::<R>(&columns, is_wanted, |batch| {
            R::from_batch(&batch)?.into_iter().for_each(&mut each);
            Ok(())
        })
    }

    pub fn publish(self) -> Result<()> {
        self.seal().and_then(|()| self.swap_in()).map_err(Error::writing(&self.published))
    }

    fn seal(&self) -> io::Result<()> {
        let mut checksums = BTreeMap::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            checksums.insert(entry.file_name().to_string_lossy().into_owned(), checksum(&entry.path())?);
        }
        fs::write(self.folder.join(CHECKSUMS_FILE), serde_json::to_vec_pretty(&checksums)?)?;
        // The journal is deleted next, so the tables must be on disk first. Together the waits overlap.
        let paths: Vec<_> = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path()).collect();
        std::thread::scope(|scope| {
            let sync = |path| std::thread::Builder::new().spawn_scoped(scope, move || File::open(path)?.sync_data());
            let syncs: Vec<_> = paths.iter().map(sync).collect();
            syncs.into_iter().try_for_each(|sync| sync?.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())))
        })
    }

    fn swap_in(&self) -> io::Result<()> {
        if !self.published.exists() {
            return fs::rename(&self.folder, &self.published);
        }
        if rustix::fs::renameat_with(CWD, &self.folder, CWD, &self.published, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
        // Network file systems cannot exchange.
        let old = self.published.with_extension("old");
        fs::rename(&self.published, &old)?;
        fs::rename(&self.folder, &self.published)?;
        fs::remove_dir_all(old)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

impl<R: Row> TableWriter<R> {
    pub fn append(&mut self, rows: &[R]) -> Result<()> {
        let mut write = |chunk| self.writer.write(&R::to_batch(chunk)?);
        rows.chunks(BATCH_ROWS).try_for_each(&mut write).map_err(io_error).map_err(Error::writing(&self.path))
    }

    pub fn finish(self) -> Result<()> {
        self.writer.close().map(drop).map_err(io_error).map_err(Error::writing(&self.path))
    }
}

/// The run's published tables. A file is checked against its checksum before it is read.
#[derive(Debug)]
pub(crate) struct Published {
    run: Run,
    checksums: BTreeMap<String, u32>,
}

impl Published {
    pub fn open(run: &Run) -> Result<Published> {
        let bytes = fs::read(run.path().join(CHECKSUMS_PART)).map_err(|cause| run.unreadable(CHECKSUMS_PART, cause))?;
        let checksums = serde_json::from_slice(&bytes).map_err(|cause| run.damaged(CHECKSUMS_PART, cause))?;
        Ok(Published { run: run.clone(), checksums })
    }

    /// A cache's copy may be spoilt, or evicted just now, while the run itself is whole. So it is fetched once more.
    fn with_file<T>(&self, part: &str, read: impl Fn(&Path) -> Result<T>) -> Result<T> {
        let path = self.run.part(part)?;
        let outcome = read(&path);
        if outcome.is_ok() || !self.run.is_remote() {
            return outcome;
        }
        let _ = fs::remove_file(&path);
        read(&self.run.part(part)?)
    }

    pub fn verify(&self, table: &str) -> Result<()> {
        let (part, expected) = (table_part(table), self.checksums.get(&file_name(table)));
        self.with_file(&part, |path| {
            let found = checksum(path).map_err(|cause| self.run.unreadable(&part, cause))?;
            if expected == Some(&found) { Ok(()) } else { Err(self.damaged(table, CHANGED)) }
        })
    }

    /// Checks only that each file is there and ends as Parquet does.
    pub fn glance(run: &Run) -> Result<()> {
        static PARTS: LazyLock<Vec<String>> =
            LazyLock::new(|| fathom_schemas::stored::all().into_iter().map(|(table, ..)| table_part(table)).collect());
        PARTS.iter().filter(|_| !run.is_remote()).try_for_each(|part| {
            let mut end = [0; 4];
            let read = File::open(run.path().join(part))
                .and_then(|found| found.read_exact_at(&mut end, found.metadata()?.len().saturating_sub(4)));
            read.map_err(|cause| run.unreadable(part, cause))?;
            if &end == b"PAR1" { Ok(()) } else { Err(run.damaged(part, CHANGED)) }
        })
    }

    pub fn damaged(&self, table: &str, cause: impl ToString) -> Error {
        self.run.damaged(&table_part(table), cause)
    }

    /// Reads `columns` from every `parts`-th row group, beginning with `part`. The caller has called `verify`.
    pub fn reader<R: Row>(&self, columns: &[usize], part: usize, parts: usize) -> Result<ParquetRecordBatchReader> {
        self.with_file(&table_part(R::TABLE), |path| {
            reader::<R>(path, columns, |index, _| index % parts.max(1) == part)
                .map_err(|cause| self.damaged(R::TABLE, cause))
        })
    }

    pub fn rows<R: Row>(&self) -> Result<Vec<R>> {
        self.verify(R::TABLE)?;
        let mut rows = Vec::new();
        for batch in self.reader::<R>(&Vec::from_iter(0..R::columns().len()), 0, 1)? {
            rows.append(
                &mut batch.and_then(|batch| R::from_batch(&batch)).map_err(|cause| self.damaged(R::TABLE, cause))?,
            );
        }
        Ok(rows)
    }

    /// The file of a table that has these rows instead, for a copy of the run. Its checksum replaces the stored one here.
    pub fn encode_replacement<R: Row>(&mut self, rows: &[R]) -> Result<Vec<u8>> {
        let encode = || {
            let mut writer = writer::<R, _>(Vec::new())?;
            for chunk in rows.chunks(BATCH_ROWS) {
                writer.write(&R::to_batch(chunk)?)?;
            }
            writer.into_inner()
        };
        let bytes = encode().map_err(|cause| self.damaged(R::TABLE, cause))?;
        self.checksums.insert(file_name(R::TABLE), crc32fast::hash(&bytes));
        Ok(bytes)
    }

    pub fn checksums_file(&self) -> Result<Vec<u8>> {
        serde_json::to_vec_pretty(&self.checksums).map_err(|cause| self.run.damaged(CHECKSUMS_PART, cause))
    }
}

impl Run {
    /// Checks every table of a finished run against its checksum.
    pub fn verify(&self) -> Result<()> {
        let tables = Published::open(self)?;
        fathom_schemas::stored::all().into_iter().try_for_each(|(table, ..)| tables.verify(table))
    }
}
