//! The runs of a results folder, with the last few that were opened kept in memory.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fathom_schemas::api::RunEntry;
use fathom_schemas::filter::Shape;
use fathom_schemas::manifest::Status;
use fathom_store::{Results, Run, Snapshot};
use lru::LruCache;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::profile::Profile;
use super::samples::Detail;
use crate::Result;

const MAX_OPEN_RUNS: usize = 8;
/// Older runs are closed once the open ones hold this many rows, about 1 GB.
const MAX_OPEN_ROWS: u64 = 60_000_000;
/// A live run is read again after this long, or after a few times what reading it took.
const LIVE_REFRESH: Duration = Duration::from_millis(500);
/// The most threads that read runs at once. It is more than the CPUs to spare, as reading from S3 mostly waits.
const READING_THREADS: usize = 8;
const LEAST_RUNS_PER_THREAD: usize = 8;

/// Applies `work` to each run on a few threads, and returns the results in order.
pub(crate) fn map_runs<R: Sync, T: Send>(runs: &[R], work: impl Fn(&R) -> T + Sync) -> Vec<T> {
    let map_part = |part: &[R]| part.iter().map(&work).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for part in runs.chunks(runs.len().div_ceil(READING_THREADS).max(LEAST_RUNS_PER_THREAD)) {
            threads.push((part, std::thread::Builder::new().spawn_scoped(scope, move || map_part(part))));
        }
        let results = threads.into_iter().flat_map(|(part, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => map_part(part),
        });
        results.collect()
    })
}

/// Every run, oldest first. One that cannot be read has its problem in place of its manifest.
pub fn list_runs(results: &Results) -> Result<Vec<RunEntry>> {
    list_runs_with(results, |_| None)
}

/// As `list_runs`. `program_of` finds the running program of a run that was outlived.
fn list_runs_with(results: &Results, program_of: impl Fn(&Run) -> Option<u32> + Sync) -> Result<Vec<RunEntry>> {
    let entry = |run: &Run| {
        let manifest = Snapshot::glance(run);
        if manifest.as_ref().is_err_and(fathom_store::Error::is_unknown_run) {
            return None;
        }
        let problem = manifest.as_ref().err().map(ToString::to_string);
        let was_outlived = manifest.as_ref().is_ok_and(|manifest| manifest.tally.was_outlived);
        let running_pid = if was_outlived { program_of(run) } else { None };
        let facts = manifest.ok().map(Into::into);
        Some(RunEntry { id: run.id().to_owned(), size_bytes: run.size_bytes(), facts, problem, running_pid })
    };
    Ok(map_runs(&results.runs()?, entry).into_iter().flatten().collect())
}

#[derive(PartialEq, Eq, Hash, Clone)]
struct RunKey {
    path: PathBuf,
    /// Whether credentials are masked, as for a shared link. The two forms of a run are cached apart.
    is_redacted: bool,
}

impl RunKey {
    fn of(run: &Run) -> RunKey {
        RunKey { path: run.path().to_owned(), is_redacted: run.is_redacted() }
    }
}

struct OpenRun {
    profile: Arc<Profile>,
    /// When the manifest was written. Every change to a finished run ends with a new one.
    manifest_time: Option<SystemTime>,
    /// When a live run must be read again.
    stale_at: Option<Instant>,
}

impl OpenRun {
    fn is_stale(&self) -> bool {
        self.stale_at.is_some_and(|stale_at| stale_at <= Instant::now())
    }
}

struct OpenRuns(LruCache<RunKey, OpenRun>);

impl OpenRuns {
    /// Adds a run as the most recently used, and closes others to make room.
    fn insert(&mut self, key: RunKey, run: OpenRun) {
        // A stale profile of a live run is never used again, and keeps its journal's files open.
        let stale: Vec<RunKey> = self.0.iter().filter(|(_, run)| run.is_stale()).map(|(key, _)| key.clone()).collect();
        for key in stale {
            self.0.pop(&key);
        }
        while self.0.len() >= MAX_OPEN_RUNS || self.size_in_rows() > MAX_OPEN_ROWS {
            self.0.pop_lru();
        }
        self.0.put(key, run);
    }

    fn size_in_rows(&self) -> u64 {
        self.0.iter().map(|(_, run)| run.profile.size_in_rows()).sum()
    }
}

struct RunList {
    began_at: Instant,
    runs: Arc<[RunEntry]>,
}

pub struct RunCache {
    results: Results,
    detail: Detail,
    open: Mutex<OpenRuns>,
    /// A run is opened under the lock that its number picks. So it is opened only once, while other runs are served.
    opening: [Mutex<()>; 4],
    last_list: Mutex<Option<RunList>>,
    /// Reading every run takes several threads and files, so only one such scan runs at a time.
    scanning: Mutex<()>,
}

