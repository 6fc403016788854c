//! Properties of the replay, on random recordings. The backend has the tests of particular programs.

use proptest::prelude::*;
use proptest::sample::select;

use crate::{Change, Model, Recording, Sample, Span, Stack, Thread, Wait, WaitKind};

const INTERVAL_NS: i64 = 1_000_000;
const STACKS: u32 = 7;
const KINDS: [WaitKind; 8] = [
    WaitKind::Unknown,
    WaitKind::Lock,
    WaitKind::Barrier,
    WaitKind::Condition,
    WaitKind::Semaphore,
    WaitKind::Join,
    WaitKind::Sleep,
    WaitKind::Io,
];

/// A stretch of work, and the wait that follows it.
#[derive(Clone, Debug)]
struct Round {
    ready_ns: i64,
    work_ns: i64,
    stack: u32,
    spin: Option<WaitKind>,
    wait_ns: i64,
    kind: WaitKind,
    waker: usize,
}

fn rounds() -> impl Strategy<Value = Vec<Vec<Round>>> {
    let length = || prop_oneof![1..40_000i64, 1..15_000_000i64];
    let spin = proptest::option::weighted(0.1, select(&KINDS[1..5]));
    let round = (length(), length(), 1..STACKS, spin, length(), select(&KINDS[..]), 0..7usize).prop_map(
        |(ready_ns, work_ns, stack, spin, wait_ns, kind, waker)| Round {
            ready_ns: ready_ns / 4,
            work_ns,
            stack,
            spin,
            wait_ns,
            kind,
            waker,
        },
    );
    proptest::collection::vec(proptest::collection::vec(round, 1..40), 1..6)
}

fn thread_of(id: usize, rounds: &[Round]) -> Thread {
    let mut time = id as i64 * 1000;
    let mut thread =
        Thread { pid: id as u32 / 2, is_main: id.is_multiple_of(2), creator: id.checked_sub(1), ..Thread::default() };
    thread.life.start = time;
    for &Round { ready_ns, work_ns, stack, spin, wait_ns, kind, waker } in rounds {
        thread.ready.push(Span { start: time, end: time + ready_ns });
        let work = time + ready_ns..time + ready_ns + work_ns;
        let ticks = (work.start / INTERVAL_NS + 1..=(work.end - 1) / INTERVAL_NS).map(|tick| tick * INTERVAL_NS);
        thread.samples.extend(ticks.map(|time| Sample { time, stack, spin }));
        time = work.end + wait_ns;
        let woken = time - wait_ns.min(100_000) / 2;
        let (object, waker) = (stack % 2, Some(waker).filter(|&waker| waker != id));
        thread.waits.push(Wait {
            start: work.end,
            woken,
            end: time,
            kind,
            object,
            stack: object + 1,
            caller: 0,
            waker,
        });
    }
    thread.life.end = time + 1000;
    thread
}

fn recording_of(rounds: &[Vec<Round>], cpus: f64) -> Recording {
    let mut threads = Vec::from_iter(rounds.iter().enumerate().map(|(id, rounds)| thread_of(id, rounds)));
    let others = threads.clone();
    // Only a thread that runs can wake another.
    for wait in threads.iter_mut().flat_map(|thread| &mut thread.waits) {
        let time = wait.woken;
        let runs =
            |thread: &Thread| (thread.life.start..thread.life.end).contains(&time) && thread.wait_at(time).is_none();
        wait.waker = wait.waker.filter(|&waker| others.get(waker).is_some_and(runs));
    }
    let stacks = (0..STACKS).map(|line| Stack { parent: line.checked_sub(1).map(|before| before / 2), line }).collect();
    let end = threads.iter().map(|thread| thread.life.end).max().unwrap() + 5000;
    Recording { span: Span { start: 0, end }, cpus, is_throttled: false, interval_ns: INTERVAL_NS, threads, stacks }
}

