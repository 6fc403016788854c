//! The two threads behind a recorder. One appends and syncs the journal; the other names new addresses and
//! appends those too, so that a crash loses no names and little is left for the end.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fathom_store::Run;
use fathom_store::journal::{Commit, Segment};

use super::interner::{LateFrames, Unnamed};
use crate::cache::lock;
use crate::symbols::{self, Namer};
use crate::{Error, Result, sys};

/// A stalled disk holds the recorder back once this many commits wait.
const MAX_WAITING_COMMITS: usize = 64;
const SYNC_EVERY_NS: i64 = 350_000_000;
/// This many earlier segments stay open for names that come late. That is more than a flight recorder keeps.
pub const OPEN_SEGMENTS: u32 = 8;

enum Job {
    Commit(Box<Commit>, Vec<Unnamed>),
    LateFrames(LateFrames),
    BeginSegment,
    Tell(Box<dyn FnOnce() + Send>),
}

type Naming = (Arc<Segment>, Vec<Unnamed>);
type Failure = Arc<Mutex<Option<fathom_store::Error>>>;

pub struct Writer {
    jobs: SyncSender<Job>,
    failure: Failure,
    journaling: JoinHandle<i64>,
    naming: JoinHandle<(Namer, i64)>,
}

/// What is left when every commit and name is written.
pub struct Written {
    /// None if its thread panicked.
    pub namer: Option<Namer>,
    pub cpu_ns: i64,
    pub failure: Option<fathom_store::Error>,
}

impl Writer {
    /// Naming begins after `naming_delay`, or at the end if that comes first.
    pub fn start(run: &Run, namer: Namer, naming_delay: Duration) -> Result<Writer> {
        let (segment, run) = (Arc::new(Segment::create(run, 0)?), run.clone());
        let ((jobs, waiting), (to_name, unnamed)) = (sync_channel(MAX_WAITING_COMMITS), channel());
        let failure = Failure::default();
        let journal = Journal { run, segment, number: 0, last_ns: 0, synced_ns: sys::now_ns(), older: VecDeque::new() };
        let spawn = |name: &str| thread::Builder::new().name(name.to_owned());
        let naming = spawn("fathom-names")
            .stack_size(symbols::STACK_BYTES)
            .spawn(move || name_all(namer, &unnamed, naming_delay));
        let journaling = spawn("fathom-journal").spawn({
            let failure = failure.clone();
            move || {
                *lock(&failure) = journal.write_all(&waiting, &to_name).err();
                sys::thread_cpu_ns()
            }
        });
        let failed = Error::system("start the journal's threads");
        Ok(Writer { jobs, failure, journaling: journaling.map_err(&failed)?, naming: naming.map_err(&failed)? })
    }

    pub fn commit(&self, (commit, unnamed): (Commit, Vec<Unnamed>)) {
        let _ = self.jobs.send(Job::Commit(Box::new(commit), unnamed));
    }

    pub fn add_late_frames(&self, frames: LateFrames) {
        if !frames.is_empty() {
            let _ = self.jobs.send(Job::LateFrames(frames));
        }
    }

    pub fn begin_segment(&self) {
        let _ = self.jobs.send(Job::BeginSegment);
    }

    /// Calls `tell` once every commit so far can be read, and never if one fails.
    pub fn when_written(&self, tell: impl FnOnce() + Send + 'static) {
        let _ = self.jobs.send(Job::Tell(Box::new(tell)));
    }

    /// After a failure nothing more is written, as it might refer to what is missing.
    pub fn has_failed(&self) -> bool {
        lock(&self.failure).is_some()
    }

    pub fn finish(self) -> Written {
        drop(self.jobs);
        let journal_cpu_ns = self.journaling.join().unwrap_or(0);
        let (namer, naming_cpu_ns) = self.naming.join().ok().unzip();
        Written { namer, cpu_ns: journal_cpu_ns + naming_cpu_ns.unwrap_or(0), failure: lock(&self.failure).take() }
    }
}

struct Journal {
    run: Run,
    segment: Arc<Segment>,
    number: u32,
    /// The run's time at the last commit.
    last_ns: i64,
    synced_ns: i64,
    older: VecDeque<OlderSegment>,
}

struct OlderSegment {
    number: u32,
    /// The run's time at its last commit.
    last_ns: i64,
    /// None once it is too old for late names.
    open: Option<Arc<Segment>>,
}

impl Journal {
    fn write_all(mut self, jobs: &Receiver<Job>, to_name: &Sender<Naming>) -> fathom_store::Result<()> {
        for job in jobs {
            match job {
                Job::Commit(commit, unnamed) => self.append(&commit, unnamed, to_name)?,
                Job::LateFrames(frames) => self.append_late(frames)?,
                Job::BeginSegment => self.begin_segment()?,
                Job::Tell(tell) => tell(),
            }
        }
        Ok(())
    }

    fn append(&mut self, commit: &Commit, unnamed: Vec<Unnamed>, to_name: &Sender<Naming>) -> fathom_store::Result<()> {
        self.segment.append(commit)?;
        if !unnamed.is_empty() {
            let _ = to_name.send((self.segment.clone(), unnamed));
        }
        if sys::now_ns() - self.synced_ns >= SYNC_EVERY_NS {
            self.synced_ns = sys::now_ns();
            self.segment.sync()?;
        }
        let Some(tally) = &commit.tally else { return Ok(()) };
        self.last_ns = tally.elapsed_ns;
        while let Some(expired) = self.older.pop_front_if(|older| older.last_ns < tally.kept_from_ns) {
            Segment::delete(&self.run, expired.number)?;
        }
        Ok(())
    }

    /// A segment that has been deleted needs no names.
    fn append_late(&self, frames: LateFrames) -> fathom_store::Result<()> {
        for (number, frames) in frames {
            let older = self.older.iter().rfind(|older| older.number == number);
            if let Some(segment) = older.and_then(|older| older.open.as_ref()) {
                segment.append(&Commit { frames, ..Commit::default() })?;
                segment.sync()?;
            }
        }
        Ok(())
    }

    fn begin_segment(&mut self) -> fathom_store::Result<()> {
        self.segment.sync()?;
        let open = Some(self.segment.clone());
        self.older.push_back(OlderSegment { number: self.number, last_ns: self.last_ns, open });
        if let Some(too_old) = self.older.iter_mut().nth_back(OPEN_SEGMENTS as usize) {
            too_old.open = None;
        }
        self.number += 1;
        self.segment = Arc::new(Segment::create(&self.run, self.number)?);
        Ok(())
    }
}

fn name_all(mut namer: Namer, jobs: &Receiver<Naming>, delay: Duration) -> (Namer, i64) {
    let begins = Instant::now() + delay;
    let held: Vec<_> =
        std::iter::from_fn(|| jobs.recv_timeout(begins.checked_duration_since(Instant::now())?).ok()).collect();
    // Names can wait, while a ring that is not read overflows.
    sys::scheduling::give_way();
    for (segment, unnamed) in held.into_iter().chain(jobs) {
        let frames =
            unnamed.iter().flat_map(|(module, locations)| namer.name(&module.row, module.binary.as_ref(), locations));
        // Names that cannot be written are worked out again at finalization.
        let _ = segment.append(&Commit { frames: frames.collect(), ..Commit::default() });
    }
    (namer, sys::thread_cpu_ns())
}
