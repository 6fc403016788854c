//! A thread's switches, worked out from the scheduler's counters.
//!
//! The counters are exact only while the thread is off the CPU, so they are read when it is asleep or stopped.
//! Between two readings they give how long it ran, was ready and was blocked, but not in what order.

use crate::engine::Turn;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub time_ns: i64,
    pub cpu_ns: i64,
    /// Time spent ready, with no CPU.
    pub delay_ns: i64,
    pub sleeps: u32,
    pub preemptions: u32,
    /// Otherwise the tracer has stopped it, which counts among its sleeps.
    pub is_asleep: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Turns(Turn),
    Wakes,
}

/// What happened from `before` to `after`, in order. `held_ns` is how long the tracer held the thread meanwhile.
pub fn between(before: Reading, after: Reading, held_ns: i64) -> Vec<(i64, Change)> {
    let elapsed_ns = (after.time_ns - before.time_ns).max(0);
    let cpu_ns = (after.cpu_ns - before.cpu_ns).clamp(0, elapsed_ns);
    let sleeps = after.sleeps.saturating_sub(before.sleeps);
    if before.is_asleep && after.is_asleep && sleeps == 0 {
        return Vec::new();
    }
    // The last of them is the one that it is in now. Those before it began and ended unseen.
    let unseen = sleeps.saturating_sub(1);
    // On average, half of a wait at either end lies inside.
    let halves = i64::from(before.is_asleep) + 2 * i64::from(unseen) + i64::from(after.is_asleep);
    let off_cpu_ns = elapsed_ns - cpu_ns;
    let ready_ns =
        if halves == 0 { off_cpu_ns } else { (after.delay_ns - before.delay_ns + held_ns).clamp(0, off_cpu_ns) };
    let half_ns = (off_cpu_ns - ready_ns) / halves.max(1);

    let (mut changes, mut at_ns) = (Vec::new(), before.time_ns);
    if before.is_asleep {
        at_ns += half_ns;
        changes.push((at_ns, Change::Wakes));
    } else if ready_ns > 0 {
        changes.push((at_ns, Change::Turns(Turn::Preempted(after.preemptions.saturating_sub(before.preemptions)))));
    }
    at_ns += ready_ns;
    changes.push((at_ns, Change::Turns(Turn::Runs)));
    at_ns += cpu_ns;
    if unseen > 0 {
        changes.push((at_ns, Change::Turns(Turn::Blocks(unseen))));
        at_ns += 2 * i64::from(unseen) * half_ns;
        changes.push((at_ns, Change::Turns(Turn::Runs)));
    }
    changes.extend(after.is_asleep.then_some((at_ns, Change::Turns(Turn::Blocks(1)))));
    changes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_stop_alone_is_no_wait_of_the_threads_own() {
        let after = Reading { time_ns: 1000, cpu_ns: 950, sleeps: 1, ..Reading::default() };
        let expected = [(0, Change::Turns(Turn::Preempted(0))), (50, Change::Turns(Turn::Runs))];
        assert_eq!(between(Reading::default(), after, 0), expected);
    }

    #[test]
    fn a_wait_begins_when_the_work_is_done() {
        let after = Reading { time_ns: 1000, cpu_ns: 300, sleeps: 1, is_asleep: true, ..Reading::default() };
        assert_eq!(between(Reading::default(), after, 0).last(), Some(&(300, Change::Turns(Turn::Blocks(1)))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn changes_are_in_order_and_keep_the_cpu_time(
            cpu_ns in 1..1000i64, delay_ns in 0..2000i64, held_ns in 0..100i64, sleeps in 1..9u32, ends in any::<[bool; 2]>(),
        ) {
            let before = Reading { is_asleep: ends[0], ..Reading::default() };
            let after = Reading { time_ns: 1000, cpu_ns, delay_ns, sleeps, preemptions: 1, is_asleep: ends[1] };
            let mut changes = between(before, after, held_ns);
            changes.push((1000, Change::Wakes));
            prop_assert!(changes.is_sorted_by_key(|(time_ns, _)| *time_ns));
            let runs = changes.windows(2).filter(|pair| pair[0].1 == Change::Turns(Turn::Runs));
            let ran_ns: i64 = runs.map(|pair| pair[1].0 - pair[0].0).sum();
            // Halves are rounded down.
            prop_assert!((cpu_ns..=cpu_ns + 2 * i64::from(sleeps)).contains(&ran_ns));
        }
    }
}
