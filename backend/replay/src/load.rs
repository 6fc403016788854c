//! How crowded the CPUs were in the recording.
//!
//! The replay shares the CPUs evenly among the threads that want one, and the real scheduler does not. So a stretch of
//! work is measured by what even sharing would have given it. Then an unchanged replay keeps every recorded time.
//!
//! The time that other programs took is left out. They run where a CPU is spare, as the recorder does, so it would
//! make the threads off the critical path look slower than they are.

use crate::recording::{Recording, Span, Thread};

/// Quantities that grow with time.
#[derive(Clone, Copy, Default)]
struct Totals {
    /// The CPU time of a thread under even sharing.
    even: f64,
    /// The share of a thread without a CPU that went to the run's other threads.
    lent_while_ready: f64,
}

impl Totals {
    fn after(self, rates: Totals, ns: i64) -> Totals {
        Totals {
            even: self.even + rates.even * ns as f64,
            lent_while_ready: self.lent_while_ready + rates.lent_while_ready * ns as f64,
        }
    }
}

/// The time from which the number of running and of ready threads stays the same.
struct Level {
    start: i64,
    totals: Totals,
    rates: Totals,
}

pub struct Load {
    levels: Vec<Level>,
    is_throttled: bool,
    /// The time for which threads were ready while other programs had their CPUs.
    pub taken_ns: f64,
}

/// The rate at which each of `threads` runs.
pub fn even_share(cpus: f64, threads: usize) -> f64 {
    (cpus / threads.max(1) as f64).min(1.0)
}

/// The spans between a thread's waits.
pub fn runnable_spans(thread: &Thread) -> impl Iterator<Item = Span> {
    let starts = std::iter::once(thread.life.start).chain(thread.waits.iter().map(|wait| wait.end));
    let ends = thread.waits.iter().map(|wait| wait.start).chain([thread.life.end]);
    starts.zip(ends).map(|(start, end)| Span { start, end })
}

/// Each time at which the numbers of runnable and of ready threads change, and by how much.
fn changes(recording: &Recording) -> Vec<(i64, i32, i32)> {
    let mut changes = Vec::new();
    for thread in &recording.threads {
        for span in runnable_spans(thread) {
            changes.extend([(span.start, 1, 0), (span.end, -1, 0)]);
            changes.extend(thread.ready_in(span).flat_map(|ready| [(ready.start, 0, 1), (ready.end, 0, -1)]));
        }
    }
    changes.sort_by_key(|&(time, ..)| time);
    changes
}

/// A thread that was woken while the run kept every CPU busy has queued behind its work, which a change may shorten.
/// Makes that time ready time, and no longer a fixed cost of the wake-up.
pub fn separate_queueing(recording: &mut Recording) {
    // The times at which the CPUs became full and ceased to be, in turn.
    let mut edges = Vec::new();
    let mut running = 0;
    for (time, more_runnable, more_ready) in changes(recording) {
        running += more_runnable - more_ready;
        if (f64::from(running) >= recording.cpus) == edges.len().is_multiple_of(2) {
            edges.push(time);
        }
    }
    let were_full = |time: i64| !edges.partition_point(|&edge| edge <= time).is_multiple_of(2);
    for thread in &mut recording.threads {
        for wait in thread
            .waits
            .iter_mut()
            .filter(|wait| wait.start < wait.woken && wait.woken < wait.end && were_full(wait.woken))
        {
            thread.ready.push(Span { start: wait.woken, end: wait.end });
            wait.end = wait.woken;
        }
        thread.ready.sort_by_key(|ready| ready.start);
    }
}

impl Load {
    pub fn of(recording: &Recording) -> Load {
        let changes = changes(recording);
        let first = Level { start: recording.span.start, totals: Totals::default(), rates: Totals::default() };
        let mut load = Load { levels: vec![first], is_throttled: recording.is_throttled, taken_ns: 0.0 };
        let (mut runnable, mut ready, mut time) = (0, 0, recording.span.start);
        for together in changes.chunk_by(|a, b| a.0 == b.0) {
            let taken_cpus = f64::from(runnable).min(recording.cpus) - f64::from(runnable - ready);
            load.taken_ns += taken_cpus.max(0.0) * (together[0].0 - time) as f64;
            time = together[0].0;
            for (_, more_runnable, more_ready) in together {
                runnable += more_runnable;
                ready += more_ready;
            }
            let even = even_share(recording.cpus, runnable.max(0) as usize);
            let lent_while_ready = f64::from(runnable - ready) * (1.0 - even) / f64::from(ready.max(1));
            load.add_level(time, Totals { even, lent_while_ready });
        }
        load
    }

    fn add_level(&mut self, start: i64, rates: Totals) {
        let last = &self.levels[self.levels.len() - 1];
        if last.rates.even != rates.even || last.rates.lent_while_ready != rates.lent_while_ready {
            let totals = last.totals.after(last.rates, start - last.start);
            self.levels.push(Level { start, totals, rates });
        }
    }

    fn at(&self, time: i64) -> Totals {
        let level = &self.levels[self.levels.partition_point(|level| level.start <= time).saturating_sub(1)];
        level.totals.after(level.rates, time - level.start)
    }

    /// A stretch's demand and what it lent, as in [`crate::steps::Work`].
    pub fn measure(&self, thread: &Thread, span: Span) -> (f64, f64) {
        let demand = self.at(span.end).even - self.at(span.start).even;
        let mut lent = demand - span.length() as f64;
        let mut running = span.length() as f64;
        for ready in thread.ready_in(span) {
            let (from, to) = (self.at(ready.start), self.at(ready.end));
            lent += (to.lent_while_ready - from.lent_while_ready) - (to.even - from.even - ready.length() as f64);
            running -= ready.length() as f64;
        }
        (if self.is_throttled { demand } else { running + lent }, lent)
    }
}
