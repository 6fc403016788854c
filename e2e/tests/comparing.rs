//! `--repeat` and `fathom diff`, on real programs.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, Server, Signal, assert_sampled, finish, resampling};
use fathom_schemas::view::Query;
use serde_json::Value;

/// The verdict of the first row that has `text` in a column.
fn verdict<'a>(rows: &'a Value, column: &str, text: &str) -> &'a str {
    let row = rows.as_array().unwrap().iter().find(|row| row[column].as_str().unwrap().contains(text));
    row.map_or("absent", |row| row["verdict"].as_str().unwrap())
}

#[test]
fn each_iteration_is_fully_sampled_and_numbered() {
    resampling(|| {
        for bench in Bench::each_engine().chain([Bench::unprivileged()]) {
            let printed = bench.collect(&["--repeat", "3", "--", &bench.build("shares.c", &[]), "150"]).stdout;
            bench.stacks().assert_matches(&printed);
            let rows = bench.sql(
                "select iteration, count(distinct pid) as pids from samples \
                 where function = 'heavy' group by 1 order by 1",
            );
            assert_eq!(rows, [0, 1, 2].map(|iteration| serde_json::json!({"iteration": iteration, "pids": 1})));
        }
    });
}

#[test]
fn time_in_the_kernel_counts_even_where_it_may_not_be_sampled() {
    let bench = Bench::unprivileged();
    let program = bench.build("shares.c", &[]);
    let kernel = bench.build("system_time.c", &[]);
    for (name, more) in [("before", "none"), ("after", "kernel")] {
        bench.collect(&["--repeat", "3", "--name", name, "--", "sh", "-c", &format!("{program} 50; {kernel} {more}")]);
    }
    let gate = bench.attempt(&["diff", "before", "after", "--fail-above", "50%"]);
    assert_eq!(gate.code, 3, "{gate:?}");
    if bench.has_diagnostic("kernel_unsampled") {
        assert_eq!(verdict(&bench.json(&["diff", "before", "after"]), "function", "[kernel, not sampled]"), "slower");
        let summary = bench.run(&["report", "after"]).stdout;
        assert!(summary.contains("Kernel, Not Sampled: ") && summary.contains("is in the kernel"), "{summary}");
        assert!(!bench.run(&["report", "after", "--search", "heavy"]).stdout.contains("Kernel, Not Sampled"));
    }
}

#[test]
fn each_iteration_reads_a_file_on_standard_input_from_the_same_place() {
    let bench = Bench::new();
    std::fs::write(bench.path("input"), "heading\nbody\n").unwrap();
    let script = "{ read heading; \"$0\" collect hotspots -q --repeat 3 -- cat; } < input";
    let printed = finish(bench.command("sh").args(["-c", script]).arg(fathom_e2e::fathom_binary())).ok().stdout;
    assert_eq!(printed, "body\n".repeat(3));
}

#[test]
fn a_failure_or_an_interrupt_ends_the_iterations_and_keeps_the_run() {
    let bench = Bench::new();
    let failed = finish(&mut bench.collector(&[
        "--repeat",
        "5",
        "--",
        "sh",
        "-c",
        "echo ran; ! test -e again && touch again || exit 7",
    ]));
    assert!(failed.code == 7 && failed.stdout == "ran\nran\n" && failed.stderr.contains("only 2 of 5"), "{failed:?}");

    let collecting = bench.start_collecting(&[
        "--repeat",
        "5",
        "--",
        "sh",
        "-c",
        "trap 'exit 0' INT; echo ran; while :; do :; done",
    ]);
    collecting.wait_for_output("ran");
    collecting.signal(Signal::INT);
    assert_eq!(collecting.wait().stdout, "ran\n");
    assert_eq!(bench.texts("select status from runs"), ["complete"]);
}

