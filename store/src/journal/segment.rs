//! Appends commits to one file of the journal.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use super::Commit;
use crate::{Error, Result, Run};

/// Shared by the threads that write samples and names.
#[derive(Debug)]
pub struct Segment {
    path: PathBuf,
    file: File,
    length: Mutex<u64>,
}

fn path_of(run: &Run, number: u32) -> PathBuf {
    run.journal_path().join(format!("{number:08}.commits"))
}

impl Segment {
    pub fn create(run: &Run, number: u32) -> Result<Segment> {
        let path = path_of(run, number);
        // A run's folder that someone has deleted is not made again.
        let file = fs::create_dir(run.journal_path())
            .or_else(|cause| if cause.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(cause) })
            .and_then(|()| File::create(&path))
            .map_err(Error::writing(&path))?;
        Ok(Segment { path, file, length: Mutex::new(0) })
    }

    /// A commit that fails is overwritten by the next, so it leaves no gap for a reader to stop at.
    pub fn append(&self, commit: &Commit) -> Result<()> {
        let bytes = commit.encode().map_err(Error::writing(&self.path))?;
        let mut length = self.length.lock().unwrap_or_else(PoisonError::into_inner);
        self.file.write_all_at(&bytes, *length).map_err(Error::writing(&self.path))?;
        *length += bytes.len() as u64;
        Ok(())
    }

    /// Fails if the file has been deleted, as nobody could read what is appended then.
    pub fn sync(&self) -> Result<()> {
        let is_linked = |found: fs::Metadata| (found.nlink() > 0).then_some(()).ok_or(io::ErrorKind::NotFound.into());
        self.file.sync_data().and_then(|()| is_linked(self.file.metadata()?)).map_err(Error::writing(&self.path))
    }

    pub fn delete(run: &Run, number: u32) -> Result<()> {
        let path = path_of(run, number);
        fs::remove_file(&path).map_err(Error::writing(&path))
    }
}
