//! Uploads a run. Its record goes last, and readers know a run only by its record.

use std::io::{self, Read};
use std::time::Duration;

use fathom_schemas::manifest::Status;
use fathom_schemas::pushed::Pushed;
use fathom_store::{CHECKSUMS_PART, Error, MANIFEST_FILE, OutgoingFile, OutgoingRun, Result, Run};
use futures::stream::{self, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutMode, PutPayload};

use crate::layout::{NUMBERS, Place};
use crate::{Bucket, record};

/// A larger file goes in parts of this size.
const PART_BYTES: u64 = 8 << 20;
const FILES_AT_ONCE: usize = 8;
const SMALL_FILE_BYTES: usize = 256 << 10;
/// A part must be sent within the timeout for its answer, so large files take turns at a slow line.
static LARGE_UPLOAD: futures::lock::Mutex<()> = futures::lock::Mutex::new(());
const KEPT_NUMBERS: u32 = 100;
const CLEANING_PATIENCE: Duration = Duration::from_secs(5);

/// Each with the run's id in the bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Uploaded(String),
    AlreadyThere(String),
}

fn describe(run: &OutgoingRun, number: u32) -> io::Result<Pushed> {
    let manifest = &run.manifest;
    let text = |part| io::read_to_string(run.file(part).ok_or(io::ErrorKind::NotFound)?.open()?);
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
        checksums: text(CHECKSUMS_PART)?,
    })
}

impl Bucket {
    /// Uploads what can be read through `run`, which may be redacted.
    pub fn push(&self, run: &Run) -> Result<Outcome> {
        // So that it is not named again meanwhile. A run that cannot be locked can still be read.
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
        let place = Place::of(&manifest.uuid, manifest.started_unix_ns);
        let place = place.ok_or_else(|| run.damaged(MANIFEST_FILE, "its `uuid` is none"))?;
        let outgoing = OutgoingRun::of(run)?;
        self.wait(async {
            if let Some(id) = self.id_at(&place).await? {
                return Ok(Outcome::AlreadyThere(id));
            }
            // What a failure leaves is for `sweep`: the record may yet arrive, from this push or from another.
            self.upload_run(run, &outgoing, &place).await.map(Outcome::Uploaded)
        })
    }

    pub(crate) async fn id_at(&self, place: &Place) -> Result<Option<String>> {
        match self.store.head(&self.layout.record(place)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(self.record(&found.map_err(self.failed("read"))?).await?.map(|record| record.id)),
        }
    }

    async fn upload_run(&self, run: &Run, outgoing: &OutgoingRun, place: &Place) -> Result<String> {
        let parts = self.layout.parts(place);
        let uploads = Vec::from_iter(parts.iter().map(|(part, key)| self.upload(run, outgoing.file(part), key)));
        stream::iter(uploads).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        let row = describe(outgoing, self.claim_number().await?).map_err(Error::reading(run.path()))?;
        let id = row.id.clone();
        let bytes = record::encode(row).map_err(|cause| run.damaged(MANIFEST_FILE, cause))?;
        self.store.put(&self.layout.record(place), bytes.into()).await.map_err(self.failed("write to"))?;
        Ok(id)
    }

    async fn upload(&self, run: &Run, file: Option<&OutgoingFile>, key: &Path) -> Result<()> {
        let failed = self.failed("write to");
        let Some(file) = file else {
            // A push with secrets that broke off may have left the output, which readers would take for this run's.
            return match self.store.head(key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(cause) => Err(self.failed("read")(cause)),
                Ok(_) => self.store.delete(key).await.map_err(failed),
            };
        };
        let mut reader = file.open().map_err(Error::reading(run.path()))?;
        let mut next = || {
            let mut bytes = Vec::new();
            reader.by_ref().take(PART_BYTES).read_to_end(&mut bytes).map(|_| bytes).map_err(Error::reading(run.path()))
        };
        let mut bytes = next()?;
        let _turn = if bytes.len() > SMALL_FILE_BYTES { Some(LARGE_UPLOAD.lock().await) } else { None };
        if (bytes.len() as u64) < PART_BYTES {
            return self.store.put(key, bytes.into()).await.map(drop).map_err(failed);
        }
        let mut upload = self.store.put_multipart(key).await.map_err(&failed)?;
        let outcome = async {
            while !bytes.is_empty() {
                upload.put_part(bytes.into()).await.map_err(&failed)?;
                bytes = next()?;
            }
            upload.complete().await.map(drop).map_err(&failed)
        };
        let outcome = outcome.await;
        if outcome.is_err() {
            let _ = tokio::time::timeout(CLEANING_PATIENCE, upload.abort()).await;
        }
        outcome
    }

    /// Only one of many machines can create a number's object, so an id means the same to all.
    async fn claim_number(&self) -> Result<u32> {
        let taken: Vec<_> =
            self.store.list(Some(&self.layout.folder(NUMBERS))).try_collect().await.map_err(self.failed("list"))?;
        let taken = taken.iter().filter_map(|object| object.location.filename()?.parse::<u32>().ok());
        let mut number = taken.max().map_or(0, |last| last.saturating_add(1));
        loop {
            match self.store.put_opts(&self.layout.number(number), PutPayload::new(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) if number < u32::MAX => number += 1,
                outcome => break outcome.map(drop).map_err(self.failed("write to"))?,
            }
        }
        if let Some(old) = number.checked_sub(KEPT_NUMBERS) {
            let _ = self.store.delete(&self.layout.number(old)).await;
        }
        Ok(number)
    }
}
