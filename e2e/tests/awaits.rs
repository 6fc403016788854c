//! Threading sees asyncio tasks and goroutines that wait without a thread, and says which wait to change.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::time::Duration;

use fathom_e2e::{
    Bench, Server, Stacks, assert_near, assert_sampled, has_tool, line_of, python, python_with, resampling, skip,
    wait_until, workload,
};
use serde_json::{Value, json};

/// Any user may run it.
const SYSTEM_PYTHON: &str = "/usr/bin/python3";
const STRIPPED: &[&str] = &["-ldflags=-s -w"];

fn threading() -> Bench {
    Bench::new().analysing("threading")
}

fn await_stacks(bench: &Bench) -> Stacks {
    bench.stacks_with(&["--event", "await_time"])
}

fn locks(bench: &Bench) -> Vec<Value> {
    serde_json::from_value(bench.json(&["report", "last", "locks", "--limit", "1000"])).unwrap()
}

/// The mean number of tasks in the spans that have any which meet the condition.
fn mean_tasks(bench: &Bench, condition: &str) -> f64 {
    let query = format!(
        "select sum(await_ns) / cast(max(start_ns + duration_ns) - min(start_ns) as double) as mean \
         from awaits where {condition}"
    );
    bench.sql(&query)[0]["mean"].as_f64().unwrap_or(0.0)
}

/// Asserts that a function's tasks mostly wait for work, and that nothing else is ranked after such.
fn assert_ranked_last(bench: &Bench, function: &str) {
    let rows = locks(bench);
    let is_for_work =
        |row: &Value| row["for_work_ns"].as_i64().is_some_and(|ns| ns > row["wait_ns"].as_i64().unwrap() / 2);
    let position = rows.iter().position(|row| row["function"] == function);
    assert_sampled!(position.is_some_and(|first| rows[first..].iter().all(is_for_work)), "{function}: {rows:#?}");
}

fn build_go(bench: &Bench, go: &str, flags: &[&str]) -> String {
    let program = bench.path("goroutines").display().to_string();
    bench.tool(&[&[go, "build", "-o", &program], flags, &[workload("goroutines.go").to_str().unwrap()]].concat());
    program
}

fn assert_asyncio_run(bench: &Bench, printed: &str, has_task_groups: bool) {
    let stacks = await_stacks(bench);
    stacks.assert_matches(printed);
    stacks.assert_path(&["main", "repeat", "checkout", "load_prices"]);
    let children = ["awaited_child", "gathered_child", "waited_child", "timed_child", "rows", "plain_futures"];
    for child in children.into_iter().chain(has_task_groups.then_some("grouped_child")) {
        let (all, under) = (stacks.weight(&[child]), stacks.weight(&["main", "repeat", "parent", child]));
        assert_sampled!(under > all / 2, "{under} of {all} ns of {child} are under its parent:\n{stacks:?}");
    }
    // A parent's wait for its children is not counted again.
    let in_parent =
        stacks.weight_where(|frames| frames.last().is_some_and(|frame| frame == "parent" || frame == "main"));
    assert_sampled!(in_parent < stacks.weight(&["parent"]) / 4, "{stacks:?}");

    let (code, text) = bench.first_finding();
    let (first, longest) = (line_of("awaiting.py", "The first await"), line_of("awaiting.py", "The longest await"));
    let lines = format!("on lines {first}, {}, {longest}, longest in checkout (awaiting.py:{longest})", first + 1);
    assert_sampled!(code == "slow_await" && text.contains(&lines), "{code}: {text}");
    assert_ranked_last(bench, "idle_worker");
    assert_ranked_last(bench, "heartbeat");
}

#[test]
fn asyncio_tasks_have_their_chains_of_awaits_in_every_version() {
    let versions = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"];
    for (index, version) in versions.into_iter().enumerate() {
        let Some(python) = python(&format!("python{version}")) else { continue };
        let has_task_groups = !["3.8", "3.9", "3.10"].contains(&version);
        resampling(|| {
            eprintln!("with {python}");
            let mut engines: Vec<Bench> = Bench::each_engine().collect();
            let bench = engines.remove(index % engines.len()).analysing("threading");
            let printed = bench.collect(&["--", &python, &bench.script("awaiting.py"), "1.2"]).stdout;
            assert_asyncio_run(&bench, &printed, has_task_groups);
        });
    }
}

