//! The runs of a results folder, with the last few that were opened kept in memory.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fathom_schemas::api::RunEntry;
use fathom_schemas::filter::Shape;
use fathom_schemas::manifest::Status;
use fathom_store::{Results, Run, Snapshot};
use tokio::sync::Mutex;

use crate::Result;
use crate::profile::{Detail, Profile};

const MAX_OPEN_RUNS: usize = 8;
/// Older runs are closed once those open hold this many samples and stacks, about 1 GB.
const MAX_OPEN_ROWS: u64 = 60_000_000;
/// A live run is read again after this long, or after a few times what reading it took.
const LIVE_REFRESH: Duration = Duration::from_millis(500);

/// More than there are CPUs to spare, as a bucket's runs mostly wait for the network.
const READING_THREADS: usize = 8;

/// In their order, with the work shared among a few threads.
pub(crate) fn for_each_run<R: Sync, T: Send>(runs: &[R], work: impl Fn(&R) -> T + Sync) -> Vec<T> {
    let of_part = |part: &[R]| part.iter().map(&work).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let start = |part| (part, std::thread::Builder::new().spawn_scoped(scope, move || of_part(part)));
        let threads: Vec<_> = runs.chunks(runs.len().div_ceil(READING_THREADS).max(8)).map(start).collect();
        let outcomes = threads.into_iter().flat_map(|(part, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => of_part(part),
        });
        outcomes.collect()
    })
}

/// Every run, oldest first. One that cannot be read has its problem in place of its manifest.
pub fn list(results: &Results) -> Result<Vec<RunEntry>> {
    let entry = |run: &Run| {
        let manifest = Snapshot::glance(run);
        if manifest.as_ref().is_err_and(fathom_store::Error::is_unknown_run) {
            return None;
        }
        let problem = manifest.as_ref().err().map(ToString::to_string);
        Some(RunEntry {
            id: run.id().to_owned(),
            size_bytes: run.size_bytes(),
            facts: manifest.ok().map(Into::into),
            problem,
        })
    };
    Ok(for_each_run(&results.runs()?, entry).into_iter().flatten().collect())
}

struct Open {
    profile: Arc<Profile>,
    /// Every change to a finished run ends with a new manifest.
    manifest_time: Option<SystemTime>,
    stale_at: Option<Instant>,
}

impl Open {
    fn is_fresh(&self) -> bool {
        self.stale_at.is_none_or(|at| Instant::now() < at)
    }
}

pub struct Library {
    results: Results,
    detail: Detail,
    /// The most recently used last.
    open: Mutex<Vec<Open>>,
    /// A run is opened under the one that its number picks, so only once, and while others are served.
    gates: [Mutex<()>; 4],
    /// The last list of runs, and when its reading began.
    listed: Mutex<Option<(Instant, Arc<[RunEntry]>)>>,
    /// Reading every run takes several threads and files, so such scans take turns.
    scanning: Mutex<()>,
}

impl Library {
    pub fn new(results: Results, detail: Detail) -> Library {
        let (open, gates, listed, scanning) = Default::default();
        Library { results, detail, open, gates, listed, scanning }
    }

    pub fn results(&self) -> &Results {
        &self.results
    }

