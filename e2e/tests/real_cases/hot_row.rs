//! PostgreSQL under pgbench. At scale 1 every transaction updates the same row, and a read-only load shares nothing.

use fathom_e2e::{Bench, Postgres, Running, assert_sampled, finish, has_two_cpus, quiet_machine, resampling};

const LOAD_SECONDS: &str = "60";

fn record_under_load(bench: &Bench, postgres: &Postgres, load: &[&str]) {
    let flags = [&["--no-vacuum", "--client=8", "--progress=1", "--time", LOAD_SECONDS], load].concat();
    let pgbench = Running::start(&mut postgres.client_command("pgbench", &flags));
    pgbench.wait_for_output("progress");
    bench.collect(&["--pid", &postgres.pid().to_string(), "--duration", "2s"]);
}

#[test]
fn backends_queue_on_a_hot_rows_lock_and_the_daemons_only_wait_for_work() {
    let _quiet = quiet_machine();
    // Each commit holds the row for a while, however quick the disk is.
    let settings = ["commit_delay=1000", "commit_siblings=0", "wal_sync_method=fdatasync"];
    let Some(postgres) = Postgres::start(&settings).filter(|_| has_two_cpus()) else { return };
    finish(&mut postgres.client_command("pgbench", &["--initialize", "--scale=1"])).ok();
    for bench in Bench::each_privilege_level() {
        resampling(|| {
            record_under_load(&bench, &postgres, &[]);
            let findings = bench.findings();
            let names_the_lock = |text: &str| text.contains("8 threads") && text.contains("XactLockTableWait");
            assert_sampled!(
                findings.first().is_some_and(|(code, text)| code == "convoy" && names_the_lock(text)),
                "{findings:#?}"
            );
            let for_work = bench.texts("select distinct function from waits where is_for_work");
            for daemon in ["CheckpointerMain", "BackgroundWriterMain"] {
                assert_sampled!(for_work.iter().any(|function| function == daemon), "{daemon}: {for_work:?}");
            }
            assert_eq!(bench.stacks_with(&["--event", "wall_time"]).weight(&["CheckpointerMain", "epoll_wait"]), 0);
            let all = bench.stacks_with(&["--event", "wall_time", "--waits-for-work"]);
            assert_sampled!(all.weight(&["CheckpointerMain"]) > 1_500_000_000, "{all:?}");
        });
    }
}

#[test]
fn backends_that_await_their_clients_are_not_held_up() {
    let _quiet = quiet_machine();
    let Some(postgres) = Postgres::start(&["fsync=off"]) else { return };
    finish(&mut postgres.client_command("pgbench", &["--initialize", "--scale=1"])).ok();
    for bench in Bench::each_privilege_level() {
        resampling(|| {
            record_under_load(&bench, &postgres, &["--select-only", "--rate=500"]);
            let findings = bench.findings();
            let is_about_waits = |code: &str| ["convoy", "io_bound", "sleeping", "starvation"].contains(&code);
            assert_sampled!(!findings.iter().any(|(code, _)| is_about_waits(code)), "{findings:#?}");
            let on_clients = bench.number(
                "select sum(duration_ns) from waits where is_for_work and function = 'secure_read' \
                 and object like 'unix %.s.PGSQL.5432'",
            );
            assert_sampled!(on_clients > 8_000_000_000, "{on_clients}");
        });
    }
}
