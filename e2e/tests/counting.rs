//! Snapshot, the counter tracks of every run, and Microarchitecture.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{
    Bench, assert_near, assert_sampled, finish, has_perf_events, has_tool, quiet_machine, resampling, skip,
};
use serde_json::json;

/// Stands in for a processor's top-down table, with page faults as pipeline slots.
/// They are read as a group, as Intel's are.
const FAULTS_TABLE: &str = r#"{
    "name": "Faults",
    "events": {"clock": "cpu-clock", "all": "page-faults", "quick": "minor-faults", "slow": "major-faults"},
    "groups": [{"events": ["clock", "all", "quick"], "sampled_by": "clock"}, {"events": ["slow"]}],
    "formulas": {"retiring": "0.75 * quick / all", "back_end_bound": "1 - retiring", "memory_bound": "back_end_bound / 5 + or(slow, 0) / all"}
}"#;

#[test]
fn a_snapshot_has_what_the_program_used_and_takes_no_sample() {
    resampling(|| {
        let _quiet = quiet_machine();
        for bench in [Bench::new(), Bench::unprivileged().without_perf()] {
            let bench = bench.analysing("snapshot");
            let finished = bench.collect(&["--", &bench.build("using.c", &[])]);
            assert_near(bench.metric("cpu_ns").unwrap(), finished.stdout.trim().parse().unwrap(), 0.1);
            for (name, truth, tolerance) in [
                ("peak_bytes", 203e6, 0.03),
                ("read_bytes", 200e6, 0.01),
                ("written_bytes", 100e6, 0.01),
                ("page_faults", 49_500.0, 0.03),
                ("asleep_ns", 500e6, 0.5),
            ] {
                assert_near(bench.metric(name).unwrap(), truth, tolerance);
            }
            assert_eq!(bench.number("select count(*) from samples"), 0);
            // Processes are found by polling.
            assert_sampled!(bench.number("select count(*) from processes") == 2);
            assert!(bench.attempt(&["report", "last", "hotspots"]).stderr.contains("only counts"));

            let command = finished.stderr.lines().find(|line| line.contains("fathom collect hotspots --")).unwrap();
            finish(bench.command("sh").args([
                "-c",
                &command.replacen("fathom collect", &format!("{} collect", bench.binary().display()), 1),
            ]))
            .ok();
            assert_eq!(bench.texts("select analysis from runs"), ["hotspots"]);
        }
    });
}

#[test]
fn a_snapshot_recommends_what_fits_and_attaches_too() {
    resampling(|| {
        let bench = Bench::new().analysing("performance-snapshot");
        let _quiet = quiet_machine();
        let assert_best = |words: &[&str], expected: &str| {
            bench.collect(words);
            let found = bench.summary_names("next")[0].clone();
            assert_sampled!(found == expected, "{found} is recommended for {words:?}");
        };
        assert_best(&["--", "sh", "-c", &format!("{}; true", bench.build("shares.c", &[]))], "hotspots");
        assert_best(&["--", "sleep", "0.3"], "threading");
        assert_best(&["--", &bench.build("regions.c", &["-fopenmp"])], "hpc");
        let busy = bench.start(&["sh", "-c", "echo ready $$; while :; do :; done"]);
        assert_best(&["--pid", &busy.announced_pid().to_string(), "--duration", "1s"], "hotspots");
        assert_near(bench.metric("busy_cpus").unwrap(), 0.85, 0.3);
        assert!(bench.metric("voluntary_switches").is_err());
        bench.collect(&["--system", "--duration", "500ms"]);
        assert_sampled!(
            bench.metric("busy_cpus").unwrap() > 0.5
                && bench.number("select count(*) from counters where process_id is null") > 0
        );
    });
}

