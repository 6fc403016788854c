//! The ptrace engine, for where perf events are forbidden.
//!
//! It attaches to a running thread only for the moment of a sample. A lasting tracer would take away setuid rights,
//! keep other tracers out, and let ignored signals break the target's calls. Sleeping threads are never touched.
//!
//! The engine works in ticks. At each it observes the threads through `/proc`, and stops those that are running if a
//! sample is due. This file has the timing of the ticks, and `sampling` has the steps of one sample.

mod blocking_call;
mod cached_file;
mod hazard;
mod processes;
mod refusal;
mod repair;
mod sampling;
mod switches;
mod thread;
mod tracer;
mod weights;

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU64;
use std::path::Path;
use std::time::Duration;

use fathom_agent_trace::splitmix64;
use fathom_core::{Engine, EngineTotals, Error, EventId, EventSink, MonotonicNs, Pid, Result, Task, Tid};
use fathom_schemas::daemon::Recording;
use fathom_schemas::events::{PAGE_FAULTS, plain_name};
use fathom_schemas::manifest::{self, Analysis, Diagnostic, KernelTime, Sampling, Tally, WaitSource};
use fathom_schemas::units::Unit;

use hazard::Hazard;
use processes::Processes;
use thread::FRESH_OBSERVATION_NS;
use tracer::Tracer;

use super::attach::{attach_all, no_such_process};
use super::counters::diagnostics_without_perf;
use super::{ResolvedTarget, StartedEngine, TargetKind, USE_PERF_FIX};
use crate::clock;
use crate::proc::{self, Stat};

/// `poll` returns after this long.
const POLL_NS: i64 = 5_000_000;
/// `poll` returns after this long while a thread has been asked to stop.
const POLL_WITH_PENDING_STOP_NS: i64 = 3 * POLL_NS;
/// There is a tick this often even when no sample is due, to notice new threads and exits.
const MAX_TICK_GAP_NS: i64 = 10_000_000;
/// There is a tick this often while a launched program has not begun.
const BEFORE_EXEC_TICK_GAP_NS: i64 = 250_000;
/// Observing a thread costs a read of `/proc`, so idle ones take turns, this many a millisecond.
const IDLE_THREADS_PER_MS: i64 = 8;
const MIN_IDLE_THREADS_PER_TICK: i64 = 2;
/// From this many threads on, the run says that the turns of idle ones were far apart.
const MANY_THREADS: usize = 100;
/// The timeout with which only a stop that has already happened is handled.
const NO_WAIT: i64 = 0;
/// How long the end of a run waits for the threads that have been asked to stop.
const FINISH_TIMEOUT_NS: i64 = 2_000_000_000;
/// Threads that were not safe to stop are reported once they had one part in this many of the CPU time.
const NOTABLE_SHARE: i64 = 50;
/// The only event that the engine can have beside CPU time.
const PAGE_FAULTS_EVENT: EventId = EventId(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// It is the recording's engine.
    Standalone,
    /// It samples some processes for the perf engine, each until it executes another program.
    Overlay,
}

/// CPU time in which it was not safe to stop a thread.
pub struct SkippedTime {
    pub tid: Tid,
    pub cpu_ns: i64,
}

pub struct PtraceEngine {
    mode: Mode,
    interval_ns: i64,
    records_waits: bool,
    /// Each sample then also has the page faults since the one before.
    counts_faults: bool,
    processes: Processes,
    tracer: Tracer,

    next_sample: MonotonicNs,
    last_tick: MonotonicNs,
    /// The CPU on which the engine last woke, and so preempted whatever ran there.
    tick_cpu: u32,
    /// How many ticks have had a sample due. It seeds the jitter.
    sampling_ticks: u64,
    stale_observations_in_a_row: u32,
    /// The idle threads take their turns in the order of their ids, from this one on.
    next_idle_thread: Tid,
    is_paused: bool,
    was_ever_paused: bool,

