//! Memory Consumption and Memory Access, on programs whose bytes and page faults are known.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::collections::BTreeMap;

use fathom_e2e::{Bench, Server, Stacks, assert_near, assert_sampled, line_of, quiet_machine, resampling};
use serde_json::json;

fn bytes_by_function(printed: &str) -> BTreeMap<&str, f64> {
    let lines = printed.lines().filter_map(|line| line.strip_prefix("bytes ")?.split_once(' '));
    lines.map(|(function, bytes)| (function, bytes.parse().unwrap())).collect()
}

fn bytes_of(bench: &Bench, event: &str) -> Stacks {
    bench.stacks_with(&["--event", event])
}

#[test]
fn every_way_to_allocate_has_its_bytes_and_only_the_leak_is_never_freed() {
    resampling(|| {
        let _quiet = quiet_machine();
        for bench in Bench::each_engine().chain([Bench::unprivileged().with_results("a folder: with spaces")]) {
            let bench = bench.analysing("memory-consumption");
            let printed = bench.collect(&["--", &bench.build("allocating.cpp", &[])]).stdout;
            let true_bytes = bytes_by_function(&printed);
            let allocated = bench.stacks();
            assert_eq!(true_bytes.len(), 9, "{printed}");
            for (function, &bytes) in &true_bytes {
                assert_near(allocated.weight(&[function]), bytes, 0.25);
            }
            allocated.assert_path(&["_start", "main", "with_new", "operator new"]);
            assert_near(bytes_of(&bench, "allocations").weight(&["small_and_brief"]), 3e6, 0.25);

            let unfreed = bytes_of(&bench, "unfreed_bytes");
            let peak = bytes_of(&bench, "peak_bytes");
            assert_sampled!(unfreed.share(&["leaking"]) > 0.98, "{unfreed:?}");
            assert_near(peak.weight(&["holding"]), true_bytes["holding"], 0.1);
            assert_near(bench.metric("peak_bytes").unwrap(), true_bytes["holding"] + true_bytes["leaking"], 0.1);
            assert_eq!(bench.number("select sum(bytes) from allocations where freed_ns is null"), unfreed.total());
            assert_eq!(bench.row_of("heap", "function", "leaking")["line"], line_of("allocating.cpp", "The leak"));
            assert_eq!(bench.summary_names("finding")[..2], ["heap_peak", "never_freed"]);
        }
    });
}

#[test]
fn a_range_has_what_is_live_in_it_and_each_tables_query_returns_its_rows() {
    resampling(|| {
        let bench = Bench::new().analysing("memory-consumption");
        bench.collect(&["--", &bench.build("allocating.cpp", &[])]);
        let held = &bench
            .sql("select max(time_ns) + 1 as since, min(freed_ns) as till from allocations where size = 1000000")[0];
        let server = Server::start(bench.fathom(&[]));
        let report = server.json(&format!("sheet?run=last&range={}-{}", held["since"], held["till"]));
        let section = &report["sections"][0];
        let layers = report["curve"]["layers"].as_array().unwrap();
        let rows = bench.sql(section["sql"].as_str().unwrap());
        assert_eq!((&rows[0]["function"], &rows[0]["allocated_bytes"]), (&json!("holding"), &json!(0)));
        assert_near(rows[0]["live_bytes"].clone(), 96e6, 0.1);
        assert_eq!(section["rows"]["Ok"][0]["cells"][6], rows[0]["live_bytes"]);
        assert!(
            layers[0][0].as_str().unwrap().starts_with("holding")
                && layers[0][1][100].as_f64() == layers[0][1][200].as_f64()
        );
        assert!(server.json("source?run=last&function=/leaking")["text"].as_str().unwrap().contains("The leak"));
    });
}

#[test]
fn a_comparison_has_each_iterations_own_peak_and_says_what_it_cannot_see() {
    resampling(|| {
        let bench = Bench::new().analysing("memory-consumption");
        for size in ["20M", "60M"] {
            bench.collect(&[
                "--repeat",
                "3",
                "--",
                "dd",
                "if=/dev/zero",
                "of=/dev/null",
                "count=1",
                &format!("bs={size}"),
            ]);
        }
        let gate = bench.attempt(&["diff", "r000mc", "r001mc", "--event", "peak_bytes", "--fail-above", "10%"]);
        assert!(gate.code != 0 && gate.stdout.contains("from 21.") && gate.stdout.contains("to 6"), "{gate:?}");
        let server = Server::start(bench.fathom(&[]));
        let query = server.json("as-sql?run=r001mc&base=r000mc&view=compare&event=peak_bytes");
        assert_near(bench.json(&["sql", query.as_str().unwrap()])[0]["new"].clone(), 62.9e6, 0.02);

        bench.collect(&["--keep-last", "1s", "--", "sleep", "1.5"]);
        assert_eq!(bench.summary_names("finding")[0], "partial_heap");
        assert!(bench.run(&["diff", "r000mc", "last"]).stdout.contains("Only the last 1"));
        bench.run(&["collect", "snapshot", "--", "true"]);
        assert!(bench.attempt(&["diff", "r000mc", "last"]).stderr.contains("is a snapshot"));
    });
}

#[test]
fn pythons_allocations_raise_no_warning_about_its_frames() {
    resampling(|| {
        let bench = Bench::new().analysing("memory-consumption");
        let Some(python) = fathom_e2e::python("python3.12") else { return };
        bench.collect(&["--", &python, "-c", "for _ in range(5000): bytearray(200_000)"]);
        assert_sampled!(
            bench.metric("allocated_bytes").unwrap() > 9e8 && !bench.has_diagnostic("python_frames_missing")
        );
    });
}

