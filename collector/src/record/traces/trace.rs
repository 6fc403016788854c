//! One ring, which a program shares with the children that it forks, and what has come of each one's records.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use fathom_agent_trace::{Author, Body, Ring};
use fathom_schemas::manifest::Diagnostic;
use rustc_hash::FxHashMap;

use super::gpu::Queues;
use super::heap::Heap;
use crate::binary::Identity;
use crate::engine::Task;
use crate::procfs::{self, Stat};
use crate::record::recorder::Recorder;
use crate::record::tasks::InnerIds;

/// A ring as a process has sent it.
pub struct SentRing {
    pub ring: Ring,
    /// Opened anew, so that it does not share the target's lock.
    file: File,
}

impl SentRing {
    /// A lock lasts as long as its open file, and each of the target's mappings keeps that open. So the lock that is
    /// taken here ends when no process can write any more.
    pub fn open(sent: &File) -> Option<SentRing> {
        let path = format!("/proc/self/fd/{}", sent.as_raw_fd());
        Ring::is_in(sent.as_fd()).then_some(())?;
        let file = File::options().read(true).write(true).open(path).ok()?;
        sent.try_lock_shared().ok()?;
        Some(SentRing { ring: Ring::open(file.as_fd())?, file })
    }

    fn is_abandoned(&self) -> bool {
        self.file.try_lock().is_ok()
    }

    fn is_mapped_by(&self, pid: u32) -> bool {
        let Ok(metadata) = self.file.metadata() else { return false };
        let mappings = procfs::mappings(pid).unwrap_or_default();
        mappings.iter().any(|(_, mapping)| mapping.identity == Identity::Inode(metadata.ino()))
    }
}

/// One process that writes to the ring.
struct Writer {
    ids: InnerIds,
    heap: Heap,
    queues: Queues,
    /// When it was first found to be gone, on the clock of events.
    gone_ns: Option<i64>,
}

pub struct Trace {
    sent: SentRing,
    /// The process that made the ring.
    pid: u32,
    started_ns: Option<i64>,
    is_in_other_namespace: bool,
    /// By their serial numbers.
    writers: FxHashMap<u32, Writer>,
    /// Where an unfinished record was at the last sweep.
    stalled_at: Option<u64>,
}

