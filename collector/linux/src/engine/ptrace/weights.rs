//! Decides how much CPU time a sample of one thread stands for.
//!
//! A sample weighs the CPU time that its thread has used since the last. That is right only if stops fall evenly over
//! that time. Three corrections cover the cases in which they do not: `StallSmoother`, `UserTimeLimit` and
//! `SystemTimeLimit`.

use fathom_core::MonotonicNs;

use crate::proc::Stat;

/// `/proc` rounds a thread's system time down to this.
const CLOCK_TICK_NS: i64 = 10_000_000;
/// About what a page fault costs. That is system time too, but a stop after it is not in a system call.
const FAULT_NS: i64 = 1_500;
/// The newest stop has one part in this many of the moving average of their lengths.
const STOP_AVERAGE_WINDOW: i64 = 8;
/// `UserTimeLimit` defers, and gives credit for, at most this many intervals.
const MAX_DEFERRED_INTERVALS: i64 = 8;
/// The most stops in a row that `SystemTimeLimit` refuses, so that a kernel which miscounts still leaves samples.
const MAX_REFUSALS_IN_A_ROW: u8 = 8;
/// A thread is steady, and so likely to have more samples, after this many with no sleep between.
const STEADY_SAMPLES: u32 = 20;
/// A steady thread's sample weighs at most this many times its usual one.
const MAX_WEIGHT_FACTOR: i64 = 4;

#[derive(Debug, Default)]
pub struct Weights {
    /// The thread's CPU time up to which all has been weighed or written off.
    accounted_cpu_ns: i64,
    stall_smoother: StallSmoother,
    user_time: UserTimeLimit,
    system_time: SystemTimeLimit,
    /// The last time that a sample was due.
    last_due: MonotonicNs,
    /// The wall time between the last two times that a sample was due.
    due_gap_ns: i64,
    /// How long a stop keeps the thread from its work, on average.
    average_stop_ns: i64,
    /// Whether it has slept, and whether it has left its CPU, since the last sample.
    has_slept: bool,
    has_switched: bool,
    /// The thread's page faults so far.
    faults: u64,
    /// For a thread that is older than the run, both are None until its first observation.
    faults_before_run: Option<u64>,
    faults_at_last_sample: Option<u64>,
}

impl Weights {
    pub fn from_thread_start() -> Weights {
        Weights {
            system_time: SystemTimeLimit::from_thread_start(),
            faults_before_run: Some(0),
            faults_at_last_sample: Some(0),
            ..Weights::default()
        }
    }

    /// For a thread that has used `cpu_ns` before the run.
    pub fn from_now(cpu_ns: i64) -> Weights {
        Weights { accounted_cpu_ns: cpu_ns, stall_smoother: StallSmoother::steady(), ..Weights::default() }
    }

    pub fn observe(&mut self, stat: &Stat) {
        self.system_time.observe(stat.system_ticks);
        self.has_slept |= stat.state != 'R';
        self.faults = stat.faults;
        self.faults_before_run.get_or_insert(stat.faults);
        self.faults_at_last_sample.get_or_insert(stat.faults);
    }

    /// The weight of a sample at this stop, or None to leave the time to the next. `cpu_ns` is the thread's total,
    /// which is None where the kernel keeps no scheduler statistics.
    pub fn weigh(&mut self, cpu_ns: Option<i64>, is_in_call: bool, interval_ns: i64) -> Option<i64> {
        if is_in_call && !self.system_time.admit_stop_in_call() {
            return None;
        }
        let used_ns = cpu_ns.map_or(interval_ns, |cpu_ns| cpu_ns - self.accounted_cpu_ns);
        if used_ns <= 0 {
            return None;
        }
        self.accounted_cpu_ns += used_ns;
        let has_slept = std::mem::take(&mut self.has_slept);
        let has_switched = std::mem::take(&mut self.has_switched);

        let smoothed_ns = self.stall_smoother.weigh(used_ns, interval_ns, has_slept);
        let weight = if is_in_call {
            self.user_time.weigh_in_call(smoothed_ns)
        } else {
            let may_have_worked_in_calls = has_switched && self.system_time.has_room();
            let wall_ns = (self.due_gap_ns - self.average_stop_ns).max(0);
            self.user_time.weigh_outside_call(smoothed_ns, may_have_worked_in_calls.then_some(wall_ns), interval_ns)
        };
        if weight == 0 {
            return None;
        }
        self.system_time.charge(weight, is_in_call);
        Some(weight)
    }

