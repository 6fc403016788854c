//! What waits mean: which are for work, which are a lock of the program's own, and which block an event loop.

use proptest::prelude::*;

use super::testing::{folded, select};
use super::{findings, for_work_ns, locks};

fn codes(run: &str) -> Vec<String> {
    findings(&select(run, "")).unwrap().into_iter().map(|finding| finding.code).collect()
}

fn for_work_ms(run: &str) -> i64 {
    for_work_ns(&select(run, "")).unwrap() / 1_000_000
}

/// A thread's spans for a second: these, each with its milliseconds, over and over.
fn cycle(steps: &[(i64, &str)]) -> String {
    let mut spans = Vec::new();
    let mut at = 0;
    for (length, what) in steps.iter().cycle() {
        if at >= 1000 {
            break;
        }
        spans.push(format!("{at}-{} {what}", at + length));
        at += length;
    }
    spans.join(";")
}

#[test]
fn a_read_is_for_work_on_the_servers_side_only() {
    let reader =
        |expects: &str| format!("0: {}", cycle(&[(45, &format!("main>io={expects} socket")), (5, "main>run work")]));
    assert_eq!((codes(&reader("request")), for_work_ms(&reader("request"))), (vec![], 900));
    assert_eq!((codes(&reader("reply")), for_work_ms(&reader("reply"))), (vec!["io_bound".to_owned()], 0));
}

#[test]
fn a_timer_is_set_aside_beside_a_server_and_not_alone() {
    let timer = cycle(&[(99, "tick>sleep -"), (1, "tick>run note")]);
    assert_eq!(for_work_ms(&format!("0: 0-1000 poll=connection -\n1: {timer}")), 1990);
    assert_eq!(codes(&format!("0: 0-1000 join -\n1: {timer}")), ["sleeping"]);
}

#[test]
fn a_servers_pool_is_idle_at_its_queue_and_not_in_its_jobs() {
    let worker = cycle(&[(60, "pool>take>condvar queue"), (10, "pool>job>run work"), (30, "pool>job>condvar reply")]);
    let run = format!("0: 0-1000 poll=connection -\n1: {worker}\n2: {worker}");
    assert_eq!(for_work_ms(&run), 1000 + 2 * 600);
    assert_eq!(folded(&run, "event=wait_time"), "job 0|pool 0|pthread_cond_wait 600");
}

#[test]
fn polls_through_one_wrapper_are_told_apart_and_those_under_a_lock_function_are_one_lock() {
    let backend = cycle(&[
        (10, "main>read_client>wait_for_events>poll=request -"),
        (80, "main>query>lock_row>take_lock>wait_for_events>poll=wake_up -"),
        (10, "main>query>run work"),
    ]);
    let run = format!("0: {backend}\n+1: {backend}\n+2: 0-1000 main>tidy>wait_for_events>poll=wake_up -");
    let rows = locks(&select(&run, ""), 9).unwrap().rows;
    let found = Vec::from_iter(rows.iter().map(|row| (&*row.object.name, &*row.function, row.cost.is_for_work())));
    let expected = [
        ("mutex in take_lock", "lock_row", false),
        ("poll in tidy", "tidy", true),
        ("poll in read_client", "read_client", true),
    ];
    assert_eq!(found, expected);
    assert_eq!(codes(&run), ["convoy"]);
}

#[test]
fn without_a_telling_name_a_lock_is_known_by_who_wakes_its_waiters() {
    let run = |waker_of: fn(usize) -> usize| {
        let backend = |thread: usize| {
            let queued = format!("main>query>stall>poll=wake_up - by {}", waker_of(thread));
            format!("{thread}: {}\n", cycle(&[(10, "main>poll=request -"), (80, &queued), (10, "main>query>run work")]))
        };
        (0..3).map(backend).collect::<String>() + "3: 0-1000 join -"
    };
    assert_eq!(codes(&run(|thread| (thread + 1) % 3))[0], "convoy");
    assert!(!codes(&run(|_| 3)).contains(&"convoy".to_owned()));
}

const WORKER: &str = "tokio::runtime::scheduler::worker::run";

#[test]
fn long_work_blocks_a_loop_unless_the_loop_is_seen_to_turn() {
    let park = format!("{WORKER}>tokio::runtime::io::Driver::turn>poll -");
    let [task, turning] = [format!("{WORKER}>step>run render"), format!("{WORKER}>run tokio::runtime::task::wake")];
    let is_blocked =
        |steps: &[(i64, &str)]| codes(&format!("0: {}", cycle(steps))).contains(&"blocked_loop".to_owned());
    assert!(is_blocked(&[(50, &park), (150, &task)]));
    assert!(!is_blocked(&[(5, &park), (15, &task)]));
    assert!(!is_blocked(&[(50, &park), (60, &task), (1, &turning), (40, &task), (1, &turning), (48, &task)]));
    assert!(!is_blocked(&[(1000, &task)]));
}

const STEPS: [&str; 7] = [
    "main>run work",
    "main>poll=connection -",
    "main>io=reply socket",
    "main>tick>sleep -",
    "main>take>condvar queue",
    "main>mutex gate",
    "main>take_lock>poll=wake_up -",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(16), ..ProptestConfig::default() })]

    #[test]
    fn what_is_shown_and_what_is_set_aside_add_up_and_no_lock_or_reply_is_set_aside(
        threads in prop::collection::vec(prop::collection::vec((40..400i64, prop::sample::select(&STEPS[..])), 1..4), 1..4),
    ) {
        let run: String = threads.iter().map(|steps| format!("thread: {}\n", cycle(steps))).collect();
        let shown = select(&run, "event=wall_time");
        let all = select(&run, "event=wall_time&waits-for-work=true");
        prop_assert_eq!(shown.total() + for_work_ns(&shown).unwrap(), all.total());
        for lock in locks(&shown, 99).unwrap().rows {
            let holds_up = ["gate", "socket", "mutex in take_lock"].contains(&&*lock.object.name);
            prop_assert!(!holds_up || lock.cost.for_work_ns == 0, "{lock:?}");
        }
    }
}
