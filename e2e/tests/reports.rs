//! Reports, lists and exports of a real run, in each format and under each filter.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::Bench;
use serde_json::Value;

fn column(rows: &Value, name: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[name].as_str().unwrap_or_default().to_owned()).collect()
}

fn own_weight(rows: &Value) -> i64 {
    rows.as_array().unwrap().iter().map(|row| row["self_weight"].as_i64().unwrap()).sum()
}

/// A bench with one run of shares.c, named `base`.
fn recorded() -> Bench {
    let bench = Bench::new();
    bench.collect(&["--name", "base", "--", &bench.build("shares.c", &[])]);
    bench
}

#[test]
fn every_view_adds_up_to_the_runs_cpu_time() {
    let bench = recorded();
    let total = bench.number("select sum(weight) from samples where event = 'cpu_time'");
    for view in ["hotspots", "top-down", "lines"] {
        assert_eq!(own_weight(&bench.json(&["report", "base", view])), total, "{view}");
    }
    for group in ["module", "thread", "process", "file", "cpu"] {
        assert_eq!(own_weight(&bench.json(&["report", "base", "hotspots", "--group-by", group])), total, "{group}");
    }
    assert_eq!(bench.stacks().total(), total);
    assert_eq!(column(&bench.json(&["report", "base", "callers", "--function", "light"]), "function"), ["outer"]);
    let lines = bench.json(&["report", "base", "lines", "--function", "heavy"]);
    assert!(column(&lines, "source").iter().any(|text| text.contains("void heavy")), "{lines}");

    let text = bench.run(&["report", "base"]).stdout;
    assert!(text.starts_with("Elapsed Time: ") && text.contains("heavy takes"), "{text}");
    let csv = bench.run(&["report", "base", "hotspots", "--format", "csv"]).stdout;
    assert!(csv.starts_with("function,module,file,self_weight,") && csv.contains("\nheavy,shares,"), "{csv}");
}

#[test]
fn the_browsers_filters_are_flags() {
    let bench = recorded();
    let hotspots = |flags: &[&str]| bench.json(&[&["report", "last", "hotspots"], flags].concat());
    let top = |flags: &[&str]| column(&hotspots(flags), "function").swap_remove(0);
    assert_eq!(top(&[]), "heavy");
    assert_eq!(top(&["--search", "OUTER"]), "medium");
    assert_eq!(top(&["--transform", "drop:heavy"]), "medium");
    assert_eq!(top(&["--transform", "merge:heavy", "--stack-mode", "user-only"]), "main");
    assert_eq!(top(&["--transform", "focus:outer", "--transform", "drop:medium", "--no-inlined"]), "outer");
    assert_eq!(top(&["--process", "shares", "--thread", "shares", "--module", "shares"]), "heavy");
    let late_ns = bench.number("select min(time_ns) from samples where function = 'light'");
    assert_eq!(top(&["--range", &format!("{late_ns}ns:")]), "light");
}

#[test]
fn a_targets_text_stays_text_in_a_terminal_and_in_csv() {
    let bench = Bench::new();
    let program = bench.build_as("\x1b[2Jviewer", "viewer.c", &[]);
    let summary = bench.collect(&["--", &program]).stderr;
    let printed = [&["report", "last", "hotspots"][..], &["list"], &["sql", "select command, process from processes"]];
    for text in printed.map(|words| bench.run(words).stdout).into_iter().chain([summary]) {
        assert!(text.contains(r"\u{1b}[2Jviewer") && !text.contains('\x1b'), "{text}");
    }
    assert!(bench.run(&["report", "last", "hotspots", "--format", "csv"]).stdout.contains("\n'=1+1,"));
    assert!(column(&bench.json(&["report", "last", "hotspots"]), "function").contains(&"=1+1".to_owned()));
}

#[test]
fn runs_are_listed_queried_together_and_removed() {
    let bench = recorded();
    assert_eq!(bench.attempt(&["collect", "hotspots", "--", "sh", "-c", "exit 7"]).code, 7);
    let listed = bench.json(&["list"]);
    assert_eq!(column(&listed, "run"), ["r000hs", "r001hs"]);
    assert_eq!((&listed[1]["name"], &listed[1]["exit_code"]), (&Value::Null, &7.into()));
    assert_eq!(bench.json(&["sql", "select count(distinct process_id) as n from processes"])[0]["n"], 2);
    for table in ["waits", "tasks", "allocations", "gpu_ops"] {
        assert_eq!(bench.number(&format!("select count(*) from {table}")), 0);
    }

    assert_eq!(bench.attempt(&["rm", "base", "mistyped"]).code, 1);
    assert_eq!(column(&bench.json(&["list"]), "run").len(), 2, "a mistake removes nothing");
    bench.run(&["rm", "last"]);
    bench.collect(&["--", "true"]);
    assert_eq!(column(&bench.json(&["list"]), "run"), ["r000hs", "r002hs"]);

    // The briefest program has counters if a poll happens to find it, but an import never has.
    bench.import_folded("main 1\n", &[]);
    assert_eq!(bench.number("select count(*) from counters"), 0);
}

#[test]
fn a_limited_tree_keeps_its_heaviest_branches() {
    let bench = Bench::new();
    std::fs::write(bench.path("stacks.txt"), "main;a;x 40\nmain;a;y 1\nmain;a;z 1\nmain;b 30\n").unwrap();
    bench.run(&["import", "stacks.txt"]);
    let rows = bench.json(&["report", "last", "top-down", "--limit", "4"]);
    assert_eq!(Vec::from_iter(rows.as_array().unwrap().iter().map(|row| &row["function"])), ["main", "a", "x", "b"]);
}

#[test]
fn common_mistakes_get_a_message_with_the_fix() {
    let bench = Bench::new();
    bench.collect(&["--", &bench.build("shares.c", &[]), "30"]);
    for (arguments, fix) in [
        ("collect hotspots ls -l", "hotspots -- ls"),
        ("report last --module libc", "Did you mean `libc.so.6`"),
        ("export last -o page.txt", "Add --format"),
        ("export last -o missing/page.html", "folder does not exist"),
    ] {
        let refusal = bench.attempt(&arguments.split(' ').collect::<Vec<_>>());
        assert!(refusal.code != 0 && refusal.stderr.contains(fix), "{refusal:?}");
    }
    bench.run(&["export", "last", "-o", "stacks.folded"]);
    assert!(std::fs::read_to_string(bench.path("stacks.folded")).unwrap().contains("main;"));
}
