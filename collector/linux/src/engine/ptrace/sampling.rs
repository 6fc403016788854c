//! The steps of one sample: observe a thread, stop it if it is running and that is safe, repair its system call, read
//! it, and let it go. The order of these steps is what keeps the target from harm.
//!
//! A *repair* undoes what the stop did to a system call, and its *trampoline* is code that it puts into the target.

use fathom_core::{Event, EventId, EventSink, MonotonicNs, Sample, SampleData, Task, Tid, UserStack};

use super::hazard::Hazard;
use super::switches::SwitchTracker;
use super::thread::{Activity, StopRequest};
use super::{Mode, NO_WAIT, PAGE_FAULTS_EVENT, PtraceEngine, SkippedTime, repair};
use crate::arch::StoppedRegisters;
use crate::clock;
use crate::engine::attach::is_no_such_process;
use crate::sys::ptrace::{WaitEvent, WaitStatus};

/// How long the engine spins for a thread on another CPU to stop. Sleeping meanwhile would lengthen its stop by the
/// engine's wake-up.
const SPIN_NS: i64 = 60_000;
/// A stop within this long of its observation needs no check for an exec, which takes longer.
const PROMPT_STOP_NS: i64 = 100_000;
/// An observation that is older than this leads to no stop, as the thread may have fallen asleep since.
const STALE_OBSERVATION_NS: i64 = 200_000;
/// On a machine where every observation is that slow, one in this many still leads to a stop.
const STALE_OBSERVATIONS_PER_STOP: u32 = 8;
/// Of the time in which a thread was skipped, its next sample stands for at most this many intervals.
const CARRIED_INTERVALS: i64 = 4;

impl PtraceEngine {
    /// Reports what has happened to the thread. If a sample is due and the thread is running, asks it to stop.
    pub(super) fn visit_thread(&mut self, tid: Tid, is_sample_due: bool, sink: &mut dyn EventSink) {
        if self.tracer.is_attached(tid) {
            return;
        }
        let Some(thread) = self.processes.threads.get_mut(&tid) else { return };
        let task = thread.task;
        let now = clock::now();
        let schedstat = thread.read_schedstat();
        if thread.is_still_asleep(schedstat) {
            thread.observe_still_asleep(now);
            if is_sample_due {
                thread.weights.note_sample_due(now);
            }
            return;
        }

        let stat = thread.read_stat();
        let is_unchanged = self.processes.detect_exec_or_exit(task, stat.as_ref(), sink);
        let is_in_target_program = is_unchanged && !self.processes.is_before_exec(task.pid);
        self.start_tracking_switches(tid);
        if !is_in_target_program {
            return;
        }
        let Some(stat) = stat else { return };
        let Some(thread) = self.processes.threads.get_mut(&tid) else { return };
        let had_breakable_calls = thread.has_breakable_calls;
        let activity = thread.observe(schedstat, &stat, now, sink);
        let wants_sample = is_sample_due && activity != Activity::Asleep && !thread.is_backing_off(now);
        if is_sample_due && activity == Activity::Asleep {
            thread.weights.note_sample_due(now);
        }
        if thread.has_breakable_calls && !had_breakable_calls {
            self.processes.count_breakable_thread(task.pid);
        }
        if !wants_sample {
            return;
        }

        let verdict = match activity {
            Activity::Running => self.processes.check_safe_to_stop(task, &stat),
            _ => Err(Hazard::MayBeInTimedWait),
        };
        match verdict {
            Ok(trampoline) => self.request_stop(task, StopRequest { observed_at: now, stat, trampoline }, sink),
            Err(hazard) => self.skip_sample(tid, hazard),
        }
    }

    /// Starts tracking a thread's context switches, if waits are being recorded and it has no tracker yet.
    pub(super) fn start_tracking_switches(&mut self, tid: Tid) {
        if !self.records_waits || self.is_paused {
            return;
        }
        let Some(thread) = self.processes.threads.get(&tid) else { return };
        if thread.switches.is_some() || thread.has_exited || self.processes.is_before_exec(thread.task.pid) {
            return;
        }
        if let Some(thread) = self.processes.threads.get_mut(&tid) {
            thread.switches = SwitchTracker::start(thread.task);
        }
    }

    fn skip_sample(&mut self, tid: Tid, hazard: Hazard) {
        let Some(thread) = self.processes.threads.get_mut(&tid) else { return };
        let cpu_ns = thread.weights.write_off(thread.cpu_ns(), CARRIED_INTERVALS * self.interval_ns);
        self.counted_cpu_ns += cpu_ns;
        match self.mode {
            Mode::Overlay => self.skipped.push(SkippedTime { tid, cpu_ns }),
            Mode::Standalone => *self.skipped_ns_by_hazard.entry(hazard).or_default() += cpu_ns,
        }
    }

