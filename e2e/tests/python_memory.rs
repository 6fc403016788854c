//! Allocations and page faults have their Python frames and lines.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::path::Path;

use fathom_e2e::{Bench, assert_near, assert_sampled, has_perf_events, line_of, python, python_with, resampling, skip};
use serde_json::json;

/// The fields of each line that a workload has printed after `label`.
fn printed_rows<'a>(printed: &'a str, label: &str) -> Vec<Vec<&'a str>> {
    printed.lines().filter_map(|line| line.strip_prefix(label)).map(|line| line.split_whitespace().collect()).collect()
}

fn assert_heap_by_function(bench: Bench, python: &str) -> Bench {
    eprintln!("with {python}");
    let bench = bench.analysing("memory-consumption");
    let printed = bench.collect(&["--", python, &bench.script("hoarding.py"), "heap"]).stdout;
    let stacks = bench.stacks();
    let rows = printed_rows(&printed, "bytes");
    assert_eq!(rows.len(), 6, "{printed}");
    for row in rows {
        assert_near(stacks.weight(&[row[0]]), row[1].parse().unwrap(), 0.3);
    }
    assert_near(stacks.weight(&["<module>", "heap", "<module>", "brief"]), 10_485_760.0, 0.3);
    stacks.assert_path(&["<module>", "heap", "report", "through_generator", "größe"]);
    // The recursion is deeper than what the agent copies.
    stacks.assert_path(&["[cut stack]", "deep"]);
    assert_eq!(
        stacks.weight_where(|frames| frames.iter().any(|frame| frame == "größe")
            && frames.iter().any(|frame| frame.starts_with("_PyEval_"))),
        0
    );
    assert_eq!(bench.row_of("heap", "function", "small_blocks")["line"], line_of("hoarding.py", "The small blocks"));
    bench
}

#[test]
fn every_version_has_its_bytes_by_function_and_line() {
    let versions = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"];
    for (index, version) in versions.into_iter().enumerate() {
        let Some(python) = python(&format!("python{version}")) else { continue };
        resampling(|| {
            let mut engines: Vec<Bench> = Bench::each_engine().collect();
            let bench = assert_heap_by_function(engines.swap_remove(index % engines.len()), &python);
            assert_sampled!(bench.has_diagnostic("python_arenas") != version.ends_with('t'), "{version}");
            assert!(!bench.has_diagnostic("python_pools"));
        });
    }
}

#[test]
fn an_ordinary_user_gets_them_from_a_stripped_python_without_arenas() {
    const SYSTEM_PYTHON: &str = "/usr/bin/python3";
    if !Path::new(SYSTEM_PYTHON).exists() {
        return skip("the system has no Python");
    }
    resampling(|| {
        let bench = Bench::unprivileged().with_variable("PYTHONMALLOC", "malloc");
        assert!(!assert_heap_by_function(bench, SYSTEM_PYTHON).has_diagnostic("python_arenas"));
    });
}

#[test]
fn daemon_threads_that_allocate_while_the_interpreter_ends_do_no_harm() {
    for version in ["3.8", "3.12", "3.14t", "3.15"] {
        let Some(python) = python(&format!("python{version}")) else { continue };
        let bench = Bench::new().analysing("memory-consumption");
        bench.collect(&["--repeat", "3", "--", &python, &bench.script("hoarding.py"), "daemons"]);
    }
}

#[test]
fn a_thread_that_allocates_after_it_has_left_the_evaluator_by_force_does_no_harm() {
    let bench = Bench::new().analysing("memory-consumption");
    let library = bench.build("dead_stack.c", &["-shared", "-fPIC"]);
    let pythons: Vec<_> = ["3.8", "3.11", "3.12", "3.13", "3.14t", "3.15"]
        .iter()
        .filter_map(|name| python(&format!("python{name}")))
        .collect();
    let script = bench.script("hoarding.py");
    let commands: String = pythons.iter().map(|python| format!("{python} {script} dead_stacks {library}; ")).collect();
    let printed = bench.collect(&["--", "sh", "-c", &format!("{commands}true")]).stdout;
    assert_eq!(printed, "survived\n".repeat(pythons.len()));
}

