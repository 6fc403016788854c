//! Samples some processes with the ptrace engine, in place of perf's samples of them.
//!
//! An interpreter keeps its frames outside the stack that perf copies, and changes them within microseconds. Only a
//! stopped thread gives the right ones. Every other event of those processes still comes from perf.
//!
//! A *span* is the time in which ptrace samples a process. *Skipped* time is CPU time in which it was not safe to stop
//! a thread, and for which perf's samples are kept.

use std::ops::Range;

use fathom_core::{Engine, Event, EventId, EventSink, MonotonicNs, Pid, Sample, Tid, UserStack};
use fathom_schemas::manifest::{Diagnostic, Tally};
use rustc_hash::{FxHashMap, FxHashSet};

use super::reader::RingReader;
use crate::clock;
use crate::engine::ptrace::{PtraceEngine, SkippedTime};

/// How long a span is kept after its end. perf's samples are later than this only when they are being dropped anyway.
const SPAN_RETENTION_NS: i64 = 10_000_000_000;
/// The most skipped CPU time that is remembered for a thread. perf's samples lag by less.
const MAX_SKIPPED_NS: i64 = 100_000_000;

pub struct PtraceOverlay {
    /// The ptrace engine. None while no process needs it.
    ptrace: Option<PtraceEngine>,
    coverage: Coverage,
    interval_ns: i64,
    is_paused: bool,
    was_used: bool,
    /// The diagnostics of the ptrace engines that have finished.
    diagnostics: Vec<Diagnostic>,
}

impl PtraceOverlay {
    pub fn new(interval_ns: i64, is_paused: bool) -> PtraceOverlay {
        PtraceOverlay {
            ptrace: None,
            coverage: Coverage::default(),
            interval_ns,
            is_paused,
            was_used: false,
            diagnostics: Vec::new(),
        }
    }

    pub fn has_pending_stop(&self) -> bool {
        self.ptrace.as_ref().is_some_and(PtraceEngine::has_pending_stop)
    }

    pub fn was_used(&self) -> bool {
        self.was_used
    }

    /// A sink for perf's events, which drops the samples that ptrace's have replaced.
    pub fn perf_filter<'a>(&'a mut self, sink: &'a mut dyn EventSink) -> impl EventSink + 'a {
        PerfFilter { sink, coverage: &mut self.coverage }
    }

    /// Starts sampling a process with ptrace. One that may not be traced keeps perf's samples.
    pub fn attach(&mut self, pid: Pid) {
        if self.ptrace.is_none() {
            self.ptrace = PtraceEngine::for_overlay(self.interval_ns, self.is_paused).ok();
        }
        if let Some(ptrace) = &mut self.ptrace
            && ptrace.attach(pid).is_ok()
        {
            self.coverage.begin_span(pid, clock::now());
            self.was_used = true;
        }
    }

    /// Samples for a few milliseconds. Returns false at once if there is no process to sample.
    pub fn poll(&mut self, reader: &RingReader, sink: &mut dyn EventSink) -> bool {
        let now = clock::now();
        let traced: FxHashSet<Pid> = self.ptrace.iter().flat_map(PtraceEngine::pids).collect();
        self.coverage.end_spans_except(&traced, now);
        if traced.is_empty() {
            self.finish_ptrace(reader, sink);
        }
        let Some(ptrace) = &mut self.ptrace else { return false };
        ptrace.poll(&mut PtraceFilter { sink, coverage: &mut self.coverage, reader });
        let limit_ns = MAX_SKIPPED_NS.max(2 * self.interval_ns);
        for SkippedTime { tid, cpu_ns } in ptrace.drain_skipped() {
            let skipped_ns = self.coverage.skipped_ns.entry(tid).or_default();
            *skipped_ns = (*skipped_ns + cpu_ns).min(limit_ns);
        }
        true
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        if let Some(ptrace) = &mut self.ptrace {
            ptrace.set_paused(is_paused);
        }
    }

    pub fn finish(&mut self, reader: &RingReader, sink: &mut dyn EventSink) -> Vec<Diagnostic> {
        self.finish_ptrace(reader, sink);
        std::mem::take(&mut self.diagnostics)
    }