    /// Notes that a sample was due, and the thread was found asleep or is about to be stopped.
    pub fn note_sample_due(&mut self, now: MonotonicNs) {
        self.due_gap_ns = now - self.last_due;
        self.last_due = now;
    }

    /// Notes how long the stop has lasted, as the engine is about to let the thread go.
    pub fn note_release(&mut self, now: MonotonicNs) {
        let stop_ns = now - self.last_due;
        self.average_stop_ns += (stop_ns - self.average_stop_ns) / STOP_AVERAGE_WINDOW;
    }

    /// Notes that the thread has left its CPU more often than the engine's own ticks explain.
    pub fn note_switches(&mut self) {
        self.has_switched = true;
    }

    /// How much less the samples in system calls weigh than the kernel has counted for those calls.
    pub fn owed_to_calls_ns(&self) -> i64 {
        let faults = self.faults.saturating_sub(self.faults_before_run.unwrap_or(self.faults));
        self.system_time.counted_ns - faults as i64 * FAULT_NS - self.system_time.charged_ns
    }

    /// Gives up on the CPU time that has no sample yet, but for `kept_ns`, and returns how much that was. `cpu_ns` is
    /// the thread's total.
    pub fn write_off(&mut self, cpu_ns: i64, kept_ns: i64) -> i64 {
        let unweighed_ns = (cpu_ns - kept_ns - self.accounted_cpu_ns).max(0);
        self.accounted_cpu_ns += unweighed_ns;
        let backlog_ns = std::mem::take(&mut self.stall_smoother.backlog_ns);
        let deferred_ns = std::mem::take(&mut self.user_time.deferred_ns);
        unweighed_ns + backlog_ns + deferred_ns
    }

    /// The page faults since the last call.
    pub fn take_faults(&mut self) -> i64 {
        let before = self.faults_at_last_sample.replace(self.faults).unwrap_or(self.faults);
        self.faults.saturating_sub(before) as i64
    }
}

/// When the engine has stalled while a thread was busy, one chance sample would stand for all that time. This spreads
/// the time over the next samples.
#[derive(Debug, Default)]
struct StallSmoother {
    /// The CPU time that is still to be spread.
    backlog_ns: i64,
    last_used_ns: i64,
    samples_since_sleep: u32,
}

impl StallSmoother {
    fn steady() -> StallSmoother {
        StallSmoother { samples_since_sleep: STEADY_SAMPLES, ..StallSmoother::default() }
    }

    fn weigh(&mut self, used_ns: i64, interval_ns: i64, has_slept: bool) -> i64 {
        self.samples_since_sleep = if has_slept { 0 } else { self.samples_since_sleep.saturating_add(1) };
        let usual_ns = used_ns.min(self.last_used_ns).max(interval_ns);
        self.last_used_ns = used_ns;
        self.backlog_ns += used_ns;
        let is_steady = self.samples_since_sleep > STEADY_SAMPLES;
        let weight = if is_steady { self.backlog_ns.min(MAX_WEIGHT_FACTOR * usual_ns) } else { self.backlog_ns };
        self.backlog_ns -= weight;
        weight
    }
}

/// Limits the samples outside system calls to the wall time that they stand for.
///
/// A stop seldom meets work in a call that keeps falling asleep, such as a write to a pipe, so the code after the call
/// would get that time. But that code was found at only some of the times when a sample was due, and cannot have run
/// for longer than that share of the wall time.
#[derive(Debug, Default)]
struct UserTimeLimit {
    /// Wall time that such samples have stood for, and not been charged with.
    credit_ns: i64,
    /// CPU time that was kept from them. What the credit does not cover goes to the next sample in a call.
    deferred_ns: i64,
}

impl UserTimeLimit {
    fn weigh_in_call(&mut self, used_ns: i64) -> i64 {
        let uncovered_ns = (self.deferred_ns - self.credit_ns).max(0);
        self.deferred_ns -= uncovered_ns;
        used_ns + uncovered_ns
    }

