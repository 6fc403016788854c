//! The files of a finished run as they leave the results folder, in a bundle or a push.
//!
//! The files that redaction changes are small, and are made in memory. The rest are read from the run's folder.
//!
//! A *bundle* is a run as one tar file, and a *push* uploads it to a bucket. *Redaction* masks its credentials.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use fathom_schemas::manifest::{Analysis, Manifest};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{IoOp, Mark, Process, Source, Thread};

use crate::redact::Redact;
use crate::run::LOG_FILE;
use crate::tables::PublishedTables;
use crate::{CHECKSUMS_FILE, LOG_AND_OUTPUT_FILES, MANIFEST_FILE, Result, Run, table_file};

/// How much of the log's end a redacted copy keeps. A recorder's log stays far below this. An imported one may not.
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
    tables: PublishedTables,
    pub manifest: Manifest,
    /// By their paths within a run's folder.
    files: BTreeMap<String, OutgoingFile>,
}

impl OutgoingRun {
    /// Gathers all that can be read through `run`, which may be redacted.
    pub fn of(run: &Run) -> Result<OutgoingRun> {
        let mut outgoing = OutgoingRun {
            run: run.clone(),
            manifest: run.manifest()?,
            tables: PublishedTables::open(run)?,
            files: BTreeMap::new(),
        };
        for table in outgoing.tables.names() {
            outgoing.add_stored_file(&table_file(table))?;
        }
        if run.is_redacted() {
            outgoing.edit_table::<Process>(Redact::redact)?;
            outgoing.edit_table::<Thread>(Redact::redact)?;
            outgoing.edit_table::<Mark>(Redact::redact)?;
            if outgoing.manifest.analysis == Analysis::Io {
                outgoing.edit_table::<IoOp>(Redact::redact)?;
            }
            if run.local_file(LOG_FILE)?.exists() {
                outgoing.add_from_memory(LOG_FILE, run.redacted_log(MAX_LOG_BYTES)?.into_bytes());
            }
        } else {
            for name in LOG_AND_OUTPUT_FILES {
                if run.local_file(name)?.exists() {
                    outgoing.add_stored_file(name)?;
                }
            }
        }
        // A run that was removed meanwhile would seem only to lack some files.
        run.manifest()?;
        outgoing.with_current_metadata()
    }

    /// Leaves out its source text, command lines, log and output.
    pub fn without_source(mut self) -> Result<OutgoingRun> {
        let is_redacted = self.run.is_redacted();
        self.edit_table::<Process>(|processes| {
            if is_redacted {
                processes.redact();
            }
            for process in processes {
                process.command.clone_from(&process.name);
            }
        })?;
        self.edit_table::<Source>(Vec::clear)?;
        self.files.retain(|name, _| !LOG_AND_OUTPUT_FILES.contains(&name.as_str()));
        self.manifest = self.manifest.without_commands();
        self.with_current_metadata()
    }

    pub fn file(&self, name: &str) -> Option<&OutgoingFile> {
        self.files.get(name)
    }

    pub fn size_bytes(&self) -> u64 {
        self.files.values().map(|file| file.size_bytes).sum()
    }

    fn add_from_memory(&mut self, name: &str, bytes: Vec<u8>) {
        let size_bytes = bytes.len() as u64;
        self.files.insert(name.to_owned(), OutgoingFile { content: Content::Memory(bytes), size_bytes });
    }

    fn add_stored_file(&mut self, name: &str) -> Result<()> {
        let path = self.run.local_file(name)?;
        let size_bytes = path.metadata().map_err(|cause| self.run.unreadable(name, cause))?.len();
        self.files.insert(name.to_owned(), OutgoingFile { content: Content::File(path), size_bytes });
        Ok(())
    }

    /// Replaces a table with its stored rows after `change`.
    fn edit_table<R: Row>(&mut self, change: impl FnOnce(&mut Vec<R>)) -> Result<()> {
        let mut rows = PublishedTables::open(&self.run)?.rows()?;
        change(&mut rows);
        let bytes = self.tables.encode_replacement(&rows)?;
        self.add_from_memory(&table_file(R::TABLE), bytes);
        Ok(())
    }

    /// Brings the manifest's file and the checksums up to date.
    fn with_current_metadata(mut self) -> Result<OutgoingRun> {
        let manifest = serde_json::to_vec_pretty(&self.manifest);
        let manifest = manifest.map_err(|cause| self.run.damaged(MANIFEST_FILE, cause))?;
        self.add_from_memory(MANIFEST_FILE, manifest);
        self.add_from_memory(CHECKSUMS_FILE, self.tables.checksums_file()?);
        Ok(self)
    }
}