    fn request_stop(&mut self, task: Task, request: StopRequest, sink: &mut dyn EventSink) {
        let is_on_engines_cpu = request.stat.cpu == rustix::thread::sched_getcpu() as u32;
        if !self.accept_observation(request.observed_at) {
            return;
        }
        match self.tracer.request_stop(task) {
            Ok(()) => {}
            Err(cause) if is_no_such_process(&cause) => return,
            Err(_) => {
                self.skip_sample(task.tid, Hazard::Refused);
                return;
            }
        }
        let Some(thread) = self.processes.threads.get_mut(&task.tid) else { return };
        thread.weights.note_sample_due(request.observed_at);
        thread.stop_request = Some(request);

        // One thread at a time, so that none stays stopped while others are read. One on the engine's own CPU cannot
        // stop until the engine sleeps.
        let deadline = clock::now() + SPIN_NS;
        while !is_on_engines_cpu && self.tracer.is_attached(task.tid) && clock::now() < deadline {
            self.handle_next_stop(NO_WAIT, sink);
        }
    }

    /// Whether an observation is recent enough to stop its thread on.
    fn accept_observation(&mut self, observed_at: MonotonicNs) -> bool {
        if clock::now() - observed_at > STALE_OBSERVATION_NS {
            self.stale_observations_in_a_row += 1;
            if self.stale_observations_in_a_row < STALE_OBSERVATIONS_PER_STOP {
                return false;
            }
        }
        self.stale_observations_in_a_row = 0;
        true
    }

    /// Samples and releases the next thread that stops within `timeout_ns`, if one does.
    pub(super) fn handle_next_stop(&mut self, timeout_ns: i64, sink: &mut dyn EventSink) {
        let Some(stop) = self.tracer.next_stop(timeout_ns) else { return };
        let tid = stop.tid;
        let stopped_at = clock::now();
        let request = self.processes.threads.get_mut(&tid).and_then(|thread| thread.stop_request.take());
        // Job control interrupts system calls without a tracer too, so that needs no repair.
        if stop.status != WaitStatus::GroupStop
            && let Ok(registers) = StoppedRegisters::read(tid)
        {
            // The repair comes first: from then on the target is sound even if Fathom is killed.
            self.repair_call(stop, registers, request.as_ref());
            if self.mode == Mode::Overlay {
                sink.handle(stopped_at, Event::StoppedByEngine(tid));
            }
            if let Some(request) = request {
                self.take_sample(tid, &request, &registers, sink);
            }
        }
        if let Some(thread) = self.processes.threads.get_mut(&tid) {
            thread.note_release(stopped_at, clock::now());
        }
        self.tracer.release(stop);
    }

    fn repair_call(&mut self, stop: WaitEvent, registers: StoppedRegisters, request: Option<&StopRequest>) {
        let tid = stop.tid;
        // There is no request under this id if the thread has taken its process's id in an exec.
        let trampoline = match request {
            Some(request) => request.trampoline,
            None => repair::trampoline_address(tid).unwrap_or(0),
        };
        if repair::repair(tid, registers, stop.status.signal(), trampoline).is_err()
            && let Some(thread) = self.processes.threads.get_mut(&tid)
        {
            thread.had_failed_repair = true;
        }
    }

    /// Weighs and delivers the sample of a stopped thread, which stays stopped while the sink handles it.
    fn take_sample(&mut self, tid: Tid, request: &StopRequest, registers: &StoppedRegisters, sink: &mut dyn EventSink) {
        let Some(thread) = self.processes.threads.get_mut(&tid) else { return };
        let task = thread.task;
        if let Some(switches) = &mut thread.switches {
            switches.report_until_stop(sink);
        }
        let schedstat = thread.read_schedstat();
        let was_on_cpu = thread.observe_stopped(schedstat);
        if clock::now() - request.observed_at > PROMPT_STOP_NS {
            let stat = thread.read_stat();
            let is_unchanged = self.processes.detect_exec_or_exit(task, stat.as_ref(), sink);
            if !is_unchanged {
                return;
            }
        }

        let Some(thread) = self.processes.threads.get_mut(&tid) else { return };
        let weights = &mut thread.weights;
        let is_in_call = registers.returning_call().is_some();
        // A thread that was waiting for a CPU in a call had most likely just woken, so its time went elsewhere.
        // One that works in a call between many short sleeps looks the same, and its system time tells them apart.
        let was_preempted_by_engine = request.stat.cpu == self.tick_cpu;
        let has_just_woken = is_in_call && !was_on_cpu && !was_preempted_by_engine && weights.owed_to_calls_ns() <= 0;
        if self.is_paused || has_just_woken {
            return;
        }
        let cpu_ns = schedstat.map(|schedstat| schedstat.cpu_ns);
        let Some(weight) = weights.weigh(cpu_ns, is_in_call, self.interval_ns) else { return };
        self.counted_cpu_ns += weight;

        let faults = weights.take_faults();
        let data = if self.counts_faults && faults > 0 {
            SampleData::OtherEvents(vec![(PAGE_FAULTS_EVENT, faults)])
        } else {
            SampleData::None
        };
        let stack = if registers.is_64_bit() {
            UserStack::Stopped { reports_mappings: self.mode == Mode::Overlay }
        } else {
            UserStack::Unsupported { is_stopped: true }
        };
        let sample = Sample {
            task,
            cpu: request.stat.cpu,
            event: EventId::CPU_TIME,
            weight,
            kernel_chain: Vec::new(),
            registers: Some(registers.general()),
            stack,
            data,
        };
        sink.handle(clock::now(), Event::Sample(Box::new(sample)));
    }
}
