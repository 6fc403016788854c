//! An attach that lasts for a load command, and what comparisons say when the amount of work is known or is not.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, Running, Server, Signal, assert_near, assert_sampled, finish, is_alive, resampling};
use fathom_schemas::view::Query;
use serde_json::{Value, json};

/// A server that takes 1 ms to parse a request, and `milliseconds` to handle it.
struct Service {
    program: String,
    pid: String,
    running: Running,
}

impl Service {
    fn start(bench: &Bench, program: &str, milliseconds: &str) -> Service {
        let running = bench.start(&[program, milliseconds]);
        Service { program: program.to_owned(), pid: running.announced_pid().to_string(), running }
    }

    fn collect_under_load(&self, bench: &Bench, flags: &[&str], requests: &str) {
        bench.collect(&[flags, &["--pid", &self.pid, "--", &self.program, "load", requests]].concat());
    }

    /// Attaches with no load command, and stops once the server has answered that many requests.
    fn collect_plainly(&self, bench: &Bench, flags: &[&str], requests: &str) {
        let collecting = bench.start_collecting(&[flags, &["--pid", &self.pid]].concat());
        collecting.wait_for_output("Recording");
        finish(bench.command(&self.program).args(["load", requests])).ok();
        collecting.signal(Signal::INT);
        collecting.wait().ok();
    }
}

#[track_caller]
fn function_row(rows: &Value, function: &str) -> Value {
    rows.as_array().unwrap().iter().find(|row| row["function"] == function).unwrap().clone()
}

#[test]
fn both_sides_do_equal_work_and_the_load_is_not_recorded() {
    resampling(|| {
        for bench in Bench::each_engine().chain([Bench::unprivileged()]) {
            let program = bench.build("serving.c", &[]);
            for (name, milliseconds) in [("before", "8"), ("after", "2")] {
                let service = Service::start(&bench, &program, milliseconds);
                service.collect_under_load(&bench, &["--name", name, "--repeat", "3"], "25");
                assert_eq!(bench.sql("select distinct pid from processes"), [json!({"pid": service.running.pid()})]);
                assert_eq!(bench.number("select count(distinct iteration) from samples"), 3);
                assert_eq!(
                    bench.number("select count(*) from runs where load like '% load 25' and load_exit_code = 0"),
                    1
                );
                assert!(is_alive(service.running.pid()));
            }
            let handle = function_row(&bench.json(&["diff", "before", "after", "--by", "total"]), "handle");
            assert_sampled!(handle["verdict"] == "faster", "{handle}");
            assert_near(handle["change"].clone(), -0.75, 0.2);
            assert_sampled!(bench.attempt(&["diff", "after", "before", "--fail-above", "10%"]).code == 3);
        }
    });
}

#[test]
fn attaches_of_unknown_work_get_shares_until_their_requests_are_counted() {
    resampling(|| {
        let bench = Bench::new();
        let program = bench.build("serving.c", &[]);
        // The faster server uses more CPU time, as it serves more.
        Service::start(&bench, &program, "19").collect_plainly(&bench, &["--name", "before"], "20");
        Service::start(&bench, &program, "1").collect_plainly(&bench, &["--name", "after"], "300");

        let text = bench.run(&["diff", "before", "after"]).stdout;
        assert!(text.contains("Shares only: ") && text.contains("--base-work N") && text.contains("-- LOAD"), "{text}");
        assert!(!text.to_lowercase().contains("slower"), "{text}");
        let gate = bench.attempt(&["diff", "before", "after", "--fail-above", "10%"]);
        assert!(gate.code == 1 && gate.stderr.contains("amounts of work are unknown"), "{gate:?}");
        let shares = function_row(&bench.json(&["diff", "before", "after", "--by", "total"]), "handle");
        assert_sampled!(shares["verdict"] == "smaller", "{shares}");
        assert_near(shares["new"].clone(), 0.5, 0.3);
        let history = bench.run(&["history", "handle"]);
        assert!(history.stdout.contains("Total Share") && history.stderr.contains("is unknown"), "{history:?}");

        let counted = ["diff", "before", "after", "--by", "total", "--base-work", "20", "--work", "300"];
        let text = bench.run(&[&counted[..], &["--fail-above", "10%"]].concat()).stdout;
        assert!(text.contains("Faster: CPU Time per request went from"), "{text}");
        let costs = function_row(&bench.json(&counted), "handle");
        assert_near(costs["base"].clone(), 19e6, 0.3);
        assert_near(costs["new"].clone(), 1e6, 0.4);

        let server = Server::start(bench.fathom(&[]));
        for (keys, row) in [("", shares), ("&base-work=20&work=300", costs)] {
            let query = server.json(&format!("as-sql?run=after&base=before&view=compare&by=total{keys}"));
            let answer = server.json(&format!("sql?{}", Query::default().with("sql", query.as_str())));
            let returned =
                answer["table"]["rows"].as_array().unwrap().iter().find(|cells| cells[0] == "handle").unwrap();
            assert_near(returned[4].clone(), row["new"].as_f64().unwrap(), 0.01);
        }
    });
}

