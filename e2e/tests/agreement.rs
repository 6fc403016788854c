//! A report, the server's view and the view's SQL query give the same numbers.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::collections::BTreeMap;

use fathom_e2e::{Bench, Server};
use fathom_schemas::api::Node;
use fathom_schemas::view::Query;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{RngSeed, TestCaseResult};
use serde_json::Value;

const FRAMES: [&str; 6] = [
    "main (a.py:1)",
    "get (shop/views.py:2)",
    "get (pay/views.py:3)",
    "it's (a.py:4)",
    "walk (b.py:5)",
    "walk (b.py:6)",
];
/// Each is a flag, the same as the key of a link, and its value.
const FILTERS: [(&str, &str, &str); 6] = [
    ("--search", "search", "shop"),
    ("--module", "module", "views.py"),
    ("--transform", "transform", "merge:/walk"),
    ("--transform", "transform", "focus:/get"),
    ("--transform", "transform", "drop:/get (pay/views.py)"),
    ("--transform", "transform", "collapse-recursion:/it's"),
];

/// The values of `figure` that are not 0, by the values of `keys`.
fn keyed(rows: &Value, keys: &[&str], figure: &str) -> BTreeMap<Vec<String>, i64> {
    let rows = rows.as_array().unwrap().iter().filter(|row| row[figure] != 0);
    let key = |row: &Value| keys.iter().map(|key| row[key].to_string()).collect();
    let all: BTreeMap<_, _> = rows.clone().map(|row| (key(row), row[figure].as_i64().unwrap())).collect();
    assert_eq!(all.len(), rows.count());
    all
}

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 6,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn check_agreement(stacks: &[(Vec<&str>, u32)], filters: &[(&str, &str, &str)]) -> TestCaseResult {
    let bench = Bench::new();
    let lines = stacks.iter().map(|(frames, weight)| format!("{} {weight}\n", frames.join(";")));
    bench.import_folded(&lines.chain([format!("{} 1\n", FRAMES.join(";"))]).collect::<String>(), &[]);
    let server = Server::start(bench.fathom(&[]));
    let mut link = Query::parse("run=last");
    for (_, key, value) in filters {
        link = link.with(key, [value]);
    }
    let flags = filters.iter().flat_map(|(flag, _, value)| [flag.to_string(), value.replace(":/", ":")]);
    let flags: Vec<String> = flags.collect();
    let report = |words: &[&str]| {
        bench.json(&[&["report", "last"], words, &Vec::from_iter(flags.iter().map(String::as_str))].concat())
    };
    let query = |view: &str| Value::from(bench.sql(server.json(&format!("as-sql?{link}&{view}")).as_str().unwrap()));

    let function = ["function", "variant", "module"];
    let shown = server.bulk::<Node>(&format!("functions?{link}"));
    let shown = Value::from_iter(shown.rows.iter().map(|row| {
        let label = &shown.header.labels[row.label as usize];
        serde_json::json!({
            "function": label.plain_name(),
            "variant": label.variant,
            "module": label.module,
            "self_weight": row.own,
        })
    }));
    let hotspots = keyed(&report(&["hotspots"]), &function, "self_weight");
    prop_assert_eq!(&hotspots, &keyed(&shown, &function, "self_weight"));
    prop_assert_eq!(&hotspots, &keyed(&query("view=bottom-up"), &function, "self_weight"));
    let reported_modules = report(&["hotspots", "--group-by", "module"]);
    let queried_modules = query("view=bottom-up&group=module");
    prop_assert_eq!(
        keyed(&reported_modules, &["module"], "self_weight"),
        keyed(&queried_modules, &["module"], "self_weight")
    );
    let mut callers = query("view=caller-callee&function=/get");
    callers.as_array_mut().unwrap().retain(|row| row["side"] == "caller");
    prop_assert_eq!(
        keyed(&report(&["callers", "--function", "get"]), &function, "total_weight"),
        keyed(&callers, &function, "total_weight")
    );
    Ok(())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn reports_views_and_queries_have_the_same_rows(
        stacks in prop::collection::vec((prop::collection::vec(select(&FRAMES[..]), 1..6), 1..50u32), 10..30),
        filters in subsequence(&FILTERS[..], 0..3),
    ) {
        check_agreement(&stacks, &filters)?;
    }
}

#[test]
fn a_process_and_a_thread_narrow_each_other() {
    let bench = Bench::new();
    let program = bench.build("drifting.c", &[]);
    let other = bench.build_as("other", "drifting.c", &[]);
    bench.collect(&["--", "sh", "-c", &format!("{program}; {other}")]);
    let threads = |thread| bench.json(&["report", "last", "threads", "--process", "other", "--thread", thread]);
    assert_eq!([threads("other"), threads("drifting")].map(|rows| rows.as_array().unwrap().len()), [1, 0]);
}

#[test]
fn allocations_and_waits_have_no_cpu() {
    for (analysis, event) in
        [("memory-consumption", "allocated_bytes"), ("memory-consumption", "peak_bytes"), ("threading", "wait_time")]
    {
        let bench = Bench::new().analysing(analysis);
        bench.collect(&["--", "sh", "-c", "dd if=/dev/zero of=/dev/null bs=9M count=1; sleep 0.1"]);
        let rows = bench.json(&["report", "last", "hotspots", "--group-by", "cpu", "--event", event]);
        assert!(rows[0]["cpu"] == "[unknown]" && rows[1].is_null(), "{rows}");
        assert_eq!(bench.number("select count(cpu) from samples where event <> 'cpu_time'"), 0);
    }
}

#[test]
fn a_snapshot_refuses_a_range() {
    let bench = Bench::new().analysing("snapshot");
    bench.collect(&["--", "sleep", "0.1"]);
    let refused = bench.attempt(&["report", "last", "--range", "0s:50ms"]);
    assert!(refused.code == 1 && refused.stderr.contains("only totals"), "{refused:?}");
}