    /// The target's CPU time, sampled or not.
    counted_cpu_ns: i64,
    /// The CPU time of a launched program, with that of the children that it waited for.
    launch_cpu_ns: i64,
    /// Only when standalone: the CPU time that each hazard has left without samples.
    skipped_ns_by_hazard: BTreeMap<Hazard, i64>,
    /// Only as an overlay, where perf's samples stand in for this time.
    skipped: Vec<SkippedTime>,
    most_threads: usize,
}

pub fn start(request: &Recording, target: &ResolvedTarget) -> Result<StartedEngine> {
    check_request(request, target)?;
    let mut engine = PtraceEngine::new(Mode::Standalone, request.interval_ns, request.start_paused)
        .map_err(Error::system("start the tracer"))?;
    engine.records_waits = request.analysis.has_waits();
    engine.counts_faults = request.counters.iter().any(|name| plain_name(name) == PAGE_FAULTS)
        || matches!(request.analysis, Analysis::MemoryAccess | Analysis::Uarch);
    engine.processes.note_launch(&request.target);

    let is_before_exec = target.kind == TargetKind::Launch;
    let left_out = attach_all(&target.pids, |pid| engine.add_process(pid, is_before_exec), refusal::explain)?;
    let mut diagnostics = Vec::from_iter(left_out);
    diagnostics.extend(diagnostics_without_perf(request.analysis));
    diagnostics.extend(unavailable_counters_diagnostic(request));

    let mut events = vec![manifest::Event::cpu_time()];
    if engine.counts_faults {
        events.push(manifest::Event::new(PAGE_FAULTS, Unit::Count));
    }
    let sampling = Sampling {
        engine: manifest::Engine::Ptrace,
        reason: "Running threads are stopped for a moment at each sample.".to_owned(),
        interval_ns: request.interval_ns,
        stacks: request.stacks,
        kernel: KernelTime::InCaller,
        events,
        waits: engine.records_waits.then_some(WaitSource::Counters),
        ..Sampling::default()
    };
    Ok(StartedEngine { engine: Box::new(engine), sampling, diagnostics })
}

fn check_request(request: &Recording, target: &ResolvedTarget) -> Result<()> {
    if target.kind == TargetKind::System {
        return Err(Error::refused(
            "the ptrace engine cannot sample the whole system",
            "Use --pid, --process or --cgroup, or the perf engine.",
        ));
    }
    if request.analysis.has_waits() && !Path::new("/proc/self/schedstat").exists() {
        return Err(Error::refused(
            "this kernel keeps no scheduler statistics, which the ptrace engine needs for waits",
            "Use the perf engine, or a kernel built with CONFIG_SCHED_INFO.",
        ));
    }
    Ok(())
}

fn unavailable_counters_diagnostic(request: &Recording) -> Option<Diagnostic> {
    let names = request.counters.iter().map(String::as_str);
    let unavailable: Vec<&str> = names.filter(|name| plain_name(name) != PAGE_FAULTS).collect();
    if unavailable.is_empty() {
        return None;
    }
    let message =
        format!("{} was not sampled: the ptrace engine has only CPU time and page faults.", unavailable.join(", "));
    Some(Diagnostic::warning("counter_unavailable", message, USE_PERF_FIX))
}

impl PtraceEngine {
    /// An engine with no process yet, which samples on behalf of the perf engine.
    pub fn for_overlay(interval_ns: i64, is_paused: bool) -> io::Result<PtraceEngine> {
        PtraceEngine::new(Mode::Overlay, interval_ns, is_paused)
    }

