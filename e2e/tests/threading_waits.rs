//! Every wait is there with its kind, object and stack, at each privilege level, and a thread's times add up.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{
    Bench, Server, Signal, assert_sampled, fathom_binary, has_perf_events, has_tool, quiet_machine, resampling, send,
    wait_for_work, wait_until,
};

/// Each function of waiters.cpp, with the kind of its wait and a part of its object's name.
const WAITERS: [(&str, &str, &str); 10] = [
    ("on_mutex", "mutex", "shop::till"),
    ("on_member", "mutex", "shop::shelves+0x100"),
    ("on_rwlock", "rwlock", "shop::catalogue"),
    ("on_condvar", "condvar", "shop::restocked"),
    ("on_barrier", "barrier", "opening"),
    ("on_join", "join", "thread "),
    ("on_sleep", "sleep", ""),
    ("on_file", "io", "/orders"),
    ("on_socket", "io", "tcp 127.0.0.1:"),
    ("on_poll", "poll", ""),
];

#[track_caller]
fn assert_waiters(bench: &Bench, least_ns: i64) {
    let rows = bench.sql(
        "select function, kind, coalesce(object, '') as object, sum(duration_ns) as ns from waits \
         where stack_id not in (select stack_id from stack_frames where function = '[cut stack]') group by 1, 2, 3",
    );
    for (function, kind, object) in WAITERS {
        let is_expected_wait = |row: &serde_json::Value| {
            row["function"] == function
                && row["kind"] == kind
                && row["object"].as_str().unwrap().contains(object)
                && row["ns"].as_i64() >= Some(least_ns)
        };
        assert!(rows.iter().any(is_expected_wait), "no {kind} wait on `{object}` in {function}: {rows:#?}");
    }
}

/// No bench at all without a C++ compiler.
fn cpp_benches() -> impl Iterator<Item = Bench> {
    Bench::each_privilege_level().filter(|_| has_tool("g++"))
}

#[test]
fn each_kind_of_wait_has_its_object_with_or_without_frame_pointers() {
    for (bench, flags) in
        cpp_benches().map(|bench| (bench, "-O2")).chain(cpp_benches().map(|bench| (bench, "-fno-omit-frame-pointer")))
    {
        bench.collect(&["--", &bench.build("waiters.cpp", &["-std=c++17", flags]), "600"]);
        assert_waiters(&bench, 300_000_000);
    }
}

#[test]
fn threads_that_were_asleep_before_the_attach_are_there_for_all_of_it() {
    for bench in cpp_benches() {
        let target = bench.start(&[&bench.build("waiters.cpp", &["-std=c++17"])]);
        bench.collect(&["--pid", &target.announced_pid().to_string(), "--duration", "500ms"]);
        assert_waiters(&bench, 400_000_000);
    }
}

#[test]
fn waits_that_never_end_are_in_a_live_run_and_outlast_a_killed_daemon() {
    for bench in cpp_benches() {
        let target = bench.start(&[&bench.build("waiters.cpp", &["-std=c++17"])]);
        let collecting = bench.start_collecting(&["--pid", &target.announced_pid().to_string()]);
        collecting.wait_for_output("Recording");
        wait_until("a live wait", || bench.number("select max(duration_ns) from waits") > 700_000_000);
        send(bench.daemon_pid().unwrap(), Signal::KILL);
        collecting.wait();
        assert_waiters(&bench, 500_000_000);
    }
}

#[test]
fn waits_are_cut_to_a_flight_recorders_window_and_leave_pauses_out() {
    resampling(|| {
        for bench in cpp_benches() {
            let target = bench.start(&[&bench.build("waiters.cpp", &["-std=c++17"])]);
            let pid = target.announced_pid().to_string();
            let waited = || bench.number("select sum(duration_ns) from waits where object = 'shop::till'");
            bench.collect(&["--pid", &pid, "--keep-last", "1s", "--duration", "1.9s"]);
            assert_sampled!((900_000_000..=1_000_000_000).contains(&waited()), "{}", waited());
            bench.collect(&["--pid", &pid, "--resume-after", "300ms", "--duration", "700ms"]);
            let observed_ns = bench.number("select elapsed_ns - paused_ns from runs");
            let waited_ns = waited();
            assert!(waited_ns <= observed_ns, "{waited_ns} of {observed_ns}");
            assert_sampled!(waited_ns >= observed_ns * 8 / 10, "{waited_ns} of {observed_ns}");
        }
    });
}

#[test]
fn rusts_own_locks_and_parking_lots_are_named() {
    let built = fathom_binary().with_file_name("examples/parked");
    for bench in Bench::each_privilege_level() {
        std::fs::copy(&built, bench.path("parked")).unwrap();
        bench.collect(&["--", "./parked"]);
        let found = bench.texts(
            "select distinct kind || ' ' || split_part(object, '+', 1) from waits \
             where duration_ns > 2e8 and object like 'parked::%' order by 1",
        );
        let expected = [
            "barrier STD_BARRIER",
            "condvar STD_CONDVAR",
            "mutex PARKED_MUTEX",
            "mutex STD_MUTEX",
            "rwlock PARKED_RWLOCK",
            "rwlock STD_RWLOCK",
        ];
        assert_eq!(found, expected.map(|wait| wait.replace(' ', " parked::")));
    }
}

