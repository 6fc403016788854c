//! One thread of the target. Successive observations of its `stat` and `schedstat` tell whether it is really running,
//! and so whether it may be stopped for a sample.

use fathom_core::{Event, EventSink, MonotonicNs, Task};

use super::blocking_call::BlockingCall;
use super::cached_file::CachedFile;
use super::switches::SwitchTracker;
use super::weights::Weights;
use crate::clock;
use crate::proc::{Schedstat, Stat};

/// An observation that is older than this says too little about how long a thread's current wait has lasted.
pub const FRESH_OBSERVATION_NS: i64 = 3_000_000;
/// A sleep is long once this many observations in a row have found the thread in it.
const LONG_SLEEP_OBSERVATIONS: u32 = 2;
/// After this many, the thread counts as idle.
const IDLE_OBSERVATIONS: u32 = 50;
/// A thread may spend one part in this many of its time stopped for samples.
const STOPPED_SHARE: i64 = 5;
/// After a spurious wake-up, a thread is asleep again within this much CPU time.
const SPURIOUS_WAKE_NS: i64 = 12_000;
/// How often the blocking call of a thread with many short sleeps is read.
const BLOCKING_CALL_READ_PERIOD_NS: i64 = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Also a thread that has been woken, and is still waiting for a CPU.
    Asleep,
    /// Runnable, but perhaps only for a moment inside a wait with a timeout.
    Uncertain,
    Running,
}

#[derive(Clone, Copy, Debug)]
struct Observation {
    time: MonotonicNs,
    /// None where the kernel keeps no scheduler statistics.
    schedstat: Option<Schedstat>,
    activity: Activity,
}

/// What was known of a thread when it was asked to stop.
#[derive(Clone, Debug)]
pub struct StopRequest {
    pub observed_at: MonotonicNs,
    pub stat: Stat,
    /// Where the code that finishes an interrupted system call may be put, in the thread's process.
    pub trampoline: u64,
}

#[derive(Debug)]
pub struct Thread {
    pub task: Task,
    /// Only while waits are recorded.
    pub switches: Option<SwitchTracker>,
    pub weights: Weights,
    pub stop_request: Option<StopRequest>,
    pub has_exited: bool,
    /// Whether it has been seen asleep in a call that a stray wake-up would break.
    pub has_breakable_calls: bool,
    pub had_failed_repair: bool,
    pub last_fork: Option<MonotonicNs>,
    stat_file: CachedFile,
    schedstat_file: CachedFile,
    /// The name that was last reported.
    name: Option<String>,
    last: Observation,
    /// How many observations in a row have found it in the same sleep.
    observations_asleep: u32,
    has_run: bool,
    /// The call in which it was last seen asleep.
    blocking_call: BlockingCall,
    blocking_call_read_at: MonotonicNs,
    last_stop_ns: i64,
    backs_off_until: MonotonicNs,
}

impl Thread {
    /// A thread that has started during the run, so that all of its CPU time belongs to that.
    pub fn just_started(task: Task) -> Thread {
        Thread {
            task,
            switches: None,
            weights: Weights::from_thread_start(),
            stop_request: None,
            has_exited: false,
            has_breakable_calls: false,
            had_failed_repair: false,
            last_fork: None,
            stat_file: CachedFile::of_task(task, "stat"),
            schedstat_file: CachedFile::of_task(task, "schedstat"),
            name: None,
            last: Observation {
                time: clock::now(),
                schedstat: Some(Schedstat::default()),
                activity: Activity::Running,
            },
            observations_asleep: 0,
            has_run: true,
            blocking_call: BlockingCall::default(),
            blocking_call_read_at: MonotonicNs::default(),
            last_stop_ns: 0,
            backs_off_until: MonotonicNs::default(),
        }
    }