#[test]
fn objects_that_development_mode_hides_have_a_diagnostic() {
    let Some(python) = python("python3.14t") else { return };
    let bench = Bench::new().analysing("memory-consumption");
    resampling(|| {
        bench.collect(&["--", &python, "-X", "dev", "-c", "import time; time.sleep(1)"]);
        assert_sampled!(bench.has_diagnostic("python_pools"), "the process ended before its settings were read");
    });
}

#[test]
fn the_finding_on_a_pandas_job_names_the_users_line() {
    let Some(python) = python_with("pandas") else { return };
    resampling(|| {
        let bench = Bench::new().analysing("memory-consumption");
        bench.collect(&["--", &python, &bench.script("merging.py")]);
        let summary = bench.run(&["report", "last", "summary"]).stdout;
        let words: Vec<_> = summary.split_whitespace().collect();
        let place = format!("of it from join (merging.py:{})", line_of("merging.py", "The merge"));
        assert_sampled!(words.join(" ").contains(&place) && summary.contains("Python frames"), "{summary}");
        assert_sampled!(bench.stacks().share(&["main", "join", "DataFrame.merge", "default_malloc"]) > 0.3);
    });
}

#[test]
fn a_page_fault_has_the_function_that_touched_its_address_or_none() {
    if !has_perf_events() {
        return;
    }
    for version in ["3.8", "3.14t", "3.15"] {
        let Some(python) = python(&format!("python{version}")) else { continue };
        resampling(|| {
            let bench = Bench::new().analysing("memory-access").on("perf");
            let printed = bench.collect(&["--", &python, &bench.script("hoarding.py"), "faults"]).stdout;
            let rows = printed_rows(&printed, "faults");
            assert_eq!(rows.len(), 3, "{printed}");
            for row in &rows {
                let faults_under = |functions: &[&str]| {
                    bench.number(&format!(
                        "select sum(weight) from accesses where address >= {} and address < {} and stack_id in \
                         (select stack_id from stack_frames where function in ('{}'))",
                        row[2],
                        row[3],
                        functions.join("', '")
                    ))
                };
                let all: i64 = row[1].parse().unwrap();
                let (own, other) = if row[0] == "search_pages" {
                    ("search_pages", "write_pages")
                } else {
                    ("write_pages", "search_pages")
                };
                let mut wrong: Vec<_> = rows.iter().map(|other| other[0]).filter(|&name| name != row[0]).collect();
                wrong.push(other);
                let (named, misnamed) = (faults_under(&[own]), faults_under(&wrong));
                assert_sampled!(named > all / 2 && misnamed < all / 50, "{version} {row:?}: {named}, {misnamed} wrong");
            }
        });
    }
}

#[test]
fn page_faults_have_their_callers_and_line_where_those_are_steady() {
    let Some(python) = python("python3.15") else { return };
    resampling(|| {
        for bench in Bench::each_engine() {
            let bench = bench.analysing("memory-access");
            bench.collect(&["--", &python, &bench.script("hoarding.py"), "steady_faults"]);
            let stacks = bench.stacks();
            assert_sampled!(stacks.share(&["steady_faults", "first_caller", "write_pages"]) > 0.5, "{stacks:?}");
            let line = bench.sql(
                "select line from accesses where function = 'write_pages' group by 1 order by sum(weight) desc limit 1",
            );
            assert_eq!(line, [json!({"line": line_of("hoarding.py", "The written pages")})]);
        }
    });
}

#[test]
fn the_cyclic_collector_is_a_row_under_the_function_that_ran_it() {
    for version in ["3.8", "3.15"] {
        let Some(python) = python(&format!("python{version}")) else { continue };
        resampling(|| {
            let bench = Bench::new();
            bench.collect(&["--", &python, &bench.script("hoarding.py"), "cycles"]);
            let stacks = bench.stacks();
            assert_sampled!(stacks.share(&["cycles", "[garbage collection]"]) > 0.5, "{stacks:?}");
        });
    }
}
