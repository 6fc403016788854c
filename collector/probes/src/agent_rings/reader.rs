//! Reads one ring. A program shares its ring with the children that it forks, so each record names its author.
//!
//! A *ring* is the shared memory to which an agent streams its records. Its *maker* is the process that created it.

use fathom_agent_trace::{Author, Body};
use fathom_core::{Context, MonotonicNs, Pid, RunNs, StackResolver, Task};
use fathom_linux::agents::InnerTids;
use fathom_linux::proc;
use fathom_schemas::manifest::Diagnostic;
use rustc_hash::FxHashMap;

use super::RecordHandler;
use super::shared_ring::SharedRing;

/// The serial number of the process that made the ring. Each forked child takes the next.
const MAKER_SERIAL: u32 = 0;

/// One process that writes to the ring.
struct Writer<H: RecordHandler> {
    tids: InnerTids,
    state: H::Process,
    /// When it was first found to have exited.
    found_gone: Option<MonotonicNs>,
}

pub struct RingReader<H: RecordHandler> {
    shared: SharedRing,
    maker: Pid,
    maker_started: Option<MonotonicNs>,
    is_maker_in_other_namespace: bool,
    /// By serial number.
    writers: FxHashMap<u32, Writer<H>>,
    /// Where an unfinished record was at the last check.
    stalled_at: Option<u64>,
}

impl<H: RecordHandler> RingReader<H> {
    pub fn new(shared: SharedRing, maker: Pid) -> RingReader<H> {
        RingReader {
            shared,
            maker,
            maker_started: proc::start_time(maker),
            is_maker_in_other_namespace: proc::inner_pid(maker).is_some_and(|inner| inner != maker.0),
            writers: FxHashMap::default(),
            stalled_at: None,
        }
    }

    pub fn fullness(&self) -> u64 {
        self.shared.ring.fullness()
    }

    /// Whether nothing more can come.
    pub fn is_exhausted(&self) -> bool {
        !self.shared.has_writers() && self.shared.ring.is_empty()
    }

    pub fn read(&mut self, until: MonotonicNs, handler: &mut H, context: &mut Context, stacks: &mut StackResolver) {
        while let Some(record) = self.shared.ring.take(until.0) {
            if let Body::LeftOut { is_filtered } = record.body {
                handler.child_left_out(is_filtered, context);
                continue;
            }
            let time = context.to_run(MonotonicNs(record.time_ns));
            let writer = self.writer(record.author, time, context, stacks);
            let task = writer.tids.task(record.author.tid);
            // A release gives no row that needs its thread.
            if !matches!(record.body, Body::Freed { .. }) {
                context.tasks.thread_seen_at(task, time);
            }
            handler.handle(&mut writer.state, record, task, context, stacks);
        }
    }

    fn writer(
        &mut self,
        author: Author,
        time: RunNs,
        context: &mut Context,
        stacks: &mut StackResolver,
    ) -> &mut Writer<H> {
        let mut pid = self.maker;
        if !self.writers.contains_key(&author.serial) {
            pid = self.pid_of(author, context);
            let parent = self.writers.get(&author.parent_serial).map_or(self.maker, |parent| parent.tids.pid());
            if pid != parent {
                stacks.add_unreported_child(parent, pid, time, context);
            }
        }
        self.writers.entry(author.serial).or_insert_with(|| Writer {
            tids: InnerTids::new(pid, author.pid),
            state: H::Process::default(),
            found_gone: None,
        })
    }

    /// The author's pid in our namespace. The ring's maker stands in for a child that has gone from another.
    fn pid_of(&self, author: Author, context: &Context) -> Pid {
        if author.serial == MAKER_SERIAL {
            return self.maker;
        }
        let stated = Pid(author.pid);
        if !self.is_maker_in_other_namespace && context.tasks.is_known(stated) {
            return stated;
        }
        let is_author = |&pid: &Pid| proc::inner_pid(pid) == Some(author.pid) && self.shared.is_mapped_by(pid);
        if let Some(found) = std::iter::once(stated).chain(context.tasks.running_pids()).find(is_author) {
            return found;
        }
        // A child in a new namespace has a low pid, which in ours is that of a process older than the ring's maker.
        let is_older_than_maker = match (proc::start_time(stated), self.maker_started) {
            (Some(started), Some(maker_started)) => started < maker_started,
            _ => false,
        };
        if self.is_maker_in_other_namespace || is_older_than_maker { self.maker } else { stated }
    }

    /// Finishes the writers that had exited before `until`, whose records have therefore all been read.
    pub fn finish_exited_writers(
        &mut self,
        until: MonotonicNs,
        handler: &mut H,
        context: &mut Context,
        stacks: &mut StackResolver,
    ) {
        self.skip_abandoned_record(context);
        for writer in self.writers.values_mut().filter(|writer| writer.found_gone.is_none()) {
            let pid = writer.tids.pid();
            if !context.tasks.is_running(pid) && !proc::is_alive(Task::main_thread_of(pid)) {
                writer.found_gone = Some(context.system.now());
            }
        }
        // Their last records may lie behind the unfinished one.
        if self.stalled_at.is_some() {
            return;
        }
        for (_, writer) in self.writers.extract_if(|_, writer| writer.found_gone.is_some_and(|gone| gone < until)) {
            handler.finish_process(writer.state, context, stacks);
        }
    }

    /// Skips a record whose thread was killed while it wrote, which would hold up all later ones.
    fn skip_abandoned_record(&mut self, context: &Context) {
        let unfinished = self.shared.ring.unfinished();
        let stalled_before = self.stalled_at;
        self.stalled_at = unfinished.map(|record| record.position);
        let Some(record) = unfinished else { return };
        if self.stalled_at != stalled_before {
            return;
        }
        let is_still_writing = record.author.is_some_and(|author| {
            let mut tids = InnerTids::new(self.pid_of(author, context), author.pid);
            proc::is_alive(tids.task(author.tid))
        });
        if !is_still_writing {
            self.shared.ring.skip();
        }
    }

    /// Handles what is left up to `until`, without waiting for any writer.
    pub fn finish(mut self, until: MonotonicNs, handler: &mut H, context: &mut Context, stacks: &mut StackResolver) {
        while !self.shared.has_writers() && self.shared.ring.unfinished().is_some() {
            self.shared.ring.skip();
            self.read(until, handler, context, stacks);
        }
        for writer in self.writers.into_values() {
            handler.finish_process(writer.state, context, stacks);
        }
        let dropped = self.shared.ring.dropped();
        if dropped > 0 {
            let message = "The target reported allocations, GPU work or I/O calls faster than they could be read, and some were lost.";
            let fix = "Leave a CPU free for Fathom, or record a part of the run with --resume-after.";
            context.tally.note(Diagnostic::warning("trace_overrun", message, fix).times(dropped));
        }
    }
}
