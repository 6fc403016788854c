//! Attaching, and the options and commands that start, pause and end a recording.

use std::fs;
use std::path::Path;

use fathom_e2e::{
    Bench, Running, Signal, assert_sampled, has_perf_events, is_alive, is_root, resampling, skip, wait_for_work,
    wait_until,
};
use fathom_store::Snapshot;

fn start_phases(bench: &Bench, name: &str) -> Running {
    let target = bench.start(&[&bench.build_as(name, "phases.c", &[])]);
    target.wait_for_output("ready");
    target
}

#[test]
fn an_attach_by_pid_ends_after_its_duration_and_leaves_the_target_running() {
    resampling(|| {
        for bench in Bench::each_engine().chain([Bench::unprivileged()]) {
            let target = start_phases(&bench, "phases");
            bench.collect(&["--pid", &target.pid().to_string(), "--duration", "500ms"]);
            bench.stacks().assert_path(&["_start", "main", "first_phase"]);
            assert!(bench.number("select elapsed_ns from runs") >= 500_000_000);
            bench.touch("end");
            target.wait().ok();
        }
    });
}

#[test]
fn an_attach_by_name_ends_with_its_target() {
    for bench in Bench::each_engine() {
        let name = format!("a-long-name-{}-{}", std::process::id(), bench.engine());
        let target = start_phases(&bench, &name);
        let collecting = bench.start_collecting(&["--process", &name]);
        bench.wait_for_samples(50);
        bench.touch("end");
        collecting.wait().ok();
        assert_eq!(bench.sql("select distinct pid from samples"), [serde_json::json!({"pid": target.pid()})]);
    }
}

#[test]
fn a_missing_target_is_one_clear_message_and_no_run() {
    let bench = Bench::new();
    for (option, value, cause) in [
        ("--pid", "4194999", "there is no process 4194999"),
        ("--process", "no-such-process-name", "no process is named"),
        ("--cgroup", "no-such-cgroup", "is not a cgroup"),
        ("--", "./no-such-program", "there is no such file"),
        ("--", "/dev/null", "it is not an executable file"),
    ] {
        let finished = bench.start_collecting(&[option, value]).wait();
        assert!(finished.code == 1 && finished.stderr.contains(cause), "{finished:?}");
    }
    assert_eq!(bench.json(&["list"]), serde_json::json!([]));
}

#[test]
fn another_users_process_is_refused_with_advice_to_use_sudo() {
    if is_root() {
        let owner = Bench::new();
        let stranger = Bench::unprivileged();
        let target = start_phases(&owner, "phases");
        let refused = stranger.start_collecting(&["--pid", &target.pid().to_string()]).wait();
        assert_eq!(refused.code, 1);
        assert!(refused.stderr.contains("belongs to user 0") && refused.stderr.contains("sudo"), "{refused:?}");
    }
}

#[test]
fn a_cgroup_is_sampled_with_processes_that_join_it_later_and_no_others() {
    resampling(|| {
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
        for bench in Bench::each_engine().filter(|_| is_root()) {
            let root = roots.iter().find(|root| root.join("cgroup.controllers").exists());
            let Some(mut group) = root.and_then(|root| tempfile::tempdir_in(root).ok()) else {
                return skip("no cgroup can be made here");
            };
            group.disable_cleanup(true);
            let targets = ["member", "newcomer", "stranger"].map(|name| start_phases(&bench, name));
            let join =
                |target: &Running| fs::write(group.path().join("cgroup.procs"), target.pid().to_string()).unwrap();
            join(&targets[0]);
            let collecting = bench.start_collecting(&["--cgroup", group.path().to_str().unwrap()]);
            bench.wait_for_samples(20);
            join(&targets[1]);
            wait_until("the newcomer's samples", || bench.number("select count(distinct pid) from samples") > 1);
            drop(targets);
            wait_until("an empty cgroup", || fs::remove_dir(group.path()).is_ok());
            collecting.wait().ok();
            assert_eq!(bench.texts("select distinct process from samples order by 1"), ["member", "newcomer"]);
            bench.stacks().assert_path(&["_start", "main", "first_phase"]);
        }
    });
}

#[test]
fn system_samples_every_process_or_else_the_users_own() {
    for bench in [Bench::new(), Bench::unprivileged()].into_iter().filter(Bench::has_perf_events) {
        let target = start_phases(&bench, "in-the-system");
        let collecting = bench.start_collecting(&["--system"]);
        collecting.wait_for_output("Recording");
        wait_for_work(target.pid(), 200);
        collecting.signal(Signal::INT);
        collecting.wait().ok();
        let query = "select count(*) from samples where process = 'in-the-system' and function = 'first_phase'";
        assert!(bench.number(&format!("{query} and stack_state = 'whole'")) > 50);
    }
    let refused = Bench::new().on("ptrace").start_collecting(&["--system"]).wait();
    assert!(refused.code == 1 && refused.stderr.contains("cannot sample the whole system"), "{refused:?}");
}

#[test]
fn a_launch_outlives_its_duration_unless_it_is_to_be_killed() {
    for bench in Bench::each_engine() {
        let program = bench.build("phases.c", &[]);
        let killed = bench.start_collecting(&["--duration", "200ms", "--kill", "--", &program]).wait();
        assert_eq!(killed.code, 128 + Signal::TERM.as_raw());

        let collecting = bench.start_collecting(&["--duration", "200ms", "--", &program]);
        let pid = collecting.announced_pid();
        collecting.wait_for_output("Waiting for the program");
        assert_eq!(bench.texts("select status from runs"), ["complete"]);
        assert!(is_alive(pid));
        bench.touch("end");
        collecting.wait().ok();
        assert_eq!(bench.number("select count(*) from runs where exit_code = 0"), 1);
    }
}