    /// Every run, as read after `prepare`. Callers that wait together share a reading that began after they asked.
    pub(crate) async fn list(&self, prepare: impl FnOnce() + Send + 'static) -> Result<Arc<[RunEntry]>> {
        let asked = Instant::now();
        let mut listed = self.listed.lock().await;
        if let Some((_, runs)) = listed.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(runs.clone());
        }
        let (began, results) = (Instant::now(), self.results.clone());
        let read = move || {
            prepare();
            list(&results)
        };
        let runs: Arc<[RunEntry]> = tokio::task::spawn_blocking(read).await??.into();
        *listed = Some((began, runs.clone()));
        Ok(runs)
    }

    /// Does work that reads every run, when its turn has come.
    pub(crate) async fn scan<T: Send + 'static>(
        &self,
        work: impl FnOnce(&[Run]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (_turn, results) = (self.scanning.lock().await, self.results.clone());
        tokio::task::spawn_blocking(move || work(&results.runs()?)).await?
    }

    /// Finds a run by id, UUID or name. An open one is found without reading every manifest.
    pub async fn find(&self, name: &str) -> Result<Run> {
        let open = self.open.lock().await;
        let known = open
            .iter()
            .map(|open| &open.profile.snapshot)
            .find(|open| open.manifest.uuid == name && open.run.path().exists());
        if let Some(snapshot) = known {
            return Ok(snapshot.run.clone().with_redaction(false));
        }
        drop(open);
        let (results, name) = (self.results.clone(), name.to_owned());
        Ok(tokio::task::spawn_blocking(move || results.find(&name)).await??)
    }

    /// Closes the run if it has changed since it was opened.
    async fn current(&self, run: &Run) -> Option<Arc<Profile>> {
        let (manifest_time, mut open) = (run.manifest_time(), self.open.lock().await);
        // A guest's redacted profile and the owner's are kept apart.
        let is_same = |known: &Run| known.path() == run.path() && known.is_redacted() == run.is_redacted();
        let index = open.iter().position(|open| is_same(&open.profile.snapshot.run))?;
        let known =
            Some(open.remove(index)).filter(|known| known.manifest_time == manifest_time && known.is_fresh())?;
        let profile = known.profile.clone();
        keep(&mut open, known);
        Some(profile)
    }

    pub async fn open(&self, run: &Run) -> Result<Arc<Profile>> {
        if let Some(profile) = self.current(run).await {
            return Ok(profile);
        }
        let _gate = self.gates[run.number() as usize % self.gates.len()].lock().await;
        if let Some(profile) = self.current(run).await {
            return Ok(profile);
        }
        let (manifest_time, run, detail, started) = (run.manifest_time(), run.clone(), self.detail, Instant::now());
        let profile = Arc::new(tokio::task::spawn_blocking(move || Profile::open(&run, detail)).await??);
        if self.detail == Detail::Samples {
            // Nearly every view needs the tree, and it can grow while the samples load.
            let profile = profile.clone();
            tokio::task::spawn_blocking(move || profile.tree(&Shape::default()));
        }
        let is_live = profile.snapshot.manifest.status == Status::Recording;
        let stale_at = is_live.then(|| Instant::now() + LIVE_REFRESH.max(started.elapsed() * 4));
        keep(&mut *self.open.lock().await, Open { profile: profile.clone(), manifest_time, stale_at });
        Ok(profile)
    }
}

/// Adds it as the most recently used, and closes the least.
fn keep(open: &mut Vec<Open>, entry: Open) {
    // An old look at a live run is never used again, and holds the files of its journal.
    open.retain(Open::is_fresh);
    while !open.is_empty()
        && (open.len() >= MAX_OPEN_RUNS || open.iter().map(|open| open.profile.rows()).sum::<u64>() > MAX_OPEN_ROWS)
    {
        open.remove(0);
    }
    open.push(entry);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn waiting_callers_share_one_reading_and_a_later_caller_gets_its_own() {
        static READINGS: AtomicUsize = AtomicUsize::new(0);
        let folder = tempfile::tempdir().unwrap();
        let library = Library::new(Results::new(folder.path()), Detail::Totals);
        let ask = || library.list(|| _ = READINGS.fetch_add(1, SeqCst));
        let reading = library.listed.lock().await;
        let (lists, ()) =
            tokio::join!(biased; futures::future::join_all([ask(), ask(), ask()]), async { drop(reading) });
        assert!(lists.into_iter().all(|runs| runs.unwrap().is_empty()));
        assert_eq!(READINGS.load(SeqCst), 1);
        let _run = library.results.create(&Default::default()).unwrap();
        assert_eq!(ask().await.unwrap().len(), 1);
    }
}