#[test]
fn uvloops_tasks_are_asyncios() {
    resampling(|| {
        let Some(python) = python_with("uvloop") else { return };
        let bench = threading();
        let on_uvloop = "import asyncio, runpy, sys, uvloop; asyncio.run = uvloop.new_event_loop().run_until_complete; runpy.run_path(sys.argv.pop(1))";
        let printed = bench.collect(&["--", &python, "-c", on_uvloop, &bench.script("awaiting.py"), "1.2"]).stdout;
        assert_asyncio_run(&bench, &printed, false);
    });
}

#[test]
fn an_ordinary_user_attaches_to_ten_thousand_tasks_and_sees_the_few_that_work() {
    resampling(|| {
        if !std::path::Path::new(SYSTEM_PYTHON).exists() {
            return skip("the system has no Python");
        }
        let bench = Bench::unprivileged().analysing("threading");
        let target = bench.start(&[SYSTEM_PYTHON, &bench.script("awaiting.py"), "60", "10000"]);
        target.wait_for_output("ready");
        bench.collect(&["--pid", &target.pid().to_string(), "--duration", "3s"]);
        assert_near(mean_tasks(&bench, "function = 'idle_worker'"), 10_020.0, 0.1);
        assert_near(mean_tasks(&bench, "function = 'pause'"), 8.0, 0.2);
        assert!(bench.number("select count(*) from awaits") < 1000);
        let awaits = bench.row_of("summary", "name", "Awaits");
        assert!(awaits["value"].as_str().unwrap().contains("tasks at a time"), "{awaits}");
        assert_ranked_last(&bench, "idle_worker");
    });
}

fn assert_go_run(bench: &Bench, printed: &str, mutex: &str) {
    let stacks = await_stacks(bench);
    stacks.assert_matches(printed);
    // `Lock` is inlined, so in a stripped program it comes from the inline tree.
    assert_sampled!(
        stacks.weight(&["main.post", "sync.(*Mutex).Lock"]) > stacks.weight(&["main.post"]) / 2,
        "{stacks:?}"
    );
    let rows = locks(bench);
    assert_sampled!(rows[0]["function"] == "main.post" && rows[0]["kind"] == "mutex", "{rows:#?}");
    assert!(rows[0]["object"].as_str().unwrap().starts_with(mutex) && rows[0]["wait_count"].is_null(), "{rows:#?}");
    assert_near(rows[0]["tasks"].clone(), 11.0, 0.25);
    let (code, text) = bench.first_finding();
    let place = format!("main.post (goroutines.go:{})", line_of("goroutines.go", "The contended line"));
    assert_sampled!(code == "convoy" && text.contains(&place), "{code}: {text}");

    // Readers and writers wait on three semaphores of one lock.
    let of_rwlock =
        bench.sql("select object, count(distinct function) as functions from awaits where kind = 'rwlock' group by 1");
    assert_sampled!(matches!(&of_rwlock[..], [only] if only["functions"] == 2), "{of_rwlock:?}");
    assert_eq!(bench.texts("select distinct reason from awaits where function = 'main.timer'"), ["sleep"]);
    for function in ["main.idleWorker", "main.acceptLoop", "runtime.bgsweep"] {
        assert_ranked_last(bench, function);
    }
}

#[test]
fn goroutines_have_their_stacks_and_locks_in_the_oldest_and_newest_go() {
    for (go, flags, mutex) in [
        ("go", &[][..], "main.ledger"),
        ("go", STRIPPED, "0x"),
        ("go1.26", &[], "main.ledger"),
        ("go1.26", &["-ldflags=-s -w", "-buildmode=pie"], "0x"),
    ] {
        if !has_tool(go) {
            continue;
        }
        let built = Bench::unprivileged();
        let program = build_go(&built, go, flags);
        resampling(|| {
            eprintln!("with {go} {flags:?}");
            let engine = if flags.is_empty() { "auto" } else { "ptrace" };
            let bench = Bench::unprivileged().analysing("threading").on(engine);
            let printed = bench.collect(&["--", &program, "1.5"]).stdout;
            assert_go_run(&bench, &printed, mutex);
            let channel = if flags.is_empty() { "main.jobs" } else { "in main.idleWorker" };
            assert_eq!(bench.texts("select distinct object from awaits where function = 'main.idleWorker'"), [channel]);
        });
    }
}