    /// The weight of a sample outside a call. `wall_ns` is the wall time that it stands for. With None, there is no
    /// limit.
    fn weigh_outside_call(&mut self, used_ns: i64, wall_ns: Option<i64>, interval_ns: i64) -> i64 {
        let available_ns = used_ns + self.deferred_ns;
        let Some(wall_ns) = wall_ns else {
            self.deferred_ns = 0;
            return available_ns;
        };
        let max_deferred_ns = MAX_DEFERRED_INTERVALS * interval_ns;
        let allowed_ns = self.credit_ns.saturating_add(wall_ns);
        let weight = available_ns.min(allowed_ns).max(available_ns - max_deferred_ns);
        self.deferred_ns = available_ns - weight;
        self.credit_ns = (allowed_ns - weight).clamp(0, max_deferred_ns);
        weight
    }
}

/// Limits the samples in system calls to the system time that the kernel has counted.
///
/// A request to stop takes a while to reach another CPU, above all on a crowded hypervisor, and the thread stops in any
/// system call that it makes meanwhile. Such calls would be charged with the time of the code before them.
#[derive(Debug, Default)]
struct SystemTimeLimit {
    /// For a thread that is older than the run, it is None until the first observation.
    ticks_before_run: Option<u64>,
    /// The system time in the run, by the kernel's count.
    counted_ns: i64,
    /// The weight of the samples in calls.
    charged_ns: i64,
    refusals_in_a_row: u8,
}

impl SystemTimeLimit {
    fn from_thread_start() -> SystemTimeLimit {
        SystemTimeLimit { ticks_before_run: Some(0), ..SystemTimeLimit::default() }
    }

    fn observe(&mut self, system_ticks: u64) {
        let ticks_before_run = *self.ticks_before_run.get_or_insert(system_ticks);
        self.counted_ns = system_ticks.saturating_sub(ticks_before_run) as i64 * CLOCK_TICK_NS;
    }

    /// How far off the kernel's count may be. It is rounded, and comes from samples too.
    fn uncertainty_ns(&self) -> i64 {
        CLOCK_TICK_NS + (self.counted_ns as f64 * CLOCK_TICK_NS as f64).sqrt() as i64
    }

    /// Whether calls can take more weight, and stay well within the limit.
    fn has_room(&self) -> bool {
        self.charged_ns < self.counted_ns + self.uncertainty_ns() / 2
    }

    /// Whether a stop in a system call may become a sample. If not, its time goes to the next one.
    fn admit_stop_in_call(&mut self) -> bool {
        let is_within_limit = self.charged_ns < self.counted_ns + self.uncertainty_ns();
        if is_within_limit || self.refusals_in_a_row >= MAX_REFUSALS_IN_A_ROW {
            return true;
        }
        self.refusals_in_a_row += 1;
        false
    }

    fn charge(&mut self, weight_ns: i64, is_in_call: bool) {
        if is_in_call {
            self.charged_ns += weight_ns;
        }
        self.refusals_in_a_row = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of ten seconds that is charged to calls, given the percentages of the stops that fall in them and of
    /// the time that the kernel counts for them.
    fn charged_share(stop_percent: i64, counted_percent: u64) -> f64 {
        let mut limit = SystemTimeLimit::from_thread_start();
        let mut unweighed_ns = 0;
        for ms in 0..10_000 {
            limit.observe(ms as u64 * counted_percent / 1000);
            unweighed_ns += 1_000_000;
            let is_in_call = ms * 37 % 100 < stop_percent;
            if !is_in_call || limit.admit_stop_in_call() {
                limit.charge(std::mem::take(&mut unweighed_ns), is_in_call);
            }
        }
        limit.charged_ns as f64 / 1e10
    }

    #[test]
    fn calls_that_attract_stops_get_no_more_than_the_kernel_counted() {
        assert!(charged_share(30, 1) < 0.02);
        assert!((charged_share(30, 30) - 0.3).abs() < 0.005);
        assert!(charged_share(100, 0) > 0.99, "a thread that is only ever in calls is still sampled");
    }

    #[test]
    fn a_stall_is_shared_out_but_a_slow_pace_or_a_sleepers_burst_is_not() {
        let weights = |gaps: &[i64], has_slept| {
            let mut smoother = StallSmoother::steady();
            gaps.iter().map(|&gap| smoother.weigh(gap, 1, has_slept)).collect::<Vec<_>>()
        };
        assert_eq!(weights(&[1, 9, 1, 1, 1], false), [1, 4, 4, 3, 1]);
        assert_eq!(weights(&[9, 9, 9], false), [4, 14, 9]);
        assert_eq!(weights(&[1, 9, 1], true), [1, 9, 1]);
    }
}
