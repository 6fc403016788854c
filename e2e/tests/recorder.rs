//! `fathom-record` and its file.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use fathom_e2e::{
    Bench, Running, Signal, assert_sampled, cpu_time, finish, has_tool, is_alive, line_of, recorder_binary, resampling,
    wait_for_work, wait_until,
};

/// An ordinary user with a copy of the recorder, and a folder of their own for its scratch files.
fn bench() -> Bench {
    let bench = Bench::unprivileged();
    fs::copy(recorder_binary(), bench.path("fathom-record")).unwrap();
    let folder = bench.folder().to_owned();
    bench.with_variable("TMPDIR", folder)
}

fn recorder(bench: &Bench, arguments: &[&str]) -> Command {
    let mut command = bench.command(bench.path("fathom-record"));
    command.args(arguments);
    command
}

/// The scratch folders that recorders have, or have left.
fn scratch_count(bench: &Bench) -> usize {
    finish(bench.command("find").args([".", "-name", ".draft-*"])).stdout.lines().count()
}

fn status(bench: &Bench) -> String {
    bench.texts("select status from runs").concat()
}

#[test]
fn its_file_has_the_shares_the_status_and_the_source_and_nothing_else_is_left() {
    resampling(|| {
        let bench = bench();
        let script = format!("{} 400; exit 7", bench.build("shares.c", &[]));
        let arguments = ["hotspots", "--name", "far", "-o", "run.fathom", "--", "sh", "-c", &script];
        let recorded = finish(&mut recorder(&bench, &arguments));
        assert_eq!((recorded.code, scratch_count(&bench)), (7, 0), "{}", recorded.stderr);
        assert_eq!(bench.path("run.fathom").metadata().unwrap().permissions().mode() & 0o777, 0o600);

        fs::remove_file(bench.path("shares")).unwrap();
        bench.run(&["import", "run.fathom"]);
        assert_eq!(status(&bench), "complete");
        assert_eq!(bench.last_run().manifest().unwrap().tally.exit_code, Some(7));
        // Loops are found in the machine code, which has come with the run.
        assert!(bench.number("select count(*) from loops where function = 'heavy'") > 0);
        bench.stacks_of("far").assert_path(&["_start", "main", "outer", "light"]);
        bench.stacks_of("far").assert_matches(&recorded.stdout);
    });
}

#[test]
fn a_pipe_takes_the_run_and_the_agents_come_along() {
    let bench = bench();
    let program = bench.build("filing.c", &[]);
    let script = format!(
        "./fathom-record io -q -o - -- sh -c 'echo said; {program} ways' | {} import -",
        bench.binary().display()
    );
    let piped = finish(bench.command("sh").args(["-c", &script])).ok();
    assert!(piped.stderr.starts_with("said\n"), "{}", piped.stderr);
    assert_eq!(bench.number("select sum(bytes) from io_ops where file like '%/second.bin'"), 80);
}

#[test]
fn killed_it_leaves_its_target_running_and_a_file_with_all_but_the_last_second() {
    resampling(|| {
        let bench = bench();
        let script = format!("echo ready $$; exec {} 600000", bench.build("shares.c", &[]));
        let recording =
            Running::start(&mut recorder(&bench, &["hotspots", "-o", "run.fathom", "--", "sh", "-c", &script]));
        let pid = recording.announced_pid();
        wait_for_work(pid, 1500);
        let spent_ns = cpu_time(pid).as_nanos() as i64;
        recording.signal(Signal::KILL);
        wait_for_work(pid, 50);
        assert!(is_alive(pid));

        bench.run(&["import", "run.fathom"]);
        assert!(status(&bench) == "recovered" && bench.has_diagnostic("recovered"));
        let recorded_ns = bench.stacks().weight(&["main", "heavy"]);
        assert_sampled!(recorded_ns > spent_ns - 1_000_000_000, "{recorded_ns} of {spent_ns}");
    });
}

#[test]
fn control_reaches_it_and_a_failed_launch_keeps_the_earlier_file() {
    let bench = bench();
    let target = bench.start(&[&bench.build("shares.c", &[]), "600000"]);
    let pid = target.pid().to_string();
    let recording = Running::start(&mut recorder(&bench, &["hotspots", "-o", "run.fathom", "--pid", &pid]));
    recording.wait_for_output("Recording.");
    finish(&mut recorder(&bench, &["control", "last", "mark", "halfway"])).ok();
    finish(&mut recorder(&bench, &["control", "last", "stop"])).ok();
    // A script copies the file as soon as `stop` returns.
    finish(bench.command("cp").args(["run.fathom", "copy.fathom"])).ok();
    recording.wait().ok();

    assert_eq!(finish(&mut recorder(&bench, &["hotspots", "-o", "run.fathom", "--", "./absent"])).code, 1);
    bench.run(&["import", "run.fathom"]);
    assert_eq!(bench.number("select count(*) from marks where name = 'halfway'"), 1);
    bench.run(&["import", "copy.fathom"]);
    assert!(!bench.has_diagnostic("recovered"));
    wait_until("the scratch folders to go", || scratch_count(&bench) == 0);
}

#[test]
fn a_debug_file_that_only_the_viewer_has_gives_names_and_lines() {
    let bench = bench();
    let program = bench.build("shares.c", &[]);
    fs::create_dir(bench.path("debug")).unwrap();
    bench.tool(&["objcopy", "--only-keep-debug", &program, "debug/kept"]);
    bench.tool(&["strip", &program]);
    finish(&mut recorder(&bench, &["hotspots", "-o", "run.fathom", "--", &program])).ok();
    fs::remove_file(&program).unwrap();

    let line = "select max(line) from stack_frames where function = 'heavy'";
    bench.run(&["import", "run.fathom"]);
    assert_eq!(bench.number(line), 0);
    bench.run(&["import", "run.fathom", "--search-dir", "debug"]);
    assert_eq!(bench.number(line), line_of("shares.c", "void heavy"));
}

#[test]
fn a_musl_program_runs_without_the_agent_that_it_could_not_load() {
    if !has_tool("musl-gcc") {
        return;
    }
    let bench = bench();
    fs::write(bench.path("hello.c"), "#include <stdio.h>\nint main(void) { return puts(\"hello\") < 0; }").unwrap();
    bench.tool(&["musl-gcc", "-o", "hello", "hello.c"]);
    let recorded = finish(&mut recorder(&bench, &["memory-consumption", "-o", "run.fathom", "--", "./hello"])).ok();
    assert!(recorded.stdout == "hello\n" && recorded.stderr.contains("musl"), "{recorded:?}");
    bench.run(&["import", "run.fathom"]);
    assert_eq!(bench.number("select count(*) from diagnostics where message like '%musl%'"), 1);
}
