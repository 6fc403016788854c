//! Bounds the CPU time that looking at sleepers takes from the target. While a CPU is spare, it takes none.

/// Looks may take one part in this many of the time.
const SHARE: i64 = 100;
const BURST_NS: i64 = 10_000_000;
const WINDOW_NS: i64 = 50_000_000;

#[derive(Debug)]
pub struct Allowance {
    cpus: i64,
    /// When the window began, and the target's CPU time then.
    window: (i64, i64),
    is_contended: bool,
    /// What was spent is paid off by then.
    clear_at_ns: i64,
}

impl Allowance {
    pub fn new(cpus: usize) -> Allowance {
        Allowance { cpus: cpus as i64, window: (0, 0), is_contended: false, clear_at_ns: 0 }
    }

    /// `cpu_ns` is all that the target has used.
    pub fn observe(&mut self, now_ns: i64, cpu_ns: i64) {
        let (length_ns, used_ns) = (now_ns - self.window.0, cpu_ns - self.window.1);
        if length_ns >= WINDOW_NS {
            (self.is_contended, self.window) = (2 * used_ns > (2 * self.cpus - 1) * length_ns, (now_ns, cpu_ns));
        }
    }

    pub fn has_room(&self, now_ns: i64) -> bool {
        !self.is_contended || self.clear_at_ns - now_ns < BURST_NS * SHARE
    }

    pub fn spend(&mut self, ns: i64, now_ns: i64) {
        if self.is_contended {
            self.clear_at_ns = (self.clear_at_ns.max(now_ns) + ns * SHARE).min(now_ns + (BURST_NS + ns) * SHARE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beside_a_busy_target_looks_get_the_burst_and_then_the_share() {
        let spent_ms = |busy_cpus: i64| {
            let (mut allowance, mut spent_ns) = (Allowance::new(2), 0i64);
            for now_ns in (WINDOW_NS..10_000_000_000).step_by(100_000) {
                allowance.observe(now_ns, busy_cpus * now_ns);
                if allowance.has_room(now_ns) {
                    allowance.spend(50_000, now_ns);
                    spent_ns += 50_000;
                }
            }
            spent_ns / 1_000_000
        };
        assert!((105..115).contains(&spent_ms(2)) && spent_ms(1) == 4975);
    }
}
