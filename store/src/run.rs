//! One run's folder: its manifest, its lock and the names of its parts.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fathom_schemas::manifest::{Analysis, FORMAT_VERSION, Manifest, Status};

use crate::{Error, Origin, Result};

pub const MANIFEST_FILE: &str = "manifest.json";
/// The recorder's log, and the target's output, which most runs lack.
pub const LOG_PARTS: [&str; 2] = ["log", "output"];
pub(crate) const LOCK_FILE: &str = "lock";

#[derive(Clone, Debug)]
pub struct Run {
    id: String,
    path: PathBuf,
    origin: Option<Arc<dyn Origin>>,
    is_redacted: bool,
}

/// Held by whoever writes a run. The kernel drops it when its holder dies, which is how a crash is noticed.
#[derive(Debug)]
pub struct RecorderLock(#[expect(dead_code, reason = "held for its lock")] File);

impl Run {
    pub(crate) fn at(path: PathBuf) -> Run {
        let id = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Run { id, path, origin: None, is_redacted: false }
    }

    pub(crate) fn caching(self, origin: Option<Arc<dyn Origin>>) -> Run {
        Run { origin, ..self }
    }

    /// A redacted run reads with its credentials masked and without its output. It is only for reading.
    pub fn with_redaction(self, is_redacted: bool) -> Run {
        Run { is_redacted, ..self }
    }

    pub fn is_redacted(&self) -> bool {
        self.is_redacted
    }

    pub(crate) fn origin(&self) -> Option<&dyn Origin> {
        self.origin.as_deref()
    }

    /// Whether its files are fetched when they are needed.
    pub fn is_remote(&self) -> bool {
        self.origin.is_some()
    }

    /// The path of one of its files, which is there unless the run lacks it.
    pub fn part(&self, part: &str) -> Result<PathBuf> {
        let path = self.path.join(part);
        self.origin.as_ref().filter(|_| !path.exists()).map(|origin| origin.fetch(self, part)).transpose()?;
        Ok(path)
    }

    pub fn id_of(number: u32, analysis: Analysis) -> String {
        format!("r{number:03}{}", analysis.suffix())
    }

    pub(crate) fn is_run_folder(path: &Path) -> bool {
        path.join(MANIFEST_FILE).is_file()
            && [LOCK_FILE, "tables/samples.parquet"].iter().any(|file| path.join(file).is_file())
    }

    /// The number in an id such as `r004hs`.
    pub fn number_in(id: &str) -> Option<u32> {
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
        self.path.join(LOG_PARTS[0])
    }

    pub fn output_path(&self) -> PathBuf {
        self.path.join(LOG_PARTS[1])
    }

    pub fn journal_path(&self) -> PathBuf {
        self.path.join("journal")
    }

    pub fn tables_path(&self) -> PathBuf {
        self.path.join("tables")
    }

    /// An error for a file that is not as it should be. A run that has just been removed is not damaged, but unknown.
    pub fn damaged(&self, file: &str, cause: impl ToString) -> Error {
        let damaged = || Error::Damaged { run: self.id.clone(), file: file.to_owned(), cause: cause.to_string() };
        self.removed().unwrap_or_else(damaged)
    }

    /// The error for a run whose folder has gone since it was found.
    fn removed(&self) -> Option<Error> {
        let results = self.path.parent()?.display().to_string();
        matches!(self.path.try_exists(), Ok(false)).then(|| Error::UnknownRun { name: self.id.clone(), results })
    }

    pub(crate) fn unwritable(&self, path: &Path, cause: io::Error) -> Error {
        self.removed().or_else(|| self.foreign()).unwrap_or_else(|| Error::writing(path)(cause))
    }

    /// An error for a file of the run that cannot be read. Only a lack of rights is not damage.
    pub(crate) fn unreadable(&self, file: &str, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                self.foreign().unwrap_or(Error::Read { path: self.path.join(file), cause })
            }
            _ => self.damaged(file, cause),
        }
    }

    /// Why it is out of reach, if its folder is closed and has another owner than the folder of runs.
    fn foreign(&self) -> Option<Error> {
        let owner = |path: &Path| path.metadata().ok().map(|found| std::os::unix::fs::MetadataExt::uid(&found));
        (owner(&self.path)? != owner(self.path.parent()?)? && fs::read_dir(&self.path).is_err())
            .then(|| Error::Foreign { run: self.id.clone(), path: self.path.clone() })
    }

    pub fn manifest(&self) -> Result<Manifest> {
        let bytes = fs::read(self.path.join(MANIFEST_FILE)).map_err(|cause| self.unreadable(MANIFEST_FILE, cause))?;
        let manifest = serde_json::from_slice::<Manifest>(&bytes);
        let version = match &manifest {
            Ok(manifest) => Some(manifest.format_version.into()),
            Err(_) => serde_json::from_slice::<serde_json::Value>(&bytes)
                .ok()
                .and_then(|json| json["format_version"].as_u64()),
        };
        match version {
            Some(version) if version > u64::from(FORMAT_VERSION) => {
                Err(Error::TooNew { run: self.id.clone(), version })
            }
            _ => manifest.map(|manifest| self.shown(manifest)).map_err(|cause| self.damaged(MANIFEST_FILE, cause)),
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
        write().map_err(|cause| self.unwritable(&path, cause))
    }

    /// Takes the right to write the run, or fails with `Error::Live` or `Error::Busy`.
    pub fn lock(&self) -> Result<RecorderLock> {
        if let Some(origin) = &self.origin {
            return Err(Error::ReadOnly(origin.address().to_owned()));
        }
        let path = self.path.join(LOCK_FILE);
        let file =
            File::options().append(true).create(true).open(&path).map_err(|cause| self.unwritable(&path, cause))?;
        // A reader's probe holds the lock for an instant, so one refusal proves nothing.
        for _ in 0..5 {
            match file.try_lock() {
                Ok(()) => return Ok(RecorderLock(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(2)),
                Err(TryLockError::Error(cause)) => return Err(Error::Write { path, cause }),
            }
        }
        Err(self.held())
    }

    pub(crate) fn held(&self) -> Error {
        let has_ended = self.manifest().is_ok_and(|manifest| manifest.status != Status::Recording);
        if has_ended { Error::Busy(self.id.clone()) } else { Error::Live(self.id.clone()) }
    }

    pub fn has_writer(&self) -> bool {
        File::open(self.path.join(LOCK_FILE))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn size_bytes(&self) -> u64 {
        if let Some(origin) = &self.origin {
            return origin.size_bytes(self);
        }
        [self.path.clone(), self.tables_path(), self.journal_path()]
            .iter()
            .flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten())
            .filter_map(|entry| entry.metadata().ok().filter(fs::Metadata::is_file))
            .map(|metadata| metadata.len())
            .sum()
    }

    /// The recorder's log, then the output of a target that had no terminal: the last `limit` bytes of each.
    pub fn log_tail(&self, limit: u64) -> Result<String> {
        if self.is_redacted {
            return self.redacted_log(limit);
        }
        let tail = |path: PathBuf| {
            let (mut file, mut bytes) = (File::open(path)?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
            file.take(limit).read_to_end(&mut bytes)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let [log, output] = LOG_PARTS.map(|part| self.part(part));
        let log = tail(log?).map_err(|cause| self.unreadable(LOG_PARTS[0], cause))?;
        Ok(tail(output?).map_or(log.clone(), |output| format!("{log}\nOutput\n\n{output}")))
    }

    /// Changes the manifest of a run that is not recording.
    pub fn amend(&self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        let _lock = self.lock()?;
        let mut manifest = self.manifest()?;
        change(&mut manifest);
        self.write_manifest(&manifest)
    }
}
