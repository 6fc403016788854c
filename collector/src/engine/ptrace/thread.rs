//! One thread of the target: what `/proc` says that it is doing, and whether it is at work.

use super::account::Account;
use super::gauge::{Gauge, Schedstat};
use super::hazards::Wait;
use super::weights::Weights;
use crate::engine::{Event, Sink, Task};
use crate::procfs::Stat;
use crate::sys;

/// After this many looks without finding it running, a thread counts as idle.
const IDLE_AFTER_LOOKS: u32 = 50;
/// A thread may spend one part in this many standing still for its samples.
const STOPPED_SHARE: i64 = 5;
/// A thread that is woken for nothing is asleep again within this much CPU time.
const SPURIOUS_WAKE_NS: i64 = 12_000;
/// A look that is older than this says too little about how long a thread's current wait has lasted.
pub const FRESH_LOOK_NS: i64 = 3_000_000;
/// How often the call is read in which a thread with many short sleeps waits.
const READ_WAIT_EVERY_NS: i64 = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Asleep, or woken and still waiting for a CPU.
    Resting,
    /// Runnable, but perhaps only for a moment inside a wait with a timeout.
    Stirring,
    Working,
}

/// The last look at a thread.
#[derive(Clone, Copy, Debug)]
struct Look {
    time_ns: i64,
    /// None where the kernel keeps no scheduler statistics.
    counters: Option<Schedstat>,
    activity: Activity,
}

/// A stop that has been asked for.
#[derive(Clone, Debug)]
pub struct Request {
    pub time_ns: i64,
    pub stat: Stat,
    pub trampoline: u64,
}

#[derive(Debug)]
pub struct Thread {
    pub task: Task,
    /// Only while waits are recorded.
    pub account: Option<Account>,
    pub weights: Weights,
    pub request: Option<Request>,
    pub has_exited: bool,
    pub has_breakable_waits: bool,
    pub had_failed_repair: bool,
    pub forked_ns: Option<i64>,
    stat: Gauge,
    schedstat: Gauge,
    name: Option<String>,
    last: Look,
    looks_resting: u32,
    has_run: bool,
    /// The call in which it was last seen asleep, and when that was read.
    wait: Wait,
    wait_read_ns: i64,
    last_stop_ns: i64,
    rests_until_ns: i64,
}

impl Thread {
    /// All of its CPU time belongs to the run.
    pub fn newborn(task: Task) -> Thread {
        Thread {
            task,
            account: None,
            weights: Weights::from_birth(),
            request: None,
            has_exited: false,
            has_breakable_waits: false,
            had_failed_repair: false,
            forked_ns: None,
            stat: Gauge::new(task, "stat"),
            schedstat: Gauge::new(task, "schedstat"),
            name: None,
            last: Look { time_ns: sys::now_ns(), counters: Some(Schedstat::default()), activity: Activity::Working },
            looks_resting: 0,
            has_run: true,
            wait: Wait::default(),
            wait_read_ns: 0,
            last_stop_ns: 0,
            rests_until_ns: 0,
        }
    }

    /// Only its CPU time from now on belongs to the run.
    pub fn running(task: Task) -> Thread {
        let mut thread = Thread::newborn(task);
        thread.last.counters = thread.read_counters();
        thread.last.activity = Activity::Stirring;
        // Until it is seen asleep, it may be in any call.
        thread.wait.is_timed = true;
        thread.weights = Weights::from_now(thread.cpu_ns());
        thread
    }

    pub fn is_idle(&self) -> bool {
        self.looks_resting >= IDLE_AFTER_LOOKS
    }

    pub fn cpu_ns(&self) -> i64 {
        self.last.counters.map_or(0, |counters| counters.cpu_ns)
    }

    /// Whether it has run since the last call.
    pub fn take_has_run(&mut self) -> bool {
        std::mem::take(&mut self.has_run)
    }

    pub fn read_stat(&mut self) -> Option<Stat> {
        Stat::parse(&self.stat.read(&mut [0; 1024])?)
    }

    pub fn read_counters(&mut self) -> Option<Schedstat> {
        Schedstat::read(&mut self.schedstat)
    }

    /// Whether nothing has happened to a sleeper since the last look. That saves reading its `stat`, which is slower.
    pub fn sleeps_on(&mut self, counters: Option<Schedstat>, now_ns: i64) -> bool {
        let sleeps_on =
            self.looks_resting >= 2 && self.account.is_none() && counters.is_some() && counters == self.last.counters;
        if sleeps_on && !self.has_exited {
            self.looks_resting = self.looks_resting.saturating_add(1);
            self.last.time_ns = now_ns;
        }
        sleeps_on && !self.has_exited
    }

