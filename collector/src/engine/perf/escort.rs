//! Samples some processes by stopping their threads, in place of the kernel's samples of them.
//!
//! Python's frames are on the heap and change within microseconds, so only a thread that stands still gives
//! the right ones. All else about those processes still comes from the kernel.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::drain::Drain;
use crate::engine::ptrace::Ptrace;
use crate::engine::{Engine, Event, Sink, UserStack};
use crate::sys;

/// The kernel's samples are later than this only when they are being dropped anyway.
const REMEMBERED_NS: i64 = 10_000_000_000;

/// When each process's samples came from stops.
type Spans = FxHashMap<u32, Range<i64>>;

pub struct Escort {
    /// None while no process needs it, as its timer wakes the thread at every interval.
    tracer: Option<Ptrace>,
    spans: Spans,
    interval_ns: i64,
    is_paused: bool,
    pub was_needed: bool,
}

/// Passes on, of the kernel's events and the tracer's, one account of everything.
struct Merger<'a> {
    sink: &'a mut dyn Sink,
    spans: &'a mut Spans,
    /// Set for the tracer's events.
    drain: Option<&'a Drain>,
}

impl Sink for Merger<'_> {
    fn handle(&mut self, time_ns: i64, event: Event) {
        let Some(drain) = self.drain else {
            let is_taken_over = |pid| self.spans.get(&pid).is_some_and(|span| span.contains(&time_ns));
            if !matches!(&event, Event::Sample(sample) if sample.event == 0 && matches!(sample.stack, UserStack::Copied { .. }) && is_taken_over(sample.task.pid))
            {
                self.sink.handle(time_ns, event);
            }
            return;
        };
        match event {
            Event::Sample(_) | Event::Held(_) => self.sink.handle(time_ns, event),
            // The newcomer's first sample must not come before the kernel's word of its birth.
            Event::Fork { parent, child } => {
                if parent.pid != child.pid {
                    self.spans.insert(child.pid, time_ns..i64::MAX);
                }
                drain.catch_up(&mut Merger { sink: self.sink, spans: self.spans, drain: None });
            }
            Event::Exec { pid, .. } => self.spans.get_mut(&pid).into_iter().for_each(|span| span.end = time_ns),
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
        Escort { tracer: None, spans: Spans::default(), interval_ns, is_paused, was_needed: false }
    }

    /// A sink for the kernel's events, which drops the samples that stops have replaced.
    pub fn filter<'a>(&'a mut self, sink: &'a mut dyn Sink) -> impl Sink + 'a {
        Merger { sink, spans: &mut self.spans, drain: None }
    }

    /// A process that may not be traced keeps the kernel's samples.
    pub fn take_on(&mut self, pid: u32) {
        self.tracer = self.tracer.take().or_else(|| Ptrace::escort(self.interval_ns, self.is_paused).ok());
        if self.tracer.as_mut().is_some_and(|tracer| tracer.pids().all(|known| known != pid) && tracer.add(pid).is_ok())
        {
            self.spans.insert(pid, sys::now_ns()..i64::MAX);
            self.was_needed = true;
        }
    }

    /// Serves the stopped threads for a few milliseconds. Returns false at once if there are none to serve.
    pub fn pump(&mut self, drain: &Drain, sink: &mut dyn Sink) -> bool {
        let (now_ns, traced) =
            (sys::now_ns(), self.tracer.iter().flat_map(Ptrace::pids).collect::<rustc_hash::FxHashSet<_>>());
        self.spans.retain(|pid, span| {
            span.end = if traced.contains(pid) { span.end } else { span.end.min(now_ns) };
            span.end > now_ns - REMEMBERED_NS
        });
        self.tracer.take_if(|_| traced.is_empty());
        self.tracer
            .as_mut()
            .map(|tracer| tracer.pump(&mut Merger { sink, spans: &mut self.spans, drain: Some(drain) }))
            .is_some()
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.tracer.iter_mut().for_each(|tracer| tracer.set_paused(is_paused));
    }

    pub fn finish(&mut self, drain: &Drain, sink: &mut dyn Sink) {
        let mut merger = Merger { sink, spans: &mut self.spans, drain: Some(drain) };
        self.tracer.take().map(|tracer| Box::new(tracer).finish(&mut merger, &mut Default::default()));
    }
}
