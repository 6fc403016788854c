//! The findings about a run as a whole, and the tables of its processes.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, Running, Server, assert_near, assert_sampled, finish, has_tool, quiet_machine, resampling};
use fathom_schemas::manifest::Analysis;

#[test]
fn a_failed_or_crashed_target_is_the_first_finding_of_every_analysis() {
    for &analysis in Analysis::ALL {
        let bench = Bench::new().analysing(analysis.name());
        let ended = finish(&mut bench.collector(&["--", "sh", "-c", "kill -SEGV $$"]));
        assert!(ended.stderr.contains("The program crashed with SIGSEGV"), "{ended:?}");
        assert_eq!(bench.first_finding().0, "target_failed", "{analysis:?}");
        if analysis.has_report() {
            let report = Server::start(bench.fathom(&[])).json("sheet?run=last");
            assert_eq!(report["run_findings"][0]["code"], "target_failed", "{analysis:?}");
        }
    }
    let bench = Bench::new();
    finish(&mut bench.collector(&["--", "sh", "-c", "exit 3"]));
    assert!(bench.first_finding().1.contains("failed with status 3"));
    // That is how a user ends a server.
    finish(&mut bench.collector(&["--", "sh", "-c", "kill -TERM $$"]));
    assert_ne!(bench.first_finding().0, "target_failed");
}

/// The first CPU that this process may use.
fn one_cpu() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    list.trim().chars().take_while(char::is_ascii_digit).collect()
}

#[test]
fn other_programs_that_keep_the_cpus_are_the_first_finding_and_the_targets_own_are_not() {
    let _quiet = quiet_machine();
    let cpu = one_cpu();
    resampling(|| {
        for analysis in ["hotspots", "threading", "snapshot"] {
            let bench = Bench::unprivileged().analysing(analysis).seeing_other_programs();
            let hog = || bench.start(&["taskset", "-c", &cpu, "sh", "-c", "while :; do :; done"]);
            let spin = "timeout 1.5 sh -c 'while :; do :; done' & ";
            let hogs: Vec<Running> = (0..4).map(|_| hog()).collect();
            bench.collect(&["--", "taskset", "-c", &cpu, "sh", "-c", &format!("{spin} wait")]);
            let (code, text) = bench.first_finding();
            assert_sampled!(code == "cpus_taken" && text.starts_with("Other programs"), "{analysis}: {text}");

            drop(hogs);
            bench.collect(&["--", "taskset", "-c", &cpu, "sh", "-c", &format!("{} wait", spin.repeat(12))]);
            let (_, text) = bench.first_finding();
            assert_sampled!(!text.starts_with("Other programs"), "{analysis}: {text}");
        }
    });
}

#[test]
fn every_process_is_counted_and_short_ones_have_their_cpu_time() {
    let _quiet = quiet_machine();
    resampling(|| {
        let script = "for i in $(seq 200); do echo $i | sed s/1/2/; env true; done >/dev/null; times";
        for analysis in ["hotspots", "threading", "snapshot"] {
            let bench = Bench::unprivileged().analysing(analysis);
            if !bench.has_perf_events() {
                return;
            }
            let printed = bench.collect(&["--", "bash", "-c", script]).stdout;
            // `env` and `true` share a process, and the shell has a subshell for each `echo`.
            for (command, processes) in [("sed", 200), ("env", 200), ("true", 200), ("seq", 1), ("bash", 201)] {
                assert_sampled!(bench.row_of("commands", "command", command)["processes"] == processes, "{command}");
            }
            assert_eq!(bench.texts("select started_by from commands where command = 'sed'"), ["bash"]);
            if analysis == "snapshot" {
                assert_eq!(bench.number("select count(cpu_ns) from commands"), 0);
                continue;
            }
            // `times` prints user and system time, as in `0m0.120s`. The kernel's clock stops before the end of an exit.
            let seconds = |word: &str| word[2..word.len() - 1].parse::<f64>().unwrap();
            let truth_ns = printed.split_whitespace().map(seconds).sum::<f64>() * 1e9;
            assert_near(bench.number("select sum(cpu_ns) from commands"), truth_ns, 0.4);
            assert_sampled!(bench.number("select cpu_ns from commands where command = 'sed'") as f64 > truth_ns / 10.0);
            let sampled = "select sum(sampled_ns) from commands";
            let groups = bench.json(&["report", "last", "hotspots", "--group-by", "command"]);
            let grouped: i64 = groups.as_array().unwrap().iter().filter_map(|row| row["self_weight"].as_i64()).sum();
            assert_eq!(grouped, bench.number(sampled));
        }
    });
}

#[test]
fn an_engine_that_polls_says_what_it_misses() {
    for analysis in ["hotspots", "snapshot"] {
        let bench = Bench::new().without_perf().analysing(analysis);
        bench.collect(&["--", "sh", "-c", "sleep 0.3; true"]);
        let report = bench.run(&["report", "last", "commands"]);
        assert!(report.stdout.contains("sleep") && report.stderr.contains("The perf engine counts"), "{report:?}");
    }
}

#[test]
fn a_build_has_its_longest_chain_and_is_no_churn() {
    let _quiet = quiet_machine();
    if !has_tool("make") {
        return;
    }
    resampling(|| {
        let bench = Bench::new();
        // Two jobs at a time: `slow` takes as long as all the others, and `link` waits for both.
        let makefile =
            "link: slow a b c d e\n\t./job link.out 0.1\nslow:\n\t./job slow.c 1.5\na b c d e:\n\t./job $@.c 0.1\n";
        std::fs::write(bench.path("Makefile"), makefile).unwrap();
        bench.tool(&["sh", "-c", "printf '#!/bin/bash\\nread -t $2 <> <(:) || :\\n' > job; chmod +x job"]);
        bench.collect(&["--", "make", "-j2"]);
        let jobs = bench.texts("select files from chain where started_by = 'make' order by step");
        assert_sampled!(jobs == ["slow.c", "link.out"], "{jobs:?}");
        let covered = "select sum(chain_ns) - max(wall_ns) from chain";
        assert_eq!(bench.number(covered), 0);
        assert_eq!(bench.json(&["report", "last", "chain"])[0]["command"], "make");
        let (code, text) = bench.first_finding();
        assert_sampled!(code == "longest_chain" && text.contains("led by job (slow.c)"), "{text}");
    });
}
