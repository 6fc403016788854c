//! The I/O analysis: its counts, the names of its files, its findings, and that it harms no target.

use fathom_e2e::{Bench, Signal, assert_near, finish, has_tool, is_alive, is_root, line_of, python, send, wait_until};

const PATTERNS: [&str; 3] = ["small_io", "sync_per_record", "round_trips"];

fn bench() -> (Bench, String) {
    let bench = Bench::unprivileged().analysing("io");
    let program = bench.build("filing.c", &[]);
    (bench, program)
}

fn patterns(bench: &Bench) -> Vec<(String, String)> {
    bench.findings().into_iter().filter(|(code, _)| PATTERNS.contains(&code.as_str())).collect()
}

#[test]
fn every_interface_counts_for_the_file_that_its_descriptor_has_at_the_time() {
    for engine in Bench::each_engine() {
        let bench = engine.analysing("io");
        bench.collect(&["--", &bench.build("filing.c", &["-D_FORTIFY_SOURCE=2"]), "ways"]);
        let folder = bench.folder().canonicalize().unwrap().display().to_string();
        let moved = bench.texts(&format!(
            "select replace(file, '{folder}/', '') || ' ' || kind || ' ' || sum(bytes) as moved from io_ops \
             where file like '{folder}/%' and bytes > 0 group by file, kind order by moved"
        ));
        let expected = [
            "first.bin write 3",
            "second.bin write 80",
            "stream.txt read 100000",
            "stream.txt write 100000",
            "sub/third.bin write 300",
            "sub/variants.bin copy 300",
            "sub/variants.bin read 100",
            "sub/variants.bin write 300",
        ];
        assert_eq!(moved, expected);
        let readers = "select distinct function from io_ops where file like '%stream.txt' and kind = 'read'";
        assert_eq!(bench.texts(readers), ["through_streams"]);
        assert_eq!(bench.number("select count(*) from io_ops where file like '%libfathom%'"), 0);
        assert_eq!(bench.number("select sum(errors) from io_ops where file like '%/absent' and kind = 'open'"), 1);
        assert_eq!(bench.number("select sum(count) from io_ops where file like '%/sub' and kind = 'list'"), 2);

        let calls = bench.number("select sum(count) from io_ops");
        for total in [
            "select sum(weight) from samples where event = 'io_calls'",
            "select sum(calls) from io_lines",
            "select sum(calls) from io_files",
            "select sum(calls) from io_kinds",
            "select sum(calls) from io_latency",
        ] {
            assert_eq!(bench.number(total), calls, "{total}");
        }
    }
}

#[test]
fn each_wasteful_habit_is_found_at_its_line_and_its_batched_form_is_not() {
    let (bench, program) = bench();
    for (habit, code, function, comment) in [
        ("read", "small_io", "read_index", "// Each read"),
        ("save", "sync_per_record", "save_records", "// Each record"),
        ("fetch", "round_trips", "fetch_items", "// Each item"),
    ] {
        bench.collect(&["--", &program, "habit", habit, "1"]);
        let found = patterns(&bench);
        let place = format!("{function} (filing.c:{})", line_of("filing.c", comment));
        assert!(found.len() == 1 && found[0].0 == code && found[0].1.contains(&place), "{found:?}");
        match habit {
            // These come faster than they can be read, so some are scaled up.
            "read" => assert_near(bench.row_of("io-kinds", "call", "read")["calls"].clone(), 600_000.0, 0.2),
            "save" => assert_eq!(bench.metric("syncs"), Ok(300.0)),
            _ => assert_eq!([bench.metric("round_trips"), bench.metric("replies")], [Ok(4000.0), Ok(4000.0)]),
        }
        bench.collect(&["--", &program, "habit", habit, "2000"]);
        assert_eq!(patterns(&bench), []);
    }
}

#[test]
fn counts_are_those_of_strace() {
    if !has_tool("strace") {
        return;
    }
    let bench = Bench::new().analysing("io");
    let command = ["tar", "-C", "/usr/include", "-cf", "headers.tar", "linux"];
    // It runs in the same environment as the recorded one, whose loader therefore opens as many files.
    finish(bench.command("strace").args(["-c", "-U", "name,calls", "-o", "counts"]).args(command)).ok();
    let counts = std::fs::read_to_string(bench.path("counts")).unwrap();
    bench.collect(&[&["--"], &command[..]].concat());
    for call in ["read", "write", "openat", "close", "getdents64"] {
        let traced = counts.lines().find_map(|line| line.strip_prefix(call)?.trim().parse::<i64>().ok()).unwrap();
        let recorded = bench.number(&format!("select sum(count) from io_ops where call = '{call}'"));
        // The loader's calls come before the agent, and the C library makes a few by itself.
        assert!((0..=60).contains(&(traced - recorded)), "{recorded} of {traced} calls of {call}");
    }
    assert!(bench.findings().iter().all(|(code, _)| code != "io_unseen"));
}

#[test]
fn results_errors_cancellation_and_signals_are_as_without_the_agent() {
    let (bench, program) = bench();
    let alone = finish(bench.command(&program).arg("delicate")).ok().stdout;
    assert_eq!(alone.matches("cleaned up\ncancelled: 1").count(), 2);
    let recorded = bench.collect(&["-q", "--", &program, "delicate"]);
    assert_eq!((recorded.stdout, recorded.stderr.as_str()), (alone, ""));
    assert!(bench.number("select sum(count) from io_ops where function = 'write_in_handler'") > 0);
}

