//! After a kill or a full disk the run opens with what was recorded, and the target runs on.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::os::unix::fs::FileExt;

use fathom_e2e::{Bench, Running, Signal, finish, has_tool, is_root, send, skip, wait_for_work, wait_until};

/// `diff --fail-above` must refuse the last run on either side.
#[track_caller]
fn assert_fail_above_refuses(bench: &Bench, whole: &str) {
    for [base, new] in [[whole, "last"], ["last", whole]] {
        let gate = bench.attempt(&["diff", base, new, "--fail-above", "10%"]);
        let refusal = format!("cannot judge these runs. {} is incomplete", bench.last_run().id());
        assert!(gate.code == 1 && gate.stderr.contains(&refusal), "{gate:?}");
    }
}

fn assert_recovered(bench: &Bench, samples: i64) {
    assert_eq!(bench.texts("select status from runs"), ["recovered"]);
    assert!(bench.number("select count(*) from samples") >= samples);
    bench.stacks().assert_path(&["_start", "main", "first_phase"]);
}

#[test]
fn a_killed_daemon_leaves_a_symbolized_run_its_log_and_a_running_target() {
    for bench in Bench::each_engine().chain([Bench::unprivileged().without_perf()]) {
        let program = bench.build("phases.c", &[]);
        let collecting = bench.start_collecting(&["--", &program]);
        let pid = collecting.announced_pid();
        let samples = bench.wait_for_samples(100);
        wait_until("names in the journal", || bench.stacks().share(&["_start", "main", "first_phase"]) > 0.96);
        let killed_ns = unix_ns() - bench.last_run().manifest().unwrap().started_unix_ns;
        send(bench.daemon_pid().unwrap(), Signal::KILL);
        wait_for_work(pid, 50);
        bench.touch("end");
        let finished = collecting.wait().ok();
        assert!(finished.stderr.contains("the recorder was killed"), "{finished:?}");

        assert_recovered(&bench, samples);
        assert!(bench.number("select max(time_ns) from samples") > killed_ns - 1_000_000_000);
        assert!(bench.has_diagnostic("recovered"));
        let log = bench.run(&["report", "last", "log"]).stdout;
        assert!(log.contains(&format!("records {program}")) && log.contains("recovered from its journal"), "{log}");
        assert!(!bench.last_run().journal_path().exists());
    }
}

fn unix_ns() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64
}

#[test]
fn a_killed_command_leaves_a_complete_run_and_a_running_target() {
    for (bench, option) in Bench::each_engine().zip(["--no-inject", "--no-daemon"]) {
        let collecting = bench.start_collecting(&[option, "--", &bench.build("phases.c", &[])]);
        let pid = collecting.announced_pid();
        let samples = bench.wait_for_samples(50);
        collecting.signal(Signal::KILL);
        wait_until("the run to be saved", || bench.texts("select status from runs") == ["complete"]);
        assert!(bench.number("select count(*) from samples") >= samples);
        wait_for_work(pid, 50);
    }
}

/// Waits until the recording has given up, and checks that the target has not.
fn assert_stopped_early(bench: &Bench, collecting: &Running, samples: i64, cause: &str) {
    wait_until("the recorder to give up", || !bench.last_run().has_writer());
    wait_for_work(collecting.announced_pid(), 50);
    bench.touch("end");
    let printed = collecting.wait().ok().stderr;
    assert!(printed.lines().any(|line| line.contains("error: ") && line.contains(cause)), "{printed}");
    assert_recovered(bench, samples);
    assert!(bench.has_diagnostic("journal_failed"));
}

#[test]
fn a_limit_on_file_size_ends_the_recording_and_not_the_target() {
    if has_tool("prlimit") {
        let bench = Bench::new().through(&["prlimit", "--fsize=50000"]);
        let collecting = bench.start_collecting(&["--quiet", "--", &bench.build("phases.c", &[])]);
        let samples = bench.wait_for_samples(1);
        assert_stopped_early(&bench, &collecting, samples, "File too large");
        assert_fail_above_refuses(&bench, "last");

        fs::remove_file(bench.path("end")).unwrap();
        let target = bench.start(&["./phases"]);
        let attach = bench.start_collecting(&["--quiet", "--pid", &target.announced_pid().to_string()]).wait();
        assert!(attach.code == 1 && attach.stderr.contains("File too large"), "{attach:?}");
    }
}

/// Unmounts the bench's `disk` when it is dropped.
struct Mounted<'a>(&'a Bench);

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        finish(self.0.command("umount").args(["--lazy", "disk"]));
    }
}

