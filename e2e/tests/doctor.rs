//! The self-check, and the trust panel of a summary.

use fathom_e2e::{Bench, Running, is_alive, wait_until};

#[test]
fn doctor_collects_on_each_engine_and_leaves_no_run() {
    let bench = Bench::new();
    let rows = bench.json(&["doctor"]);
    assert_eq!([&rows[0]["engine"], &rows[1]["engine"]], ["perf", "ptrace"]);
    assert_eq!(rows[0]["status"] != "unavailable", bench.may_open_perf_events(), "{rows}");
    assert_ne!(rows[1]["status"], "unavailable", "{rows}");
    assert_eq!(bench.json(&["list"]), serde_json::json!([]));
}

#[test]
fn doctor_gives_the_cause_and_the_fix_of_what_is_unavailable() {
    let bench = Bench::unprivileged().without_perf();
    let rows = bench.json(&["doctor"]);
    assert_eq!(rows[0]["status"], "unavailable");
    assert!(rows[0]["cause"].to_string().contains("seccomp") && rows[0]["fix"].to_string().contains("--cap-add"));

    let neither = bench.through(&["./forbid", "ptrace"]).attempt(&["doctor"]);
    assert!(neither.code == 1 && neither.stdout.contains("Ready:\n    nothing"), "{neither:?}");
}

#[test]
fn a_check_that_hangs_times_out_and_is_killed() {
    let bench = Bench::new();
    let library = bench.build("stall.c", &["-shared", "-fPIC"]);
    let doctor = Running::start(bench.fathom(&["doctor", "--format", "json"]).env("LD_PRELOAD", library));
    let rows: serde_json::Value = serde_json::from_str(&doctor.wait().stdout).unwrap();
    assert_eq!(rows[1]["status"], "unavailable");
    assert!(rows[1]["cause"].to_string().contains("did not end within"), "{rows}");
    let stalled = std::fs::read_to_string(bench.path("stalled")).unwrap().parse().unwrap();
    wait_until("the stage's end", || !is_alive(stalled));
}

#[test]
fn the_bundle_has_machine_facts_and_logs_but_no_environment() {
    let bench = Bench::new().with_variable("API_KEY", "very-secret");
    bench.collect(&["--", "echo", "marker"]);
    bench.run(&["doctor", "--bundle", "bundle.txt"]);
    let bundle = std::fs::read_to_string(bench.path("bundle.txt")).unwrap();
    for part in ["kernel.perf_event_paranoid", "Run r000hs", "records echo marker", "--engine ptrace"] {
        assert!(bundle.contains(part), "no `{part}` in:\n{bundle}");
    }
    assert!(!bundle.contains("very-secret"));
}

#[test]
fn every_summary_says_how_far_to_trust_it() {
    for bench in Bench::each_engine() {
        let brief = bench.collect(&["--", &bench.build("shares.c", &[]), "100"]).stderr;
        let trust = brief.lines().find(|line| line.starts_with("Trust: ")).unwrap();
        assert!(trust.contains(bench.engine()) && trust.contains("whole stacks"), "{trust}");
        assert!(!brief.contains("Collector's cost") && !brief.contains("Operating System"), "{brief}");
        let summary = bench.run(&["report", "last", "summary"]).stdout;
        for item in ["Engine", "Whole stacks", "Named frames", "Lost samples", "Kernel time", "Collector's cost"] {
            assert!(summary.contains(item), "no `{item}` in:\n{summary}");
        }
    }
}

#[test]
fn a_run_without_samples_says_why() {
    for bench in Bench::each_engine() {
        for (options, cause) in [(["--interval", "1s"], "before any thread"), (["--resume-after", "1h"], "paused")] {
            let summary = bench.collect(&[&options[..], &["--", "true"]].concat()).stderr;
            assert!(summary.contains("There are no samples") && summary.contains(cause), "{summary}");
        }
    }
}

#[test]
fn concurrent_self_checks_report_nothing_as_unavailable_for_lack_of_time() {
    let bench = Bench::new();
    let checks = [(); 2].map(|()| Running::start(&mut bench.fathom(&["doctor", "--format", "json"])));
    for rows in checks.map(|check| serde_json::from_str::<Vec<serde_json::Value>>(&check.wait().stdout).unwrap()) {
        let is_late = |row: &&serde_json::Value| row["cause"].to_string().contains("did not end within");
        assert!(rows.iter().find(is_late).is_none(), "{rows:?}");
    }
}
