//! A bucket as a results folder. Every run has its manifest there, and a table comes when it is first read.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use fathom_schemas::pushed::Pushed;
use fathom_schemas::rows::Row;
use fathom_store::{CHECKSUMS_PART, Error, LOG_PARTS, MANIFEST_FILE, Origin, Result, Results, Run};
use futures::stream::{self, StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use crate::layout::Place;
use crate::{Bucket, REQUESTS};

/// A server lists the bucket again after this long.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// So that the sizes that records claim can be added up.
const MAX_SIZE_BYTES: i64 = 1 << 44;
const TICKET_FILE: &str = "origin.json";

/// Which of the bucket's runs a folder stands for.
#[derive(Serialize, Deserialize)]
struct Ticket {
    place: Place,
    /// It differs once the run has been removed and pushed again.
    version: String,
    size_bytes: u64,
}

impl Ticket {
    fn of(run: &Run) -> Option<Ticket> {
        serde_json::from_slice(&fs::read(run.path().join(TICKET_FILE)).ok()?).ok()
    }
}

fn version(object: &ObjectMeta) -> String {
    object.e_tag.clone().unwrap_or_else(|| object.last_modified.to_string())
}

#[derive(Debug)]
struct Cache {
    bucket: Bucket,
    folder: Results,
    limit_bytes: u64,
    listed_at: Mutex<Option<Instant>>,
    /// How much more may be fetched before the cache is measured again.
    room_bytes: AtomicU64,
}

impl Bucket {
    /// Its runs, with at most about `limit_bytes` of their tables kept in a folder under `caches`.
    pub fn results(self, caches: &Path, limit_bytes: u64) -> Results {
        let plain = self.address.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(100);
        let hash = crc32fast::hash(format!("{} {}", self.endpoint, self.address).as_bytes());
        let folder = Results::new(caches.join(format!("{}-{hash:08x}", plain.collect::<String>())));
        let (listed_at, room_bytes) = Default::default();
        folder.clone().caching(Arc::new(Cache { bucket: self, folder, limit_bytes, listed_at, room_bytes }))
    }
}

impl Cache {
    fn unwritable(&self, cause: io::Error) -> Error {
        let folder = self.folder.path().display();
        Error::Origin(format!("cannot write to the cache {folder}: {cause}. Free some space, or set XDG_CACHE_HOME"))
    }

    /// Other commands share the cache.
    fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder.path())?;
        let file = File::create(self.folder.path().join(".lock"))?;
        file.lock().map(|()| file)
    }

    /// A record that cannot be read gives a damaged run, which can be seen and removed.
    fn add(&self, place: Place, object: &ObjectMeta, record: Pushed) -> io::Result<()> {
        let draft = tempfile::tempdir_in(self.folder.path())?;
        let ticket =
            Ticket { place, version: version(object), size_bytes: record.size_bytes.clamp(0, MAX_SIZE_BYTES) as u64 };
        fs::write(draft.path().join(TICKET_FILE), serde_json::to_vec(&ticket)?)?;
        fs::create_dir(draft.path().join("tables"))?;
        fs::write(draft.path().join(CHECKSUMS_PART), record.checksums)?;
        let mut manifest = File::create(draft.path().join(MANIFEST_FILE))?;
        manifest.write_all(record.manifest.as_bytes())?;
        manifest.set_modified(object.last_modified.into())?;
        // For those, and for the second of two runs with one id. Low numbers keep them from passing for `last`.
        let spare = (0..u32::MAX).map(|number| format!("r{number:03}odd"));
        let ids = Run::number_in(&record.id).map(|_| record.id).into_iter().chain(spare);
        let path = ids.map(|id| self.folder.path().join(id)).find(|path| !path.exists());
        fs::rename(draft.path(), path.ok_or(io::ErrorKind::AlreadyExists)?)
    }

    async fn follow_bucket(&self) -> Result<()> {
        let _lock = self.lock().map_err(|cause| self.unwritable(cause))?;
        let mut new: HashMap<_, _> = self.bucket.list(Pushed::TABLE).await?.into_iter().collect();
        for run in self.folder.runs()? {
            match Ticket::of(&run)
                .filter(|ticket| new.get(&ticket.place).is_some_and(|now| version(now) == ticket.version))
            {
                Some(ticket) => drop(new.remove(&ticket.place)),
                None => run.remove()?,
            }
        }
        let additions = Vec::from_iter(new.into_iter().map(|(place, object)| async move {
            let record = self.bucket.record(&object).await?.unwrap_or_default();
            self.add(place, &object, record).map_err(|cause| self.unwritable(cause))
        }));
        stream::iter(additions).buffer_unordered(REQUESTS).try_collect().await
    }

    /// Deletes the tables that were read longest ago, other than those of `spared`.
    fn make_room(&self, bytes: u64, spared: &Run) -> Result<()> {
        if self.room_bytes.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes)).is_ok() {
            return Ok(());
        }
        let mut files: Vec<(i64, u64, PathBuf)> = Vec::new();
        for run in self.folder.runs()?.iter().filter(|run| run.id() != spared.id()) {
            let paths = fs::read_dir(run.tables_path()).into_iter().flatten().flatten().map(|entry| entry.path());
            let tables = paths.filter(|path| !path.ends_with(CHECKSUMS_PART));
            files
                .extend(tables.filter_map(|path| path.metadata().ok().map(|found| (found.atime(), found.len(), path))));
        }
        files.sort();
        let mut held = bytes + files.iter().map(|file| file.1).sum::<u64>();
        let slack = self.limit_bytes / 10;
        for (_, size, path) in files {
            if held > self.limit_bytes - slack && fs::remove_file(path).is_ok() {
                held -= size;
            }
        }
        self.room_bytes.store(slack, Relaxed);
        Ok(())
    }

    fn place_of(&self, run: &Run) -> Result<Place> {
        let gone = || Error::UnknownRun { name: run.id().to_owned(), results: self.bucket.address.clone() };
        Ticket::of(run).map(|ticket| ticket.place).ok_or_else(gone)
    }
}

