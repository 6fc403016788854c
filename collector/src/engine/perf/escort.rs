//! Samples some processes by stopping their threads, in place of the kernel's samples of them.
//!
//! Python's frames are on the heap and change within microseconds, so only a thread that stands still gives
//! the right ones. All else about those processes still comes from the kernel.

use std::ops::Range;

use fathom_schemas::manifest::Diagnostic;
use rustc_hash::FxHashMap;

use super::drain::Drain;
use crate::engine::ptrace::Ptrace;
use crate::engine::{Engine, Event, Sample, Sink, UserStack};
use crate::sys;

/// The kernel's samples are later than this only when they are being dropped anyway.
const REMEMBERED_NS: i64 = 10_000_000_000;
/// The most CPU time that a thread is owed. The kernel's samples lag by less.
const MAX_OWED_NS: i64 = 100_000_000;

/// Which of the kernel's samples stops have replaced.
#[derive(Default)]
struct Coverage {
    /// By pid: when its samples came from stops.
    spans: FxHashMap<u32, Range<i64>>,
    /// By tid: CPU time in which it was not safe to stop, and for which the kernel's samples are kept.
    owed_ns: FxHashMap<u32, i64>,
}

impl Coverage {
    fn replaces(&mut self, sample: &Sample, time_ns: i64) -> bool {
        let is_clock_sample = sample.event == 0 && matches!(sample.stack, UserStack::Copied { .. });
        if !is_clock_sample || !self.spans.get(&sample.task.pid).is_some_and(|span| span.contains(&time_ns)) {
            return false;
        }
        match self.owed_ns.get_mut(&sample.task.tid) {
            Some(owed_ns) if *owed_ns >= sample.weight => {
                *owed_ns -= sample.weight;
                false
            }
            _ => true,
        }
    }
}

pub struct Escort {
    /// None while no process needs it.
    tracer: Option<Ptrace>,
    coverage: Coverage,
    interval_ns: i64,
    is_paused: bool,
    pub was_needed: bool,
    /// Of the tracers that have finished.
    diagnostics: Vec<Diagnostic>,
}

/// Passes on, of the kernel's events and the tracer's, one account of everything.
struct Merger<'a> {
    sink: &'a mut dyn Sink,
    coverage: &'a mut Coverage,
    /// Set for the tracer's events.
    drain: Option<&'a Drain>,
}

impl Sink for Merger<'_> {
    fn handle(&mut self, time_ns: i64, event: Event) {
        let Some(drain) = self.drain else {
            match &event {
                Event::Sample(sample) if self.coverage.replaces(sample, time_ns) => return,
                Event::Exit(task) => _ = self.coverage.owed_ns.remove(&task.tid),
                _ => {}
            }
            return self.sink.handle(time_ns, event);
        };
        match event {
            Event::Sample(_) | Event::Held(_) => self.sink.handle(time_ns, event),
            // The newcomer's first sample must not come before the kernel's word of its birth.
            Event::Fork { parent, child } => {
                if parent.pid != child.pid {
                    self.coverage.spans.insert(child.pid, time_ns..i64::MAX);
                }
                drain.catch_up(&mut Merger { sink: self.sink, coverage: self.coverage, drain: None });
            }
            Event::Exec { pid, .. } => {
                self.coverage.spans.get_mut(&pid).into_iter().for_each(|span| span.end = time_ns)
            }
            _ => {}
        }
    }

    fn caught_up(&mut self) {}

    fn wants_stopped(&mut self) -> Vec<u32> {
        Vec::new()
    }

    fn is_in_a_hurry(&self) -> bool {
        self.sink.is_in_a_hurry()
    }
}

impl Escort {
    pub fn new(interval_ns: i64, is_paused: bool) -> Escort {
        Escort {
            tracer: None,
            coverage: Coverage::default(),
            interval_ns,
            is_paused,
            was_needed: false,
            diagnostics: Vec::new(),
        }
    }

    /// A sink for the kernel's events, which drops the samples that stops have replaced.
    pub fn filter<'a>(&'a mut self, sink: &'a mut dyn Sink) -> impl Sink + 'a {
        Merger { sink, coverage: &mut self.coverage, drain: None }
    }

    /// A process that may not be traced keeps the kernel's samples.
    pub fn take_on(&mut self, pid: u32) {
        self.tracer = self.tracer.take().or_else(|| Ptrace::escort(self.interval_ns, self.is_paused).ok());
        if self.tracer.as_mut().is_some_and(|tracer| tracer.add(pid).is_ok()) {
            self.coverage.spans.insert(pid, sys::now_ns()..i64::MAX);
            self.was_needed = true;
        }
    }

    /// Serves the stopped threads for a few milliseconds. Returns false at once if there are none to serve.
    pub fn pump(&mut self, drain: &Drain, sink: &mut dyn Sink) -> bool {
        let (now_ns, traced) =
            (sys::now_ns(), self.tracer.iter().flat_map(Ptrace::pids).collect::<rustc_hash::FxHashSet<_>>());
        self.coverage.spans.retain(|pid, span| {
            span.end = if traced.contains(pid) { span.end } else { span.end.min(now_ns) };
            span.end > now_ns - REMEMBERED_NS
        });
        if traced.is_empty() {
            self.diagnostics = self.finish(drain, sink);
        }
        let Some(tracer) = &mut self.tracer else { return false };
        tracer.pump(&mut Merger { sink, coverage: &mut self.coverage, drain: Some(drain) });
        for (tid, cpu_ns) in tracer.skipped.drain(..) {
            let owed_ns = self.coverage.owed_ns.entry(tid).or_default();
            *owed_ns = (*owed_ns + cpu_ns).min(MAX_OWED_NS.max(2 * self.interval_ns));
        }
        true
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.tracer.iter_mut().for_each(|tracer| tracer.set_paused(is_paused));
    }

    pub fn finish(&mut self, drain: &Drain, sink: &mut dyn Sink) -> Vec<Diagnostic> {
        let mut merger = Merger { sink, coverage: &mut self.coverage, drain: Some(drain) };
        if let Some(tracer) = self.tracer.take() {
            self.diagnostics.extend(Box::new(tracer).finish(&mut merger, &mut Default::default()).diagnostics);
        }
        std::mem::take(&mut self.diagnostics)
    }
}
