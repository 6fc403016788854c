//! Removing a run is atomic and revokes its links, and the next command clears what a killed one has left.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use fathom_e2e::{Bench, Running, Server, Signal, finish, has_tool, is_root, wait_until};

const STACKS: &str = "main;work 10\n";

fn names_in(folder: &Path) -> Vec<String> {
    let mut names =
        Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// Runs `fathom`, and kills it as it enters its nth call of one of these.
fn kill_at(bench: &Bench, calls: &str, nth: u32, arguments: &[&str]) {
    let mut strace = bench.command("strace");
    strace.args(["-f", "-o", "/dev/null", "-e", &format!("inject={calls}:signal=KILL:when={nth}")]);
    assert_eq!(finish(strace.arg(bench.binary()).args(arguments)).code, 137);
}

#[test]
fn a_killed_removal_leaves_the_run_whole_or_gone() {
    if has_tool("strace") {
        let bench = Bench::new();
        let server = Server::start(bench.fathom(&[]));
        for command in [&["rm", "last"][..], &["prune", "--max-size", "0"]] {
            bench.import_folded(STACKS, &[]);
            let id = bench.last_run().id().to_owned();
            kill_at(&bench, "/^rename", 1, command);
            server.get(&format!("summary?run={id}"));

            kill_at(&bench, "unlinkat", 3, command);
            assert_eq!(server.call("GET", &format!("summary?run={id}"), "").status(), 404);
            assert_eq!(server.json("runs"), serde_json::json!([]));
            let has_leftovers = || names_in(bench.results()).iter().any(|name| name.starts_with(".removed"));
            assert!(has_leftovers());
            bench.run(&["list"]);
            assert!(!has_leftovers());
        }
    }
}

#[test]
fn a_viewer_gets_a_run_or_a_404_while_runs_are_pruned() {
    let bench = Bench::new();
    bench.import_folded(STACKS, &[]);
    for number in 1..60 {
        bench.tool(&["cp", "-r", "results/r000hs", &format!("results/r{number:03}hs")]);
    }
    let server = Server::start(bench.fathom(&[]));
    let pruning = Running::start(&mut bench.fathom(&["prune", "--max-size", "0"]));
    wait_until("the last run to go", || {
        let runs = server.json("runs");
        let runs = runs.as_array().unwrap();
        assert!(runs.iter().all(|run| run["problem"].is_null()), "{runs:?}");
        for run in runs.iter().take(10) {
            let reply = server.call("GET", &format!("flame?run={}", run["id"].as_str().unwrap()), "");
            assert!([200, 404].contains(&reply.status().as_u16()), "{}", String::from_utf8_lossy(reply.body()));
        }
        runs.is_empty()
    });
    pruning.wait().ok();
}

#[test]
fn another_users_run_is_refused_and_stays_intact() {
    if is_root() {
        let bench = Bench::unprivileged();
        bench.import_folded(STACKS, &[]);
        let run = bench.last_run();
        std::os::unix::fs::chown(run.path(), Some(0), None).unwrap();
        let refused = bench.attempt(&["rm", run.id()]);
        assert!(refused.code == 1 && refused.stderr.contains("another user's"), "{refused:?}");
        run.verify().unwrap();
    }
}

#[test]
fn importing_a_deleted_runs_bundle_does_not_revive_its_links() {
    let bench = Bench::new();
    let server = Server::start(bench.fathom(&[]));
    bench.import_folded(STACKS, &[]);
    bench.run(&["export", "last", "--format", "bundle", "-o", "copy"]);
    for way in ["rm", "prune", "browser", "by hand"] {
        let link = bench.run(&["share", "last"]).stdout;
        let token = link.trim().rsplit_once("share=").unwrap().1;
        let status = || server.send("GET", &format!("/api/summary?run=last&share={token}"), &[], "").status();
        assert_eq!(status(), 200);
        match way {
            "rm" => _ = bench.run(&["rm", "last"]),
            "prune" => _ = bench.run(&["prune", "--max-size", "0"]),
            "browser" => assert_eq!(server.call("DELETE", "run?run=last", "").status(), 200),
            _ => fs::remove_dir_all(bench.last_run().path()).unwrap(),
        }
        bench.run(&["import", "copy"]);
        assert!(status().is_client_error(), "{way}");
    }
}

#[test]
fn a_killed_export_leaves_no_file_and_keeps_the_earlier_one() {
    if has_tool("strace") {
        let bench = Bench::new();
        bench.import_folded(STACKS, &[]);
        for folder in ["out", "tmp"] {
            fs::create_dir(bench.path(folder)).unwrap();
        }
        let tmp = bench.path("tmp");
        let bench = bench.with_variable("TMPDIR", &tmp);
        fs::write(bench.path("out/run"), "earlier").unwrap();
        let before = names_in(bench.results());
        let export = ["export", "last", "--format", "bundle", "--no-source", "-o", "out/run"];
        // By then all of it has been written, and it is about to get its name.
        kill_at(&bench, "linkat", 1, &export);
        bench.run(&["list"]);
        assert_eq!(fs::read_to_string(bench.path("out/run")).unwrap(), "earlier");
        assert_eq!(names_in(&bench.path("out")), ["run"]);
        assert_eq!(names_in(bench.results()), before);
        assert!(names_in(&tmp).is_empty());
    }
}

#[test]
fn the_next_command_clears_what_a_killed_import_left() {
    let bench = Bench::new();
    bench.import_folded(STACKS, &[]);
    let before = names_in(bench.results());
    let mut importing = bench.fathom(&["import", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    importing.stdin.as_ref().unwrap().write_all(STACKS.repeat(100_000).as_bytes()).unwrap();
    wait_until("its temporary folder", || names_in(bench.results()) != before);
    bench.run(&["list"]);
    assert_ne!(names_in(bench.results()), before);
    fathom_e2e::send(importing.id(), Signal::KILL);
    importing.wait().unwrap();
    bench.run(&["list"]);
    assert_eq!(names_in(bench.results()), before);
}
