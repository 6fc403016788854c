//! The ptrace engine breaks no blocking call, swallows no signal and leaves no thread stopped.

use fathom_e2e::{Bench, Running, Signal, send, thread_states, wait_for_work, wait_until};

fn is_traced(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("TracerPid:\t0\n"))
}

fn attach(bench: &Bench, pid: u32) -> Running {
    let collecting = bench.start_collecting(&["--interval", "0.2ms", "--pid", &pid.to_string()]);
    collecting.wait_for_output("Recording");
    wait_for_work(pid, 100);
    collecting
}

#[test]
fn a_launched_target_sees_no_eintr_and_every_signal() {
    let bench = Bench::unprivileged().on("ptrace");
    let collecting = bench.start_collecting(&["--interval", "0.1ms", "--", &bench.build("sleepers.c", &[])]);
    wait_for_work(collecting.announced_pid(), 1000);
    bench.touch("end");
    let printed = collecting.wait().ok().stdout;
    assert!(printed.ends_with("\n0 calls broken, 0 signals missed\n"), "{printed}");
    assert!(bench.stacks().weight(&["work_and_wait"]) > 0);
}

#[test]
fn attaching_and_letting_go_disturb_nothing() {
    let bench = Bench::new().on("ptrace");
    let target = bench.start(&[&bench.build("sleepers.c", &[])]);
    let pid = target.announced_pid();
    for _ in 0..8 {
        let collecting = attach(&bench, pid);
        collecting.signal(Signal::INT);
        collecting.wait().ok();
        wait_until("the tracer to let go", || !is_traced(pid));
    }
    bench.touch("end");
    let printed = target.wait().ok().stdout;
    assert!(printed.ends_with("\n0 calls broken, 0 signals missed\n"), "{printed}");
}

#[test]
fn killing_the_tracer_at_any_moment_leaves_no_thread_stopped_and_loses_no_signal() {
    let bench = Bench::new().on("ptrace");
    let target = bench.start(&[&bench.build("sleepers.c", &[])]);
    let pid = target.announced_pid();
    for _ in 0..6 {
        let collecting = attach(&bench, pid);
        send(bench.daemon_pid().unwrap(), Signal::KILL);
        collecting.wait();
        wait_until("every thread to run", || !is_traced(pid) && !thread_states(pid).contains(['t', 'T']));
    }
    bench.touch("end");
    let printed = target.wait().ok().stdout;
    assert!(printed.ends_with(" 0 signals missed\n"), "{printed}");
}

#[test]
fn a_target_that_job_control_has_stopped_stays_stopped_until_it_is_continued() {
    let bench = Bench::new().on("ptrace");
    let target = bench.start(&[&bench.build("phases.c", &[])]);
    let pid = target.announced_pid();
    target.signal(Signal::STOP);
    wait_until("the stop", || thread_states(pid) == "T");
    bench.collect(&["--pid", &pid.to_string(), "--duration", "100ms"]);
    assert_eq!(bench.stacks().total(), 0);
    wait_until("the stop to outlast the tracer", || thread_states(pid) == "T");
    target.signal(Signal::CONT);
    wait_for_work(pid, 20);
}

#[test]
fn with_both_engines_forbidden_the_message_has_both_causes_and_the_program_does_not_run() {
    let bench = Bench::new().without_perf().through(&["./forbid", "ptrace"]);
    let finished = bench.start_collecting(&["--", "echo", "ran"]).wait();
    assert_eq!((finished.code, finished.stdout.as_str()), (1, ""));
    assert!(finished.stderr.contains("forbids perf events") && finished.stderr.contains("ptrace"), "{finished:?}");
}