#[test]
fn a_rebuild_is_compared_by_function_and_line_and_gates_ci() {
    resampling(|| {
        let bench = Bench::new();
        let old = bench.build_as("app-old", "drifting.c", &[]);
        let new = bench.build_as("app-new", "drifting.c", &["-DNEWER", "-O1", "-no-pie"]);
        for (name, program, ms) in [("before", &old, "60"), ("same", &old, "60"), ("after", &new, "180")] {
            bench.collect(&["--name", name, "--repeat", "5", "--", program, ms]);
        }
        let rows = bench.json(&["diff", "before", "after"]);
        let verdicts = ["constant", "varying", "retired", "added"].map(|name| verdict(&rows, "function", name));
        assert_sampled!(verdicts == ["same", "slower", "faster", "slower"], "{rows}");
        assert_sampled!(
            (1.6..2.4).contains(&rows[0]["change"].as_f64().unwrap())
                && rows[0]["change_low"].as_f64() < rows[0]["change"].as_f64()
        );
        assert_eq!(
            verdict(&bench.json(&["diff", "before", "after", "--by", "line"]), "line", "The line that varies"),
            "slower"
        );
        assert_eq!(
            verdict(&bench.json(&["diff", "before", "after", "--normalised"]), "function", "constant"),
            "faster"
        );

        let gate = |new: &str, limit: &str| {
            bench.attempt(&["diff", "before", new, "--fail-above", limit, "--format", "markdown"])
        };
        let gates = [gate("same", "10%"), gate("after", "10%"), gate("after", "200%")];
        assert_sampled!(gates.each_ref().map(|ended| ended.code) == [0, 3, 0], "{gates:?}");
        let markdown = gate("after", "10%").stdout;
        assert!(
            markdown.starts_with("**Slower**")
                && markdown.contains("| `varying` |")
                && markdown.contains("app-new 180"),
            "{markdown}"
        );

        let server = Server::start(bench.fathom(&[]));
        let query = server.json("as-sql?run=after&base=before&view=compare");
        let answer = server.json(&format!("sql?{}", Query::default().with("sql", query.as_str())));
        let first = answer["table"]["rows"][0].as_array().unwrap();
        assert_eq!(first[0], "varying");
        for (column, value) in ["base", "new"].into_iter().zip(&first[first.len() - 2..]) {
            assert_sampled!(
                (rows[0][column].as_f64().unwrap() - value.as_f64().unwrap()).abs() < 1.0,
                "{column}: {answer}"
            );
        }
    });
}

#[test]
fn an_iteration_that_was_cut_off_paused_or_failed_is_not_taken_for_a_fast_one() {
    resampling(|| {
        let bench = Bench::new();
        let program = bench.build("drifting.c", &[]);
        bench.collect(&["--name", "whole", "--repeat", "3", "--", &program]);
        // The third iteration waits until the recording is over.
        let stalling = format!(
            "echo >> count; test $(wc -l < count) = 3 && echo stalled && until test -e go; do sleep 0.01; done; {program}"
        );
        let collecting = bench.start_collecting(&["--name", "cut", "--repeat", "5", "--", "sh", "-c", &stalling]);
        collecting.wait_for_output("stalled");
        bench.run(&["control", "cut", "stop"]);
        bench.touch("go");
        assert!(collecting.wait().ok().stderr.contains("only 3 of 5 iterations ran: the recording had ended"));
        bench.collect(&["--name", "paused", "--repeat", "4", "--resume-after", "100ms", "--", &program]);
        for run in ["cut", "paused"] {
            let printed = bench.run(&["diff", "whole", run]).stdout;
            assert!(printed.contains("Left out as failed, cut off or paused"), "{printed}");
            assert_sampled!(verdict(&bench.json(&["diff", "whole", run]), "function", "constant") == "same");
        }
        finish(&mut bench.collector(&["--repeat", "3", "--", "sh", "-c", "kill -SEGV $$"]));
        let gate = bench.attempt(&["diff", "whole", "last", "--fail-above", "10%"]);
        assert!(gate.code == 1 && gate.stderr.contains("r003hs with 139"), "{gate:?}");
    });
}

#[test]
fn imports_are_judged_by_their_samples_and_not_by_their_units() {
    resampling(|| {
        let bench = Bench::new().on("ptrace");
        let program = bench.build("drifting.c", &[]);
        for name in ["a", "b"] {
            bench.collect(&["--name", name, "--", &program]);
            for format in ["pprof", "folded"] {
                bench.run(&["export", name, "--format", format, "-o", "file"]);
                bench.run(&["import", "file", "--name", &format!("{name}-{format}")]);
            }
        }
        let changed = |words: &[&str]| {
            bench
                .json(words)
                .as_array()
                .unwrap()
                .iter()
                // Only these take the same time by design. Start-up and reading the clock do differ between runs.
                .filter(|row| ["constant", "varying", "retired"].iter().any(|name| row["function"] == *name))
                .filter(|row| row["verdict"] == "slower" || row["verdict"] == "faster")
                .count()
        };
        assert_sampled!(
            changed(&["diff", "a-pprof", "b-pprof"])
                + changed(&["diff", "a-folded", "b-folded"])
                + changed(&["diff", "a", "a-pprof"])
                == 0
        );
        assert!(bench.attempt(&["diff", "a", "a-folded"]).stderr.contains("normalised"));
        assert_eq!(verdict(&bench.json(&["diff", "a", "a-folded", "--normalised"]), "function", "constant"), "same");
        assert!(bench.attempt(&["diff", "a-pprof", "b-pprof", "--range", "0s:1s"]).stderr.contains("without times"));

        for (name, text) in [("counts", "main;a 500\nmain;b 300\n"), ("fractions", "main;a 1500.5\nmain;b 300\n")] {
            std::fs::write(bench.path("file"), text).unwrap();
            bench.run(&["import", "file", "--name", name]);
        }
        let rows = bench.json(&["diff", "counts", "fractions"]);
        assert_eq!(
            (&rows[0]["new"], verdict(&rows, "function", "a"), verdict(&rows, "function", "b")),
            (&1500.5.into(), "slower", "same")
        );
    });
}