#[test]
fn only_what_happens_between_resume_and_pause_is_sampled() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let collecting = bench.start_collecting(&["--start-paused", "--", &bench.build("phases.c", &[])]);
            let pid = collecting.announced_pid();
            let is_paused = || Snapshot::open(&bench.last_run()).unwrap().0.manifest.tally.is_paused;
            assert!(is_paused());
            wait_for_work(pid, 100);
            bench.touch("second");
            collecting.wait_for_output("second");
            bench.run(&["control", "last", "resume"]);
            assert!(!is_paused());
            bench.run(&["control", "last", "mark", "halfway"]);
            wait_for_work(pid, 100);
            bench.run(&["control", "last", "pause"]);
            assert!(is_paused());
            wait_for_work(pid, 100);
            bench.run(&["control", "last", "stop"]);
            assert!(!is_paused());

            let stacks = bench.stacks();
            stacks.assert_path(&["_start", "main", "second_phase"]);
            assert_eq!(stacks.weight(&["first_phase"]), 0);
            assert_eq!(bench.texts("select name from marks order by start_ns"), ["Paused", "halfway", "Paused"]);
            let in_pauses = "select count(*) from samples, marks \
            where kind = 'paused' and time_ns > start_ns and time_ns < start_ns + duration_ns";
            assert_eq!(bench.number(in_pauses), 0);
            assert!(bench.attempt(&["control", "last", "pause"]).stderr.contains("is not recording"));
            assert!(is_alive(pid));
        }
    });
}

#[test]
fn kill_reaches_what_a_wrapper_started_even_if_that_ignores_sigterm() {
    for trap in ["", "trap '' TERM;"] {
        let bench = Bench::new();
        let script = format!("({trap} {}; :) & wait", bench.build("phases.c", &[]));
        let collecting = bench.start_collecting(&["--kill", "--", "sh", "-c", &script]);
        let pid = collecting.announced_pid();
        bench.run(&["control", "last", "stop"]);
        collecting.wait_for_output("Saved as");
        wait_until("the wrapper's grandchild has ended", || !is_alive(pid));
    }
}

#[test]
fn resume_after_leaves_out_the_start() {
    resampling(|| {
        for bench in Bench::each_engine() {
            bench.record_a_while(&["--resume-after", "300ms", "--kill", "--", &bench.build("phases.c", &[])]);
            assert!(bench.number("select min(time_ns) from samples") >= 300_000_000);
            assert!(bench.number("select paused_ns from runs") >= 300_000_000);
            bench.stacks().assert_path(&["_start", "main", "first_phase"]);
        }
    });
}

#[test]
fn the_shortest_interval_gives_more_samples_of_the_same_time() {
    resampling(|| {
        for bench in Bench::each_engine() {
            bench.collect(&["--interval", "0.1ms", "--", &bench.build("shares.c", &[]), "300"]);
            let lost = bench.number("select sum(count) from diagnostics where code = 'lost_samples'");
            let total = bench.stacks().total() + lost * 100_000;
            assert_sampled!((240_000_000..400_000_000).contains(&total), "{total}");
            assert!(bench.engine() == "ptrace" || bench.number("select count(*) from samples") + lost > 2000);
        }
    });
}

#[test]
fn the_longest_interval_gives_a_sample_a_second() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let target = start_phases(&bench, "phases");
            let collecting = bench.start_collecting(&["--interval", "1s", "--pid", &target.pid().to_string()]);
            bench.wait_for_samples(1);
            collecting.signal(Signal::INT);
            collecting.wait().ok();
            assert_sampled!(
                bench.number("select count(*) from samples")
                    <= bench.number("select elapsed_ns from runs") / 900_000_000
            );
        }
    });
}

#[test]
fn a_flight_recorder_keeps_its_last_window_in_bounded_space() {
    resampling(|| {
        let bench = Bench::new();
        let collecting = bench.start_collecting(&["--keep-last", "1s", "--", &bench.build("phases.c", &[])]);
        collecting.announced_pid();
        bench.wait_for_samples(20);
        bench.touch("second");
        collecting.wait_for_output("second");
        let journal = bench.last_run().journal_path();
        let segments = || -> Vec<u32> {
            let names = fs::read_dir(&journal).unwrap().map(|entry| entry.unwrap().file_name());
            names.map(|name| name.to_str().unwrap().trim_end_matches(".commits").parse().unwrap()).collect()
        };
        let switched_in = segments().into_iter().max().unwrap();
        wait_until("the first phase to be dropped", || {
            assert!(segments().len() <= 8);
            segments().into_iter().min().unwrap() > switched_in + 1
        });
        bench.run(&["control", "last", "stop"]);
        let stacks = bench.stacks();
        stacks.assert_path(&["_start", "main", "second_phase"]);
        assert_eq!(stacks.weight(&["first_phase"]), 0);
        let kept_ns = bench.number("select elapsed_ns from runs") - bench.number("select min(time_ns) from samples");
        assert_sampled!((500_000_000..=1_000_000_000).contains(&kept_ns), "{kept_ns}");
    });
}

#[test]
fn several_runs_can_sample_one_process_at_once() {
    let bench = Bench::new();
    let target = start_phases(&bench, "phases");
    let engines = ["ptrace", "ptrace", "perf"].into_iter().filter(|engine| *engine != "perf" || has_perf_events());
    let mut runs = Vec::new();
    for engine in engines {
        let collecting = bench.start_collecting(&["--engine", engine, "--pid", &target.pid().to_string()]);
        collecting.wait_for_output("Recording");
        bench.wait_for_samples(20);
        runs.push(collecting);
    }
}
