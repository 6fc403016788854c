//! The target's signals, terminal, streams and status behave as they do without Fathom.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs::File;
use std::io::Write;

use fathom_e2e::{Bench, Running, Signal, finish, is_alive, send, thread_states, wait_for_work, wait_until};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::{Pid, kill_process_group};

const TERMINATING_SIGNALS: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];

#[test]
fn a_signal_reaches_a_launched_target_once_whether_sent_to_fathom_or_to_the_group() {
    for bench in Bench::each_engine() {
        let program = bench.build("polite.c", &[]);
        for (signal, is_to_group) in
            TERMINATING_SIGNALS.into_iter().flat_map(|signal| [(signal, false), (signal, true)])
        {
            let collecting = bench.start_collecting(&["--", &program]);
            collecting.announced_pid();
            if is_to_group {
                kill_process_group(Pid::from_raw(collecting.pid() as i32).unwrap(), signal).unwrap();
            } else {
                collecting.signal(signal);
            }
            let finished = collecting.wait();
            assert!(finished.code == 3 && finished.stdout.ends_with("signals: 1\n"), "{signal:?}: {finished:?}");
            assert!(finished.stderr.contains("before_signal") && finished.stderr.contains("Saved as"), "{finished:?}");
        }
    }
}

#[test]
fn a_signal_saves_an_attach_and_does_not_reach_its_target() {
    for bench in Bench::each_engine() {
        let target = bench.start(&[&bench.build("phases.c", &[])]);
        let pid = target.announced_pid();
        for signal in TERMINATING_SIGNALS {
            let collecting = bench.start_collecting(&["--pid", &pid.to_string()]);
            collecting.wait_for_output("Recording");
            wait_for_work(pid, 100);
            collecting.signal(signal);
            assert!(collecting.wait().ok().stderr.contains("first_phase"));
        }
        assert_eq!(target.exit_code(), None);
    }
}

#[test]
fn sigterm_saves_the_run_of_a_target_that_ignores_it() {
    let bench = Bench::new();
    let script = format!("trap '' TERM; exec {}", bench.build("phases.c", &[]));
    let collecting = bench.start_collecting(&["--", "sh", "-c", &script]);
    let pid = collecting.announced_pid();
    collecting.signal(Signal::TERM);
    collecting.wait_for_output("Saved");
    assert_eq!(bench.texts("select status from runs"), ["complete"]);
    assert!(is_alive(pid));
}

#[test]
fn a_target_that_crashes_still_gives_its_profile() {
    for bench in Bench::each_engine() {
        let collecting = bench.start_collecting(&["--", &bench.build("phases.c", &[])]);
        let pid = collecting.announced_pid();
        wait_for_work(pid, 100);
        send(pid, Signal::SEGV);
        assert_eq!(collecting.wait().code, 139);
        bench.stacks().assert_path(&["main", "first_phase"]);
        assert!(bench.has_diagnostic("target_signalled"));
    }
}

#[test]
fn the_target_inherits_what_it_would_without_fathom() {
    // The last digits leave out the two signals that glibc keeps for its threads.
    let script = "grep -E '^Sig(Blk|Ign)' /proc/self/status | grep -oE '.{7}$'; \
        ulimit -n; umask; ls /proc/self/fd; env | grep -v ^_=";
    for bench in Bench::each_engine() {
        let alone = finish(bench.command("sh").args(["-c", script])).ok();
        assert_eq!(bench.collect(&["--no-inject", "--", "sh", "-c", script]).stdout, alone.stdout);
        // Every iteration gets the same, and nothing is added but variables.
        let repeated =
            bench.collect(&["--repeat", "2", "--", "sh", "-c", script.split_once("; env").unwrap().0]).stdout;
        let (first, second) = repeated.split_at(repeated.len() / 2);
        assert!(first == second && alone.stdout.starts_with(first), "{repeated}");
    }
}

/// Runs `fathom collect` as a job of a shell on a terminal. What is written to the file is typed there.
fn on_terminal(bench: &Bench, target: &[&str]) -> (Running, File) {
    mknodat(CWD, bench.path("keys"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let collector = bench.collector(&[&["--"], target].concat());
    let mut shell = bench.command(bench.build("terminal.c", &[]));
    let shell = Running::start(shell.arg(collector.get_program()).args(collector.get_args()));
    (shell, File::options().write(true).open(bench.path("keys")).unwrap())
}

#[test]
fn an_interactive_target_reads_its_terminal() {
    for bench in Bench::each_engine() {
        let (screen, mut keys) =
            on_terminal(&bench, &["sh", "-c", "test -t 1 && read name && echo hello $name; exit 5"]);
        keys.write_all(b"Ada\n").unwrap();
        screen.wait_for_output("job ended with 5");
        assert!(screen.stdout().contains("hello Ada"));
    }
}

#[test]
fn ctrl_z_suspends_the_job_and_ctrl_c_ends_it_with_a_saved_run() {
    for bench in Bench::each_engine() {
        let (screen, mut keys) = on_terminal(&bench, &[&bench.build("phases.c", &[])]);
        let pid = screen.announced_pid();
        for round in 1..=2 {
            keys.write_all(b"\x1a").unwrap();
            wait_until("the shell to see the stop", || screen.stdout().matches("job stopped").count() == round);
            assert_eq!(thread_states(pid).to_uppercase(), "T");
            bench.touch("fg");
            wait_for_work(pid, 100);
        }
        keys.write_all(b"\x03").unwrap();
        screen.wait_for_output("job ended with 130");
        assert!(bench.stacks().weight(&["main", "first_phase"]) > 100_000_000);
    }
}