    fn new(mode: Mode, interval_ns: i64, is_paused: bool) -> io::Result<PtraceEngine> {
        // With timer slack, the kernel would wake this thread together with the target's own timers.
        let _ = rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN));
        let follows_exec = mode == Mode::Standalone;
        Ok(PtraceEngine {
            mode,
            interval_ns,
            records_waits: false,
            counts_faults: false,
            processes: Processes::new(follows_exec),
            tracer: Tracer::new()?,
            next_sample: clock::now() + interval_ns,
            last_tick: clock::now(),
            tick_cpu: 0,
            sampling_ticks: 0,
            stale_observations_in_a_row: 0,
            next_idle_thread: Tid(0),
            is_paused,
            was_ever_paused: is_paused,
            counted_cpu_ns: 0,
            launch_cpu_ns: 0,
            skipped_ns_by_hazard: BTreeMap::new(),
            skipped: Vec::new(),
            most_threads: 0,
        })
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.processes.pids()
    }

    /// The time that an overlay has skipped since the last call.
    pub fn drain_skipped(&mut self) -> impl Iterator<Item = SkippedTime> {
        self.skipped.drain(..)
    }

    /// Checks that the process may be traced, and does not touch it yet.
    fn add_process(&mut self, pid: Pid, is_before_exec: bool) -> io::Result<()> {
        let main_stat = Stat::of_main_thread(pid).ok_or_else(no_such_process)?;
        let tids = proc::tids(pid);
        let live_tid = tids.iter().copied().find(|&tid| proc::is_alive(Task { pid, tid }));
        let live_tid = live_tid.ok_or_else(no_such_process)?;
        Tracer::check_rights(live_tid)?;
        if refusal::lasting_tracer(live_tid).is_some() {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        self.processes.add_running(pid, main_stat, is_before_exec);
        for tid in tids {
            self.start_tracking_switches(tid);
        }
        Ok(())
    }

    /// When the next tick is. That may be before a sample is due.
    fn next_tick(&self) -> MonotonicNs {
        let max_gap_ns = if self.processes.awaits_exec() { BEFORE_EXEC_TICK_GAP_NS } else { MAX_TICK_GAP_NS };
        let latest = self.last_tick + max_gap_ns;
        if self.is_paused {
            return latest;
        }
        // Whether a thread may be stopped is judged against a recent observation, so a long gap gets an extra tick.
        let needs_extra_tick = self.next_sample - self.last_tick > FRESH_OBSERVATION_NS * 2 / 3;
        let lead_ns = if needs_extra_tick { FRESH_OBSERVATION_NS / 3 } else { 0 };
        latest.min(self.next_sample - lead_ns)
    }

    /// Observes the threads, and samples the running ones if that is due.
    fn tick(&mut self, now: MonotonicNs, sink: &mut dyn EventSink) {
        let is_sample_due = !self.is_paused && now >= self.next_sample;
        self.tick_cpu = rustix::thread::sched_getcpu() as u32;
        self.processes.discover_by_new_ids(sink);
        self.most_threads = self.most_threads.max(self.processes.threads.len());
        for tid in self.choose_threads(now) {
            self.visit_thread(tid, is_sample_due, sink);
            if self.tracer.has_tracees() {
                self.handle_next_stop(NO_WAIT, sink);
            }
        }
        self.last_tick = now;
        if is_sample_due {
            self.schedule_next_sample();
        }
    }

    /// The threads that this tick visits: every active one, and then the idle ones whose turn it is.
    fn choose_threads(&mut self, now: MonotonicNs) -> Vec<Tid> {
        let threads = &self.processes.threads;
        let elapsed_ns = (now - self.last_tick).min(MAX_TICK_GAP_NS);
        let idle_quota = (IDLE_THREADS_PER_MS * elapsed_ns / 1_000_000).max(MIN_IDLE_THREADS_PER_TICK) as usize;
        let in_turn = threads.range(self.next_idle_thread..).chain(threads.range(..self.next_idle_thread));
        let idle: Vec<Tid> =
            in_turn.filter(|(_, thread)| thread.is_idle()).map(|(tid, _)| *tid).take(idle_quota).collect();
        self.next_idle_thread = idle.last().map_or(Tid(0), |last| Tid(last.0 + 1));

        let active = threads.iter().filter(|(_, thread)| !thread.is_idle()).map(|(tid, _)| *tid);
        active.chain(idle).collect()
    }

    fn schedule_next_sample(&mut self) {
        // Uneven gaps keep samples from falling in step with the target, or with the kernel's timer.
        self.sampling_ticks += 1;
        let jitter_ns = (splitmix64(self.sampling_ticks) % (self.interval_ns as u64 / 2)) as i64;
        let gap_ns = self.interval_ns * 3 / 4 + jitter_ns;
        // A tick that overran must leave the target some time.
        self.next_sample = (self.next_sample + gap_ns).max(clock::now() + self.interval_ns / 2);
    }

    /// Counts the CPU time since each thread's last sample, which no sample will stand for.
    fn count_unsampled_time(&mut self) {
        let unsampled_ns = self.processes.take_unsampled_ns();
        if !self.is_paused {
            self.counted_cpu_ns += unsampled_ns;
        }
    }

    fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        if let Some((hazard, &cpu_ns)) = self.skipped_ns_by_hazard.iter().max_by_key(|(_, cpu_ns)| **cpu_ns)
            && cpu_ns * NOTABLE_SHARE > self.counted_cpu_ns
        {
            diagnostics.push(hazard.diagnostic(cpu_ns));
        }
        if self.most_threads >= MANY_THREADS {
            let every_ms = self.most_threads as i64 / IDLE_THREADS_PER_MS;
            let message = format!(
                "With {} threads, idle ones were looked at only every {every_ms} ms, so a shorter burst of work may be \
                 charged to a later stack.",
                self.most_threads
            );
            let fix = "Use the perf engine, with --no-stops for an interpreter; `fathom doctor` says what that needs.";
            diagnostics.push(Diagnostic::info("many_threads", message, fix));
        }
        diagnostics
    }
}

