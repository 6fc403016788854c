//! One traced thread: when to stop it, and what a stop weighs.

use super::account::Account;
use super::gauge::Gauge;
use super::system_time::SystemTime;
use crate::engine::{Event, Sink, Task};
use crate::procfs::Stat;
use crate::sys::ptrace;

/// After this many looks without finding it running, a thread counts as idle.
const IDLE_AFTER_LOOKS: u32 = 50;
/// A thread may spend one part in this many standing still for its samples.
const STOPPED_SHARE: i64 = 5;
const MAX_WAKE_UPS_SKIPPED: u8 = 3;
/// After this many samples with no sleep between, a thread is likely to have more.
const STEADY_SAMPLES: u32 = 20;
/// Of a steady thread's usual sample, the most that one may weigh.
const MAX_WEIGHT_FACTOR: i64 = 4;

/// When the tracer has been kept from a busy thread, one chance sample would stand for all that time. The next ones share it.
#[derive(Debug, Default)]
struct Arrears {
    owed_ns: i64,
    last_gap_ns: i64,
    streak: u32,
}

impl Arrears {
    fn weigh(&mut self, gap_ns: i64, interval_ns: i64, has_slept: bool) -> i64 {
        self.streak = if has_slept { 0 } else { self.streak.saturating_add(1) };
        let usual_ns = gap_ns.min(std::mem::replace(&mut self.last_gap_ns, gap_ns)).max(interval_ns);
        self.owed_ns += gap_ns;
        let weight =
            if self.streak > STEADY_SAMPLES { self.owed_ns.min(MAX_WEIGHT_FACTOR * usual_ns) } else { self.owed_ns };
        self.owed_ns -= weight;
        weight
    }
}

#[derive(Debug)]
pub struct Tracee {
    pub task: Task,
    pub cpu: u32,
    pub was_signalled: bool,
    /// It is let go at its next stop.
    pub is_leaving: bool,
    /// Only while waits are recorded.
    pub account: Option<Account>,
    stat: Gauge,
    schedstat: Gauge,
    name: Option<String>,
    /// Its CPU time when it was last accounted for.
    counted_ns: i64,
    arrears: Arrears,
    system_time: SystemTime,
    /// Its page faults at the last look, and at its last sample.
    faults: (u64, Option<u64>),
    looks_asleep: u32,
    /// Set while an interrupt is on its way: whether the look before found the thread asleep.
    interrupted_after_sleep: Option<bool>,
    has_just_woken: bool,
    wake_ups_skipped: u8,
    last_stop_ns: i64,
    rests_until_ns: i64,
}

impl Tracee {
    /// All of its CPU time belongs to the run.
    pub fn newborn(task: Task) -> Tracee {
        Tracee {
            task,
            cpu: 0,
            was_signalled: false,
            is_leaving: false,
            account: None,
            stat: Gauge::new(task, "stat"),
            schedstat: Gauge::new(task, "schedstat"),
            name: None,
            counted_ns: 0,
            arrears: Arrears::default(),
            system_time: SystemTime::from_birth(),
            faults: (0, Some(0)),
            looks_asleep: 0,
            interrupted_after_sleep: None,
            has_just_woken: false,
            wake_ups_skipped: 0,
            last_stop_ns: 0,
            rests_until_ns: 0,
        }
    }

    /// Only its CPU time from now on belongs to the run.
    pub fn running(task: Task) -> Tracee {
        let mut tracee = Tracee::newborn(task);
        tracee.take_cpu_ns();
        tracee.arrears.streak = STEADY_SAMPLES;
        (tracee.system_time, tracee.faults.1) = (SystemTime::default(), None);
        tracee
    }

    pub fn is_idle(&self) -> bool {
        self.looks_asleep >= IDLE_AFTER_LOOKS
    }

    pub fn awaits_stop(&self) -> bool {
        self.interrupted_after_sleep.is_some()
    }

