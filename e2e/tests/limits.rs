//! Under tight limits and heavy load the collector adapts, and says so.

use fathom_e2e::{Bench, Signal, assert_sampled, has_perf_events, has_tool, resampling, send, wait_for_work};

#[test]
fn a_thousand_threads_are_sampled_though_their_main_thread_has_exited() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let target = bench.start(&[&bench.build("crowd.c", &[]), "1000"]);
            bench.record_a_while(&["--pid", &target.announced_pid().to_string()]);
            assert!(bench.number("select count(*) from threads") >= 1000);
            let stacks = bench.stacks();
            assert_sampled!(stacks.share(&["work"]) > 0.9 && stacks.share(&["[cut stack]"]) < 0.05, "{stacks:?}");
            let is_traced = bench.texts("select engine from runs") == ["ptrace"];
            assert_eq!(bench.has_diagnostic("many_threads"), is_traced);
        }
    });
}

#[test]
fn too_few_descriptors_for_perf_events_fall_back_to_ptrace() {
    resampling(|| {
        if has_tool("prlimit") && has_perf_events() {
            let bench = Bench::new().through(&["prlimit", "--nofile=100"]);
            let target = bench.start(&[&bench.build("crowd.c", &[]), "200"]);
            bench.record_a_while(&["--pid", &target.announced_pid().to_string()]);
            assert_sampled!(bench.stacks().share(&["work"]) > 0.9);
            let diagnostic =
                bench.texts("select message || fix from diagnostics where code = 'perf_unavailable'").concat();
            assert!(diagnostic.contains("limit on open files") && diagnostic.contains("prlimit"), "{diagnostic}");
        }
    });
}

#[test]
fn no_locked_memory_gives_smaller_buffers_or_the_other_engine() {
    resampling(|| {
        if has_tool("prlimit") {
            let bench = Bench::unprivileged().through(&["prlimit", "--memlock=0"]);
            bench.collect(&["--", &bench.build("shares.c", &[])]);
            bench.stacks().assert_path(&["_start", "main", "outer", "medium"]);
            let allowance = std::fs::read_to_string("/proc/sys/kernel/perf_event_mlock_kb").unwrap_or_default();
            let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
            let is_diagnosed =
                bench.diagnostics().iter().any(|code| code == "small_buffers" || code == "perf_unavailable");
            assert!(is_diagnosed || allowance.trim() != "516" || paranoia.trim() == "-1");
        }
    });
}

#[test]
fn samples_that_overflow_the_buffers_are_counted_and_marked() {
    if has_perf_events() {
        let bench = Bench::new();
        let collecting = bench.start_collecting(&["--", &bench.build("phases.c", &[])]);
        let pid = collecting.announced_pid();
        let daemon = bench.daemon_pid().unwrap();
        send(daemon, Signal::STOP);
        wait_for_work(pid, 800);
        send(daemon, Signal::CONT);
        wait_for_work(pid, 200);
        let spent_ms = fathom_e2e::cpu_time(pid).as_millis() as i64;
        bench.touch("end");
        collecting.wait().ok();
        let lost = bench.number("select count from diagnostics where code = 'lost_samples'");
        let accounted = lost + bench.number("select count(*) from samples where event = 'cpu_time'");
        assert!(lost > 200 && (spent_ms * 8 / 10..spent_ms * 14 / 10).contains(&accounted), "{lost} of {accounted}");
        assert!(bench.number("select count(*) from marks where kind = 'lost'") > 0);
        let gate = bench.attempt(&["diff", "last", "last", "--fail-above", "10%"]);
        assert!(gate.code == 1 && gate.stderr.contains("of its samples were lost"), "{gate:?}");
    }
}

#[test]
fn endless_distinct_stacks_start_new_journal_segments_that_merge_into_one_run() {
    resampling(|| {
        let bench = Bench::new().on("ptrace");
        let collecting = bench.start_collecting(&["--kill", "--", &bench.build("wander.c", &[]), "300000", "1000"]);
        bench.wait_for_samples(0);
        let second_segment = bench.last_run().journal_path().join("00000001.commits");
        fathom_e2e::wait_until("a second segment", || second_segment.metadata().is_ok_and(|found| found.len() > 0));
        bench.run(&["control", "last", "stop"]);
        collecting.wait();
        let stacks = bench.stacks();
        assert_sampled!(stacks.share(&["_start", "main"]) > 0.95, "{stacks:?}");
        assert!(bench.last_run().manifest().unwrap().tally.collector_peak_bytes < 200 << 20);
    });
}
