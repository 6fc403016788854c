//! The perf engine: the kernel interrupts the target, and copies its registers and stack into ring buffers.
//!
//! `config` decides which events to open, and `event_set` opens them. The thread in `reader` empties the `rings`, with
//! `decoder` turning records into events, and queues those for the thread that polls the engine.
//!
//! The *overlay*, in `ptrace_overlay`, takes over the sampling of processes whose threads must be stopped for it.

mod config;
mod counter_weights;
mod decoder;
mod event_set;
mod ptrace_overlay;
mod reader;
mod records;
mod refusal;
mod rings;
mod sched_waking;
mod stack_budget;
mod task_events;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fathom_core::{Engine, EngineTotals, Error, EventSink, Pid, Result};
use fathom_schemas::daemon::Recording;
use fathom_schemas::manifest::{self, Diagnostic, KernelTime, Sampling, Tally};

use config::PerfConfig;
use event_set::EventSet;
use ptrace_overlay::PtraceOverlay;
use reader::RingReader;
pub(super) use task_events::TaskEvents;

use super::attach::attach_all;
use super::{ResolvedTarget, StartedEngine, TargetKind, lock};

/// How long `poll` waits for events.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);
/// How long `poll` waits when switches are recorded. The sink inspects a few sleeping threads at each `caught_up`,
/// which must go on while nothing happens.
const POLL_TIMEOUT_WITH_SWITCHES: Duration = Duration::from_millis(15);
/// The most batches that one `poll` delivers while the overlay samples, as a stopped thread may be waiting meanwhile.
const MAX_BATCHES_BETWEEN_STOPS: usize = 16;

struct PerfEngine {
    /// Shared with the reader's thread.
    events: Arc<Mutex<EventSet>>,
    reader: RingReader,
    overlay: PtraceOverlay,
    poll_timeout: Duration,
    /// Whether the events are opened once for each CPU, and the kernel selects the processes.
    is_cpu_wide: bool,
    /// A system-wide clock also counts while nothing runs.
    counts_idle_time: bool,
}

pub fn start(request: &Recording, target: &ResolvedTarget) -> Result<StartedEngine> {
    let (config, mut diagnostics) = PerfConfig::negotiate(request, target.kind == TargetKind::Launch)?;
    let sampling = describe(request, &config);
    let has_switches = config.has_switches;
    let mut events = EventSet::new(config, request.start_paused)?;
    diagnostics.extend(events.small_buffers_diagnostic());

    // A CPU-wide event reports the switches of the CPU, not those of a thread.
    let is_cpu_wide = !has_switches && events.open_cpu_wide(&target.kind).is_ok();
    if !is_cpu_wide {
        diagnostics.extend(open_for_each_process(&mut events, target)?);
    }
    let events = Arc::new(Mutex::new(events));
    let reader = RingReader::start(events.clone()).map_err(Error::system("start the thread that reads samples"))?;
    let engine = PerfEngine {
        events,
        reader,
        overlay: PtraceOverlay::new(request.interval_ns, request.start_paused),
        poll_timeout: if has_switches { POLL_TIMEOUT_WITH_SWITCHES } else { POLL_TIMEOUT },
        is_cpu_wide,
        counts_idle_time: is_cpu_wide && target.kind == TargetKind::System,
    };
    Ok(StartedEngine { engine: Box::new(engine), sampling, diagnostics })
}

/// Opens the events on each process of the target. The diagnostic is about those that were left out.
fn open_for_each_process(events: &mut EventSet, target: &ResolvedTarget) -> Result<Option<Diagnostic>> {
    let left_out = attach_all(&target.pids, |pid| events.open_for_process(pid), refusal::explain_for_process)?;
    if target.kind != TargetKind::System {
        return Ok(left_out);
    }
    let message = "Only your own processes were sampled: sampling every CPU needs more rights.";
    Ok(Some(Diagnostic::warning("system_limited", message, refusal::paranoid_fix(0))))
}

fn describe(request: &Recording, config: &PerfConfig) -> Sampling {
    let reason = if config.samples_hardware_counters() {
        "The kernel samples on its CPU clock and on hardware counters."
    } else {
        "The kernel samples on its CPU clock; no hardware counter is available."
    };
    Sampling {
        engine: manifest::Engine::Perf,
        reason: reason.to_owned(),
        interval_ns: request.interval_ns,
        stacks: request.stacks,
        kernel: if config.includes_kernel { KernelTime::Sampled } else { KernelTime::Unsampled },
        events: config.sampled_events.clone(),
        default_event: 0,
        cores: config.cores.clone(),
        has_loads: config.samples_loads(),
        waits: config.wait_detail(),
        has_awaits: false,
        has_task_events: false,
    }
}

impl PerfEngine {
    /// Delivers one batch of perf's events. Returns false if none was waiting.
    fn deliver_batch(&mut self, sink: &mut dyn EventSink) -> bool {
        self.reader.deliver_batch(&mut self.overlay.perf_filter(sink))
    }
}

impl Engine for PerfEngine {
    fn poll(&mut self, sink: &mut dyn EventSink) {
        for pid in sink.take_stop_requests() {
            self.overlay.attach(pid);
        }
        let has_tracees = self.overlay.poll(&self.reader, sink);
        if has_tracees {
            for _ in 0..MAX_BATCHES_BETWEEN_STOPS {
                if !self.deliver_batch(sink) {
                    break;
                }
            }
            sink.caught_up();
        } else if !self.deliver_batch(sink) {
            sink.caught_up();
            std::thread::park_timeout(self.poll_timeout);
            self.deliver_batch(sink);
        }
    }

    fn has_pending_stop(&self) -> bool {
        self.overlay.has_pending_stop()
    }

    fn set_paused(&mut self, is_paused: bool) {
        lock(&self.events).set_paused(is_paused);
        self.overlay.set_paused(is_paused);
    }

    fn attach(&mut self, pid: Pid) -> io::Result<()> {
        let mut events = lock(&self.events);
        events.close_ended();
        events.open_for_process(pid)
    }

    fn follows_new_processes(&self) -> bool {
        self.is_cpu_wide
    }

    fn write_counts(&self, tally: &mut Tally) {
        tally.counts = lock(&self.events).counts();
    }

    fn counted_cpu_ns(&self) -> Option<i64> {
        lock(&self.events).totals().cpu_ns
    }

    fn finish(mut self: Box<Self>, sink: &mut dyn EventSink, tally: &mut Tally) -> EngineTotals {
        lock(&self.events).set_paused(true);
        let diagnostics = self.overlay.finish(&self.reader, sink);
        self.write_counts(tally);
        let own_cpu_ns = self.reader.finish(&mut self.overlay.perf_filter(sink));
        let totals = lock(&self.events).totals();
        EngineTotals {
            counted_cpu_ns: if self.counts_idle_time { None } else { totals.cpu_ns },
            lost: totals.unreported_loss,
            own_cpu_ns,
            has_stopped_on_request: self.overlay.was_used(),
            diagnostics,
        }
    }
}
