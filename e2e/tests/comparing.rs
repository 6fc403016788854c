//! `--repeat` and `fathom diff`, on real programs.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, Server, Signal, finish};
use fathom_schemas::view::Query;
use serde_json::Value;

/// The verdict of the first row that has `text` in a column.
fn verdict<'a>(rows: &'a Value, column: &str, text: &str) -> &'a str {
    let row = rows.as_array().unwrap().iter().find(|row| row[column].as_str().unwrap().contains(text));
    row.map_or("absent", |row| row["verdict"].as_str().unwrap())
}

#[test]
fn each_iteration_is_sampled_whole_under_its_number() {
    for bench in Bench::each_engine().chain([Bench::unprivileged()]) {
        let printed = bench.collect(&["--repeat", "3", "--", &bench.build("shares.c", &[]), "150"]).stdout;
        bench.stacks().assert_matches(&printed);
        let rows = bench.sql(
            "select iteration, count(distinct pid) as pids from samples where function = 'heavy' group by 1 order by 1",
        );
        assert_eq!(rows, [0, 1, 2].map(|iteration| serde_json::json!({"iteration": iteration, "pids": 1})));
    }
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
    let bench = Bench::new();
    let (old, new) = (
        bench.build_as("app-old", "drifting.c", &[]),
        bench.build_as("app-new", "drifting.c", &["-DNEWER", "-O1", "-no-pie"]),
    );
    for (name, program, ms) in [("before", &old, "60"), ("same", &old, "60"), ("after", &new, "180")] {
        bench.collect(&["--name", name, "--repeat", "5", "--", program, ms]);
    }
    let rows = bench.json(&["diff", "before", "after"]);
    let verdicts = ["constant", "varying", "retired", "added"].map(|name| verdict(&rows, "function", name));
    assert_eq!(verdicts, ["same", "slower", "faster", "slower"], "{rows}");
    assert!(
        (1.6..2.4).contains(&rows[0]["change"].as_f64().unwrap())
            && rows[0]["change_low"].as_f64() < rows[0]["change"].as_f64()
    );
    assert_eq!(
        verdict(&bench.json(&["diff", "before", "after", "--by", "line"]), "line", "The line that varies"),
        "slower"
    );
    assert_eq!(verdict(&bench.json(&["diff", "before", "after", "--normalised"]), "function", "constant"), "faster");

    let gate =
        |new: &str, limit: &str| bench.attempt(&["diff", "before", new, "--fail-above", limit, "--format", "markdown"]);
    assert_eq!([gate("same", "10%"), gate("after", "10%"), gate("after", "200%")].map(|ended| ended.code), [0, 3, 0]);
    let markdown = gate("after", "10%").stdout;
    assert!(
        markdown.starts_with("**Slower**") && markdown.contains("| `varying` |") && markdown.contains("app-new 180"),
        "{markdown}"
    );

    let server = Server::start(bench.fathom(&[]));
    let query = server.json("as-sql?run=after&base=before&view=compare");
    let answer = server.json(&format!("sql?{}", Query::default().with("sql", query.as_str())));
    let first = answer["table"]["rows"][0].as_array().unwrap();
    assert_eq!(first[0], "varying");
    for (column, value) in ["base", "new"].into_iter().zip(&first[first.len() - 2..]) {
        assert!((rows[0][column].as_f64().unwrap() - value.as_f64().unwrap()).abs() < 1.0, "{column}: {answer}");
    }
}

#[test]
fn two_ranges_of_one_run_are_compared_and_only_sampling_noise_is_claimed() {
    let bench = Bench::new();
    bench.collect(&["--", &bench.build("shares.c", &[])]);
    let end = format!("{}ns", bench.number("select max(time_ns) from samples where function = 'heavy'") + 1);
    let (early, late) = (format!(":{end}"), format!("{end}:"));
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
