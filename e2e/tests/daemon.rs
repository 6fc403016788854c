//! The daemon starts when it is needed, stays out of the way, and survives what happens around it.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use fathom_e2e::{Bench, Signal, finish, is_alive, resampling, send, wait_until};

#[test]
fn one_daemon_serves_run_after_run_from_a_folder_too_deep_for_a_socket_path() {
    let bench = Bench::new().with_results(&"deep-folder/".repeat(15));
    assert_eq!(bench.daemon_pid(), None);
    bench.collect(&["--", "true"]);
    let daemon = bench.daemon_pid().unwrap();
    bench.record_a_while(&["--kill", "--", &bench.build("phases.c", &[])]);
    assert_eq!(bench.daemon_pid(), Some(daemon));
    bench.run(&["daemon", "stop"]);
    wait_until("the daemon's end", || !is_alive(daemon));
}

#[test]
fn commands_that_start_together_share_one_daemon_which_saves_them_all_when_stopped() {
    let bench = Bench::new();
    let collecting = [(); 4].map(|()| bench.start_collecting(&["--", "sh", "-c", "echo ready 1; exec sleep 300"]));
    for command in &collecting {
        command.wait_for_output("ready");
    }
    assert_eq!(bench.json(&["daemon", "status"])["recordings"], 4);
    bench.run(&["daemon", "stop"]);
    let runs = bench.json(&["sql", "select count(distinct run) as runs from runs where status = 'complete'"]);
    assert_eq!(runs[0]["runs"], 4);
    assert!(collecting.iter().all(|command| command.exit_code().is_none()));
}

#[test]
fn the_daemon_exits_when_its_results_folder_is_deleted() {
    let bench = Bench::new();
    bench.collect(&["--", "true"]);
    let daemon = bench.daemon_pid().unwrap();
    fs::remove_dir_all(bench.results()).unwrap();
    wait_until("the daemon's end", || !is_alive(daemon));
}

#[test]
fn a_stale_socket_is_replaced() {
    let bench = Bench::new();
    bench.collect(&["--", "true"]);
    let first = bench.daemon_pid().unwrap();
    send(first, Signal::KILL);
    wait_until("the daemon's end", || !is_alive(first));
    bench.collect(&["--", "true"]);
    assert!(bench.daemon_pid().is_some_and(|second| second != first));
}

#[test]
fn a_daemon_that_hangs_is_bypassed() {
    let bench = Bench::new();
    bench.collect(&["--", "true"]);
    let daemon = bench.daemon_pid().unwrap();
    send(daemon, Signal::STOP);
    let finished = bench.start_collecting(&["--", "true"]).wait();
    send(daemon, Signal::CONT);
    assert!(finished.ok().stderr.contains("Saved as r001hs"));
}

#[test]
fn an_upgraded_binary_retires_the_old_daemon_once_its_runs_have_ended() {
    let bench = Bench::new();
    let collecting = bench.start_collecting(&["--", &bench.build("phases.c", &[])]);
    collecting.announced_pid();
    let old = bench.daemon_pid().unwrap();
    bench.tool(&["cp", bench.binary().to_str().unwrap(), "upgraded"]);
    finish(bench.command("./upgraded").args(["collect", "hotspots", "--", "true"])).ok();
    assert!(bench.daemon_pid().is_some_and(|new| new != old) && is_alive(old));
    bench.touch("end");
    collecting.wait().ok();
    assert!(bench.run(&["report", "r000hs"]).stdout.contains("r000hs, complete"));
    wait_until("the old daemon's end", || !is_alive(old));
}

#[test]
fn the_daemon_holds_no_pipe_folder_or_session_of_its_starter() {
    let bench = Bench::new();
    let script = format!("{} collect hotspots -- true 2>&1 7>&1", bench.binary().display());
    let mut child = bench.command("sh").args(["-c", &script]).stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = String::new();
    // This returns only when every holder of the pipe has closed it.
    child.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
    assert!(child.wait().unwrap().success(), "{printed}");
    let daemon = bench.daemon_pid().unwrap();
    assert_eq!(fs::read_link(format!("/proc/{daemon}/cwd")).unwrap().to_str(), Some("/"));
    let pid = rustix::process::Pid::from_raw(daemon as i32);
    assert_eq!(rustix::process::getsid(pid).ok(), pid);
}

#[test]
fn a_run_whose_folder_is_deleted_does_not_end_another() {
    let bench = Bench::new();
    let program = bench.build("phases.c", &[]);
    let doomed = bench.start_collecting(&["--keep-last", "1s", "--", &program]);
    doomed.announced_pid();
    let folder = bench.last_run().path().to_owned();
    let healthy = bench.start_collecting(&["--", &program]);
    healthy.announced_pid();
    wait_until("the folder to go", || fs::remove_dir_all(&folder).is_ok());
    wait_until("the first run to fail", || bench.json(&["daemon", "status"])["recordings"] == 1);
    bench.wait_for_samples(50);
    bench.touch("end");
    assert!(doomed.wait().ok().stderr.contains("warning"));
    healthy.wait().ok();
    assert!(bench.run(&["report", "r001hs"]).stdout.contains("r001hs, complete"));
    assert!(!folder.exists());
}

#[test]
fn a_command_with_other_privileges_than_the_daemon_gets_its_own_recorder() {
    let bench = Bench::new();
    bench.collect(&["--", "true"]);
    let bench = bench.without_perf();
    bench.collect(&["--", "true"]);
    assert_eq!(bench.texts("select engine from runs"), ["ptrace"]);
}

#[test]
fn no_daemon_leaves_none_behind() {
    resampling(|| {
        let bench = Bench::new();
        let finished = bench.collect(&["--no-daemon", "--", &bench.build("shares.c", &[])]);
        bench.stacks().assert_matches(&finished.stdout);
        assert_eq!(bench.daemon_pid(), None);
    });
}
