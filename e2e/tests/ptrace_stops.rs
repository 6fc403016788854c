//! The ptrace engine breaks no blocking call, swallows no signal and leaves no thread stopped.

use fathom_e2e::{
    Bench, Running, Signal, assert_sampled, finish, has_tool, is_root, resampling, send, skip, thread_states,
    wait_for_work, wait_until,
};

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
fn attaching_and_detaching_disturb_nothing() {
    let bench = Bench::new().on("ptrace");
    let target = bench.start(&[&bench.build("sleepers.c", &[])]);
    let pid = target.announced_pid();
    for _ in 0..8 {
        let collecting = attach(&bench, pid);
        collecting.signal(Signal::INT);
        collecting.wait().ok();
        wait_until("the tracer to detach", || !is_traced(pid));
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
fn work_between_system_calls_gets_its_own_time() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let printed = bench.collect(&["--", &bench.build("transfers.c", &[]), "2000", "pipe"]).stdout;
            let spent = printed.lines().find_map(|line| line.strip_prefix("spent compute ")).unwrap();
            let stacks = bench.stacks();
            let ratio = stacks.weight(&["compute"]) as f64 / spent.parse::<f64>().unwrap();
            // A stop seldom meets the work inside a write that keeps falling asleep, so on ptrace a part of that goes to
            // `compute`. All of it would double the figure.
            let highest = if bench.engine() == "ptrace" { 1.45 } else { 1.15 };
            assert_sampled!((0.85..highest).contains(&ratio), "`compute` has {ratio} of its time");
            // A write that is being finished for the program keeps its callers.
            assert_sampled!(stacks.share(&["main", "transfer"]) > 0.95, "{stacks:?}");
        }
    });
}

#[test]
fn a_debugger_can_attach_while_the_target_sleeps() {
    let bench = Bench::new().on("ptrace");
    let target = bench.start(&["sleep", "300"]);
    let collecting = bench.start_collecting(&["--pid", &target.pid().to_string()]);
    collecting.wait_for_output("Recording");
    wait_until("the target to sleep", || thread_states(target.pid()) == "S");
    assert!(!is_traced(target.pid()));
}

#[test]
fn an_orphan_is_sampled_though_its_parent_was_gone_at_once() {
    for bench in Bench::each_engine() {
        let script = format!("(setsid {} 300 &) | cat", bench.build("shares.c", &[]));
        bench.collect(&["--", "sh", "-c", &script]);
        assert!(bench.stacks().weight(&["main", "heavy"]) > 0);
    }
}

/// Yama lets only an ancestor trace a process. This fakes the setting for Fathom, whether or not the kernel has it.
#[test]
fn under_yama_the_command_itself_records_and_keeps_the_targets_status() {
    if !is_root() || !has_tool("unshare") {
        return;
    }
    let fake_yama = "mount -t tmpfs none /proc/sys/kernel && mkdir /proc/sys/kernel/yama && \
        echo 1 > /proc/sys/kernel/yama/ptrace_scope && exec setpriv --bounding-set -sys_ptrace \"$@\"";
    for bench in Bench::each_engine() {
        let bench = bench.through(&["unshare", "--mount", "sh", "-c", fake_yama, "sh"]);
        if finish(&mut bench.command("true")).code != 0 {
            return skip("mount namespaces are forbidden here");
        }
        let script = format!("{} 200; exec {} 8", bench.build("shares.c", &[]), bench.build("transfers.c", &[]));
        let finished = finish(&mut bench.collector(&["--interval", "0.1ms", "--", "sh", "-c", &script]));
        assert_eq!((finished.code, finished.stdout.matches(": 0 short").count()), (7, 10), "{finished:?}");
        assert_eq!(bench.daemon_pid(), None);
        assert!(bench.stacks().weight(&["main", "heavy"]) > 0);
    }
}

#[test]
fn with_both_engines_forbidden_the_message_has_both_causes_and_the_program_does_not_run() {
    let bench = Bench::new().without_perf().through(&["./forbid", "ptrace"]);
    let finished = bench.start_collecting(&["--", "echo", "ran"]).wait();
    assert_eq!((finished.code, finished.stdout.as_str()), (1, ""));
    assert!(finished.stderr.contains("forbids perf events") && finished.stderr.contains("ptrace"), "{finished:?}");
}

#[test]
fn an_attach_to_python_with_500_threads_does_not_hold_up_the_one_that_works() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let Some(python) = fathom_e2e::python("python3") else { return };
            let target = bench.start(&[&python, &bench.script("many_threads.py")]);
            bench.record_a_while(&["--pid", &target.announced_pid().to_string()]);
            bench.touch("end");
            let printed = target.wait().ok().stdout;
            let longest: f64 = printed.split("longest gap").last().unwrap().trim().parse().unwrap();
            assert_sampled!(longest < 0.25 && bench.stacks().share(&["work"]) > 0.5, "{printed}{:?}", bench.stacks());
        }
    });
}