impl Trace {
    pub fn new(sent: SentRing, pid: u32) -> Trace {
        let is_in_other_namespace = procfs::inner_id(pid).is_some_and(|inner| inner != pid);
        Trace {
            sent,
            pid,
            started_ns: procfs::started_ns(pid),
            is_in_other_namespace,
            writers: FxHashMap::default(),
            stalled_at: None,
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.sent.ring.fullness() > 0
    }

    /// The author's pid as we see it. The ring's maker stands in for a child that has gone from another namespace.
    fn pid_of(&self, author: Author, recorder: &Recorder) -> u32 {
        if author.serial == 0 {
            return self.pid;
        }
        if !self.is_in_other_namespace && recorder.tasks.has(author.pid) {
            return author.pid;
        }
        let is_author = |&pid: &u32| procfs::inner_id(pid) == Some(author.pid) && self.sent.is_mapped_by(pid);
        let found = std::iter::once(author.pid).chain(recorder.tasks.live_pids()).find(is_author);
        // A child in a new namespace has a low pid, which here is that of a process older than the ring's maker.
        let is_older = || procfs::started_ns(author.pid).zip(self.started_ns).is_some_and(|(its, ours)| its < ours);
        found.unwrap_or_else(|| if self.is_in_other_namespace || is_older() { self.pid } else { author.pid })
    }

    fn writer(&mut self, author: Author, time_ns: i64, recorder: &mut Recorder) -> &mut Writer {
        let mut pid = self.pid;
        if !self.writers.contains_key(&author.serial) {
            pid = self.pid_of(author, recorder);
            let parent = self.writers.get(&author.parent_serial).map_or(self.pid, |parent| parent.ids.pid());
            if pid != parent {
                recorder.sighted_child(parent, pid, time_ns);
            }
        }
        self.writers.entry(author.serial).or_insert_with(|| Writer {
            ids: InnerIds::known_as(pid, author.pid),
            heap: Heap::default(),
            queues: Queues::default(),
            gone_ns: None,
        })
    }

    /// `allocations` counts those of the whole run.
    pub fn read(&mut self, until_ns: i64, event: u8, allocations: &mut u64, recorder: &mut Recorder) {
        while let Some(record) = self.sent.ring.take(until_ns) {
            if let Body::LeftOut { is_filtered } = record.body {
                recorder.tally.note(left_out(is_filtered));
                continue;
            }
            let time_ns = recorder.since_origin(record.time_ns);
            let writer = self.writer(record.author, time_ns, recorder);
            let task = writer.ids.task(record.author.tid);
            match record.body {
                Body::Freed { .. } => writer.heap.follow(record, task, event, allocations, recorder),
                Body::Allocated { .. } => {
                    recorder.tasks.sighted(task, time_ns);
                    writer.heap.follow(record, task, event, allocations, recorder);
                }
                _ => {
                    recorder.tasks.sighted(task, time_ns);
                    writer.queues.follow(record, task, event, recorder);
                }
            }
        }
    }

    /// Passes over a record whose thread was killed while it wrote, which would hold up all later ones.
    fn skip_abandoned_record(&mut self, recorder: &Recorder) {
        let unfinished = self.sent.ring.unfinished();
        let before = std::mem::replace(&mut self.stalled_at, unfinished.map(|record| record.position));
        let Some(record) = unfinished.filter(|record| Some(record.position) == before) else { return };
        let is_writing = record.author.is_some_and(|author| {
            let Task { pid, tid } = InnerIds::known_as(self.pid_of(author, recorder), author.pid).task(author.tid);
            Stat::is_alive(pid, tid)
        });
        if !is_writing {
            self.sent.ring.skip();
        }
    }

    /// Forgets the writers that have gone. Returns whether nothing more can come.
    pub fn sweep(&mut self, until_ns: i64, event: u8, recorder: &mut Recorder) -> bool {
        self.skip_abandoned_record(recorder);
        let is_held_up = self.stalled_at.is_some();
        let is_over = |_: &u32, writer: &mut Writer| {
            let pid = writer.ids.pid();
            if writer.gone_ns.is_none() && !recorder.tasks.knows(pid) && !Stat::is_alive(pid, pid) {
                writer.gone_ns = Some(crate::sys::now_ns());
            }
            !is_held_up && writer.gone_ns.is_some_and(|gone_ns| gone_ns < until_ns)
        };
        for (_, writer) in self.writers.extract_if(is_over).collect::<Vec<_>>() {
            writer.queues.finish(event, recorder);
        }
        self.sent.is_abandoned() && self.sent.ring.is_empty()
    }

    /// Takes in what is left up to `until_ns`, without waiting for any writer.
    pub fn finish(mut self, until_ns: i64, event: u8, allocations: &mut u64, recorder: &mut Recorder) {
        while self.sent.is_abandoned() && self.sent.ring.unfinished().is_some() {
            self.sent.ring.skip();
            self.read(until_ns, event, allocations, recorder);
        }
        for writer in self.writers.into_values() {
            writer.queues.finish(event, recorder);
        }
        let dropped = self.sent.ring.dropped();
        if dropped > 0 {
            let message =
                "The target reported allocations or GPU work faster than they could be read, and some were lost.";
            let fix = "Leave a CPU free for Fathom, or record a part of the run with --resume-after.";
            recorder.tally.note(Diagnostic::warning("trace_overrun", message, fix).times(dropped));
        }
    }
}

fn left_out(is_filtered: bool) -> Diagnostic {
    let (why, fix) = if is_filtered {
        ("it began under a seccomp filter, which could kill it for the sampler's setup", "Turn that sandbox off.")
    } else {
        (
            "it could not have read the sampler's file, as another user or under another root",
            "Launch that program itself with `fathom collect`.",
        )
    };
    Diagnostic::warning("heap_left_out", format!("The heap of a child program was not sampled: {why}."), fix)
}