#[test]
fn where_the_heap_cannot_be_sampled_the_run_says_why_and_shows_no_zero() {
    resampling(|| {
        let bench = Bench::new().analysing("memory-consumption");
        bench.collect(&["--", &bench.build("using.c", &["-static"])]);
        assert!(bench.metric("allocated_bytes").unwrap_err().contains("static"));
        assert_near(bench.metric("resident_bytes").unwrap(), 203e6, 0.05);
        let refused = bench.attempt(&["report", "last", "heap"]);
        assert!(refused.code == 1 && refused.stderr.contains("Link it dynamically"), "{refused:?}");
        bench.collect(&["--no-inject", "--", "true"]);
        assert!(bench.metric("peak_bytes").unwrap_err().contains("--no-inject"));
    });
}

#[test]
fn a_program_runs_on_unharmed_once_its_recording_has_ended() {
    let bench = Bench::new().analysing("memory-consumption");
    let program = bench.build("allocating.cpp", &[]);
    let printed =
        bench.collect(&["--duration", "100ms", "--", "sh", "-c", &format!("{program} 3000000 && {program}")]).stdout;
    assert_eq!(bytes_by_function(&printed).len(), 9);
}

#[test]
fn page_faults_have_their_function_line_and_data() {
    resampling(|| {
        for bench in [Bench::new().on("perf"), Bench::unprivileged()].into_iter().filter(Bench::has_perf_events) {
            let bench = bench.analysing("memory-access");
            bench.collect(&["--", &bench.build("faulting.c", &[])]);
            let buffer = format!("make_buffer (faulting.c:{})", line_of("faulting.c", "The allocation"));
            for (object, kind, function, pages) in [
                (buffer.as_str(), "heap", "fill_heap", 16_000.0),
                ("table", "global", "fill_global", 8000.0),
                ("[anonymous]", "anonymous", "fill_mapping", 6000.0),
                ("data.bin", "file", "fill_file", 4000.0),
                ("[stack]", "stack", "fill_stack", 3000.0),
            ] {
                let row = bench.row_of("data-objects", "object", object);
                assert_eq!((&row["kind"], &row["function"]), (&json!(kind), &json!(function)));
                assert_near(row["page_faults"].clone(), pages, 0.1);
            }
            assert_eq!(
                bench.row_of("access-sites", "function", "fill_heap")["line"],
                line_of("faulting.c", "The most faults")
            );
            assert_near(
                bench.number(&format!("select sum(weight) from accesses where object = '{buffer}'")),
                16_000.0,
                0.1,
            );
            assert_near(bench.stacks().weight(&["main", "fill_global"]), 8000.0, 0.1);
        }
    });
}

#[test]
fn without_perf_events_faults_still_have_their_function() {
    resampling(|| {
        let bench = Bench::new().without_perf().analysing("memory-access");
        let _quiet = quiet_machine();
        bench.collect(&["--", &bench.build("faulting.c", &[])]);
        assert_near(bench.stacks().weight(&["fill_heap"]), 16_000.0, 0.25);
        assert!(bench.attempt(&["report", "last", "data-objects"]).stderr.contains("only through perf events"));
        assert!(bench.metric("mean_latency").is_err());
    });
}

#[test]
fn operator_new_counts_once_under_allocators_that_define_it() {
    resampling(|| {
        // ThreadSanitizer ends the program where `new` fails, and needs fixed addresses on some kernels.
        for (flags, words) in
            [(&["-Wl,--no-as-needed", "-l:libjemalloc.so.2"][..], &["fail"][..]), (&["-fsanitize=thread"], &[])]
        {
            let bench = Bench::new().analysing("memory-consumption");
            bench.build_as("plugin.so", "newing.cpp", &["-shared", "-fPIC"]);
            let printed =
                bench.collect(&[&["--", "setarch", "-R", &bench.build("newing.cpp", flags)], words].concat()).stdout;
            assert_eq!(printed.contains("caught"), !words.is_empty());
            assert_near(bench.stacks().weight(&["main", "brief"]), 15_000.0 * 4096.0, 0.25);
            let unfreed = bytes_of(&bench, "unfreed_bytes");
            assert_near(unfreed.weight(&["main", "leaking"]), 20e6, 0.25);
            assert_eq!(unfreed.weight(&["brief"]), 0);
        }
    });
}

#[test]
fn a_leak_counts_once_under_repeat_and_a_filter_has_its_own_peak() {
    resampling(|| {
        let bench = Bench::new().analysing("memory-consumption");
        bench.collect(&["--repeat", "3", "--", &bench.build("newing.cpp", &[])]);
        for name in ["peak_bytes", "live_bytes", "unfreed_bytes"] {
            assert_near(bench.metric(name).unwrap(), 20e6, 0.25);
        }
        let error = bench.metric("unfreed_error_bytes").unwrap();
        assert_sampled!(error > 0.0 && (bench.metric("unfreed_bytes").unwrap() - 20e6).abs() < 1.5 * error, "{error}");
        let under = |search| bench.run(&["report", "last", "--search", search]).stdout;
        assert!(
            !under("brief").contains("Peak Heap: 0 B")
                && under("nowhere").contains("The filter keeps no sampled block")
        );
    });
}

#[test]
fn fathoms_own_code_and_memory_are_never_the_targets() {
    for bench in Bench::each_engine().map(|bench| bench.analysing("memory-access")) {
        bench.collect(&["--", &bench.build("allocating.cpp", &[])]);
        assert!(bench.number("select count(*) from accesses") > 0);
        assert_eq!(bench.texts("select distinct object from accesses where object like '%fathom%'"), [""; 0]);
        assert_eq!(bench.texts("select distinct module from stack_frames where module like '%fathom%'"), [""; 0]);
    }
}