    fn finish_ptrace(&mut self, reader: &RingReader, sink: &mut dyn EventSink) {
        let Some(ptrace) = self.ptrace.take() else { return };
        let mut filter = PtraceFilter { sink, coverage: &mut self.coverage, reader };
        let totals = Box::new(ptrace).finish(&mut filter, &mut Tally::default());
        self.diagnostics.extend(totals.diagnostics);
    }
}

/// Which of perf's samples ptrace's have replaced.
#[derive(Default)]
struct Coverage {
    /// When ptrace has sampled each process.
    spans: FxHashMap<Pid, Range<MonotonicNs>>,
    /// The CPU time in which it was not safe to stop a thread. That much of perf's samples of it are kept.
    skipped_ns: FxHashMap<Tid, i64>,
}

impl Coverage {
    fn begin_span(&mut self, pid: Pid, time: MonotonicNs) {
        self.spans.insert(pid, time..MonotonicNs::MAX);
    }

    fn end_spans_except(&mut self, traced: &FxHashSet<Pid>, now: MonotonicNs) {
        self.spans.retain(|pid, span| {
            if !traced.contains(pid) {
                span.end = span.end.min(now);
            }
            span.end > now - SPAN_RETENTION_NS
        });
    }

    /// Whether a sample of perf's is passed on. One that stands in for skipped time uses that up.
    fn admit(&mut self, sample: &Sample, time: MonotonicNs) -> bool {
        let is_clock_sample = sample.event == EventId::CPU_TIME && matches!(sample.stack, UserStack::Copied { .. });
        if !is_clock_sample || !self.spans.get(&sample.task.pid).is_some_and(|span| span.contains(&time)) {
            return true;
        }
        match self.skipped_ns.get_mut(&sample.task.tid) {
            Some(skipped_ns) if *skipped_ns >= sample.weight => {
                *skipped_ns -= sample.weight;
                true
            }
            _ => false,
        }
    }
}

/// Passes on perf's events, but for the samples that ptrace's have replaced.
struct PerfFilter<'a> {
    sink: &'a mut dyn EventSink,
    coverage: &'a mut Coverage,
}

impl EventSink for PerfFilter<'_> {
    fn handle(&mut self, time: MonotonicNs, event: Event) {
        match &event {
            Event::Sample(sample) if !self.coverage.admit(sample, time) => return,
            Event::Exit(task) => {
                self.coverage.skipped_ns.remove(&task.tid);
            }
            _ => {}
        }
        self.sink.handle(time, event);
    }

    fn caught_up(&mut self) {}

    fn take_stop_requests(&mut self) -> Vec<Pid> {
        Vec::new()
    }

    fn needs_low_latency(&self) -> bool {
        self.sink.needs_low_latency()
    }
}

/// Passes on the ptrace engine's samples and stops. perf reports its other events too, and more exactly.
struct PtraceFilter<'a> {
    sink: &'a mut dyn EventSink,
    coverage: &'a mut Coverage,
    reader: &'a RingReader,
}

impl EventSink for PtraceFilter<'_> {
    fn handle(&mut self, time: MonotonicNs, event: Event) {
        match event {
            Event::Sample(_) | Event::StoppedByEngine(_) => self.sink.handle(time, event),
            Event::Fork { parent, child } => {
                if parent.pid != child.pid {
                    self.coverage.begin_span(child.pid, time);
                }
                // The child's first sample must not come before perf's record of the fork.
                self.reader.catch_up(&mut PerfFilter { sink: self.sink, coverage: self.coverage });
            }
            Event::Exec { pid, .. } => {
                if let Some(span) = self.coverage.spans.get_mut(&pid) {
                    span.end = time;
                }
            }
            _ => {}
        }
    }

    /// Only the perf engine knows when its own events have caught up too.
    fn caught_up(&mut self) {}

    fn take_stop_requests(&mut self) -> Vec<Pid> {
        Vec::new()
    }

    fn needs_low_latency(&self) -> bool {
        self.sink.needs_low_latency()
    }
}
