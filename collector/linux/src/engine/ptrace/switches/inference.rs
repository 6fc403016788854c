//! Infers a thread's context switches from two readings of the scheduler's counters.
//!
//! The counters are exact only while the thread is off the CPU, so they are read when it is asleep or stopped. Between
//! two readings they give how long it ran, was ready and was blocked, but not in what order. The order assumed here is:
//! the rest of the first sleep, the wait for a CPU, the work, the sleeps in between, and the start of the last sleep.

use fathom_core::{MonotonicNs, SwitchKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub time: MonotonicNs,
    pub cpu_ns: i64,
    /// The time that the thread has been runnable, and waiting for a CPU.
    pub run_delay_ns: i64,
    pub sleeps: u32,
    pub preemptions: u32,
    /// Whether the thread was asleep. Otherwise the engine has stopped it, which counts among its sleeps.
    pub is_asleep: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Switch(SwitchKind),
    Wake,
}

/// The switches and wake-ups between two readings, in order. `stopped_ns` is how long the engine has kept the thread
/// stopped between the readings.
pub fn transitions_between(before: Reading, after: Reading, stopped_ns: i64) -> Vec<(MonotonicNs, Transition)> {
    let sleeps = after.sleeps.saturating_sub(before.sleeps);
    if before.is_asleep && after.is_asleep && sleeps == 0 {
        return Vec::new();
    }
    let elapsed_ns = (after.time - before.time).max(0);
    let cpu_ns = (after.cpu_ns - before.cpu_ns).clamp(0, elapsed_ns);
    let off_cpu_ns = elapsed_ns - cpu_ns;
    // The last sleep is the one that the thread is in now. Those before it began and ended unseen.
    let unseen_sleeps = sleeps.saturating_sub(1);
    // On average, half of a sleep at either end lies between the readings.
    let half_sleeps = i64::from(before.is_asleep) + 2 * i64::from(unseen_sleeps) + i64::from(after.is_asleep);
    let ready_ns = if half_sleeps == 0 {
        off_cpu_ns
    } else {
        (after.run_delay_ns - before.run_delay_ns + stopped_ns).clamp(0, off_cpu_ns)
    };
    let half_sleep_ns = (off_cpu_ns - ready_ns) / half_sleeps.max(1);

    let mut transitions = Vec::new();
    let mut time = before.time;
    if before.is_asleep {
        time = time + half_sleep_ns;
        transitions.push((time, Transition::Wake));
    } else if ready_ns > 0 {
        let count = after.preemptions.saturating_sub(before.preemptions);
        transitions.push((time, Transition::Switch(SwitchKind::Preempted { count })));
    }
    time = time + ready_ns;
    transitions.push((time, Transition::Switch(SwitchKind::In)));
    time = time + cpu_ns;
    if unseen_sleeps > 0 {
        transitions.push((time, Transition::Switch(SwitchKind::Blocked { count: unseen_sleeps })));
        time = time + 2 * i64::from(unseen_sleeps) * half_sleep_ns;
        transitions.push((time, Transition::Switch(SwitchKind::In)));
    }
    if after.is_asleep {
        transitions.push((time, Transition::Switch(SwitchKind::Blocked { count: 1 })));
    }
    transitions
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const END: MonotonicNs = MonotonicNs(1000);

    #[test]
    fn a_stop_alone_is_no_wait_of_the_threads_own() {
        let after = Reading { time: END, cpu_ns: 950, sleeps: 1, ..Reading::default() };
        let expected = [
            (MonotonicNs(0), Transition::Switch(SwitchKind::Preempted { count: 0 })),
            (MonotonicNs(50), Transition::Switch(SwitchKind::In)),
        ];
        assert_eq!(transitions_between(Reading::default(), after, 0), expected);
    }

    #[test]
    fn a_wait_begins_when_the_work_is_done() {
        let after = Reading { time: END, cpu_ns: 300, sleeps: 1, is_asleep: true, ..Reading::default() };
        let expected = (MonotonicNs(300), Transition::Switch(SwitchKind::Blocked { count: 1 }));
        assert_eq!(transitions_between(Reading::default(), after, 0).last(), Some(&expected));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn transitions_are_in_order_and_keep_the_cpu_time(
            cpu_ns in 1..1000i64,
            run_delay_ns in 0..2000i64,
            stopped_ns in 0..100i64,
            sleeps in 1..9u32,
            [was_asleep, is_asleep] in any::<[bool; 2]>(),
        ) {
            let before = Reading { is_asleep: was_asleep, ..Reading::default() };
            let after = Reading { time: END, cpu_ns, run_delay_ns, sleeps, preemptions: 1, is_asleep };
            let mut transitions = transitions_between(before, after, stopped_ns);
            transitions.push((END, Transition::Wake));
            prop_assert!(transitions.is_sorted_by_key(|(time, _)| *time));
            let runs = transitions.windows(2).filter(|pair| pair[0].1 == Transition::Switch(SwitchKind::In));
            let ran_ns: i64 = runs.map(|pair| pair[1].0 - pair[0].0).sum();
            // Halves are rounded down.
            prop_assert!((cpu_ns..=cpu_ns + 2 * i64::from(sleeps)).contains(&ran_ns));
        }
    }
}
