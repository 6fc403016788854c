//! A perf map that Fathom asks a runtime for is private, stays while its process runs, and is then removed.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use fathom_e2e::{Bench, NOBODY, Signal, has_tool, is_alive, is_root, send, wait_for_work, wait_until};

fn map_of(pid: u32) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

fn is_private(pid: u32) -> bool {
    map_of(pid).metadata().is_ok_and(|found| found.mode() & 0o777 == 0o600)
}

fn has_new_functions(bench: &Bench) -> bool {
    bench.number("select count(*) from samples where function like 'made%'") > 0
}

#[test]
fn the_map_of_a_node_that_outlives_its_recording_serves_a_later_attach() {
    for bench in Bench::each_engine().filter(|_| has_tool("node")) {
        let collecting = bench.start_collecting(&["--", "node", &bench.script("compiling.js")]);
        let pid = collecting.announced_pid();
        assert!(is_private(pid));
        bench.wait_for_samples(100);
        bench.run(&["control", "last", "stop"]);
        bench.run(&["rm", "last"]);
        bench.record_a_while(&["--pid", &pid.to_string()]);
        assert!(has_new_functions(&bench) && is_private(pid));
        bench.touch("end");
        collecting.wait().ok();
        assert!(!map_of(pid).exists());
    }
}

#[test]
fn a_node_that_sets_its_title_keeps_its_map_over_a_pause() {
    for bench in Bench::each_engine().filter(|_| has_tool("node")) {
        let script = format!("process.title = 'shop worker'; require('{}')", bench.script("compiling.js"));
        let collecting = bench.start_collecting(&["--", "node", "-e", &script]);
        let pid = collecting.announced_pid();
        bench.run(&["control", "last", "pause"]);
        bench.run(&["control", "last", "resume"]);
        wait_for_work(pid, 500);
        assert!(is_private(pid));
        bench.touch("end");
        collecting.wait().ok();
        let after_pause = "select count(*) from samples, marks \
            where function like 'made%' and kind = 'paused' and time_ns > start_ns + duration_ns";
        assert!(bench.number(after_pause) > 0);
    }
}

#[test]
fn after_a_crash_the_next_command_removes_the_map_of_a_child_that_has_ended() {
    for bench in Bench::each_engine().filter(|_| has_tool("node")) {
        let script = format!("node {}; true", bench.script("compiling.js"));
        let collecting = bench.start_collecting(&["--", "sh", "-c", &script]);
        let pid = collecting.announced_pid();
        wait_until("the map to be private", || is_private(pid));
        collecting.signal(Signal::STOP);
        send(bench.daemon_pid().unwrap(), Signal::KILL);
        collecting.signal(Signal::KILL);
        wait_until("the recorder to go", || !bench.last_run().has_writer());
        bench.run(&["list"]);
        assert!(is_private(pid));
        bench.touch("end");
        wait_until("Node to end", || !is_alive(pid));
        bench.run(&["list"]);
        assert!(!map_of(pid).exists());
    }
}

#[test]
fn a_node_that_starts_after_the_recording_also_has_its_map_restricted_and_removed() {
    if has_tool("node") {
        let bench = Bench::new();
        let script = format!("until test -e second; do sleep 0.05; done; node {}; true", bench.script("compiling.js"));
        let collecting = bench.start_collecting(&["--duration", "100ms", "--", "sh", "-c", &script]);
        collecting.wait_for_output("Waiting for the program");
        bench.touch("second");
        let pid = collecting.announced_pid();
        wait_until("the map to be private", || is_private(pid));
        bench.touch("end");
        collecting.wait().ok();
        assert!(!map_of(pid).exists());
    }
}

#[test]
fn a_node_of_another_user_owns_its_private_map() {
    if is_root() && has_tool("node") && has_tool("setpriv") {
        // Root records, in a folder that the other user can enter.
        let bench = Bench::new();
        let others = Bench::unprivileged();
        std::fs::copy(bench.tool(&["node", "-p", "process.execPath"]).stdout.trim(), others.path("renamed")).unwrap();
        let script = format!("cd {} && exec ./renamed {}", others.folder().display(), others.script("compiling.js"));
        let collecting = bench.start_collecting(&["--", "setpriv", &format!("--reuid={NOBODY}"), "sh", "-c", &script]);
        let pid = collecting.announced_pid();
        wait_until("the map to be private", || is_private(pid));
        assert_eq!(map_of(pid).metadata().unwrap().uid(), NOBODY);
        wait_until("names from the map", || has_new_functions(&bench));
        others.touch("end");
        collecting.wait().ok();
        assert!(!map_of(pid).exists());
    }
}

#[test]
fn a_map_that_the_user_asked_for_is_left_alone() {
    if has_tool("node") {
        let bench = Bench::new();
        let script = format!("umask 022; node --perf-basic-prof {}; true", bench.script("compiling.js"));
        let collecting = bench.start_collecting(&["--", "sh", "-c", &script]);
        let pid = collecting.announced_pid();
        wait_until("names from the map", || has_new_functions(&bench));
        bench.touch("end");
        collecting.wait().ok();
        let mode = map_of(pid).metadata().unwrap().mode();
        std::fs::remove_file(map_of(pid)).unwrap();
        assert_eq!(mode & 0o777, 0o644);
    }
}