impl Origin for Cache {
    fn address(&self) -> &str {
        &self.bucket.address
    }

    fn refresh(&self) -> Result<()> {
        let mut listed_at = self.listed_at.lock().unwrap_or_else(PoisonError::into_inner);
        if listed_at.is_none_or(|at| at.elapsed() > FRESH_FOR) {
            self.bucket.wait(self.follow_bucket())?;
            *listed_at = Some(Instant::now());
        }
        Ok(())
    }

    fn fetch(&self, run: &Run, part: &str) -> Result<()> {
        let place = self.place_of(run)?;
        let parts = self.bucket.layout.parts(&place);
        let Some((_, key)) = parts.into_iter().find(|(known, _)| known == part) else { return Ok(()) };
        let (failed, unwritable) = (self.bucket.failed("read"), |cause| self.unwritable(cause));
        self.bucket.wait(async {
            let found = match self.bucket.store.get(&key).await {
                Err(object_store::Error::NotFound { .. }) if LOG_PARTS.contains(&part) => return Ok(()),
                // One run's lack must not pass for a bucket that cannot be reached.
                Err(cause @ object_store::Error::NotFound { .. }) => {
                    let is_listed = self.bucket.id_at(&place).await?.is_some();
                    return Err(if is_listed { run.damaged(part, "it is not in the bucket") } else { failed(cause) });
                }
                found => found.map_err(&failed)?,
            };
            self.make_room(found.meta.size, run)?;
            let mut draft = tempfile::NamedTempFile::new_in(run.tables_path()).map_err(unwritable)?;
            let mut pieces = found.into_stream();
            while let Some(bytes) = pieces.try_next().await.map_err(&failed)? {
                draft.write_all(&bytes).map_err(unwritable)?;
            }
            draft.persist(run.path().join(part)).map(drop).map_err(|cause| unwritable(cause.error))
        })
    }

    fn size_bytes(&self, run: &Run) -> u64 {
        Ticket::of(run).map_or(0, |ticket| ticket.size_bytes)
    }

    fn remove(&self, run: &Run) -> Result<()> {
        self.bucket.wait(self.bucket.delete_run(&self.place_of(run)?))?;
        // Another command's refresh may be dropping the folder, or have done so.
        let _lock = self.lock().map_err(|cause| self.unwritable(cause))?;
        match fs::remove_dir_all(run.path()) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(self.unwritable(cause)),
            _ => Ok(()),
        }
    }
}
