//! Predictions for runs that are written as text, whose right answers can be worked out by hand.

use std::sync::Arc;

use fathom_schemas::manifest::{Diagnostic, Engine, Manifest, WaitSource};
use fathom_schemas::view::Query;
use fathom_schemas::what_if::WhatIf;
use fathom_store::Results;

use super::{trust, what_if};
use crate::Result;
use crate::analyses::threading::testing::add_run;
use crate::model::testing::block_on;
use crate::model::{Detail, Profile};

fn with_profile<T>(text: &str, then: impl FnOnce(Profile) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    then(Profile::open(&add_run(&Results::new(folder.path()), text), Detail::Samples).unwrap())
}

fn answer(profile: Profile, keys: &str) -> Result<WhatIf> {
    block_on(what_if(&Arc::new(profile), &Query::parse(keys).view().unwrap().changes))
}

fn ask(text: &str, keys: &str) -> Result<WhatIf> {
    with_profile(text, |profile| answer(profile, keys))
}

fn ms(ns: i64) -> i64 {
    (ns + 500_000) / 1_000_000
}

fn predicted_ms(text: &str, keys: &str) -> i64 {
    ms(ask(text, keys).unwrap().predictions[0].predicted_ns)
}

/// Repeats spans whose times are within one round.
fn repeated(rounds: i64, length_ms: i64, spans: &[(i64, i64, &str)]) -> String {
    let of_round = |round: i64| {
        let start = round * length_ms;
        spans.iter().map(move |(from, to, what)| format!("{}-{} {what}", start + from, start + to))
    };
    Vec::from_iter((0..rounds).flat_map(of_round)).join("; ")
}

/// Ten rounds of a serial step and a parallel one.
fn barriers() -> String {
    format!(
        "0: {}\n1: {}",
        repeated(10, 60, &[(0, 20, "run prepare"), (20, 60, "run longest")]),
        repeated(10, 60, &[(0, 20, "barrier start by 0"), (20, 50, "run beside"), (50, 60, "barrier end by 0")])
    )
}

#[test]
fn the_last_thread_at_a_barrier_waits_once_it_is_first() {
    for (keys, expected_ms) in [
        ("faster=prepare=1", 600),
        ("faster=prepare=2", 500),
        ("faster=longest=2", 500),
        ("faster=beside=2", 600),
        ("faster=beside=0.5", 800),
        ("faster=longest=2&faster=beside=2", 400),
    ] {
        assert_eq!(predicted_ms(&barriers(), keys), expected_ms, "{keys}");
    }
}

#[test]
fn a_hot_function_off_the_critical_path_ranks_last() {
    let ranking = ask(&barriers(), "").unwrap();
    let rows = ranking
        .predictions
        .iter()
        .map(|row| (&*row.function.as_ref().unwrap().name, ms(row.cpu_ns.unwrap()), ms(row.predicted_ns)));
    assert_eq!(Vec::from_iter(rows), [("longest", 400, 500), ("prepare", 200, 500), ("beside", 300, 600)]);
}

#[test]
fn a_consumer_limits_a_faster_producer() {
    let run = format!(
        "0: 0-1000 run produce\n1: 0-10 condvar filled by 0; {}",
        repeated(99, 10, &[(10, 18, "run consume"), (18, 20, "condvar filled by 0")])
    );
    assert_eq!(predicted_ms(&run, "faster=consume=2"), 1000);
    assert_eq!(predicted_ms(&run, "faster=produce=2"), 5 + 99 * 8);
}

#[test]
fn a_thread_that_may_not_run_ahead_gives_a_range() {
    let run = "
        0: 0-400 run early; 400-800 run late
        1: 0-10 condvar filled by 0; 10-390 run consume; 390-400 condvar filled by 0; 400-410 run consume; 410-800 condvar filled by 0";
    let prediction = &ask(run, "faster=early=4").unwrap().predictions[0];
    assert_eq!([prediction.min_ns, prediction.predicted_ns, prediction.max_ns].map(ms), [500, 500, 783]);
    assert!(prediction.notes[0].contains("up to 0.78"), "{prediction:?}");
}

#[test]
fn a_pools_leader_waits_for_every_worker() {
    let run = "
        0: 0-100 condvar done by 1; 100-200 run merge
        1: 0-100 run slow; 100-200 condvar work by 0
        2: 0-80 run quick; 80-200 condvar work by 0";
    assert_eq!(predicted_ms(run, "faster=slow=2"), 180);
}

#[test]
fn a_lock_that_was_always_free_limits_faster_code_around_it() {
    let rounds = |offset: i64| {
        repeated(50, 46, &[(offset, offset + 20, "run inside"), (offset + 20, offset + 46, "run outside")])
    };
    let run = format!("0: {}\n1: 0-20 mutex gate by 0; {}", rounds(0), rounds(20));
    let prediction = &ask(&run, "faster=outside=2").unwrap().predictions[0];
    assert!((1980..2040).contains(&ms(prediction.predicted_ns)), "{prediction:?}");
    assert_eq!(prediction.notes, ["The code under the lock `gate` then limits the run."]);
}

