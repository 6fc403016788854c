//! One run's folder: its manifest, its lock and the names of its parts.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use fathom_schemas::manifest::{FORMAT_VERSION, Manifest};

use crate::{Error, Result};

const MANIFEST_FILE: &str = "manifest.json";
const LOCK_FILE: &str = "lock";

#[derive(Clone, Debug)]
pub struct Run {
    id: String,
    path: PathBuf,
}

/// Held by whoever writes a run. The kernel drops it when its holder dies, which is how a crash is noticed.
#[derive(Debug)]
pub struct RecorderLock(#[expect(dead_code, reason = "held for its lock")] File);

impl Run {
    pub(crate) fn at(path: PathBuf) -> Run {
        Run { id: path.file_name().unwrap_or_default().to_string_lossy().into_owned(), path }
    }

    pub(crate) fn is_run_folder(path: &Path) -> bool {
        path.join(MANIFEST_FILE).is_file()
            && [LOCK_FILE, "tables/samples.parquet"].iter().any(|file| path.join(file).is_file())
    }

    /// The number in an id such as `r004hs`.
    pub(crate) fn number_in(id: &str) -> Option<u32> {
        let rest = id.strip_prefix('r')?;
        let digits = rest.trim_end_matches(|c: char| c.is_ascii_lowercase());
        let is_id = digits.len() >= 3 && digits.len() < rest.len() && digits.bytes().all(|b| b.is_ascii_digit());
        digits.parse().ok().filter(|&number| is_id && number < 1 << 31)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn number(&self) -> u32 {
        Self::number_in(&self.id).unwrap_or(0)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn log_path(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn output_path(&self) -> PathBuf {
        self.path.join("output")
    }

    pub fn journal_path(&self) -> PathBuf {
        self.path.join("journal")
    }

    pub fn tables_path(&self) -> PathBuf {
        self.path.join("tables")
    }

    pub fn damaged(&self, file: &str, cause: impl ToString) -> Error {
        Error::Damaged { run: self.id.clone(), file: file.to_owned(), cause: cause.to_string() }
    }

    /// An error for a file of the run that cannot be read. Only a lack of rights is not damage.
    pub(crate) fn unreadable(&self, file: &str, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::PermissionDenied => Error::Read { path: self.path.join(file), cause },
            _ => self.damaged(file, cause),
        }
    }

    pub fn manifest(&self) -> Result<Manifest> {
        let damaged = |cause| self.damaged(MANIFEST_FILE, cause);
        let bytes = fs::read(self.path.join(MANIFEST_FILE)).map_err(|cause| self.unreadable(MANIFEST_FILE, cause))?;
        let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        match json["format_version"].as_u64() {
            Some(version) if version > u64::from(FORMAT_VERSION) => {
                Err(Error::TooNew { run: self.id.clone(), version })
            }
            _ => serde_json::from_value(json).map_err(damaged),
        }
    }

    pub fn manifest_time(&self) -> Option<std::time::SystemTime> {
        self.path.join(MANIFEST_FILE).metadata().and_then(|found| found.modified()).ok()
    }

    /// Replaces the manifest in one step.
    pub fn write_manifest(&self, manifest: &Manifest) -> Result<()> {
        let (draft, path) = (self.path.join("manifest.new"), self.path.join(MANIFEST_FILE));
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(manifest)?)?;
            file.sync_data()?;
            fs::rename(&draft, &path)
        };
        write().map_err(Error::writing(&path))
    }

    /// Takes the right to write the run, or fails with `Error::Live`.
    pub fn lock(&self) -> Result<RecorderLock> {
        let path = self.path.join(LOCK_FILE);
        let file = File::options().append(true).create(true).open(&path).map_err(Error::writing(&path))?;
        // A reader's probe holds the lock for an instant, so one refusal proves nothing.
        for _ in 0..5 {
            match file.try_lock() {
                Ok(()) => return Ok(RecorderLock(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(2)),
                Err(TryLockError::Error(cause)) => return Err(Error::Write { path, cause }),
            }
        }
        Err(Error::Live(self.id.clone()))
    }

    pub fn has_writer(&self) -> bool {
        File::open(self.path.join(LOCK_FILE))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn remove(&self) -> Result<()> {
        if self.has_writer() {
            return Err(Error::Live(self.id.clone()));
        }
        fs::remove_dir_all(&self.path).map_err(Error::writing(&self.path))
    }

    pub fn size_bytes(&self) -> u64 {
        [self.path.clone(), self.tables_path(), self.journal_path()]
            .iter()
            .flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten())
            .filter_map(|entry| entry.metadata().ok().filter(fs::Metadata::is_file))
            .map(|metadata| metadata.len())
            .sum()
    }

    /// The recorder's log, then the output of a target that had no terminal: the last `limit` bytes of each.
    pub fn log_tail(&self, limit: u64) -> Result<String> {
        let tail = |path: PathBuf| {
            let (mut file, mut bytes) = (File::open(path)?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
            file.take(limit).read_to_end(&mut bytes)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let log = tail(self.log_path()).map_err(|cause| self.unreadable("log", cause))?;
        Ok(tail(self.output_path()).map_or(log.clone(), |output| format!("{log}\nOutput\n\n{output}")))
    }

    /// Changes the manifest of a run that is not recording.
    pub fn amend(&self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        let _lock = self.lock()?;
        let mut manifest = self.manifest()?;
        change(&mut manifest);
        self.write_manifest(&manifest)
    }
}