    /// A thread of which only the CPU time from now on belongs to the run.
    pub fn already_running(task: Task) -> Thread {
        let mut thread = Thread::just_started(task);
        thread.last.schedstat = thread.read_schedstat();
        thread.last.activity = Activity::Uncertain;
        // Until it is seen asleep, it may be in any call.
        thread.blocking_call.may_have_timeout = true;
        thread.weights = Weights::from_now(thread.cpu_ns());
        thread
    }

    pub fn is_idle(&self) -> bool {
        self.observations_asleep >= IDLE_OBSERVATIONS
    }

    /// Its CPU time at the last observation.
    pub fn cpu_ns(&self) -> i64 {
        self.last.schedstat.map_or(0, |schedstat| schedstat.cpu_ns)
    }

    /// Whether it has run since the last call.
    pub fn take_has_run(&mut self) -> bool {
        std::mem::take(&mut self.has_run)
    }

    pub fn read_stat(&mut self) -> Option<Stat> {
        Stat::parse(&self.stat_file.read(&mut [0; 1024])?)
    }

    pub fn read_schedstat(&mut self) -> Option<Schedstat> {
        self.schedstat_file.read_schedstat()
    }

    /// Whether nothing has happened to a sleeping thread since the last observation. That saves reading its `stat`,
    /// which is slower.
    pub fn is_still_asleep(&self, schedstat: Option<Schedstat>) -> bool {
        self.observations_asleep >= LONG_SLEEP_OBSERVATIONS
            && self.switches.is_none()
            && !self.has_exited
            && schedstat.is_some()
            && schedstat == self.last.schedstat
    }

    pub fn observe_still_asleep(&mut self, now: MonotonicNs) {
        self.observations_asleep = self.observations_asleep.saturating_add(1);
        self.last.time = now;
    }

    /// Takes in an observation, and reports any switches or new name. `schedstat` was read just before `stat`.
    pub fn observe(
        &mut self,
        schedstat: Option<Schedstat>,
        stat: &Stat,
        now: MonotonicNs,
        sink: &mut dyn EventSink,
    ) -> Activity {
        let activity = if stat.state == 'R' { self.activity_of_runnable(schedstat, now) } else { Activity::Asleep };
        let has_run = schedstat.is_none() || schedstat != self.last.schedstat;
        self.has_run |= has_run;
        // One more timeslice may be the engine's doing, as it preempts a thread when it wakes.
        if let (Some(current), Some(previous)) = (schedstat, self.last.schedstat)
            && current.timeslices > previous.timeslices + 1
        {
            self.weights.note_switches();
        }
        self.last = Observation { time: now, schedstat, activity };
        self.observations_asleep = match activity {
            Activity::Asleep if has_run && schedstat.is_some() => 1,
            Activity::Asleep => self.observations_asleep.saturating_add(1),
            Activity::Uncertain | Activity::Running => 0,
        };
        self.weights.observe(stat);

        if stat.state == 'S' {
            self.read_blocking_call_if_due(has_run, now);
        }
        if let Some(switches) = &mut self.switches
            && matches!(stat.state, 'S' | 'D' | 'T' | 'I')
        {
            switches.report_until_sleep(sink);
        }
        if self.name.as_ref() != Some(&stat.name) {
            self.name = Some(stat.name.clone());
            sink.handle(now, Event::Rename { task: self.task, name: stat.name.clone() });
        }
        activity
    }

    /// Reads the call that the thread is asleep in: once in each long sleep, and now and then in short ones.
    fn read_blocking_call_if_due(&mut self, has_run: bool, now: MonotonicNs) {
        let has_become_long = self.observations_asleep == LONG_SLEEP_OBSERVATIONS;
        let is_outdated = has_run && now - self.blocking_call_read_at > BLOCKING_CALL_READ_PERIOD_NS;
        if !has_become_long && !is_outdated {
            return;
        }
        if let Some(call) = BlockingCall::of(self.task) {
            self.blocking_call = call;
        }
        self.blocking_call_read_at = now;
        self.has_breakable_calls |= self.blocking_call.is_breakable;
    }