#[test]
fn a_removed_lock_gains_until_the_cpus_are_full() {
    let run = "
        0: 0-100 run inside
        1: 0-100 mutex gate by 0; 100-200 run inside
        2: 0-200 mutex gate by 1; 200-300 run inside";
    assert_eq!(predicted_ms(run, "without-lock=gate"), 150);
    assert_eq!(predicted_ms(run, "without-lock=mutex:gate&faster=inside=2"), 75);
}

#[test]
fn a_chance_meeting_at_a_lock_does_not_tie_two_threads() {
    let run = "0: 0-400 run long; 400-401 mutex heap by 1; 401-1000 run long\n1: 0-450 run short";
    assert!((500..=503).contains(&predicted_ms(run, "faster=long=2")));
}

#[test]
fn threads_that_share_the_cpus_gain_from_each_others_speed() {
    let run = "
        0: 0-200 run a; 200-300 preempted -
        +1: 0-100 run b; 100-200 preempted -; 200-300 run b
        +2: 0-100 preempted -; 100-300 run c";
    assert_eq!(predicted_ms(run, "faster=a=2"), 250);
}

#[test]
fn a_busy_wait_ends_when_its_cause_does() {
    assert_eq!(predicted_ms("0: 0-100 run work\n1: 0-99 run spin; 99-199 run more", "faster=work=2"), 149);
}

#[test]
fn a_sleep_keeps_its_length_or_its_deadline() {
    let for_a_time =
        repeated(10, 40, &[(0, 6, "run frame"), (6, 16, "sleep -"), (16, 30, "run frame"), (30, 40, "sleep -")]);
    assert_eq!(predicted_ms(&format!("0: {for_a_time}"), "faster=frame=2"), 300);
    let until_a_time =
        repeated(10, 40, &[(0, 6, "run frame"), (6, 20, "sleep -"), (20, 34, "run frame"), (34, 40, "sleep -")]);
    assert_eq!(predicted_ms(&format!("0: {until_a_time}"), "faster=frame=2"), 397);
}

#[test]
fn sleeps_of_random_length_are_not_deadlines() {
    let run = "0: 0-10 run frame; 10-50 sleep -; 50-60 run frame; 60-70 sleep -; 70-80 run frame; 80-100 sleep -; \
        100-110 run frame; 110-132 sleep -; 132-142 run frame; 142-166 sleep -; 166-176 run frame; 176-226 sleep -";
    assert_eq!(predicted_ms(run, "faster=frame=2"), 196);
}

#[test]
fn a_loop_that_may_keep_deadlines_has_a_note() {
    let run = format!("0: {}", repeated(10, 20, &[(0, 10, "run frame"), (10, 20, "sleep -")]));
    assert!(ask(&run, "faster=frame=2").unwrap().notes.iter().any(|note| note.contains("too evenly")));
}

#[test]
fn a_thread_that_polls_for_the_end_does_not_delay_it() {
    let run = format!("0: 0-195 run work; 195-200 join - by 1\n1: {}", repeated(20, 10, &[(0, 10, "sleep -")]));
    assert_eq!(predicted_ms(&run, "faster=work=5"), 44);
}

#[test]
fn a_wrong_name_is_an_error() {
    for (keys, part) in [
        ("faster=absent=2", "no function `absent`"),
        ("faster=beside=2&faster=beside=3", "more than one factor"),
        ("without-lock=absent", "no thread waited"),
        ("without-lock=start", "only a lock"),
    ] {
        assert!(ask(&barriers(), keys).unwrap_err().to_string().contains(part), "{keys}");
    }
}

#[test]
fn a_run_without_its_wakers_is_refused() {
    let refusal = |change: fn(&mut Manifest)| {
        with_profile("0: 0-9 run work", |mut profile| {
            change(&mut profile.snapshot.manifest);
            trust::check_manifest(&profile).unwrap_err()
        })
    };
    assert!(refusal(|run| run.sampling.waits = None).contains("collect threading"));
    assert!(refusal(|run| run.sampling.waits = Some(WaitSource::Switches)).contains("as root"));
    assert!(refusal(|run| run.sampling.engine = Engine::Ptrace).contains("ptrace"));
    assert!(refusal(|run| run.import = Some(Default::default())).contains("import"));
    assert!(refusal(|run| run.tally.note(Diagnostic::warning("lost_switches", "", ""))).contains("lost"));
    assert!(ask("0: 0-9 run work; 9-20 paused", "").unwrap_err().to_string().contains("paused"));
}

#[test]
fn a_server_that_waits_for_outside_requests_is_refused() {
    let run = format!("0: {}", repeated(10, 10, &[(0, 5, "io socket"), (5, 10, "run answer")]));
    assert_eq!(predicted_ms(&run, "faster=answer=5"), 60);
    assert!(ask(&run, "").unwrap().notes.iter().any(|note| note.contains("no thread ended")));
    with_profile(&run, |mut profile| {
        profile.snapshot.manifest.tally.was_outlived = true;
        assert!(answer(profile, "").unwrap_err().to_string().contains("requests from outside"));
    });
}
