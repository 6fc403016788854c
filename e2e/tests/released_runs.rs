//! Runs that earlier releases made still open, and give the answers that those releases gave.
//!
//! `fixtures/releases` has a folder for each release. Its own binary made all of it, so nothing there is ever made again.
//!
//! | In the folder | What it is |
//! |---|---|
//! | `analyses/` | A results folder with a run of each analysis, named after it, and an imported profile |
//! | `threading.fathom` | The threading run as a bundle |
//! | `unfinished/` | A results folder with the journal of a recorder that was killed |
//! | `answers/NAME.json` | For the run of that name: aggregates over each SQL table, and the top rows of its reports |
//! | `results/`, `bucket/` | More runs, one of them pushed |
//! | `answers.txt` | Queries across `results/`, each with its answer as CSV |

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_e2e::{Bench, Server};
use fathom_schemas::events::{Derived, OfHeap};
use serde_json::Value;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/releases");

/// For each release, a bench whose folder is a copy of the release's.
fn each_release() -> Vec<Bench> {
    let mut benches = Vec::new();
    for entry in fs::read_dir(RELEASES).unwrap() {
        let bench = Bench::new();
        bench.tool(&["cp", "-R", &format!("{}/.", entry.unwrap().path().display()), "."]);
        benches.push(bench);
    }
    assert!(!benches.is_empty());
    benches
}

/// Whether `found` has each column of `expected`, with the same value. It may have more, as reports gain columns.
fn has_values(found: &Value, expected: &Value) -> bool {
    expected.as_object().unwrap().iter().all(|(column, value)| match (value.as_f64(), found[column].as_f64()) {
        // The last digits depend on the order of a sum.
        (Some(number), Some(found_number)) if value.is_f64() => (number - found_number).abs() <= 1e-9 * number.abs(),
        _ => found.get(column) == Some(value),
    })
}

/// The first release did not list derived events, such as `wall_time`, in `events` and `functions`.
fn released_rows(table: &str) -> String {
    if table != "events" && table != "functions" {
        return table.to_owned();
    }
    let of_waits = Derived::ALL.iter().map(|event| event.name());
    let derived: Vec<_> = of_waits.chain(OfHeap::ALL.iter().map(|event| event.name())).collect();
    format!("{table} where event not in ('{}')", derived.join("', '"))
}

/// Checks the run of this name against `answers/NAME.json`.
fn assert_same_answers(bench: &Bench, name: &str) {
    let answers: Value =
        serde_json::from_slice(&fs::read(bench.path(&format!("answers/{name}.json"))).unwrap()).unwrap();
    for (table, aggregates) in answers["tables"].as_object().unwrap() {
        let expressions = aggregates.as_object().unwrap().keys();
        let columns: Vec<_> = expressions.map(|expression| format!("{expression} as \"{expression}\"")).collect();
        let found = &bench.sql_on(name, &format!("select {} from {}", columns.join(", "), released_rows(table)))[0];
        assert!(has_values(found, aggregates), "{table} of {name}:\n   found {found}\nexpected {aggregates}");
    }
    for (report, top_rows) in answers["reports"].as_object().unwrap() {
        let rows = bench.json(&["report", name, report]);
        for expected in top_rows.as_array().unwrap() {
            let is_there = rows.as_array().unwrap().iter().any(|row| has_values(row, expected));
            assert!(is_there, "{report} of {name} lacks {expected}:\n{rows:#}");
        }
    }
}

/// `results` is what `--results` takes.
fn assert_served_whole(bench: &Bench, results: &str) {
    let server = Server::start(bench.fathom(&["--results", results]));
    assert_eq!(server.json("history")["problems"], Value::Array(Vec::new()));
    let runs = server.json("runs");
    assert!(!runs.as_array().unwrap().is_empty());
    for run in runs.as_array().unwrap() {
        for route in ["overview", "summary", "sheet", "flame", "log"] {
            server.get(&format!("{route}?run={}", run["id"].as_str().unwrap()));
        }
    }
}

#[test]
fn queries_across_runs_give_the_same_answers() {
    for bench in each_release() {
        let answers = fs::read_to_string(bench.path("answers.txt")).unwrap();
        for query_and_answer in answers.split("> ").skip(1) {
            let (query, answer) = query_and_answer.split_once('\n').unwrap();
            assert_eq!(bench.run(&["sql", "--format", "csv", query]).stdout, answer, "{query}");
        }
    }
}

#[test]
fn a_results_folder_and_a_bucket_are_served_whole() {
    for bench in each_release() {
        assert_served_whole(&bench, &bench.results().display().to_string());
        assert_served_whole(&bench, &format!("file://{}", bench.path("bucket").display()));
    }
}

#[test]
fn a_run_of_each_analysis_gives_the_same_answers() {
    for bench in each_release() {
        let bench = bench.with_results("analyses");
        let runs = bench.json(&["sql", "select name from runs"]);
        let runs = runs.as_array().unwrap();
        // The first release had eight analyses, and one run is an import.
        assert!(runs.len() >= 9, "{runs:?}");
        for run in runs {
            let name = run["name"].as_str().unwrap();
            assert_same_answers(&bench, name);
            bench.run(&["report", name, "summary"]);
        }
    }
}

#[test]
fn a_bundle_gives_the_answers_of_its_run() {
    for bench in each_release() {
        let bench = bench.with_results("imported");
        bench.run(&["import", "threading.fathom"]);
        assert_same_answers(&bench, "threading");
    }
}

#[test]
fn an_unfinished_journal_is_recovered_whole() {
    for bench in each_release() {
        let bench = bench.with_results("unfinished");
        assert_same_answers(&bench, "unfinished");
        assert_eq!(bench.texts("select status from runs"), ["recovered"]);
        assert!(!bench.diagnostics().contains(&"journal_damaged".to_owned()));
    }
}

#[test]
fn a_run_says_what_its_release_did_not_record() {
    let bench = Bench::new();
    bench.tool(&["cp", "-R", &format!("{RELEASES}/0.1.0/results"), "."]);
    let messages = bench.texts("select message from diagnostics where code = 'not_recorded'");
    let [message] = &messages[..] else { panic!("{messages:?}") };
    assert!(message.starts_with("Not recorded") && message.contains("`frames.defined_in`"), "{message}");
}
