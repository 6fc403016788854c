//! Event loops that a callback blocks, and the same loops idle, awaiting and busy.

use fathom_e2e::{
    Bench, assert_sampled, fathom_binary, has_tool, line_of, python, python_with, quiet_machine, resampling,
};

/// Records `command`, whose first finding must be a blocked loop with all of `words`.
#[track_caller]
fn assert_blocked(bench: &Bench, command: &[&str], words: &[&str]) {
    resampling(|| {
        let _quiet = quiet_machine();
        bench.collect(&[&["--"], command].concat());
        let findings = bench.findings();
        let is_expected =
            |(code, text): &(String, String)| code == "blocked_loop" && words.iter().all(|word| text.contains(word));
        assert_sampled!(findings.first().is_some_and(is_expected), "{command:?}: {findings:#?}");
    });
}

/// Records `command`, which must have none of these findings.
#[track_caller]
fn assert_none_of(bench: &Bench, command: &[&str], codes: &[&str]) {
    resampling(|| {
        let _quiet = quiet_machine();
        bench.collect(&[&["--"], command].concat());
        let findings = bench.findings();
        assert_sampled!(!findings.iter().any(|(code, _)| codes.contains(&&**code)), "{command:?}: {findings:#?}");
    });
}

const OF_WAITS: [&str; 4] = ["blocked_loop", "io_bound", "sleeping", "starvation"];

fn threading() -> Bench {
    Bench::new().analysing("threading")
}

#[test]
fn a_sleep_in_an_asyncio_handler_is_named_with_its_line_at_each_privilege_level() {
    let Some(python) = python("/usr/bin/python3") else { return };
    let place =
        format!("back_off (looping.py:{}), called from handle, sleeps", line_of("looping.py", "The blocking sleep"));
    for bench in Bench::each_privilege_level() {
        assert_blocked(&bench, &[&python, &bench.script("looping.py"), "sleep"], &[&place]);
    }
}

#[test]
fn a_read_a_lock_or_long_work_blocks_asyncio() {
    let Some(python) = python_with("uvloop") else { return };
    let bench = threading();
    let script = bench.script("looping.py");
    assert_blocked(&bench, &[&python, &script, "read", "uvloop"], &["fetch_price", "waits for unix socket"]);
    assert_blocked(&bench, &[&python, &script, "lock"], &["post_entry", "a lock"]);
    assert_blocked(&bench, &[&python, &script, "compute"], &["render", "computes"]);
}

#[test]
fn a_healthy_asyncio_loop_is_not_blocked() {
    let Some(python) = python("python3") else { return };
    let bench = threading();
    let script = bench.script("looping.py");
    assert_none_of(&bench, &[&python, &script, "idle"], &OF_WAITS);
    assert_none_of(&bench, &[&python, &script, "busy"], &OF_WAITS);
    assert_none_of(&bench, &[&python, &script, "awaits"], &["blocked_loop"]);
}

#[test]
fn node_is_blocked_by_a_synchronous_child_or_long_work_and_not_otherwise() {
    if !has_tool("node") {
        return;
    }
    let bench = threading();
    let script = bench.script("looping.js");
    assert_blocked(&bench, &["node", &script, "child"], &["convertImage (looping.js:", "called from handle"]);
    assert_blocked(&bench, &["node", &script, "compute"], &["render (looping.js:", "computes"]);
    assert_none_of(&bench, &["node", &script, "idle"], &OF_WAITS);
    assert_none_of(&bench, &["node", &script, "busy"], &OF_WAITS);
    assert_none_of(&bench, &["node", &script, "awaits"], &["blocked_loop"]);
}

#[test]
fn tokio_is_blocked_on_its_workers_and_not_in_its_blocking_pool() {
    let bench = threading();
    let program = fathom_binary().with_file_name("examples/looping").display().to_string();
    assert_blocked(&bench, &[&program, "sleep"], &["looping::back_off", "sleeps", "spawn_blocking"]);
    assert_blocked(&bench, &[&program, "sleep", "one"], &["looping::back_off"]);
    assert_blocked(&bench, &[&program, "compute"], &["looping::render", "computes"]);
    assert_none_of(&bench, &[&program, "busy"], &OF_WAITS);
    assert_none_of(&bench, &[&program, "awaits"], &["blocked_loop"]);
}
