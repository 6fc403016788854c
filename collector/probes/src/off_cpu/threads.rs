//! The threads whose waits are recorded, the rows of those waits, and the queue of threads to inspect.
//!
//! To *inspect* a thread is to read its system call and stack while it sleeps.

use std::collections::VecDeque;

use fathom_core::{Context, RunNs, StackId, SwitchKind, Task, ThreadRowId, Tid, WaitCause};
use fathom_schemas::stored;
use fathom_schemas::waits::Call;
use rustc_hash::FxHashMap;

use super::thread_waits::{ThreadWaits, Wait, WaitSite};

/// After this many failures in a row, Fathom takes it that it may not inspect a thread.
pub const MAX_FAILED_INSPECTIONS: u8 = 3;

pub struct Thread {
    pub task: Task,
    pub waits: ThreadWaits,
    pub samples: u64,
    pub failed_inspections: u8,
    row: ThreadRowId,
    is_queued: bool,
}

impl Thread {
    fn queue_if_needed(&mut self, queue: &mut VecDeque<Tid>) {
        if !self.is_queued && self.failed_inspections < MAX_FAILED_INSPECTIONS && self.waits.needs_inspection() {
            self.is_queued = true;
            queue.push_back(self.task.tid);
        }
    }
}

#[derive(Default)]
pub struct Threads {
    by_tid: FxHashMap<Tid, Thread>,
    /// The threads that may need an inspection, the longest waiting first.
    queue: VecDeque<Tid>,
}

impl Threads {
    pub fn get(&mut self, tid: Tid) -> Option<&mut Thread> {
        self.by_tid.get_mut(&tid)
    }

    pub fn tasks(&self) -> Vec<Task> {
        self.by_tid.values().map(|thread| thread.task).collect()
    }

    /// Adds a thread. One that is already there stays as it is.
    pub fn add(&mut self, task: Task, waits: ThreadWaits, context: &mut Context) {
        self.by_tid.entry(task.tid).or_insert_with(|| {
            let row = context.tasks.thread(task);
            Thread { task, waits, samples: 0, failed_inspections: 0, row, is_queued: false }
        });
    }

    /// Records the wait that the switch ends, if any.
    pub fn switch(&mut self, tid: Tid, kind: SwitchKind, time: RunNs, context: &mut Context) {
        let Some(thread) = self.by_tid.get_mut(&tid) else { return };
        if let Some(wait) = thread.waits.switch(kind, time) {
            record(wait, thread.row, time, context);
        }
        thread.queue_if_needed(&mut self.queue);
    }

    /// Records the thread's open wait, and forgets the thread.
    pub fn end(&mut self, tid: Tid, time: RunNs, context: &mut Context) {
        if let Some(mut thread) = self.by_tid.remove(&tid)
            && let Some(wait) = thread.waits.close(time)
        {
            record(wait, thread.row, time, context);
        }
    }

    /// The rows that the open waits would have if they ended at `end`.
    pub fn open_waits(&self, end: RunNs, context: &mut Context) -> Vec<stored::Wait> {
        self.by_tid
            .values()
            .filter_map(|thread| row_of(thread.waits.open_until(end)?, thread.row, end, context))
            .collect()
    }

    /// Drops the ids of stacks and sites, for a new journal segment.
    pub fn forget_ids(&mut self) {
        for thread in self.by_tid.values_mut() {
            thread.waits.forget_ids();
            thread.queue_if_needed(&mut self.queue);
        }
    }

    /// Queues the thread if its open wait needs an inspection.
    pub fn queue_for_inspection(&mut self, tid: Tid) {
        if let Some(thread) = self.by_tid.get_mut(&tid) {
            thread.queue_if_needed(&mut self.queue);
        }
    }

    pub fn queue_length(&self) -> usize {
        self.queue.len()
    }

    /// Takes one entry off the queue. None if there is none, or its thread has ended.
    pub fn dequeue(&mut self) -> Option<&mut Thread> {
        let thread = self.by_tid.get_mut(&self.queue.pop_front()?)?;
        thread.is_queued = false;
        Some(thread)
    }
}

fn record(wait: Wait, thread: ThreadRowId, end: RunNs, context: &mut Context) {
    if let Some(row) = row_of(wait, thread, end, context) {
        context.commit.waits.push(row);
    }
}

/// The row of a wait that ends at `end`. None if it took no time.
fn row_of(wait: Wait, thread: ThreadRowId, end: RunNs, context: &mut Context) -> Option<stored::Wait> {
    let duration_ns = end - wait.start;
    if duration_ns <= 0 {
        return None;
    }
    let mut site_without_object = |stack: Option<StackId>, call| {
        let stack = stack.unwrap_or_else(|| context.no_stack());
        context.interner.site(stack, WaitCause { call, ..WaitCause::default() })
    };
    let site = match wait.site {
        WaitSite::Known(site) | WaitSite::CallUnknown(site) | WaitSite::StackCut(site) => site,
        WaitSite::Preempted(stack) => site_without_object(stack, Call::Preempted),
        WaitSite::Unseen => site_without_object(None, Call::Unseen),
    };
    Some(stored::Wait {
        start_ns: wait.start.0,
        duration_ns,
        thread: thread.0,
        site: site.0,
        count: wait.count,
        ready_ns: wait.wake_up.map(|wake_up| (end - wake_up.time).clamp(0, duration_ns)),
        waker_tid: wait.wake_up.and_then(|wake_up| wake_up.waker).map(|waker| waker.0),
    })
}
