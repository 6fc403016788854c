//! Bounds the CPU time that looking at sleepers takes from the target.

/// Looks may take one part in this many of the time.
const SHARE: i64 = 100;
const BURST_NS: i64 = 20_000_000;

#[derive(Debug, Default)]
pub struct Allowance {
    /// What was spent is paid off by then.
    clear_at_ns: i64,
}

impl Allowance {
    pub fn has_room(&self, now_ns: i64) -> bool {
        self.clear_at_ns - now_ns < BURST_NS * SHARE
    }

    pub fn spend(&mut self, ns: i64, now_ns: i64) {
        self.clear_at_ns = (self.clear_at_ns.max(now_ns) + ns * SHARE).min(now_ns + (BURST_NS + ns) * SHARE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_always_wants_to_look_gets_the_burst_and_then_the_share() {
        let (mut allowance, mut spent_ns) = (Allowance::default(), 0);
        for now_ns in (0..10_000_000_000).step_by(100_000) {
            if allowance.has_room(now_ns) {
                allowance.spend(50_000, now_ns);
                spent_ns += 50_000;
            }
        }
        assert_eq!(spent_ns / 1_000_000, 120);
    }
}