#[test]
fn a_threads_lifetime_minus_its_waits_is_the_cpu_time_that_it_measured_itself() {
    resampling(|| {
        let _quiet = quiet_machine();
        for bench in Bench::each_privilege_level() {
            bench.collect(&["--", &bench.build("teams.c", &[]), "crowd"]);
            let ran = bench.sql(
                "select max(end_ns - t.start_ns) - sum(duration_ns) as ns from threads t join waits using (thread_id) \
             where t.thread_id in (select s.thread_id from samples s where s.function = 'work') group by t.thread_id",
            );
            assert_eq!(ran.len(), 12);
            // A virtual machine's stolen time is on a CPU too.
            assert_sampled!(
                ran.iter().all(|row| (140_000_000..210_000_000).contains(&row["ns"].as_i64().unwrap())),
                "{ran:?}"
            );
        }
    });
}

#[test]
fn a_flood_of_switches_is_counted_in_full_and_the_run_says_what_it_estimated() {
    resampling(|| {
        let _quiet = quiet_machine();
        for bench in Bench::each_privilege_level() {
            let printed = bench.collect(&["--", &bench.build("switches.c", &[]), "1", "60000", "3000"]).stdout;
            let slept: f64 = printed.lines().find_map(|line| line.strip_prefix("slept ")).unwrap().parse().unwrap();
            let counted = bench.number("select sum(count) from waits where kind <> 'preempted'") as f64;
            // The kernel's count includes the stops of the ptrace engine.
            assert_sampled!((0.9..1.01).contains(&(counted / slept)), "{counted} of {slept}");
            assert!(bench.diagnostics().iter().any(|code| code == "thinned_stacks" || code == "short_waits"));
        }
    });
}

#[test]
fn switches_that_overflow_the_buffers_are_not_counted_as_samples() {
    let _quiet = quiet_machine();
    if has_perf_events() {
        let bench = Bench::new().analysing("threading");
        let script = format!("echo ready $$; exec {} 1 2000000000 3000", bench.build("switches.c", &[]));
        let collecting = bench.start_collecting(&["--kill", "--", "sh", "-c", &script]);
        let pid = collecting.announced_pid();
        let daemon = bench.daemon_pid().unwrap();
        send(daemon, Signal::STOP);
        wait_for_work(pid, 600);
        send(daemon, Signal::CONT);
        wait_for_work(pid, 200);
        bench.run(&["control", "last", "stop"]);
        collecting.wait();
        let lost = |code: &str| bench.number(&format!("select sum(count) from diagnostics where code = '{code}'"));
        let samples = lost("lost_samples");
        let switches = lost("lost_switches");
        let elapsed_ms = bench.number("select elapsed_ns from runs") / 1_000_000;
        assert!((200..2 * elapsed_ms).contains(&samples) && switches > 10 * samples, "{samples} and {switches}");
    }
}

#[test]
fn open_as_sql_returns_the_numbers_of_the_locks_and_of_wait_time_under_a_filter() {
    let bench = Bench::new().analysing("threading");
    bench.collect(&["--", &bench.build("teams.c", &[]), "convoy"]);
    let server = Server::start(bench.fathom(&[]));
    let filter = "run=last&range=100000000-500000000&busy-cpus=0&busy-cpus=1";
    let answer = |view: &str| bench.sql(server.json(&format!("as-sql?{filter}&{view}")).as_str().unwrap());
    let top = &server.json(&format!("locks?{filter}"))["rows"][0];
    let rows = answer("view=threading");
    assert_eq!((&rows[0]["object"], &rows[0]["idle_ns"]), (&top["object"]["name"], &top["cost"]["idle_ns"]));
    let weights = answer("view=bottom-up&event=wait_time&object=mutex:ledger_lock");
    let total = &weights.iter().find(|row| row["function"] == "take_ledger").unwrap()["total_weight"];
    assert_eq!(total, &rows.iter().find(|row| row["object"] == "ledger_lock").unwrap()["wait_ns"]);
}

#[test]
fn asking_for_waits_where_there_are_none_says_what_to_record() {
    let bench = Bench::new();
    bench.collect(&["--", "true"]);
    for (arguments, advice) in [
        ("report last locks", "fathom collect threading"),
        ("report last --busy-cpus 1", "threading run"),
        ("collect threading --system", "--pid"),
    ] {
        let refusal = bench.attempt(&arguments.split(' ').collect::<Vec<_>>());
        assert!(refusal.code == 1 && refusal.stderr.contains(advice), "{refusal:?}");
    }
}
