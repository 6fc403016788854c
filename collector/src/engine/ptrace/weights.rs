//! How much CPU time a stop stands for.
//!
//! A sample weighs the CPU time that its thread has used since the last. That is right only if stops fall evenly
//! over that time, so the kernel's own split into user and system time keeps them in bounds.

use crate::procfs::Stat;

/// `/proc` rounds a thread's system time down to this.
const CLOCK_TICK_NS: i64 = 10_000_000;
/// About what a page fault costs. That is system time too, but its stops are not in a call.
const FAULT_NS: i64 = 1_500;
const MAX_HELD_INTERVALS: i64 = 8;
/// So that a kernel which miscounts still leaves samples.
const MAX_REFUSALS_IN_A_ROW: u8 = 8;
/// After this many samples with no sleep between, a thread is likely to have more.
const STEADY_SAMPLES: u32 = 20;
/// Of a steady thread's usual sample, the most that one may weigh.
const MAX_WEIGHT_FACTOR: i64 = 4;

#[derive(Debug, Default)]
pub struct Weights {
    /// The thread's CPU time when it was last accounted for.
    counted_ns: i64,
    arrears: Arrears,
    system_time: SystemTime,
    user_time: UserTime,
    turn_ns: i64,
    since_turn_ns: i64,
    /// How long a stop keeps the thread from its work.
    stop_ns: i64,
    has_slept: bool,
    has_switched: bool,
    faults: u64,
    /// None until the first look at a thread that is older than the run.
    first_faults: Option<u64>,
    sampled_faults: Option<u64>,
}

impl Weights {
    pub fn from_birth() -> Weights {
        let system_time = SystemTime::from_birth();
        Weights { system_time, first_faults: Some(0), sampled_faults: Some(0), ..Weights::default() }
    }

    pub fn from_now(cpu_ns: i64) -> Weights {
        Weights { counted_ns: cpu_ns, arrears: Arrears::steady(), ..Weights::default() }
    }

    pub fn observe(&mut self, stat: &Stat) {
        self.system_time.observe(stat.system_ticks);
        self.has_slept |= stat.state != 'R';
        self.faults = stat.faults;
        self.first_faults.get_or_insert(stat.faults);
        self.sampled_faults.get_or_insert(stat.faults);
    }

    /// The weight of a sample at this stop, or None to leave the time to the next. `cpu_ns` is the thread's total.
    pub fn weigh(&mut self, cpu_ns: Option<i64>, is_in_call: bool, interval_ns: i64) -> Option<i64> {
        if is_in_call && !self.system_time.admits_stop() {
            return None;
        }
        let gap_ns = cpu_ns.map_or(interval_ns, |cpu_ns| cpu_ns - self.counted_ns);
        if gap_ns <= 0 {
            return None;
        }
        self.counted_ns += gap_ns;
        let weight = self.arrears.weigh(gap_ns, interval_ns, std::mem::take(&mut self.has_slept));
        let is_limited = std::mem::take(&mut self.has_switched) && self.system_time.has_room();
        let allowance_ns = if is_limited { (self.since_turn_ns - self.stop_ns).max(0) } else { i64::MAX };
        let weight = self.user_time.weigh(weight, is_in_call, allowance_ns, interval_ns);
        if weight == 0 {
            return None;
        }
        self.system_time.charge(weight, is_in_call);
        Some(weight)
    }

    /// A sample was due, and the thread was found asleep or is about to be stopped.
    pub fn take_turn(&mut self, now_ns: i64) {
        self.since_turn_ns = now_ns - std::mem::replace(&mut self.turn_ns, now_ns);
    }

    pub fn note_release(&mut self, now_ns: i64) {
        self.stop_ns += (now_ns - self.turn_ns - self.stop_ns) / 8;
    }

    /// The thread has left its CPU more often than our own looks explain.
    pub fn note_switches(&mut self) {
        self.has_switched = true;
    }

    /// How much less system calls have been charged than the kernel has counted for them.
    pub fn owed_to_calls_ns(&self) -> i64 {
        let faults = self.faults.saturating_sub(self.first_faults.unwrap_or(self.faults));
        self.system_time.counted_ns - faults as i64 * FAULT_NS - self.system_time.charged_ns
    }

    /// Gives up on the CPU time that has no sample yet, but for `kept_ns`. Returns how much that was.
    pub fn write_off(&mut self, cpu_ns: i64, kept_ns: i64) -> i64 {
        let lost_ns = (cpu_ns - kept_ns - self.counted_ns).max(0);
        self.counted_ns += lost_ns;
        lost_ns + std::mem::take(&mut self.arrears.owed_ns) + std::mem::take(&mut self.user_time.held_ns)
    }

