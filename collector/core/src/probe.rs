//! A probe records one kind of data beside the samples, such as waits or allocations.

use crate::{Context, Event, MonotonicNs, Pid, Region, ResolvedStack, RunNs, Sample, StackResolver, Task, ThreadRowId};

/// Every method does nothing by default, so a probe has only those that it needs.
///
/// A probe writes its rows to `context.commit`. The methods that get a [`StackResolver`] can turn registers into a
/// stack. A probe is never called from inside one of its own methods: what it causes reaches it after it returns.
#[expect(unused_variables, reason = "the names document the default methods")]
pub trait Probe {
    /// A process was running before the engine reported on it. `threads` is not empty.
    fn found_running(&mut self, threads: &[Task], context: &mut Context) {}

    /// A new thread, or a new process if the pids differ. `context.tasks` already has it.
    fn forked(&mut self, parent: Task, child: Task, time: RunNs, context: &mut Context) {}

    /// A process is about to become another program. `context.tasks` still has the old one.
    fn executing(&mut self, pid: Pid, time: RunNs, context: &mut Context) {}

    /// A thread is about to end. `context.tasks` still has it running.
    fn exiting(&mut self, task: Task, time: RunNs, context: &mut Context) {}

    /// A process has new code.
    fn mapped(&mut self, region: &Region, context: &mut Context) {}

    /// An event that the core has no use for: a switch, a wake-up, or a mapping of data.
    fn handle(&mut self, event: &Event, time: RunNs, context: &mut Context, stacks: &mut StackResolver) {}

    /// Whether the sample is not about the target, and so is left out of the run.
    fn rejects(&mut self, sample: &Sample, context: &mut Context) -> bool {
        false
    }

    /// The core has recorded a sample.
    fn sampled(&mut self, recorded: &RecordedSample, context: &mut Context) {}

    /// The engine has no more events from before `until`. This is the time to read other sources up to there.
    fn advance(&mut self, until: MonotonicNs, context: &mut Context, stacks: &mut StackResolver) {}

    /// The events so far reach almost to the present, so the target's state now agrees with them.
    fn caught_up(&mut self, context: &mut Context, stacks: &mut StackResolver) {}

    /// Called between polls of the engine, every few tens of milliseconds.
    fn tick(&mut self, context: &mut Context, stacks: &mut StackResolver) {}

    /// Whether events should come with little delay, at some cost in wake-ups.
    fn needs_low_latency(&self, now: RunNs) -> bool {
        false
    }

    fn paused(&mut self, time: RunNs) {}

    fn resumed(&mut self, time: RunNs, context: &mut Context) {}

    /// `context.commit` is about to be written. It may be the last, if the recorder is killed.
    fn before_commit(&mut self, context: &mut Context) {}

    /// A new journal segment begins, in which the ids of stacks, locations and sites are others.
    fn begin_segment(&mut self) {}

    /// The recording ends at `time`. The engine's last events are still to come.
    fn stopping(&mut self, time: RunNs, context: &mut Context) {}

    /// There will be no more events.
    fn finish(&mut self, time: RunNs, context: &mut Context, stacks: &mut StackResolver) {}
}

/// A sample, with what the core has stored for it.
pub struct RecordedSample<'a> {
    pub sample: &'a Sample,
    pub time: RunNs,
    pub thread: ThreadRowId,
    pub stack: ResolvedStack,
}