#[test]
fn a_full_disk_ends_the_recording_and_not_the_target() {
    for bench in Bench::each_engine().filter(|_| is_root() && has_tool("mount")) {
        let bench = bench.with_results("disk/results");
        fs::create_dir(bench.path("disk")).unwrap();
        if finish(bench.command("mount").args(["-t", "tmpfs", "-o", "size=2m", "none", "disk"])).code != 0 {
            return skip("mounting is forbidden here");
        }
        let _mounted = Mounted(&bench);
        let collecting = bench.start_collecting(&["--quiet", "--", &bench.build("phases.c", &[])]);
        let samples = bench.wait_for_samples(100);
        assert!(fs::write(bench.path("disk/filler"), vec![1; 2 << 20]).is_err());
        assert_stopped_early(&bench, &collecting, samples, "No space left");

        assert!(fs::write(bench.path("disk/more"), vec![1; 2 << 20]).is_err());
        let refused = bench.start_collecting(&["--", "true"]).wait();
        assert!(refused.code == 1 && refused.stderr.contains("No space left"), "{refused:?}");
        bench.run(&["rm", "r000hs"]);
        bench.run(&["daemon", "stop"]);
    }
}

#[test]
fn a_damaged_journal_keeps_what_follows_the_damage_and_is_itself_kept() {
    for is_killed in [true, false] {
        let bench = Bench::new();
        let collecting = bench.start_collecting(&["--quiet", "--", &bench.build("phases.c", &[])]);
        bench.wait_for_samples(50);
        bench.touch("second");
        wait_until("the second phase in the journal", || bench.stacks().weight(&["second_phase"]) > 0);
        // The first commit has the rows that all later ones refer to.
        let path = bench.last_run().journal_path().join("00000000.commits");
        let file = fs::File::options().read(true).write(true).open(&path).unwrap();
        let mut byte = [0];
        file.read_exact_at(&mut byte, 40).unwrap();
        file.write_all_at(&[byte[0] ^ 1], 40).unwrap();
        if is_killed {
            send(bench.daemon_pid().unwrap(), Signal::KILL);
            wait_until("the recorder to go", || !bench.last_run().has_writer());
        }
        bench.touch("end");
        let printed = collecting.wait().ok().stderr;
        assert!(printed.contains("from byte 0 of journal/00000000.commits cannot be read"), "{printed}");

        assert!(bench.stacks().weight(&["second_phase"]) > 0);
        assert_eq!(bench.texts("select status from runs"), ["recovered"]);
        assert!(bench.has_diagnostic("journal_damaged"));
        assert_fail_above_refuses(&bench, "last");
        assert!(bench.last_run().tables_path().exists() && path.exists());
    }
}

#[test]
fn fail_above_refuses_a_recording_that_did_not_reach_the_end_of_its_program() {
    let bench = Bench::new();
    let program = bench.build("phases.c", &[]);
    bench.collect(&["--name", "whole", "--", &bench.build("shares.c", &[]), "50"]);
    for ending in ["stop", "command killed", "daemon killed"] {
        let collecting = bench.start_collecting(&["--", &program]);
        collecting.announced_pid();
        bench.wait_for_samples(50);
        assert_fail_above_refuses(&bench, "whole");
        match ending {
            "stop" => _ = bench.run(&["control", "last", "stop"]),
            "command killed" => collecting.signal(Signal::KILL),
            _ => send(bench.daemon_pid().unwrap(), Signal::KILL),
        }
        wait_until("the recording to end", || !bench.last_run().has_writer());
        assert_fail_above_refuses(&bench, "whole");
    }
}

#[test]
fn fail_above_judges_attaches_only_if_their_work_is_given() {
    let bench = Bench::new();
    let target = bench.start(&[&bench.build("phases.c", &[])]);
    let pid = target.announced_pid().to_string();
    bench.collect(&["--name", "short", "--duration", "200ms", "--pid", &pid]);
    let short_ns = bench.last_run().manifest().unwrap().tally.elapsed_ns;
    bench.collect(&["--name", "long", "--duration", &format!("{}ms", short_ns / 500_000), "--pid", &pid]);
    let gate = |words: &[&str]| bench.attempt(&[&["diff", "--fail-above", "1000000%"], words].concat());
    gate(&["short", "short", "--work", "1"]).ok();
    gate(&["long", "short", "--range", "0s:200ms", "--work", "1"]).ok();
    for refused in [gate(&["short", "long", "--range", "0s:100s"]), gate(&["short", "short"]), gate(&["long", "short"])]
    {
        assert!(refused.code == 1 && refused.stderr.contains("--fail-above cannot judge"), "{refused:?}");
    }
}