    /// Interrupts the thread if it is running, and reports what else has changed.
    pub fn look(&mut self, now_ns: i64, sink: &mut dyn Sink) -> Option<()> {
        if self.awaits_stop() || now_ns < self.rests_until_ns {
            return None;
        }
        let stat = Stat::parse(&self.stat.read(&mut [0; 1024])?)?;
        self.system_time.observe(stat.system_ticks);
        self.faults = (stat.faults, self.faults.1.or(Some(stat.faults)));
        let mut has_run = || !self.account.as_mut().is_some_and(Account::is_still_waiting);
        if stat.state == 'R' && has_run() && ptrace::interrupt(self.task.tid).is_ok() {
            self.interrupted_after_sleep = Some(std::mem::take(&mut self.looks_asleep) > 0);
            self.cpu = stat.cpu;
        } else {
            self.looks_asleep = self.looks_asleep.saturating_add(1);
        }
        match (&mut self.account, stat.state) {
            // A main thread's end is reported only with that of its last sibling.
            (Some(account), 'Z') => {
                account.settle(false, sink);
                self.account = None;
                sink.handle(crate::sys::now_ns(), Event::Exit(self.task));
            }
            (Some(account), 'S' | 'D' | 'T' | 'I') => _ = account.settle(true, sink),
            _ => {}
        }
        if self.name.as_ref() != Some(&stat.name) {
            sink.handle(now_ns, Event::Rename { task: self.task, name: self.name.insert(stat.name).clone() });
        }
        Some(())
    }

    /// Returns whether the stop that has just come was asked for.
    pub fn take_interrupt(&mut self) -> bool {
        self.interrupted_after_sleep.take().inspect(|&after_sleep| self.has_just_woken = after_sleep).is_some()
    }

    /// The page faults since the last call.
    pub fn take_faults(&mut self) -> i64 {
        self.faults.0.saturating_sub(self.faults.1.replace(self.faults.0).unwrap_or(u64::MAX)) as i64
    }

    /// The CPU time that no sample stands for.
    pub fn take_rest_ns(&mut self) -> i64 {
        self.take_cpu_ns().unwrap_or(0) + std::mem::take(&mut self.arrears.owed_ns)
    }

    /// The CPU time since the last call. None where the kernel keeps no scheduler statistics.
    fn take_cpu_ns(&mut self) -> Option<i64> {
        let text = self.schedstat.read(&mut [0; 96])?;
        let total_ns = text.split(' ').next()?.parse().ok()?;
        Some((total_ns - std::mem::replace(&mut self.counted_ns, total_ns)).max(0))
    }

    /// The weight of a sample at this stop, or None to leave it for the next.
    pub fn weigh(&mut self, is_leaving_syscall: bool, interval_ns: i64) -> Option<i64> {
        // A thread caught as it wakes is still in the call that slept, which is not where its time went.
        if self.has_just_woken && is_leaving_syscall && self.wake_ups_skipped < MAX_WAKE_UPS_SKIPPED {
            self.wake_ups_skipped += 1;
            return None;
        }
        if is_leaving_syscall && !self.system_time.admits_stop() {
            return None;
        }
        self.wake_ups_skipped = 0;
        let gap_ns = Some(self.take_cpu_ns().unwrap_or(interval_ns)).filter(|&gap_ns| gap_ns > 0)?;
        let weight = self.arrears.weigh(gap_ns, interval_ns, self.has_just_woken);
        self.system_time.charge(weight, is_leaving_syscall);
        Some(weight)
    }

    /// Spaces out the samples of a thread whose stack takes long to read. One slow stop alone does not count.
    pub fn rest_after(&mut self, stopped_ns: i64, resumed_ns: i64) {
        let stop_ns = resumed_ns - stopped_ns;
        self.rests_until_ns =
            stopped_ns + STOPPED_SHARE * stop_ns.min(std::mem::replace(&mut self.last_stop_ns, stop_ns));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_shared_out_but_a_slow_pace_or_a_sleepers_burst_is_not() {
        let weights = |gaps: &[i64], has_slept| {
            let mut arrears = Arrears { streak: STEADY_SAMPLES, ..Arrears::default() };
            gaps.iter().map(|&gap| arrears.weigh(gap, 1, has_slept)).collect::<Vec<_>>()
        };
        assert_eq!(weights(&[1, 9, 1, 1, 1], false), [1, 4, 4, 3, 1]);
        assert_eq!(weights(&[9, 9, 9], false), [4, 14, 9]);
        assert_eq!(weights(&[1, 9, 1], true), [1, 9, 1]);
    }
}