#[test]
fn two_ranges_of_one_run_are_compared_and_only_sampling_noise_is_claimed() {
    let bench = Bench::new();
    bench.collect(&["--", &bench.build("shares.c", &[])]);
    let end = format!("{}ns", bench.number("select max(time_ns) from samples where function = 'heavy'") + 1);
    let early = format!(":{end}");
    let late = format!("{end}:");
    let words = ["diff", "last", "last", "--base-range", &early, "--range", &late];
    let rows = bench.json(&words);
    assert_eq!(["heavy", "medium"].map(|name| verdict(&rows, "function", name)), ["faster", "slower"]);
    assert!(bench.run(&words).stdout.contains("only sampling noise is known"));
}

#[test]
fn locks_are_compared_by_their_names() {
    let bench = Bench::new().analysing("threading");
    let teams = bench.build("teams.c", &[]);
    bench.collect(&["--name", "calm", "--", &bench.build("shares.c", &[]), "50"]);
    bench.collect(&["--name", "convoy", "--", &teams, "convoy"]);
    assert_eq!(verdict(&bench.json(&["diff", "calm", "convoy", "--by", "lock"]), "lock", "ledger_lock"), "slower");
    bench.run(&["collect", "hotspots", "--", "true"]);
    let refused = bench.attempt(&["diff", "last", "convoy", "--by", "lock"]);
    assert!(refused.code == 1 && refused.stderr.contains("collect threading"), "{refused:?}");
}

#[test]
fn a_chosen_thread_or_process_selects_its_counterparts_in_every_iteration_of_both_runs() {
    resampling(|| {
        let bench = Bench::new();
        for (name, ms) in [("older", "100"), ("newer", "150")] {
            bench.collect(&["--repeat", "3", "--", &bench.build_as(name, "drifting.c", &[]), ms]);
        }
        let id = bench.number("select max(tid) from samples where function = 'varying'").to_string();
        for flag in ["--thread", "--process"] {
            let rows = bench.json(&["diff", "r000hs", "r001hs", "--by", "total", flag, &id]);
            let row = rows.as_array().unwrap().iter().find(|row| row["function"] == "varying").unwrap();
            fathom_e2e::assert_near(row["change"].clone(), 0.5, 0.2);
        }
    });
}

#[test]
fn a_run_that_was_stopped_or_paused_halfway_is_not_faster() {
    let bench = Bench::new();
    let program = bench.build("drifting.c", &[]);
    bench.collect(&["--", &program, "900"]);
    bench.collect(&["--duration", "0.4s", "--", &program, "900"]);
    let paused = bench.start_collecting(&["--name", "paused", "--", &program, "900"]);
    fathom_e2e::wait_until("the pause", || bench.attempt(&["control", "paused", "pause"]).code == 0);
    paused.wait().ok();
    for run in ["r001hs", "paused"] {
        let text = bench.run(&["diff", "r000hs", run]).stdout;
        assert!(text.contains("Not comparable: ") && text.contains("incomplete") && !text.contains("faster"), "{text}");
    }
    assert_eq!(bench.json(&["history"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_program_that_only_sleeps_longer_has_its_elapsed_time_reported() {
    resampling(|| {
        let bench = Bench::new();
        let program = bench.build("drifting.c", &[]);
        for seconds in ["0", "1"] {
            bench.collect(&["--", "sh", "-c", &format!("{program}; sleep {seconds}")]);
        }
        let text = bench.run(&["diff", "r000hs", "r001hs"]).stdout;
        assert_sampled!(text.contains("change in CPU time: ") && text.contains("But elapsed time went from"), "{text}");
    });
}
