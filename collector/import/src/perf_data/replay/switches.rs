//! Turns the context switches of a perf.data into waits: each lasts from a thread's switch out to its next switch.

use std::collections::BTreeMap;

use fathom_core::{Result, RunNs, SiteId, StackId, ThreadRowId};
use fathom_schemas::stored::Wait;
use fathom_schemas::waits::Call;

use crate::builder::ProfileBuilder;

#[derive(Default)]
pub struct Switches {
    threads: BTreeMap<ThreadRowId, ThreadState>,
}

#[derive(Default)]
struct ThreadState {
    open_wait: Option<OpenWait>,
    last_sample: Option<LastSample>,
}

struct OpenWait {
    start: RunNs,
    site: SiteId,
}

/// A thread's latest sample. A wait takes its stack, as a switch record has none.
#[derive(Clone, Copy)]
pub struct LastSample {
    pub stack: StackId,
    /// Whether it is of an event such as `sched:sched_switch`, and so shows exactly where the thread waits.
    pub is_at_switch: bool,
}

impl Switches {
    pub fn set_last_sample(&mut self, thread: ThreadRowId, sample: LastSample) {
        self.threads.entry(thread).or_default().last_sample = Some(sample);
    }

    pub fn begin_wait(
        &mut self,
        thread: ThreadRowId,
        is_preempted: bool,
        now: RunNs,
        builder: &mut ProfileBuilder,
    ) -> Result<()> {
        let state = self.threads.entry(thread).or_default();
        let (call, stack) = match state.last_sample {
            // A preempted thread was running, so any recent sample is a fair guess at where.
            last if is_preempted => (Call::Preempted, last.map(|last| last.stack)),
            Some(last) if last.is_at_switch => (Call::Unknown, Some(last.stack)),
            _ => (Call::Unseen, None),
        };
        // A sample at a switch is of that switch alone.
        if state.last_sample.is_some_and(|last| last.is_at_switch) {
            state.last_sample = None;
        }
        let stack = builder.stack_or_empty(stack)?;
        state.open_wait = Some(OpenWait { start: now, site: builder.wait_site(stack, call) });
        Ok(())
    }

    /// Ends the thread's wait and adds it to the run, if it is in one.
    pub fn end_wait(&mut self, thread: ThreadRowId, now: RunNs, builder: &mut ProfileBuilder) -> Result<()> {
        match self.threads.get_mut(&thread).and_then(|state| state.open_wait.take()) {
            Some(wait) => builder.add_wait(wait.into_row(thread, now)),
            None => Ok(()),
        }
    }

    pub fn end_all_waits(self, now: RunNs, builder: &mut ProfileBuilder) -> Result<()> {
        for (thread, state) in self.threads {
            if let Some(wait) = state.open_wait {
                builder.add_wait(wait.into_row(thread, now))?;
            }
        }
        Ok(())
    }
}

impl OpenWait {
    fn into_row(self, thread: ThreadRowId, end: RunNs) -> Wait {
        Wait {
            start_ns: self.start.0,
            duration_ns: end - self.start,
            thread: thread.0,
            site: self.site.0,
            count: 1,
            ready_ns: None,
            waker_tid: None,
        }
    }
}
