use crate::analyses::threading::testing::{folded, select};
use crate::analyses::threading::{findings, locks};

/// An idle event loop for one second, with these tasks.
fn server(awaits: &[&str]) -> String {
    let awaits: String = awaits.iter().map(|tasks| format!("; 0-1000 await {tasks}")).collect();
    format!("0: 0-50 run work; 50-1000 netpoll -{awaits}")
}

fn finding_texts(awaits: &[&str]) -> Vec<String> {
    let found = findings(&select(&server(awaits), "")).unwrap();
    found.into_iter().map(|finding| format!("{}: {}", finding.code, finding.text)).collect()
}

#[test]
fn await_time_is_cut_to_the_range_and_the_object() {
    let run = server(&["io get 3 30", "mutex put 0.5 9"]);
    assert_eq!(folded(&run, "event=await_time"), "get 3000|put 500");
    assert_eq!(folded(&run, "event=await_time&range=100000000-300000000"), "get 600|put 100");
    assert_eq!(folded(&run, "event=await_time&object=mutex:in put"), "put 500");
}

#[test]
fn waits_for_work_are_told_from_waits_that_hold_work_up() {
    for (tasks, is_for_work) in [
        ("runtime runtime.bgsweep 1 5", true),
        ("io net/http.serve 500 900", true),
        ("accept main.main>net.Accept 1 50", true),
        ("receive main.main.func1>main.worker 8 200", true),
        ("receive main.worker>main.call 8 200", false),
        ("receive main.main>main.run 1 0", true),
        ("select net/http.serve>main.handle 8 200", false),
        ("sleep main.tick 1 0", true),
        ("sleep main.fetch 4 40", false),
        ("sleep main.serve>main.loop 1 0", true),
        ("sleep main.poll 1 9", true),
        ("sleep main.handle>main.retry 1 9", false),
        ("io main.session>main.next 900 3", true),
        ("io main.handle>main.query 3 60", false),
        ("mutex main.stuck 5 0", false),
        ("send main.produce 1 0", false),
    ] {
        let rows = locks(&select(&server(&["io main.a>main.b 0.001 1", tasks]), ""), 9).unwrap().rows;
        let row = rows.iter().find(|row| row.cost.tasks.is_some() && row.function != "main.b").unwrap();
        assert_eq!(row.cost.is_for_work(), is_for_work, "{tasks}");
    }
}

#[test]
fn a_lock_comes_first_and_idle_workers_last() {
    let run =
        server(&["receive main.worker 900 0", "io main.handle>main.query 6 60", "mutex main.handle>main.put 3 99"]);
    let rows = locks(&select(&run, ""), 9).unwrap().rows;
    let titles = Vec::from_iter(rows.iter().map(|row| row.object.title()));
    assert_eq!(titles, ["in main.put", "in main.query", "in main.worker", "event loop"]);
}

#[test]
fn a_finding_names_the_function_whose_awaits_follow_one_another() {
    let texts = finding_texts(&[
        "io main.cart:11>main.query:3 2 40",
        "io main.cart:12>main.query:3 3 40",
        "receive main.worker 900 0",
    ]);
    let [text] = &texts[..] else { panic!("{texts:?}") };
    assert!(text.starts_with("slow_await: Tasks wait in main.cart for 5.000s"), "{text}");
    assert!(text.contains("lines 11, 12, longest in main.cart (app.go:12)"), "{text}");
}

#[test]
fn an_idle_server_gets_no_finding_and_a_late_loop_its_own() {
    assert!(finding_texts(&["receive main.worker 900 0", "accept main.main 1 0"]).is_empty());
    let texts = finding_texts(&["ready main.a>main.b 30 99", "io main.a>main.b 3 99"]);
    assert!(matches!(&texts[..], [only] if only.starts_with("busy_loop")), "{texts:?}");
}

#[test]
fn await_time_is_cut_to_the_task_and_leaves_out_pauses() {
    let run = server(&["io get 2 30"]);
    let with_tasks = format!("{run}; 100-200 task load; 500-550 task load; 900-1000 task save");
    for (task, expected) in [("load", "get 300"), ("save", "get 200")] {
        assert_eq!(folded(&with_tasks, &format!("event=await_time&task={task}")), expected);
        let rows = locks(&select(&with_tasks, &format!("task={task}")), 9).unwrap().rows;
        let row = rows.iter().find(|row| row.cost.tasks.is_some()).unwrap();
        assert_eq!(format!("get {}", (row.cost.wait_ns + 500_000) / 1_000_000), expected);
    }
    assert_eq!(folded(&format!("{run}; 100-200 paused; 700-1000 paused"), "event=await_time"), "get 1200");
}

#[test]
fn iterations_and_pauses_do_not_change_what_waits_for_work() {
    let tasks = |span: &str, ended: u32| {
        format!("{span} await io main.session>main.next 4 {ended}; {span} await sleep main.fetch 2 40")
    };
    let iteration = |span| format!("+: {span} netpoll -; {}", tasks(span, 4));
    let repeated = ["0-1000", "1000-2000", "2000-3000"].map(iteration).join("\n");
    let paused = format!("0: 0-3000 netpoll -; {}; 500-2500 paused; {}", tasks("0-500", 0), tasks("2500-3000", 4));
    for run in [iteration("0-1000"), repeated, paused] {
        let rows = locks(&select(&run, ""), 9).unwrap().rows;
        let is_for_work = |function| rows.iter().find(|row| row.function == function).unwrap().cost.is_for_work();
        assert_eq!(["main.next", "main.fetch"].map(is_for_work), [true, false], "{run}");
    }
}

#[test]
fn only_the_event_loops_own_poll_explains_no_idle_core() {
    for (poll, has_idle_time) in [("netpoll", false), ("poll", true)] {
        let run = format!("0: 0-50 run work; 50-1000 {poll} -; 0-1000 await receive main.worker 9 0");
        let rows = locks(&select(&run, ""), 9).unwrap().rows;
        assert_eq!(rows.iter().any(|row| row.cost.idle_ns > 0), has_idle_time, "{poll}");
    }
}