    /// Whether a thread in the state `R` is really running. The kernel updates its CPU time only when it leaves the
    /// CPU, and at the timer's interrupt.
    fn activity_of_runnable(&mut self, schedstat: Option<Schedstat>, now: MonotonicNs) -> Activity {
        let (Some(previous), Some(current)) = (self.last.schedstat, schedstat) else { return Activity::Running };
        let used_ns = current.cpu_ns - previous.cpu_ns;
        let new_timeslices = current.timeslices - previous.timeslices;
        if new_timeslices == 0 && used_ns == 0 && self.last.activity == Activity::Asleep {
            return Activity::Asleep;
        }
        if !self.blocking_call.may_have_timeout {
            return Activity::Running;
        }
        let is_running = if new_timeslices == 0 {
            used_ns >= SPURIOUS_WAKE_NS || self.last.activity == Activity::Running
        } else if used_ns == 0 {
            // It is on a CPU, and has been since it woke. Spin to see whether it stays there.
            let deadline = clock::now() + SPURIOUS_WAKE_NS;
            while clock::now() < deadline {}
            self.read_schedstat() == schedstat
        } else {
            // If it has done real work since a recent observation, any wait that it is in now is younger than that.
            let is_fresh = now - self.last.time <= FRESH_OBSERVATION_NS;
            is_fresh && used_ns >= SPURIOUS_WAKE_NS * (new_timeslices - 1).max(1)
        };
        if is_running { Activity::Running } else { Activity::Uncertain }
    }

    /// Takes in the counters at a stop. Returns whether the thread was on a CPU when it was asked to stop.
    pub fn observe_stopped(&mut self, schedstat: Option<Schedstat>) -> bool {
        let timeslices = |schedstat: Option<Schedstat>| schedstat.map(|schedstat| schedstat.timeslices);
        let was_on_cpu = timeslices(schedstat) == timeslices(self.last.schedstat);
        self.last.schedstat = schedstat;
        // Resuming takes a timeslice, which says nothing about the thread's own waits.
        if let Some(schedstat) = &mut self.last.schedstat {
            schedstat.timeslices += 1;
        }
        was_on_cpu
    }

    /// Notes how long the stop has lasted, as the engine is about to let the thread go.
    pub fn note_release(&mut self, stopped_at: MonotonicNs, now: MonotonicNs) {
        // The samples of a thread whose stack takes long to read are spaced out. One slow stop alone does not count.
        let stop_ns = now - stopped_at;
        self.backs_off_until = stopped_at + STOPPED_SHARE * stop_ns.min(self.last_stop_ns);
        self.last_stop_ns = stop_ns;

        self.weights.note_release(now);
        if let Some(switches) = &mut self.switches {
            switches.note_release();
        }
    }

    /// Whether it is too soon after slow stops for another.
    pub fn is_backing_off(&self, now: MonotonicNs) -> bool {
        now < self.backs_off_until
    }

    /// Whether its id still names this thread, as far as the counters show. Another can take it over in an exec.
    pub fn is_same_task(&mut self) -> bool {
        !self.has_exited && self.read_schedstat().is_none_or(|current| current.cpu_ns >= self.cpu_ns())
    }

    /// Forgets the calls that it has blocked in, which after an exec say nothing about its new program.
    pub fn forget_blocking_calls(&mut self) {
        self.blocking_call = BlockingCall::default();
        self.has_breakable_calls = false;
    }

    /// Marks it as exited, and returns its CPU time that no sample stands for.
    pub fn note_exit(&mut self, sink: &mut dyn EventSink) -> i64 {
        self.has_exited = true;
        if let Some(mut switches) = self.switches.take() {
            switches.report_until_stop(sink);
        }
        self.take_unsampled_ns()
    }

    /// The CPU time since its last sample. No later sample will stand for that.
    pub fn take_unsampled_ns(&mut self) -> i64 {
        let cpu_ns = self.read_schedstat().map_or(self.cpu_ns(), |schedstat| schedstat.cpu_ns);
        let kept_ns = 0;
        self.weights.write_off(cpu_ns, kept_ns)
    }
}