impl Engine for PtraceEngine {
    fn poll(&mut self, sink: &mut dyn EventSink) {
        let began = clock::now();
        let mut is_slow_work_due = false;
        loop {
            let now = clock::now();
            let has_pending_stop = self.tracer.has_tracees();
            // Slow work follows each tick, but only once no stopped thread can be waiting for the engine.
            if is_slow_work_due && !has_pending_stop {
                is_slow_work_due = false;
                self.processes.discover_by_listing_if_due(sink);
                sink.caught_up();
                continue;
            }
            let limit_ns = if has_pending_stop { POLL_WITH_PENDING_STOP_NS } else { POLL_NS };
            if now - began >= limit_ns {
                sink.caught_up();
                return;
            }
            let wait_ns = (self.next_tick() - now).min(POLL_NS);
            if wait_ns <= 0 {
                self.tick(now, sink);
                is_slow_work_due = true;
            } else if has_pending_stop {
                self.handle_next_stop(wait_ns, sink);
            } else {
                std::thread::park_timeout(Duration::from_nanos(wait_ns as u64));
            }
        }
    }

    fn has_pending_stop(&self) -> bool {
        self.tracer.has_tracees()
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.count_unsampled_time();
        self.is_paused = is_paused;
        self.was_ever_paused |= is_paused;
        for thread in self.processes.threads.values_mut() {
            thread.switches = None;
        }
        for tid in self.processes.tids() {
            self.start_tracking_switches(tid);
        }
    }

    fn attach(&mut self, pid: Pid) -> io::Result<()> {
        let is_before_exec = false;
        self.add_process(pid, is_before_exec)
    }

    fn attach_before_exec(&mut self, pid: Pid) -> io::Result<()> {
        let is_before_exec = true;
        self.add_process(pid, is_before_exec)
    }

    fn follows_new_processes(&self) -> bool {
        false
    }

    fn launch_ended(&mut self, cpu_ns: i64) {
        self.launch_cpu_ns = cpu_ns;
    }

    fn finish(mut self: Box<Self>, sink: &mut dyn EventSink, _tally: &mut Tally) -> EngineTotals {
        let deadline = clock::now() + FINISH_TIMEOUT_NS;
        while self.tracer.has_tracees() && clock::now() < deadline {
            self.handle_next_stop(POLL_NS, sink);
        }
        for tid in self.processes.tids() {
            let is_sample_due = false;
            self.visit_thread(tid, is_sample_due, sink);
        }
        self.count_unsampled_time();
        // A launch's own total also has the children that lived only between two ticks, but it includes any pause.
        let launch_cpu_ns = if self.was_ever_paused { 0 } else { self.launch_cpu_ns };
        EngineTotals {
            counted_cpu_ns: Some(self.counted_cpu_ns.max(launch_cpu_ns)),
            diagnostics: self.diagnostics(),
            ..EngineTotals::default()
        }
    }
}
