//! Uploads a run. Its *record*, which is its row of the bucket's `runs` table, goes last, and readers know a run only
//! by that.

use std::io::{self, Read};
use std::time::Duration;

use fathom_schemas::manifest::Status;
use fathom_schemas::pushed::Pushed;
use fathom_store::{CHECKSUMS_FILE, Error, MANIFEST_FILE, OutgoingFile, OutgoingRun, Result, Run};
use futures::stream::{self, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutMode, PutPayload};

use crate::layout::{NUMBERS_FOLDER, Partition, RunObject};
use crate::{Bucket, record};

/// The size of each part of a multipart upload. A smaller file is sent whole.
const PART_BYTES: u64 = 8 << 20;
const FILES_AT_ONCE: usize = 8;
/// The largest file that is sent without holding `LARGE_UPLOAD`.
const SMALL_FILE_BYTES: usize = 256 << 10;
/// Held while a large file is sent. Several at once could make a part miss its timeout on a slow line.
static LARGE_UPLOAD: futures::lock::Mutex<()> = futures::lock::Mutex::new(());
/// How many of the last run numbers keep their objects.
const KEPT_NUMBERS: u32 = 100;
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

/// How a push ended. Each variant has the run's id in the bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Uploaded(String),
    AlreadyThere(String),
}

fn make_record(run: &OutgoingRun, number: u32) -> io::Result<Pushed> {
    let manifest = &run.manifest;
    let text = |name| io::read_to_string(run.file(name).ok_or(io::ErrorKind::NotFound)?.open()?);
    Ok(Pushed {
        id: Run::id_of(number, manifest.analysis),
        name: manifest.name.clone(),
        analysis: manifest.analysis.name().to_owned(),
        started_unix_ns: manifest.started_unix_ns(),
        iterations: manifest.iterations(),
        git_commit: manifest.provenance.git_commit.clone(),
        labels: serde_json::json!(manifest.provenance.labels).to_string(),
        event: manifest.sampling.default_event as u8,
        event_name: manifest.default_event().map(|event| event.name.clone()).unwrap_or_default(),
        size_bytes: run.size_bytes() as i64,
        manifest: text(MANIFEST_FILE)?,
        checksums: text(CHECKSUMS_FILE)?,
    })
}

/// The next part of a file; empty at its end.
fn read_part(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(PART_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Bucket {
    /// Uploads what can be read through `run`, which may be redacted.
    pub fn push(&self, run: &Run) -> Result<Outcome> {
        // The lock keeps `fathom finalize` from replacing the tables meanwhile. A run that cannot be locked can still
        // be read.
        let _lock = match run.lock() {
            Err(held @ (Error::Live(_) | Error::Busy(_))) => return Err(held),
            lock => lock.ok(),
        };
        let manifest = run.manifest()?;
        if manifest.status == Status::Recording {
            let id = run.id();
            return Err(Error::Origin(format!("run {id} has only its journal. Run `fathom finalize {id}` first")));
        }
        run.verify()?;
        let partition = Partition::of(&manifest.uuid, manifest.started_unix_ns);
        let partition = partition.ok_or_else(|| run.damaged(MANIFEST_FILE, "its `uuid` is none"))?;
        let outgoing = OutgoingRun::of(run)?;
        self.block_on(async {
            if let Some(id) = self.run_id_in(&partition).await? {
                return Ok(Outcome::AlreadyThere(id));
            }
            // After a failure the objects are left for `sweep`: the record may yet arrive, from this push or from
            // another.
            self.upload_run(run, &outgoing, &partition).await.map(Outcome::Uploaded)
        })
    }

    /// The id of the run in a partition. None if it has no record that can be read.
    pub(crate) async fn run_id_in(&self, partition: &Partition) -> Result<Option<String>> {
        let object = match self.store.head(&self.layout.record_key(partition)).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(self.error_for("read"))?,
        };
        Ok(self.read_record(&object).await?.map(|record| record.id))
    }

    /// Uploads the run's files and then its record, and returns its id in the bucket.
    async fn upload_run(&self, run: &Run, outgoing: &OutgoingRun, partition: &Partition) -> Result<String> {
        let objects = self.layout.objects(partition);
        let uploads: Vec<_> = objects.iter().map(|object| self.upload_or_delete(run, outgoing, object)).collect();
        stream::iter(uploads).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        let number = self.claim_number().await?;
        let record = make_record(outgoing, number).map_err(Error::reading(run.path()))?;
        let id = record.id.clone();
        let bytes = record::encode(record).map_err(|cause| run.damaged(MANIFEST_FILE, cause))?;
        self.store.put(&self.layout.record_key(partition), bytes.into()).await.map_err(self.error_for("write to"))?;
        Ok(id)
    }

    /// Uploads the object's file. If the run has no such file, it deletes any object that is there.
    async fn upload_or_delete(&self, run: &Run, outgoing: &OutgoingRun, object: &RunObject) -> Result<()> {
        if let Some(file) = outgoing.file(&object.file) {
            return self.upload_file(run, file, &object.key).await;
        }
        // A push with secrets that broke off may have left the output, which readers would take for this run's.
        match self.store.head(&object.key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.error_for("read")(cause)),
            Ok(_) => self.store.delete(&object.key).await.map_err(self.error_for("write to")),
        }
    }

    async fn upload_file(&self, run: &Run, file: &OutgoingFile, key: &Path) -> Result<()> {
        let failed = self.error_for("write to");
        let mut reader = file.open().map_err(Error::reading(run.path()))?;
        let mut next_part = || read_part(&mut reader).map_err(Error::reading(run.path()));
        let mut part = next_part()?;
        let _guard = if part.len() > SMALL_FILE_BYTES { Some(LARGE_UPLOAD.lock().await) } else { None };
        if (part.len() as u64) < PART_BYTES {
            self.store.put(key, part.into()).await.map_err(failed)?;
            return Ok(());
        }
        let mut upload = self.store.put_multipart(key).await.map_err(&failed)?;
        let send_parts = async {
            while !part.is_empty() {
                upload.put_part(part.into()).await.map_err(&failed)?;
                part = next_part()?;
            }
            upload.complete().await.map(drop).map_err(&failed)
        };
        let outcome = send_parts.await;
        if outcome.is_err() {
            let _ = tokio::time::timeout(ABORT_TIMEOUT, upload.abort()).await;
        }
        outcome
    }

    /// Takes the next run number, by creating an empty object for it. Only one of many machines can create a number's
    /// object, so an id means the same to all.
    async fn claim_number(&self) -> Result<u32> {
        let objects = self.list_folder(NUMBERS_FOLDER).await?;
        let taken = objects.iter().filter_map(|object| object.location.filename()?.parse::<u32>().ok());
        let mut number = taken.max().map_or(0, |last| last.saturating_add(1));
        loop {
            let key = self.layout.number_key(number);
            match self.store.put_opts(&key, PutPayload::new(), PutMode::Create.into()).await {
                Ok(_) => break,
                Err(object_store::Error::AlreadyExists { .. }) if number < u32::MAX => number += 1,
                Err(cause) => return Err(self.error_for("write to")(cause)),
            }
        }
        if let Some(old) = number.checked_sub(KEPT_NUMBERS) {
            let _ = self.store.delete(&self.layout.number_key(old)).await;
        }
        Ok(number)
    }
}
