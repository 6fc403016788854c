//! A finished run's Parquet files: written beside the run, published by one rename, checked when read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use arrow_schema::DataType;
use fathom_schemas::rows::Row;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rustix::fs::{CWD, RenameFlags};

use crate::{Error, Result, Run};

/// Parquet notices little damage by itself, so each file's CRC-32 is kept here.
const CHECKSUMS_FILE: &str = "checksums.json";
const CHANGED: &str = "it was cut short or changed after it was written";
const BATCH_ROWS: usize = 32_768;
const ROW_GROUP_ROWS: usize = 1 << 19;
/// Columns that mostly count upwards, or have small values that seldom repeat.
const DELTA_COLUMNS: [&str; 6] = ["id", "parent", "time_ns", "start_ns", "duration_ns", "ready_ns"];

fn file_name(table: &str) -> String {
    format!("{table}.parquet")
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
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(5).unwrap_or_default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
        for column in R::columns() {
            let is_delta = DELTA_COLUMNS.contains(&column.name) || (R::TABLE, column.name) == ("frames", "location");
            if is_delta {
                properties = properties.set_column_encoding(column.name.into(), Encoding::DELTA_BINARY_PACKED);
            }
            // zstd finds the repeats in these better than a dictionary's packed indexes do.
            if is_delta || column.data_type == DataType::UInt64 || (R::TABLE, column.name) == ("stacks", "location") {
                properties = properties.set_column_dictionary_enabled(column.name.into(), false);
            }
        }
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let path = self.folder.join(file_name(R::TABLE));
        let writer = File::create(&path)
            .and_then(|file| ArrowWriter::try_new_with_options(file, R::schema(), options).map_err(io_error))
            .map_err(Error::writing(&path))?;
        Ok(TableWriter { writer, path, rows: PhantomData })
    }

    pub fn write<R: Row>(&self, rows: &[R]) -> Result<()> {
        let mut table = self.table()?;
        table.append(rows)?;
        table.finish()
    }

    /// Takes a table over unchanged from the published set.
    pub fn keep<R: Row>(&self) -> Result<()> {
        self.link(&self.published, R::TABLE)
    }

    /// The same from another run.
    pub(crate) fn take(&self, run: &Run, table: &str) -> Result<()> {
        self.link(&run.tables_path(), table)
    }

    fn link(&self, folder: &Path, table: &str) -> Result<()> {
        let (from, to) = (folder.join(file_name(table)), self.folder.join(file_name(table)));
        fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop)).map_err(Error::writing(&to))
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
        let listed = format!("tables/{CHECKSUMS_FILE}");
        let bytes = fs::read(run.path().join(&listed)).map_err(|cause| run.unreadable(&listed, cause))?;
        let checksums = serde_json::from_slice(&bytes).map_err(|cause| run.damaged(&listed, cause))?;
        Ok(Published { run: run.clone(), checksums })
    }

    pub fn verify<R: Row>(&self) -> Result<()> {
        let file = format!("tables/{}", file_name(R::TABLE));
        let found = checksum(&self.run.path().join(&file)).map_err(|cause| self.run.unreadable(&file, cause))?;
        if self.checksums.get(&file_name(R::TABLE)) == Some(&found) { Ok(()) } else { Err(self.damaged::<R>(CHANGED)) }
    }

    /// Checks only that each file is there and ends as Parquet does.
    pub fn glance(run: &Run) -> Result<()> {
        fathom_schemas::stored::all().into_iter().try_for_each(|(table, ..)| {
            let (file, mut end) = (format!("tables/{}", file_name(table)), [0; 4]);
            let read = File::open(run.path().join(&file))
                .and_then(|found| found.read_exact_at(&mut end, found.metadata()?.len().saturating_sub(4)));
            read.map_err(|cause| run.unreadable(&file, cause))?;
            if &end == b"PAR1" { Ok(()) } else { Err(run.damaged(&file, CHANGED)) }
        })
    }

    pub fn damaged<R: Row>(&self, cause: impl ToString) -> Error {
        self.run.damaged(&format!("tables/{}", file_name(R::TABLE)), cause)
    }

    /// Reads `columns` from every `parts`-th row group, beginning with `part`. The caller has called `verify`.
    pub fn reader<R: Row>(&self, columns: &[usize], part: usize, parts: usize) -> Result<ParquetRecordBatchReader> {
        let open = || {
            let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(
                self.run.tables_path().join(file_name(R::TABLE)),
            )?)?;
            if builder.schema().fields() != R::schema().fields() {
                return Err(ParquetError::General("it has other columns than expected".to_owned()));
            }
            let projection = ProjectionMask::roots(builder.parquet_schema(), columns.iter().copied());
            let row_groups = (part..builder.metadata().num_row_groups()).step_by(parts.max(1)).collect();
            builder.with_projection(projection).with_row_groups(row_groups).with_batch_size(BATCH_ROWS).build()
        };
        open().map_err(|cause| self.damaged::<R>(cause))
    }

    pub fn rows<R: Row>(&self) -> Result<Vec<R>> {
        self.verify::<R>()?;
        let mut rows = Vec::new();
        for batch in self.reader::<R>(&Vec::from_iter(0..R::columns().len()), 0, 1)? {
            rows.append(&mut batch.and_then(|batch| R::from_batch(&batch)).map_err(|cause| self.damaged::<R>(cause))?);
        }
        Ok(rows)
    }
}
