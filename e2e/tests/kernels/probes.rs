//! What is recorded beside CPU time: hardware counters, waits, goroutines, and what the agents report.

use fathom_e2e::{assert_near, assert_sampled};

use crate::case::{Case, Recorded, User};

/// With the counted clock, an instruction takes two cycles of 1 ns.
const CYCLES_PER_INSTRUCTION: f64 = 2.0;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        Case::new("counters", User::AllowedPerf, "shares.c", "hotspots -- shares 1000", sampled_counters),
        Case::new("counts", User::Root, "shares.c", "snapshot -- shares 300", counted_counters),
        Case::new("goroutines", User::Ordinary, "goroutines.go", "threading -- goroutines 1.5", goroutines),
        Case::new("heap", User::Ordinary, "newing.cpp", "memory-consumption -- newing throw", heap),
        Case::new("io", User::Ordinary, "filing.c", "io -- filing ways", io),
    ];
    for user in [User::Root, User::Ordinary] {
        cases.push(Case::new("waits", user, "waiters.cpp", "threading -- waiters 600", waits));
    }
    cases
}

fn spent_ns(run: &Recorded) -> f64 {
    let figures = run.stdout.lines().filter_map(|line| line.strip_prefix("spent ")?.rsplit_once(' '));
    figures.map(|(_, ns)| ns.parse::<f64>().unwrap()).sum()
}

fn sampled_counters(run: &Recorded) {
    run.assert_succeeded();
    let cycles = run.bench.stacks_with(&["--event", "cycles"]);
    cycles.assert_matches(&run.stdout);
    cycles.assert_path(&["_start", "main", "outer", "medium"]);
    let instructions = run.bench.stacks_with(&["--event", "instructions"]);
    assert_near(instructions.total(), spent_ns(run) / CYCLES_PER_INSTRUCTION, 0.15);
}

fn counted_counters(run: &Recorded) {
    assert_eq!(run.code, 0);
    assert_near(run.bench.metric("ipc").unwrap(), 1.0 / CYCLES_PER_INSTRUCTION, 0.05);
}

fn goroutines(run: &Recorded) {
    run.assert_succeeded();
    let stacks = run.bench.stacks_with(&["--event", "await_time"]);
    stacks.assert_matches(&run.stdout);
    let objects = run.bench.texts("select distinct object from awaits where function = 'main.post' and kind = 'mutex'");
    assert_sampled!(objects.len() == 1, "{objects:?}");
    assert_eq!(run.bench.texts("select distinct reason from awaits where function = 'main.timer'"), ["sleep"]);
}

fn heap(run: &Recorded) {
    run.assert_succeeded();
    assert_eq!(run.stdout, "caught\n");
    let allocated = run.whole_stacks();
    assert_near(allocated.weight(&["_start", "main", "brief"]), 3.0 * 5000.0 * 4096.0, 0.3);
    let unfreed = run.bench.stacks_with(&["--event", "unfreed_bytes"]);
    assert_near(unfreed.weight(&["_start", "main", "leaking"]), 20e6, 0.4);
}

fn io(run: &Recorded) {
    run.assert_succeeded();
    let moved = |file: &str, kind: &str| {
        run.bench.number(&format!("select sum(bytes) from io_ops where file like '%/{file}' and kind = '{kind}'"))
    };
    let found = [moved("first.bin", "write"), moved("second.bin", "write"), moved("stream.txt", "read")];
    // The guest's `head`, which writes 20 more to the second, is static and loads no agent.
    assert_eq!(found, [3, 60, 100_000]);
    let readers = "select distinct function from io_ops where file like '%stream.txt' and kind = 'read'";
    assert_eq!(run.bench.texts(readers), ["through_streams"]);
}

/// Without perf's copies, the stacks come from sleeping threads, whose link register is not known.
fn waits(run: &Recorded) {
    run.assert_succeeded();
    let found = run.bench.texts(
        "select function || ' ' || kind || ' ' || coalesce(object, '') from waits \
         where stack_id not in (select stack_id from stack_frames where function = '[cut stack]') \
         group by 1 having sum(duration_ns) > 200000000",
    );
    for expected in [
        "on_mutex mutex shop::till",
        "on_rwlock rwlock shop::catalogue",
        "on_condvar condvar shop::restocked",
        "on_barrier barrier opening",
        "on_join join thread ",
        "on_sleep sleep",
        "on_socket io tcp 127.0.0.1:",
        "on_poll poll",
    ] {
        assert_sampled!(found.iter().any(|wait| wait.starts_with(expected)), "no `{expected}` in {found:#?}");
    }
}
