//! The files of a finished run as they leave the results folder, in a bundle or a push.
//!
//! Those that redaction changes are small, and are made in memory. The rest are read where they lie.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use fathom_schemas::manifest::Manifest;
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{self, Mark, Process, Source, Thread};

use crate::parquet_tables::Published;
use crate::redact::Redact;
use crate::{CHECKSUMS_PART, Error, LOG_PARTS, MANIFEST_FILE, Result, Run, table_part};

/// A recorder's log stays far below this. An imported one may not.
const MAX_LOG_BYTES: u64 = 64 << 20;

enum Content {
    File(PathBuf),
    Memory(Vec<u8>),
}

pub struct OutgoingFile {
    content: Content,
    pub size_bytes: u64,
}

impl OutgoingFile {
    pub fn open(&self) -> io::Result<Box<dyn Read + Send + '_>> {
        Ok(match &self.content {
            Content::File(path) => Box::new(File::open(path)?),
            Content::Memory(bytes) => Box::new(bytes.as_slice()),
        })
    }
}

pub struct OutgoingRun {
    run: Run,
    tables: Published,
    pub manifest: Manifest,
    /// By their paths within a run's folder.
    files: BTreeMap<String, OutgoingFile>,
}

impl OutgoingRun {
    /// All that can be read through `run`, which may be redacted.
    pub fn of(run: &Run) -> Result<OutgoingRun> {
        let mut outgoing = OutgoingRun {
            run: run.clone(),
            manifest: run.manifest()?,
            tables: Published::open(run)?,
            files: BTreeMap::new(),
        };
        for (table, ..) in stored::all() {
            outgoing.add_stored(&table_part(table))?;
        }
        if run.is_redacted() {
            outgoing.edit::<Process>(Redact::redact)?;
            outgoing.edit::<Thread>(Redact::redact)?;
            outgoing.edit::<Mark>(Redact::redact)?;
            if run.part(LOG_PARTS[0])?.exists() {
                outgoing.add(LOG_PARTS[0], run.redacted_log(MAX_LOG_BYTES)?.into_bytes());
            }
        } else {
            for part in LOG_PARTS {
                outgoing.add_stored(part)?;
            }
        }
        // A run that was removed meanwhile would seem only to lack some parts.
        run.manifest()?;
        outgoing.seal()
    }

    /// Leaves out its source text, command lines, log and output.
    pub fn without_source(mut self) -> Result<OutgoingRun> {
        let is_redacted = self.run.is_redacted();
        self.edit::<Process>(|processes| {
            if is_redacted {
                processes.redact();
            }
            for process in processes {
                process.command.clone_from(&process.name);
            }
        })?;
        self.edit::<Source>(Vec::clear)?;
        self.files.retain(|part, _| !LOG_PARTS.contains(&part.as_str()));
        self.manifest = self.manifest.without_commands();
        self.seal()
    }

    pub fn file(&self, part: &str) -> Option<&OutgoingFile> {
        self.files.get(part)
    }

    pub fn size_bytes(&self) -> u64 {
        self.files.values().map(|file| file.size_bytes).sum()
    }

    fn add(&mut self, part: &str, bytes: Vec<u8>) {
        let size_bytes = bytes.len() as u64;
        self.files.insert(part.to_owned(), OutgoingFile { content: Content::Memory(bytes), size_bytes });
    }

    /// A file that the run lacks is passed over.
    fn add_stored(&mut self, part: &str) -> Result<()> {
        let path = self.run.part(part)?;
        if path.exists() {
            let size_bytes = path.metadata().map_err(Error::reading(&path))?.len();
            self.files.insert(part.to_owned(), OutgoingFile { content: Content::File(path), size_bytes });
        }
        Ok(())
    }

    /// Replaces a table with its stored rows after `change`.
    fn edit<R: Row>(&mut self, change: impl FnOnce(&mut Vec<R>)) -> Result<()> {
        let mut rows = Published::open(&self.run)?.rows()?;
        change(&mut rows);
        let bytes = self.tables.encode_replacement(&rows)?;
        self.add(&table_part(R::TABLE), bytes);
        Ok(())
    }

    /// Brings the manifest's file and the checksums up to date.
    fn seal(mut self) -> Result<OutgoingRun> {
        let manifest = serde_json::to_vec_pretty(&self.manifest);
        let manifest = manifest.map_err(|cause| self.run.damaged(MANIFEST_FILE, cause))?;
        self.add(MANIFEST_FILE, manifest);
        self.add(CHECKSUMS_PART, self.tables.checksums_file()?);
        Ok(self)
    }
}
