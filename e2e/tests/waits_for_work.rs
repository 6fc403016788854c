//! A server's waits for its clients are set aside, and the waits that hold a server or a client up are not.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, Running, assert_sampled, quiet_machine, resampling};

const PYTHON: &str = "/usr/bin/python3";

/// Starts serving.py, and returns it with its port.
fn serve(bench: &Bench, mode: &str) -> (Running, String) {
    let server = bench.start(&[PYTHON, &bench.script("serving.py"), mode]);
    server.wait_for_output("is open");
    let port = server.stdout().split(' ').nth(1).unwrap().to_owned();
    (server, port)
}

fn record_server(bench: &Bench, mode: &str) {
    let (server, port) = serve(bench, mode);
    let _client = bench.start(&[PYTHON, "serving.py", "client", &port, "100000"]);
    bench.collect(&["--pid", &server.pid().to_string(), "--duration", "1s"]);
}

#[test]
fn a_server_that_keeps_up_has_no_finding_and_says_what_was_set_aside() {
    resampling(|| {
        let _quiet = quiet_machine();
        for bench in Bench::each_privilege_level() {
            record_server(&bench, "quick");
            let findings = bench.findings();
            assert_sampled!(
                !findings.iter().any(|(code, _)| code == "io_bound" || code == "sleeping"),
                "{findings:#?}"
            );
            let for_work_ns = bench.number("select sum(duration_ns) from waits where is_for_work");
            assert_sampled!(for_work_ns > 1_300_000_000, "{for_work_ns}");
            let shown = bench.stacks_with(&["--event", "wait_time"]).total();
            let all = bench.stacks_with(&["--event", "wait_time", "--waits-for-work"]).total();
            assert!((all - shown - for_work_ns).abs() < 1000, "{all} less {shown} is not {for_work_ns}");
            assert!(bench.run(&["report", "last", "top-down", "--event", "wall_time"]).stderr.contains("is set aside"));
        }
    });
}

#[test]
fn a_handlers_sleep_is_found_and_a_timers_is_not() {
    resampling(|| {
        let _quiet = quiet_machine();
        let bench = Bench::new().analysing("threading");
        record_server(&bench, "slow");
        let findings = bench.findings();
        let is_handlers = |(code, text): &(String, String)| code == "sleeping" && text.contains("back_off");
        assert_sampled!(findings.first().is_some_and(is_handlers), "{findings:#?}");
        let sleeps = "select distinct object from waits where kind = 'sleep' and is_for_work";
        assert_sampled!(bench.texts(sleeps) == ["sleep in heartbeat"]);
        // A kind alone keeps its waits in every function.
        let slept = bench.stacks_with(&["--object", "sleep:"]);
        assert!(slept.weight(&["heartbeat"]) > 0 && slept.weight(&["back_off"]) > 0, "{slept:?}");
    });
}

#[test]
fn a_client_that_polls_one_socket_after_another_is_held_up_by_them() {
    resampling(|| {
        let _quiet = quiet_machine();
        for bench in Bench::each_privilege_level() {
            let (_server, port) = serve(&bench, "slow");
            bench.collect(&["--", PYTHON, "serving.py", "client", &port, "25"]);
            let findings = bench.findings();
            let is_about_asking = |(code, text): &(String, String)| code == "io_bound" && text.contains("as in ask");
            assert_sampled!(findings.first().is_some_and(is_about_asking), "{findings:#?}");
            let to_server =
                format!("select count(*) from waits where kind = 'poll' and object like 'tcp % to %:{port}'");
            assert_sampled!(bench.number(&to_server) > 0);
            assert_eq!(bench.number("select count(*) from waits where is_for_work"), 0);
        }
    });
}
