//! The perf engine: the kernel interrupts the target and copies registers and stack into ring buffers.

mod attributes;
mod drain;
mod escort;
mod lane;
mod readings;
mod records;
mod refusal;
mod sources;
mod waking;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fathom_schemas::daemon::Recording;
use fathom_schemas::manifest::{self, Diagnostic, KernelTime, Sampling, Tally};

use super::{Engine, Reach, Sink, Started, Subject, Totals, attach_all};
use crate::cache::lock;
use crate::pmu::Payload;
use crate::{Error, Result};
use attributes::Plan;
use drain::Drain;
use escort::Escort;
use sources::Sources;

const PUMP_WAIT: Duration = Duration::from_millis(50);
/// Sleeping threads are looked at a few at a time, and that must go on while nothing happens.
const THREADING_PUMP_WAIT: Duration = Duration::from_millis(15);

/// Stopped threads wait while the kernel's events are handled.
const BATCHES_AT_ONCE: usize = 16;

struct Perf {
    sources: Arc<Mutex<Sources>>,
    drain: Drain,
    escort: Escort,
    pump_wait: Duration,
    is_cpu_wide: bool,
    /// A CPU-wide clock also counts while nothing runs.
    counts_idle_time: bool,
}

pub fn start(request: &Recording, subject: &Subject) -> Result<Started> {
    let (plan, mut diagnostics) = Plan::probe(request, subject.reach == Reach::Launch)?;
    let mut sources = Sources::new(plan.clone(), request.start_paused)?;
    diagnostics.extend(sources.shortfall());

    // Events of a whole CPU report its switches, not a thread's.
    let is_cpu_wide = !plan.has_switches && sources.watch_cpu_wide(&subject.reach).is_ok();
    if !is_cpu_wide {
        let left_out = attach_all(subject, |pid| sources.watch_process(pid), refusal::of_process)?;
        if subject.reach == Reach::System {
            let message = "Only your own processes were sampled: sampling every CPU needs more rights.";
            diagnostics.push(Diagnostic::warning("system_limited", message, refusal::rights_fix(0)));
        } else {
            diagnostics.extend(left_out);
        }
    }
    let reason = if plan.has_hardware_counters() {
        "The kernel samples on its CPU clock and on hardware counters."
    } else {
        "The kernel samples on its CPU clock; no hardware counter is available."
    };
    let sampling = Sampling {
        engine: manifest::Engine::Perf,
        reason: reason.to_owned(),
        interval_ns: request.interval_ns,
        stacks: request.stacks,
        kernel: if plan.has_kernel { KernelTime::Sampled } else { KernelTime::Unsampled },
        events: plan.events.clone(),
        default_event: 0,
        cores: plan.cores.clone(),
        has_loads: plan.groups.iter().flat_map(|group| &group.members).any(|member| member.payload == Payload::Load),
        waits: plan.sight(),
    };
    let sources = Arc::new(Mutex::new(sources));
    let drain = Drain::start(sources.clone()).map_err(Error::system("start the thread that reads samples"))?;
    let pump_wait = if plan.has_switches { THREADING_PUMP_WAIT } else { PUMP_WAIT };
    let escort = Escort::new(request.interval_ns, request.start_paused);
    let engine = Perf {
        sources,
        drain,
        escort,
        pump_wait,
        is_cpu_wide,
        counts_idle_time: is_cpu_wide && subject.reach == Reach::System,
    };
    Ok(Started { engine: Box::new(engine), sampling, diagnostics })
}

impl Engine for Perf {
    fn pump(&mut self, sink: &mut dyn Sink) {
        sink.wants_stopped().into_iter().for_each(|pid| self.escort.take_on(pid));
        if self.escort.pump(&self.drain, sink) {
            (0..BATCHES_AT_ONCE).take_while(|_| self.drain.deliver(&mut self.escort.filter(sink))).count();
            sink.caught_up();
        } else if !self.drain.deliver(&mut self.escort.filter(sink)) {
            sink.caught_up();
            std::thread::park_timeout(self.pump_wait);
            self.drain.deliver(&mut self.escort.filter(sink));
        }
    }

    fn set_paused(&mut self, is_paused: bool) {
        lock(&self.sources).set_paused(is_paused);
        self.escort.set_paused(is_paused);
    }

    fn add(&mut self, pid: u32) -> io::Result<()> {
        let mut sources = lock(&self.sources);
        sources.close_ended();
        sources.watch_process(pid)
    }

    fn covers_newcomers(&self) -> bool {
        self.is_cpu_wide
    }

    fn account(&self, tally: &mut Tally) {
        tally.counts = lock(&self.sources).counts();
    }

    fn counted_cpu_ns(&self) -> Option<i64> {
        lock(&self.sources).totals().0
    }

    fn finish(mut self: Box<Self>, sink: &mut dyn Sink, tally: &mut Tally) -> Totals {
        lock(&self.sources).set_paused(true);
        let diagnostics = self.escort.finish(&self.drain, sink);
        self.account(tally);
        let own_cpu_ns = self.drain.finish(&mut self.escort.filter(sink));
        let (counted_cpu_ns, loss) = lock(&self.sources).totals();
        Totals {
            counted_cpu_ns: counted_cpu_ns.filter(|_| !self.counts_idle_time),
            loss,
            own_cpu_ns,
            has_stopped_some: self.escort.was_needed,
            diagnostics,
        }
    }
}