#[test]
fn a_count_or_a_task_gives_the_cost_of_a_request_in_summaries_comparisons_and_history() {
    resampling(|| {
        let bench = Bench::new().with_agent();
        let program = bench.build_for_vtune("serving.c");
        Service::start(&bench, &program, "9").collect_under_load(&bench, &["--work", "20", "--repeat", "2"], "20");
        assert_eq!(bench.row_of("summary", "name", "requests")["value"], 40);
        assert_near(bench.row_of("summary", "name", "per_request")["value"].clone(), 10e6, 0.3);
        Service::start(&bench, &program, "3").collect_plainly(&bench, &["--work", "request"], "100");
        assert_eq!(bench.row_of("summary", "name", "requests")["value"], 100);
        assert!(bench.run(&["report", "last"]).stdout.contains("per Request: "));

        let handle = function_row(&bench.json(&["diff", "r000hs", "r001hs", "--by", "total"]), "handle");
        assert_near(handle["change"].clone(), -0.66, 0.2);
        let history = bench.json(&["history"]);
        assert_eq!([&history[0]["requests"], &history[1]["requests"]], [20.0, 100.0]);
        let refused = bench.attempt(&["diff", "r000hs", "r001hs", "--work", "no such"]);
        assert!(refused.code == 1 && refused.stderr.contains("has no task `no such`"), "{refused:?}");
    });
}

#[test]
fn a_load_that_runs_for_a_fixed_time_is_no_known_work() {
    resampling(|| {
        let bench = Bench::new();
        let service = Service::start(&bench, &bench.build("serving.c", &[]), "1");
        bench.collect(&["--pid", &service.pid, "--", "sleep", "1s"]);
        let text = bench.run(&["diff", "last", "last"]).stdout;
        assert_sampled!(text.contains("Shares only") && text.contains("runs for a fixed time, 1 s"), "{text}");
    });
}

#[test]
fn a_load_that_fails_is_the_last_and_gives_its_status() {
    let bench = Bench::new();
    let service = Service::start(&bench, &bench.build("serving.c", &[]), "1");
    let load = "echo >> count; echo out --password=hunter2; test $(wc -l < count) -lt 2 || exit 7";
    let ended = finish(&mut bench.collector(&["--repeat", "5", "--pid", &service.pid, "--", "sh", "-c", load]));
    assert!(ended.code == 7 && ended.stderr.contains("only 2 of 5 iterations ran"), "{ended:?}");
    assert_eq!(ended.stdout.lines().count(), 2);
    let (code, text) = bench.first_finding();
    assert!(code == "load_failed" && text.contains("status 7, in iteration 2"), "{text}");

    std::fs::write(bench.path("plain"), "").unwrap();
    for (load, cause) in [("./missing", "no such file"), ("./plain", "not an executable")] {
        let refused = finish(&mut bench.collector(&["--pid", &service.pid, "--", load]));
        assert!(refused.code != 0 && refused.stderr.contains(cause), "{refused:?}");
    }
    assert_eq!(bench.json(&["list"]).as_array().unwrap().len(), 1);

    bench.run(&["export", "last", "--format", "bundle", "-o", "shared.fathom"]);
    let other = Bench::new();
    other.run(&["import", &bench.path("shared.fathom").display().to_string()]);
    let shared = &other.texts("select load from runs")[0];
    assert!(shared.contains("--password") && !shared.contains("hunter2"), "{shared}");
}

#[test]
fn ctrl_c_ends_the_load_and_saves_the_run_and_the_target_goes_on() {
    let bench = Bench::new();
    let service = Service::start(&bench, &bench.build("serving.c", &[]), "1");
    let load = "trap 'exit 0' INT; echo begun; while :; do sleep 0.01; done";
    let collecting = bench.start_collecting(&["--repeat", "3", "--pid", &service.pid, "--", "sh", "-c", load]);
    collecting.wait_for_output("begun");
    collecting.signal(Signal::INT);
    assert!(collecting.wait().ok().stderr.contains("only 1 of 3 iterations ran: it was interrupted"));
    assert_eq!(bench.number("select count(*) from runs where status = 'complete' and load_exit_code is null"), 1);
    assert!(bench.run(&["diff", "last", "last"]).stdout.contains("ended before its load did"));
    assert!(is_alive(service.running.pid()));
}

#[test]
fn a_target_that_ends_under_its_load_is_the_first_finding() {
    let bench = Bench::new();
    let service = Service::start(&bench, &bench.build("serving.c", &[]), "1");
    let load = format!("printf ! > requests; until grep -q ') Z ' /proc/{}/stat; do sleep 0.01; done", service.pid);
    bench.collect(&["--pid", &service.pid, "--", "sh", "-c", &load]);
    assert_eq!(bench.first_finding().0, "target_ended");
}