impl RunCache {
    pub fn new(results: Results, detail: Detail) -> RunCache {
        RunCache {
            results,
            detail,
            open: Mutex::new(OpenRuns(LruCache::unbounded())),
            opening: Default::default(),
            last_list: Mutex::default(),
            scanning: Mutex::default(),
        }
    }

    pub fn results(&self) -> &Results {
        &self.results
    }

    /// Calls `prepare`, then lists every run. Callers that wait together share a list that was read after they called.
    pub(crate) async fn list(
        &self,
        prepare: impl FnOnce() + Send + 'static,
        program_of: impl Fn(&Run) -> Option<u32> + Send + Sync + 'static,
    ) -> Result<Arc<[RunEntry]>> {
        let called_at = Instant::now();
        let mut last_list = self.last_list.lock().await;
        if let Some(list) = last_list.as_ref().filter(|list| list.began_at > called_at) {
            return Ok(list.runs.clone());
        }
        let began_at = Instant::now();
        let results = self.results.clone();
        let read = move || {
            prepare();
            list_runs_with(&results, program_of)
        };
        let runs: Arc<[RunEntry]> = spawn_blocking(read).await??.into();
        *last_list = Some(RunList { began_at, runs: runs.clone() });
        Ok(runs)
    }

    /// Does work that reads every run, once no other such work is running.
    pub(crate) async fn scan<T: Send + 'static>(
        &self,
        work: impl FnOnce(&[Run]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _scanning = self.scanning.lock().await;
        let results = self.results.clone();
        spawn_blocking(move || work(&results.runs()?)).await?
    }

    /// Finds a run by id, UUID or name. An open one is found without reading every manifest.
    pub async fn find(&self, name: &str) -> Result<Run> {
        for (_, open) in self.open.lock().await.0.iter() {
            let snapshot = &open.profile.snapshot;
            if snapshot.manifest.uuid == name && snapshot.run.path().exists() {
                return Ok(snapshot.run.clone().with_redaction(false));
            }
        }
        let results = self.results.clone();
        let name = name.to_owned();
        Ok(spawn_blocking(move || results.find(&name)).await??)
    }

    /// Returns the cached profile, or closes it if the run has changed since it was opened.
    async fn cached(&self, run: &Run) -> Option<Arc<Profile>> {
        let manifest_time = run.manifest_time();
        let key = RunKey::of(run);
        let mut open = self.open.lock().await;
        let cached = open.0.pop(&key)?;
        if cached.manifest_time != manifest_time || cached.is_stale() {
            return None;
        }
        let profile = cached.profile.clone();
        open.insert(key, cached);
        Some(profile)
    }

    pub async fn open(&self, run: &Run) -> Result<Arc<Profile>> {
        if let Some(profile) = self.cached(run).await {
            return Ok(profile);
        }
        let _opening = self.opening[run.number() as usize % self.opening.len()].lock().await;
        if let Some(profile) = self.cached(run).await {
            return Ok(profile);
        }
        let manifest_time = run.manifest_time();
        let started = Instant::now();
        let key = RunKey::of(run);
        let run = run.clone();
        let detail = self.detail;
        let profile = Arc::new(spawn_blocking(move || Profile::open(&run, detail)).await??);
        if detail == Detail::Samples {
            // Nearly every view needs the tree, and it can be built while the samples load.
            let profile = profile.clone();
            spawn_blocking(move || profile.tree(&Shape::default()));
        }
        let is_live = profile.manifest().status == Status::Recording;
        let stale_at = is_live.then(|| Instant::now() + LIVE_REFRESH.max(started.elapsed() * 4));
        self.open.lock().await.insert(key, OpenRun { profile: profile.clone(), manifest_time, stale_at });
        Ok(profile)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn waiting_callers_share_one_reading_and_a_later_caller_gets_its_own() {
        static READINGS: AtomicUsize = AtomicUsize::new(0);
        let folder = tempfile::tempdir().unwrap();
        let cache = RunCache::new(Results::new(folder.path()), Detail::Totals);
        let list = || cache.list(|| _ = READINGS.fetch_add(1, SeqCst), |_| None);
        let reading = cache.last_list.lock().await;
        let (lists, ()) =
            tokio::join!(biased; futures::future::join_all([list(), list(), list()]), async { drop(reading) });
        assert!(lists.into_iter().all(|runs| runs.unwrap().is_empty()));
        assert_eq!(READINGS.load(SeqCst), 1);
        let _run = cache.results.create(&Default::default()).unwrap();
        assert_eq!(list().await.unwrap().len(), 1);
    }
}
