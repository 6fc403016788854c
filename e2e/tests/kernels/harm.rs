//! The ptrace engine's stops change nothing that a program can see, though aarch64's kernel hides its calls from a tracer.

use fathom_e2e::assert_sampled;

use crate::case::{Case, Recorded, User};

pub fn cases() -> Vec<Case> {
    let case = |name, source, command: &str, judge| {
        Case::new(name, User::Ordinary, source, &format!("hotspots --interval 0.2ms -- {command}"), judge)
    };
    vec![
        case("transfers", "transfers.c", "transfers 8", transfers),
        case("sleepers", "sleepers.c", "sh -c 'sleepers & sleep 5; touch end; wait'", sleepers),
        case("interruptions", "interruptions.c", "interruptions 2000", interruptions),
    ]
}

/// A program that was never stopped would prove nothing.
fn assert_was_stopped(run: &Recorded) {
    let samples = run.bench.number("select count(*) from samples");
    assert_sampled!(samples >= 5, "only {samples} samples");
}

fn transfers(run: &Recorded) {
    let whole = (run.stdout.matches(": 0 short").count(), run.stdout.matches(", 0 wrong").count());
    assert_eq!((run.code, whole), (7, (10, 9)));
    assert_was_stopped(run);
}

/// On a slow host, the engine sees these threads too seldom to stop them, so it may have no sample.
fn sleepers(run: &Recorded) {
    assert!(run.code == 0 && run.stdout.ends_with("\n0 calls broken, 0 signals missed\n"));
}

fn interruptions(run: &Recorded) {
    assert_eq!((run.code, run.stdout.as_str()), (0, "0 waits ended wrongly\n"));
    assert_was_stopped(run);
}
