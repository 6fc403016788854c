//! After a kill or a full disk the run opens with what was recorded, and the target runs on.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, Running, Signal, finish, has_tool, is_root, send, skip, wait_for_work, wait_until};

fn assert_recovered(bench: &Bench, samples: i64) {
    assert_eq!(bench.texts("select status from runs"), ["recovered"]);
    assert!(bench.number("select count(*) from samples") >= samples);
    bench.stacks().assert_path(&["_start", "main", "first_phase"]);
}

#[test]
fn a_killed_daemon_leaves_a_named_run_its_log_and_a_running_target() {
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
        assert!(bench.diagnostics().contains(&"recovered".to_owned()));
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
fn assert_stopped_early(bench: &Bench, collecting: &Running, samples: i64) {
    wait_until("the recorder to give up", || !bench.last_run().has_writer());
    wait_for_work(collecting.announced_pid(), 50);
    bench.touch("end");
    collecting.wait().ok();
    assert_recovered(bench, samples);
    assert!(bench.diagnostics().contains(&"journal_failed".to_owned()));
}

#[test]
fn a_limit_on_file_size_ends_the_recording_and_not_the_target() {
    if has_tool("prlimit") {
        let bench = Bench::new().through(&["prlimit", "--fsize=50000"]);
        let collecting = bench.start_collecting(&["--", &bench.build("phases.c", &[])]);
        let samples = bench.wait_for_samples(1);
        assert_stopped_early(&bench, &collecting, samples);
    }
}

struct Mounted<'a>(&'a Bench);

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        finish(self.0.command("umount").args(["--lazy", "disk"]));
    }
}

#[test]
fn so_does_a_full_disk() {
    for bench in Bench::each_engine().filter(|_| is_root() && has_tool("mount")) {
        let bench = bench.with_results("disk/results");
        std::fs::create_dir(bench.path("disk")).unwrap();
        if finish(bench.command("mount").args(["-t", "tmpfs", "-o", "size=2m", "none", "disk"])).code != 0 {
            return skip("mounting is forbidden here");
        }
        let _mounted = Mounted(&bench);
        let collecting = bench.start_collecting(&["--", &bench.build("phases.c", &[])]);
        let samples = bench.wait_for_samples(100);
        assert!(std::fs::write(bench.path("disk/filler"), vec![1; 2 << 20]).is_err());
        assert_stopped_early(&bench, &collecting, samples);

        assert!(std::fs::write(bench.path("disk/more"), vec![1; 2 << 20]).is_err());
        let refused = bench.start_collecting(&["--", "true"]).wait();
        assert!(refused.code == 1 && refused.stderr.contains("No space left"), "{refused:?}");
        bench.run(&["daemon", "stop"]);
    }
}