#[test]
fn a_program_with_a_sanitizer_runs_as_it_does_alone() {
    let bench = Bench::new().analysing("io");
    let program = bench.build("filing.c", &["-fsanitize=address"]);
    assert_eq!(bench.collect(&["-q", "--", &program, "ways"]).stderr, "");
    assert_eq!(bench.number("select sum(bytes) from io_ops where file like '%/second.bin'"), 80);
}

#[test]
fn a_worker_under_a_strict_seccomp_filter_has_its_calls_and_names() {
    let (bench, program) = bench();
    assert_eq!(bench.collect(&["-q", "--", &program, "confined"]).stdout, "status 0\n");
    assert_eq!(bench.number("select sum(bytes) from io_ops where file like '/%/index.bin'"), 600_000);
}

#[test]
fn a_target_outlives_a_killed_recorder() {
    let (bench, program) = bench();
    let collecting = bench.start_collecting(&["-q", "--", &program, "steady"]);
    let pid = collecting.announced_pid();
    bench.wait_for_samples(100);
    send(bench.daemon_pid().unwrap_or(collecting.pid()), Signal::KILL);
    let calls = || std::fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
    for _ in 0..3 {
        let before = calls();
        wait_until("more calls", || calls() != before);
    }
    bench.touch("stop");
    collecting.wait();
    wait_until("the target to end", || !is_alive(pid));
}

#[test]
fn a_python_thread_has_its_line() {
    for version in ["python3.8", "python3.12", "python3.14t"] {
        let Some(python) = python(version) else { continue };
        let bench = Bench::new().analysing("io");
        assert_eq!(bench.collect(&["-q", "--", &python, &bench.script("filing.py")]).stdout, "1088890\n");
        let row = bench.row_of("io-lines", "function", "write_log");
        assert_eq!(row["line"], line_of("filing.py", "# Each event"), "{version}");
        assert_near(row["written_bytes"].clone(), 900_000.0, 0.2);
    }
}

#[test]
fn calls_that_pass_the_agent_by_are_stated_and_root_sees_them() {
    let (bench, _) = bench();
    let program = bench.build_as("static", "filing.c", &["-static"]);
    bench.collect(&["--", &program, "habit", "read", "100"]);
    assert!(bench.metric("io_calls").unwrap_err().contains("static"));
    assert!(bench.metric("unseen_calls").unwrap() >= 6000.0);

    bench.collect(&["--", "sh", "-c", &format!("{program} habit read 100; true")]);
    assert_eq!(bench.findings()[0].0, "io_unseen");

    if is_root() {
        let bench = Bench::new().analysing("io");
        bench.collect(&["--repeat", "2", "--", &program, "habit", "read", "100"]);
        assert_eq!(bench.number("select sum(bytes) from io_ops where kind = 'read'"), 2 * 600_000);
    }
}

#[test]
fn root_can_attach_and_others_are_told_what_to_do() {
    let (bench, program) = bench();
    let target = bench.start(&[&program, "steady"]);
    let pid = target.announced_pid().to_string();
    let refused = finish(&mut bench.collector(&["--pid", &pid, "--duration", "1s"]));
    assert!(
        refused.code != 0 && refused.stderr.contains("sudo") && refused.stderr.contains("launch"),
        "{}",
        refused.stderr
    );

    if is_root() {
        let bench = Bench::new().analysing("io");
        bench.record_a_while(&["--pid", &pid]);
        let file =
            &bench.sql("select sum(count) as calls, sum(bytes) as bytes from io_ops where file like '%/steady.bin'")[0];
        assert_eq!(file["bytes"].as_i64(), Some(100 * file["calls"].as_i64().unwrap()));
        assert_near(bench.metric("round_trips").unwrap(), file["calls"].as_f64().unwrap() / 10.0, 0.2);
        assert!(bench.stacks().weight(&["steady", "fetch_items"]) > 0);
        let sockets =
            bench.texts("select distinct rtrim(file, '0123456789') from io_ops where file like 'tcp%' order by 1");
        assert_eq!(sockets, ["tcp accepted on 127.0.0.1:", "tcp to 127.0.0.1:"]);
    }
    bench.touch("stop");
    assert_eq!(target.wait().code, 0);
}

#[test]
fn a_name_stays_text_and_its_secret_is_masked_in_an_export() {
    let bench = Bench::new().analysing("io");
    std::fs::write(bench.path("names"), "\x1b[2Jreport?password=hunter2hunter2").unwrap();
    let finished = bench.collect(&["--", "sh", "-c", "echo text > \"$(cat names)\""]);
    let table = bench.run(&["report", "last", "io-files"]).stdout;
    assert!(table.contains("hunter2") && !(table + &finished.stdout + &finished.stderr).contains("\x1b[2J"));

    bench.run(&["export", "last", "-o", "run.fathom"]);
    let other = Bench::new();
    other.run(&["import", &bench.path("run.fathom").display().to_string()]);
    let names = other.texts("select file from io_ops where file like '%report%'");
    assert!(!names.is_empty() && !names.concat().contains("hunter2"), "{names:?}");
}

#[test]
fn a_snapshot_of_small_reads_recommends_it() {
    let bench = Bench::new().analysing("snapshot");
    let finished = bench.collect(&["--", &bench.build("filing.c", &[]), "habit", "read", "1"]);
    assert!((finished.stdout + &finished.stderr).contains("fathom collect io"));
}