#[test]
fn a_run_has_tracks_of_the_targets_cpu_io_and_memory() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let cpu_ns = bench.collect(&["--", &bench.build("using.c", &[])]).stdout.trim().parse().unwrap();
            let integral = |name: &str| {
                let steps = format!(
                    "select value, \
                     coalesce(lead(time_ns) over (order by time_ns), (select elapsed_ns from runs)) - time_ns as ns \
                     from counters where name = '{name}'"
                );
                bench.number(&format!("select cast(sum(value * ns) as bigint) from ({steps})")) as f64
            };
            assert_near(integral("cpu"), cpu_ns, 0.15);
            assert_near(integral("io_read") / 1e9, 200e6, 0.1);
            assert_near(
                bench.number("select cast(max(value) as bigint) from counters where name = 'memory'"),
                203e6,
                0.05,
            );
        }
    });
}

#[test]
fn a_pipeline_table_of_software_events_gives_top_down_metrics() {
    resampling(|| {
        if !has_perf_events() {
            return;
        }
        for (bench, analysis) in
            [(Bench::new(), "uarch"), (Bench::unprivileged(), "uarch-exploration"), (Bench::new(), "snapshot")]
        {
            let bench = bench.analysing(analysis);
            if !bench.has_perf_events() {
                continue;
            }
            std::fs::write(bench.path("table.json"), FAULTS_TABLE).unwrap();
            bench.collect(&[
                "--pipeline-table",
                "table.json",
                "--count",
                "minor-faults",
                "--",
                &bench.build("faulting.c", &[]),
            ]);
            assert_near(bench.metric("retiring").unwrap(), 0.75, 0.01);
            assert_near(bench.row_of("counts", "event", "minor_faults")["count"].clone(), 37_050.0, 0.01);
            if analysis == "snapshot" {
                continue;
            }
            if bench.has_diagnostic("no_group_samples") {
                skip("this kernel cannot sample a group of inherited events");
                continue;
            }
            assert_near(bench.metric("core_bound").unwrap(), 0.2, 0.02);
            assert!(bench.metric("bad_speculation").is_err());
            let row = bench.row_of("pipeline", "function", "fill_heap");
            assert_near(row["retiring"].clone(), 0.75, 0.01);
            assert_near(row["page_faults"].clone(), 16_000.0, 0.1);
            assert_near(
                bench.number("select total_weight from functions where function = 'fill_heap' and event = 'all'"),
                16_000.0,
                0.2,
            );
        }
    });
}

#[test]
fn hardware_counters_agree_with_perf_or_are_marked_as_missing() {
    resampling(|| {
        let bench = Bench::new().analysing("uarch");
        let program = bench.build("vectors.c", &[]);
        bench.collect(&["--", &program]);
        assert_near(bench.row_of("pipeline", "function", "recur")["cpu_ns"].clone(), 200e6, 0.25);
        if !has_tool("perf") {
            return;
        }
        let theirs = finish(bench.command("perf").args(["stat", "-x,", "-e", "instructions,cycles", &program])).stderr;
        // A hybrid processor has a line for each kind of core.
        let count_of = |event: &str| -> f64 {
            let lines = theirs.lines().filter(|line| line.contains(event));
            lines.filter_map(|line| line.split(',').next()?.parse::<f64>().ok()).sum()
        };
        if count_of("cycles") > 0.0 {
            assert_near(bench.metric("ipc").unwrap(), count_of("instructions") / count_of("cycles"), 0.2);
        } else {
            assert!(bench.metric("ipc").unwrap_err().contains("ardware counters"));
            assert_eq!(bench.sql("select value from metrics where name = 'retiring'"), [json!({"value": null})]);
        }
    });
}

#[test]
fn a_wrong_event_or_table_is_refused_before_anything_runs() {
    let bench = Bench::new();
    std::fs::write(bench.path("table.json"), FAULTS_TABLE.replace("1 - retiring", "1 -")).unwrap();
    for (words, cause) in [
        (["uarch", "--count=cylces"], "no event is named `cylces`"),
        (["uarch", "--count=software/colour=1/"], "no event or term `colour`"),
        (["uarch", "--pipeline-table=table.json"], "`back_end_bound`"),
        (["hotspots", "--kernel-source"], "is for `gpu`"),
    ] {
        let refused = bench.attempt(&[&["collect"], &words[..], &["--", "touch", "ran"]].concat());
        assert!(refused.code == 2 && refused.stderr.contains(cause) && !bench.path("ran").exists(), "{refused:?}");
    }
}