    /// Takes in a look. `counters` were read just before `stat`.
    pub fn look(&mut self, counters: Option<Schedstat>, stat: &Stat, now_ns: i64, sink: &mut dyn Sink) -> Activity {
        let activity = if stat.state == 'R' { self.activity_of_runnable(counters, now_ns) } else { Activity::Resting };
        let has_run = counters.is_none() || counters != self.last.counters;
        self.has_run |= has_run;
        if counters.zip(self.last.counters).is_some_and(|(now, before)| now.timeslices > before.timeslices + 1) {
            self.weights.note_switches();
        }
        self.last = Look { time_ns: now_ns, counters, activity };
        self.looks_resting = match activity {
            Activity::Resting if has_run && counters.is_some() => 1,
            Activity::Resting => self.looks_resting.saturating_add(1),
            _ => 0,
        };
        self.weights.observe(stat);

        let is_long_sleep = self.looks_resting == 2;
        if stat.state == 'S' && (is_long_sleep || (has_run && now_ns - self.wait_read_ns > READ_WAIT_EVERY_NS)) {
            self.wait = Wait::of(self.task).unwrap_or(self.wait);
            self.wait_read_ns = now_ns;
            self.has_breakable_waits |= self.wait.is_breakable;
        }
        if let Some(account) = &mut self.account
            && matches!(stat.state, 'S' | 'D' | 'T' | 'I')
        {
            account.settle(true, sink);
        }
        if self.name.as_ref() != Some(&stat.name) {
            self.name = Some(stat.name.clone());
            sink.handle(now_ns, Event::Rename { task: self.task, name: stat.name.clone() });
        }
        activity
    }

    /// A running thread's CPU time is brought up to date only when it leaves the CPU, and at the kernel's tick.
    fn activity_of_runnable(&mut self, counters: Option<Schedstat>, now_ns: i64) -> Activity {
        let (Some(before), Some(now)) = (self.last.counters, counters) else { return Activity::Working };
        let used_ns = now.cpu_ns - before.cpu_ns;
        let timeslices = now.timeslices - before.timeslices;
        if timeslices == 0 && used_ns == 0 && self.last.activity == Activity::Resting {
            return Activity::Resting;
        }
        if !self.wait.is_timed {
            return Activity::Working;
        }
        let is_working = if timeslices == 0 {
            used_ns >= SPURIOUS_WAKE_NS || self.last.activity == Activity::Working
        } else if used_ns == 0 {
            // It is on a CPU, and has been since it woke. See whether it stays there.
            let until_ns = sys::now_ns() + SPURIOUS_WAKE_NS;
            while sys::now_ns() < until_ns {}
            self.read_counters() == counters
        } else {
            // It has done real work since the last look, so any wait that it is in now is younger than that.
            now_ns - self.last.time_ns <= FRESH_LOOK_NS && used_ns >= SPURIOUS_WAKE_NS * (timeslices - 1).max(1)
        };
        if is_working { Activity::Working } else { Activity::Stirring }
    }

    /// Takes in the counters at a stop. Returns whether the thread was on a CPU when the stop was asked for.
    pub fn stopped(&mut self, counters: Option<Schedstat>) -> bool {
        let timeslices = |counters: Option<Schedstat>| counters.map(|counters| counters.timeslices);
        let was_on_cpu = timeslices(counters) == timeslices(self.last.counters);
        self.last.counters = counters;
        // Going on takes a timeslice, which says nothing about its own waits.
        if let Some(counters) = &mut self.last.counters {
            counters.timeslices += 1;
        }
        was_on_cpu
    }

    /// False if another thread has taken over its id by an exec, as far as the counters show.
    pub fn is_same_task(&mut self) -> bool {
        !self.has_exited && self.read_counters().is_none_or(|now| now.cpu_ns >= self.cpu_ns())
    }

    /// What it waited in says nothing about its new program.
    pub fn forget_waits(&mut self) {
        self.wait = Wait::default();
        self.has_breakable_waits = false;
    }

    /// Returns the CPU time that no sample stands for.
    pub fn exit(&mut self, sink: &mut dyn Sink) -> i64 {
        self.has_exited = true;
        if let Some(mut account) = self.account.take() {
            account.settle(false, sink);
        }
        self.take_unsampled_ns()
    }

    pub fn take_unsampled_ns(&mut self) -> i64 {
        let cpu_ns = self.read_counters().map_or(self.cpu_ns(), |counters| counters.cpu_ns);
        self.weights.write_off(cpu_ns, 0)
    }

    pub fn is_spared(&self, now_ns: i64) -> bool {
        now_ns < self.rests_until_ns
    }

    /// Spaces out the samples of a thread whose stack takes long to read. One slow stop alone does not count.
    pub fn spare_after(&mut self, stopped_ns: i64, resumed_ns: i64) {
        let stop_ns = resumed_ns - stopped_ns;
        self.rests_until_ns = stopped_ns + STOPPED_SHARE * stop_ns.min(self.last_stop_ns);
        self.last_stop_ns = stop_ns;
    }
}
