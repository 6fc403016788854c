//! Keeps stops in system calls to the share that the kernel counted.
//!
//! A request to stop takes a while to reach another CPU, above all on a crowded hypervisor, and any system call
//! made meanwhile stops the thread instead. Such calls would be charged with the time of the code before them.

/// `/proc` rounds a thread's system time down to this.
const CLOCK_TICK_NS: i64 = 10_000_000;
/// So that a kernel which miscounts still leaves samples.
const MAX_REFUSALS_IN_A_ROW: u8 = 8;

#[derive(Debug, Default)]
pub struct SystemTime {
    /// What the thread had used before the run. None until the first look at a thread that is older than the run.
    first_ticks: Option<u64>,
    counted_ns: i64,
    charged_ns: i64,
    refusals: u8,
}

impl SystemTime {
    pub fn from_birth() -> SystemTime {
        SystemTime { first_ticks: Some(0), ..SystemTime::default() }
    }

    pub fn observe(&mut self, ticks: u64) {
        self.counted_ns = ticks.saturating_sub(*self.first_ticks.get_or_insert(ticks)) as i64 * CLOCK_TICK_NS;
    }

    /// Whether a stop in a system call may become a sample. If not, its time goes to the next one.
    pub fn admits_stop(&mut self) -> bool {
        // The kernel's figure comes from samples too.
        let error_ns = CLOCK_TICK_NS + (self.counted_ns as f64 * CLOCK_TICK_NS as f64).sqrt() as i64;
        let is_admitted = self.charged_ns < self.counted_ns + error_ns || self.refusals >= MAX_REFUSALS_IN_A_ROW;
        self.refusals += u8::from(!is_admitted);
        is_admitted
    }

    pub fn charge(&mut self, weight_ns: i64, is_in_call: bool) {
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
}