#[test]
fn every_view_has_the_same_await_time_under_a_filter() {
    if !has_tool("go") {
        return;
    }
    let bench = threading();
    bench.collect(&["--", &build_go(&bench, "go", &[]), "1"]);
    let server = Server::start(bench.fathom(&[]));
    let filter = "run=last&range=300000000-700000000";
    let answer = |view: &str| bench.sql(server.json(&format!("as-sql?{filter}&{view}")).as_str().unwrap());
    let of_ledger = |rows: Vec<Value>| rows.into_iter().find(|row| row["object"] == "main.ledger").unwrap();
    let in_sql = of_ledger(answer("view=threading"));
    let served = server.json(&format!("locks?{filter}"));
    let served = served["rows"].as_array().unwrap().iter().find(|row| row["object"]["name"] == "main.ledger").unwrap();
    assert_eq!((&in_sql["wait_ns"], &in_sql["idle_ns"]), (&served["cost"]["wait_ns"], &served["cost"]["idle_ns"]));
    let functions = answer("view=bottom-up&event=await_time&object=mutex:main.ledger");
    assert_eq!(functions.iter().find(|row| row["function"] == "main.post").unwrap()["total_weight"], in_sql["wait_ns"]);
    let exported = bench.stacks_with(&["--object", "mutex:main.ledger", "--range", "0.3s:0.7s"]);
    assert_eq!(json!(exported.total()), in_sql["wait_ns"]);
    assert_eq!(await_stacks(&bench).total(), bench.number("select sum(await_ns) from awaits"));
    assert_eq!(
        bench.number("select count(*) from awaits where stack_id not in (select stack_id from stack_frames)"),
        0
    );
}

#[test]
fn a_pause_and_a_flight_recorders_window_bound_the_await_time() {
    if !has_tool("go") {
        return;
    }
    resampling(|| {
        let bench = threading();
        let target = bench.start(&[&build_go(&bench, "go", STRIPPED), "60"]);
        target.wait_for_output("ready");
        let collecting = bench.start_collecting(&["--pid", &target.pid().to_string(), "--keep-last", "2s"]);
        wait_until("the run to begin", || bench.attempt(&["control", "last", "mark", "begun"]).code == 0);
        for (seconds, command) in [(2.0, "pause"), (0.5, "resume"), (0.5, "stop")] {
            std::thread::sleep(Duration::from_secs_f64(seconds));
            bench.run(&["control", "last", command]);
        }
        collecting.wait().ok();
        let metric = |name| bench.row_of("summary", "name", name)["value"].as_f64().unwrap();
        let idle_ns = bench.number("select sum(await_ns) from awaits where function = 'main.idleWorker'");
        assert_near(idle_ns, 20.0 * (metric("elapsed_ns") - metric("paused_ns")), 0.15);
        let in_pause = "select count(*) from awaits a, marks m where m.kind = 'paused' \
             and a.start_ns < m.start_ns + m.duration_ns and m.start_ns < a.start_ns + a.duration_ns";
        assert_eq!(bench.number(in_pause), 0);
    });
}

#[test]
fn an_unknown_version_of_go_loses_only_its_goroutines() {
    if !has_tool("go") {
        return;
    }
    let bench = threading();
    let program = build_go(&bench, "go", &[]);
    let mut bytes = std::fs::read(&program).unwrap();
    let build_info = bytes.windows(14).position(|window| window == b"\xff Go buildinf:").unwrap();
    bytes[build_info + 33..][..6].copy_from_slice(b"go1.99");
    std::fs::write(&program, bytes).unwrap();
    bench.collect(&["--", &program, "0.5"]);
    let diagnostics = bench.sql("select code, count from diagnostics where message like '%gorout%'");
    assert_eq!(diagnostics, [json!({"code": "goroutines_missing", "count": 1})]);
    assert_eq!(bench.number("select count(*) from awaits"), 0);
    assert!(bench.number("select count(*) from waits") > 0);
}