fn elapsed_ns(model: &Model, scales: &[f64], removed_locks: &[u32], is_in_lockstep: bool) -> i64 {
    model.replay(Change { scales, removed_locks, is_in_lockstep }).unwrap().elapsed_ns
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(16), ..ProptestConfig::default() })]

    #[test]
    fn no_change_gives_the_recorded_time(rounds in rounds(), cpus in select(&[0.5, 1.0, 2.0, 8.0][..]), is_in_lockstep: bool) {
        let recording = recording_of(&rounds, cpus);
        let recorded_ns = recording.span.length();
        let model = Model::new(recording).unwrap();
        prop_assert_eq!(elapsed_ns(&model, &[1.0; STACKS as usize], &[], is_in_lockstep), recorded_ns);
    }

    #[test]
    fn where_no_other_program_took_the_cpus_that_needs_no_correction(rounds in rounds(), cpus in select(&[0.5, 1.0, 2.0, 8.0][..])) {
        let model = Model::new(Recording { is_throttled: true, ..recording_of(&rounds, cpus) }).unwrap();
        prop_assert_eq!(model.stretch, 1.0);
    }

    /// With fewer CPUs than threads, one that is early can take CPU time from the one that the run waits for.
    #[test]
    fn with_a_cpu_for_each_thread_faster_is_never_slower(
        rounds in rounds(),
        scales in proptest::collection::vec(prop_oneof![Just(1.0), 0.01..1.0], STACKS as usize),
        removed in proptest::collection::vec(0..2u32, 0..2),
    ) {
        let model = Model::new(recording_of(&rounds, 8.0)).unwrap();
        let (free_ns, in_lockstep_ns) = (elapsed_ns(&model, &scales, &removed, false), elapsed_ns(&model, &scales, &removed, true));
        // A busy lock serves work in the order in which it ends, which a change can upset.
        let allowed_ns = model.unchanged.elapsed_ns + model.unchanged.elapsed_ns / 50;
        prop_assert!(free_ns <= allowed_ns && in_lockstep_ns <= allowed_ns, "{free_ns} and {in_lockstep_ns} of {allowed_ns}");
    }

    #[test]
    fn no_run_is_shorter_than_its_work_on_all_cpus(rounds in rounds(), scale in 0.01..4.0, cpus in 1..4u8) {
        let model = Model::new(recording_of(&rounds, cpus.into())).unwrap();
        let outcome = model.replay(Change { scales: &[scale; STACKS as usize], removed_locks: &[], is_in_lockstep: false }).unwrap();
        // A thread that its process's exit kills leaves a piece of work unfinished.
        let unfinished_ns = rounds.len() as i64 * 60 * INTERVAL_NS;
        prop_assert!(outcome.work_ns - unfinished_ns <= outcome.elapsed_ns * i64::from(cpus));
    }
}

#[test]
fn threads_that_end_each_others_waits_at_once_are_refused() {
    let life = Span { start: 0, end: 100 };
    let waiting_for = |other| Thread {
        life,
        is_main: true,
        waits: vec![Wait { start: 10, woken: 50, end: 50, kind: WaitKind::Io, waker: Some(other), ..Wait::default() }],
        ..Thread::default()
    };
    let threads = vec![waiting_for(1), waiting_for(0)];
    assert!(
        Model::new(Recording {
            span: life,
            cpus: 2.0,
            interval_ns: 1,
            threads,
            stacks: vec![Stack::default()],
            ..Recording::default()
        })
        .is_none()
    );
}

#[test]
fn work_that_is_too_short_ever_to_be_sampled_is_like_the_rest_of_its_thread() {
    let life = Span { start: 0, end: 10_000_000 };
    let mut thread = Thread { life, is_main: true, ..Thread::default() };
    for start in (0..life.end).step_by(1_000_000) {
        let sleep = |at: i64, object| Wait { start: at, woken: at + 1, end: at + 1, object, ..Wait::default() };
        thread.waits.extend([sleep(start + 500_000, 0), sleep(start + 999_000, 1)]);
        thread.samples.push(Sample { time: start + 700_000, ..Sample::default() });
    }
    let (threads, stacks) = (vec![thread], vec![Stack::default()]);
    let recording = Recording { span: life, cpus: 1.0, is_throttled: false, interval_ns: INTERVAL_NS, threads, stacks };
    assert_eq!(elapsed_ns(&Model::new(recording).unwrap(), &[0.5], &[], false), 5_000_010);
}
