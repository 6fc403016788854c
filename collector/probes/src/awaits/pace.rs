//! Spaces the rounds so that they take a fixed share of one CPU at most. That is small while the target wants them all.

use fathom_core::RunNs;

/// Rounds may take one part in this many of the time: beside a target that is busy, and while a CPU is spare.
const COST_RATIO: i64 = 50;
const COST_RATIO_WITH_SPARE_CPU: i64 = 12;
const MIN_MEAN_GAP_NS: i64 = 8_000_000;
/// The gap follows the mean cost of about this many rounds. If it followed the last one's, the state after a costly
/// round would get too much weight.
const SMOOTHED_ROUNDS: i64 = 16;
/// The target's load is measured over windows of this length.
const WINDOW_NS: i64 = 200_000_000;

#[derive(Default)]
pub struct Pace {
    cpus: i64,
    next_round: RunNs,
    mean_cost_ns: i64,
    window_start: RunNs,
    cpu_ns_at_window_start: i64,
    /// Whether the target left less than three quarters of a CPU free in the last window.
    are_cpus_busy: bool,
}

impl Pace {
    pub fn new(cpus: usize) -> Pace {
        Pace { cpus: cpus as i64, ..Pace::default() }
    }

    pub fn is_due(&self, now: RunNs) -> bool {
        now >= self.next_round
    }

    /// `cpu_ns` is all that the target has used so far.
    pub fn observe_load(&mut self, now: RunNs, cpu_ns: i64) {
        let length_ns = now - self.window_start;
        if length_ns >= WINDOW_NS {
            let free_ns = self.cpus * length_ns - (cpu_ns - self.cpu_ns_at_window_start);
            self.are_cpus_busy = 4 * free_ns < 3 * length_ns;
            self.window_start = now;
            self.cpu_ns_at_window_start = cpu_ns;
        }
    }

    /// `random` is from 0 to 1. It keeps the rounds out of step with the target's timers.
    pub fn schedule(&mut self, now: RunNs, cost_ns: i64, random: f64) {
        self.mean_cost_ns += (cost_ns - self.mean_cost_ns) / SMOOTHED_ROUNDS;
        let ratio = if self.are_cpus_busy { COST_RATIO } else { COST_RATIO_WITH_SPARE_CPU };
        let mean_gap_ns = (self.mean_cost_ns * ratio).max(MIN_MEAN_GAP_NS);
        self.next_round = now + (mean_gap_ns as f64 * (0.5 + random)) as i64;
    }
}

#[cfg(test)]
mod tests {
    use super::super::random::Random;
    use super::*;

    #[test]
    fn rounds_keep_to_their_share_whatever_they_cost() {
        for (busy_cpus, cost_ns, ratio) in [(2, 1_000_000, 50.0), (2, 30_000_000, 50.0), (1, 1_000_000, 12.0)] {
            let mut pace = Pace::new(2);
            let mut random = Random::default();
            for _ in 0..2000 {
                let now = pace.next_round;
                pace.observe_load(now, busy_cpus * now.0);
                pace.schedule(now, cost_ns, random.fraction());
            }
            let share = (2000 * cost_ns) as f64 / pace.next_round.0 as f64;
            assert!((0.95..1.07).contains(&(share * ratio)), "{share}");
        }
    }
}