#[test]
fn gos_garbage_collector_has_a_share_and_keeps_its_frames() {
    resampling(|| {
        if !has_tool("go") {
            return;
        }
        let bench = Bench::new();
        bench.collect(&["--", &build_go(&bench, "go", STRIPPED), "1", "allocate"]);
        bench.stacks().assert_path(&["[garbage collection]", "runtime.gcDrain"]);
        assert!(bench.summary_names("metric").contains(&"garbage_collection".to_owned()));
    });
}

fn is_for_work(bench: &Bench, function: &str) -> Vec<Value> {
    let rows = bench.sql(&format!("select distinct is_for_work from awaits where function = '{function}'"));
    rows.iter().map(|row| row["is_for_work"].clone()).collect()
}

fn finding_codes(bench: &Bench) -> Vec<String> {
    bench.summary_names("finding")
}

#[test]
fn queries_in_a_loop_are_slow_awaits_and_a_loop_of_sleeps_is_not() {
    for (version, fetch) in [("3.8", "awaited"), ("3.8", "slept"), ("3.15", "awaited"), ("3.15", "slept")] {
        let Some(python) = python(&format!("python{version}")) else { continue };
        resampling(|| {
            let bench = threading();
            bench.collect(&["--", &python, &bench.script("queries.py"), fetch]);
            assert_sampled!(is_for_work(&bench, fetch) == [false], "{version} {fetch}: {:#?}", locks(&bench));
            let codes = finding_codes(&bench);
            assert_sampled!(codes.contains(&"slow_await".to_owned()), "{version} {fetch}: {codes:?}");
            assert_sampled!(is_for_work(&bench, "tick").contains(&json!(true)), "{:#?}", locks(&bench));
        });
    }
}

#[test]
fn a_blocking_call_in_a_task_is_io_bound() {
    let Some(python) = python("python3.12") else { return };
    for (fetch, is_io_bound) in [("blocking", true), ("slept", false)] {
        resampling(|| {
            let bench = threading();
            bench.collect(&["--", &python, &bench.script("queries.py"), fetch]);
            let idle_ns = bench.number("select coalesce(sum(idle_ns), 0) from waits where kind = 'poll'");
            assert_sampled!((idle_ns > 200_000_000) == is_io_bound, "{fetch}: {:#?}", locks(&bench));
        });
    }
}

#[test]
fn a_goroutines_reads_in_a_loop_end_and_a_list_in_parts_keeps_its_sum() {
    if !has_tool("go") {
        return;
    }
    let built = threading();
    let program = built.path("queries").display().to_string();
    built.tool(&["go", "build", "-o", &program, workload("queries.go").to_str().unwrap()]);
    resampling(|| {
        let bench = threading();
        bench.collect(&["--", &program, "0", "60"]);
        assert_sampled!(is_for_work(&bench, "main.fetch") == [false], "{:#?}", locks(&bench));

        let target = bench.start(&[&program, "70000", "3000"]);
        target.wait_for_output("ready");
        bench.collect(&["--pid", &target.pid().to_string(), "--duration", "2s"]);
        assert_near(mean_tasks(&bench, "function = 'main.idle'"), 70_000.0, 0.15);
    });
}

#[test]
fn more_processes_than_a_round_samples_keep_their_sum() {
    let Some(python) = python("python3.12") else { return };
    let program = "import asyncio, os, time\n\
        for _ in range(4): os.fork()\n\
        async def nap():\n start = time.monotonic_ns()\n await asyncio.sleep(3)\n \
        os.write(1, b'spent nap %d\\n' % (time.monotonic_ns() - start))\n\
        asyncio.run(nap())\n\
        try:\n while True: os.wait()\n\
        except ChildProcessError: pass";
    resampling(|| {
        let bench = threading();
        let printed = bench.collect(&["--", &python, "-c", program]).stdout;
        let spent_ns: f64 =
            printed.lines().filter_map(|line| line.strip_prefix("spent nap ")?.parse::<f64>().ok()).sum();
        assert_near(await_stacks(&bench).weight(&["nap"]), spent_ns, 0.2);
    });
}