    /// The page faults since the last call.
    pub fn take_faults(&mut self) -> i64 {
        let before = self.sampled_faults.replace(self.faults).unwrap_or(self.faults);
        self.faults.saturating_sub(before) as i64
    }
}

/// When the tracer has been kept from a busy thread, one chance sample would stand for all that time. The next ones share it.
#[derive(Debug, Default)]
struct Arrears {
    owed_ns: i64,
    last_gap_ns: i64,
    streak: u32,
}

impl Arrears {
    fn steady() -> Arrears {
        Arrears { streak: STEADY_SAMPLES, ..Arrears::default() }
    }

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

/// Keeps the samples outside system calls to the wall time that they stand for.
///
/// Work in a call that keeps falling asleep, such as a write to a pipe, is seldom met by a stop, so the code after the
/// call would get its time. That code was found at its share of the turns, and cannot have run for longer than those.
#[derive(Debug, Default)]
struct UserTime {
    /// Wall time that such samples have stood for, and not been charged.
    credit_ns: i64,
    /// CPU time that they were spared. What the credit does not cover goes to the next sample in a call.
    held_ns: i64,
}

impl UserTime {
    fn weigh(&mut self, gap_ns: i64, is_in_call: bool, wall_ns: i64, interval_ns: i64) -> i64 {
        let limit_ns = MAX_HELD_INTERVALS * interval_ns;
        if is_in_call {
            let taken_ns = (self.held_ns - self.credit_ns).max(0);
            self.held_ns -= taken_ns;
            return gap_ns + taken_ns;
        }
        let (available_ns, allowed_ns) = (gap_ns + self.held_ns, self.credit_ns.saturating_add(wall_ns));
        let weight = available_ns.min(allowed_ns).max(available_ns - limit_ns);
        self.held_ns = available_ns - weight;
        self.credit_ns = if wall_ns == i64::MAX { self.credit_ns } else { (allowed_ns - weight).clamp(0, limit_ns) };
        weight
    }
}

/// Keeps stops in system calls to the share that the kernel counted.
///
/// A request to stop takes a while to reach another CPU, above all on a crowded hypervisor, and any system call
/// made meanwhile stops the thread instead. Such calls would be charged with the time of the code before them.
#[derive(Debug, Default)]
struct SystemTime {
    /// What the thread had used before the run. None until the first look at a thread that is older than the run.
    first_ticks: Option<u64>,
    counted_ns: i64,
    charged_ns: i64,
    refusals: u8,
}

impl SystemTime {
    fn from_birth() -> SystemTime {
        SystemTime { first_ticks: Some(0), ..SystemTime::default() }
    }

    fn observe(&mut self, ticks: u64) {
        self.counted_ns = ticks.saturating_sub(*self.first_ticks.get_or_insert(ticks)) as i64 * CLOCK_TICK_NS;
    }

    /// The kernel's figure comes from samples too.
    fn error_ns(&self) -> i64 {
        CLOCK_TICK_NS + (self.counted_ns as f64 * CLOCK_TICK_NS as f64).sqrt() as i64
    }

    fn has_room(&self) -> bool {
        self.charged_ns < self.counted_ns + self.error_ns() / 2
    }

    /// Whether a stop in a system call may become a sample. If not, its time goes to the next one.
    fn admits_stop(&mut self) -> bool {
        let is_admitted = self.charged_ns < self.counted_ns + self.error_ns() || self.refusals >= MAX_REFUSALS_IN_A_ROW;
        self.refusals += u8::from(!is_admitted);
        is_admitted
    }

    fn charge(&mut self, weight_ns: i64, is_in_call: bool) {
        self.charged_ns += if is_in_call { weight_ns } else { 0 };
        self.refusals = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of ten seconds that calls are charged, if `stops` of 100 fall in them and the kernel counts `counted`.
    fn charged_share(stops: i64, counted: u64) -> f64 {
        let (mut time, mut owed_ns) = (SystemTime::from_birth(), 0);
        for ms in 0..10_000 {
            time.observe(ms as u64 * counted / 1000);
            owed_ns += 1_000_000;
            let is_in_call = ms * 37 % 100 < stops;
            if !is_in_call || time.admits_stop() {
                time.charge(std::mem::take(&mut owed_ns), is_in_call);
            }
        }
        time.charged_ns as f64 / 1e10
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
            let mut arrears = Arrears::steady();
            gaps.iter().map(|&gap| arrears.weigh(gap, 1, has_slept)).collect::<Vec<_>>()
        };
        assert_eq!(weights(&[1, 9, 1, 1, 1], false), [1, 4, 4, 3, 1]);
        assert_eq!(weights(&[9, 9, 9], false), [4, 14, 9]);
        assert_eq!(weights(&[1, 9, 1], true), [1, 9, 1]);
    }
}
