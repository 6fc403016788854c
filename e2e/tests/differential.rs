//! Programs that make many system calls have the same output and exit status with Fathom as without it.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::os::unix::fs::PermissionsExt;

use fathom_e2e::{Bench, Finished, NOBODY, finish, is_root, python, skip};

const ANALYSES: [&str; 9] =
    ["hotspots", "threading", "hpc", "uarch", "memory-access", "memory-consumption", "gpu", "io", "snapshot"];

fn run_unprofiled(bench: &Bench, command: &[&str]) -> Finished {
    finish(bench.command(command[0]).args(&command[1..]))
}

/// Records at the shortest interval, so that ptrace stops interrupt as many system calls as they can.
#[track_caller]
fn assert_unchanged(bench: &Bench, expected: &Finished, command: &[&str]) {
    let profiled = finish(bench.collector(&["-q", "--interval", "0.1ms", "--"]).args(command));
    assert_eq!(
        (profiled.code, &profiled.stdout, &profiled.stderr),
        (expected.code, &expected.stdout, &expected.stderr)
    );
}

/// An ordinary user's bench for each engine.
fn each_engine_unprivileged() -> impl Iterator<Item = Bench> {
    let with_perf = Some(Bench::unprivileged().on("perf")).filter(Bench::has_perf_events);
    with_perf.into_iter().chain([Bench::unprivileged().on("ptrace")])
}

/// Returns what the program printed.
fn assert_unchanged_by_any_analysis(source: &str, arguments: &[&str]) -> String {
    let built = Bench::unprivileged();
    let program = built.build(source, &[]);
    let command = [&[program.as_str()], arguments].concat();
    let expected = run_unprofiled(&built, &command);
    for mut bench in each_engine_unprivileged() {
        for analysis in ANALYSES {
            eprintln!("under {analysis}");
            bench = bench.analysing(analysis);
            if analysis == "snapshot" {
                let counted = finish(bench.fathom(&["collect", analysis, "-q", "--"]).args(&command));
                assert_eq!((counted.code, &counted.stdout), (expected.code, &expected.stdout));
            } else {
                assert_unchanged(&bench, &expected, &command);
                assert!(bench.number("select count(*) from samples where event = 'cpu_time'") > 0);
            }
        }
    }
    expected.stdout
}

#[test]
fn blocking_reads_and_writes_are_never_short() {
    let printed = assert_unchanged_by_any_analysis("transfers.c", &["16"]);
    assert_eq!((printed.matches(": 0 short").count(), printed.matches(", 0 wrong").count()), (10, 9), "{printed}");
}

#[test]
fn timeouts_end_in_time_amid_ignored_signals() {
    let printed = assert_unchanged_by_any_analysis("timeouts.c", &[]);
    assert_eq!(printed.matches("ended in time").count(), 5, "{printed}");
}

#[test]
fn a_seccomp_filter_that_kills_for_restart_syscall_never_sees_one() {
    assert_eq!(assert_unchanged_by_any_analysis("guarded.c", &["sandbox"]), "survived\n");

    let bench = Bench::new().on("ptrace");
    bench.touch("go-on");
    let target = bench.start(&[&bench.build("guarded.c", &[]), "sandbox"]);
    bench.record_a_while(&["--interval", "0.1ms", "--pid", &target.announced_pid().to_string()]);
    std::fs::remove_file(bench.path("go-on")).unwrap();
    target.wait().ok();
}

#[test]
fn a_signal_handler_still_ends_a_write_that_a_ptrace_stop_has_interrupted() {
    let bench = Bench::unprivileged().on("ptrace");
    let command = [&bench.build("guarded.c", &[]), "interrupted"];
    let expected = run_unprofiled(&bench, &command);
    assert_eq!(expected.stdout, "0 wrong counts\n");
    assert_unchanged(&bench, &expected, &command);
}

#[test]
fn a_setuid_helper_keeps_its_privileges() {
    for bench in each_engine_unprivileged().filter(|_| is_root()) {
        let helper = bench.build_as("helper", "guarded.c", &[]);
        std::os::unix::fs::chown(&helper, Some(NOBODY - 1), None).unwrap();
        std::fs::set_permissions(&helper, std::fs::Permissions::from_mode(0o4755)).unwrap();
        let command = [&bench.build("guarded.c", &[]), "setuid", &helper];
        let expected = run_unprofiled(&bench, &command);
        if expected.stdout != "40 of 40 had their rights\n" {
            return skip("setuid has no effect here");
        }
        assert_unchanged(&bench, &expected, &command);
    }
}

#[test]
fn leak_sanitizer_can_trace_its_own_process() {
    for bench in each_engine_unprivileged() {
        let program = bench.build("guarded.c", &["-fsanitize=address"]);
        let command = ["sh", "-c", &format!("for round in $(seq 20); do {program} compute || exit; done")];
        assert_unchanged(&bench, &run_unprofiled(&bench, &command).ok(), &command);
        assert!(bench.stacks().weight(&["main", "compute"]) > 0);
    }
}

#[test]
fn python_feeds_a_child_every_byte() {
    for bench in Bench::each_engine() {
        let Some(python) = python("python3") else { return };
        let command = [python.as_str(), &bench.script("feeder.py")];
        let expected = run_unprofiled(&bench, &command);
        assert_eq!(expected.stdout, "0 bytes lost\n");
        assert_unchanged(&bench, &expected, &command);
        assert!(bench.stacks().weight(&["<module>", "compute"]) > 0);
    }
}

#[test]
fn cpythons_own_tests_of_processes_sockets_and_signals_end_the_same() {
    let Some(python) = python("python3.12") else { return };
    let built = Bench::new();
    let command = [python.as_str(), &built.script("cpython_suite.py")];
    let expected = run_unprofiled(&built, &command).ok();
    assert!(expected.stdout.matches(" passed\n").count() > 700, "{}", expected.stdout);
    for bench in Bench::each_engine() {
        let profiled = finish(bench.collector(&["-q", "--"]).args(command)).ok();
        let changed: Vec<&str> = profiled.stdout.lines().filter(|line| !expected.stdout.contains(line)).collect();
        assert!(changed.is_empty(), "{changed:#?}\n{}", profiled.stderr);
        assert!(bench.stacks().weight(&["<module>"]) > 0);
    }
}
