//! What a program reports through ITT: tasks, frames, marks, counters, thread names and pauses.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, Server, Stacks, assert_sampled, python_with, resampling, wait_for_work};
use fathom_schemas::api::Span;
use serde_json::json;

fn during(bench: &Bench, task: &str) -> Stacks {
    bench.stacks_with(&["--task", task])
}

#[test]
fn a_program_built_for_vtune_has_all_its_itt_calls_recorded() {
    resampling(|| {
        for bench in Bench::each_engine().chain([Bench::unprivileged().analysing("threading")]) {
            let printed = bench.collect(&["--", &bench.build_for_vtune("itt_client.c")]).stdout;
            for name in ["physics", "collisions", "render", "<script>"] {
                let lengths = printed
                    .lines()
                    .filter_map(|line| line.strip_prefix(&format!("lasted {name} "))?.parse::<f64>().ok());
                let found = bench
                    .number(&format!("select sum(duration_ns) from tasks where name = '{name}' and domain = 'game'"));
                assert_sampled!(
                    (0.9..1.001).contains(&(found as f64 / lengths.sum::<f64>())),
                    "{name}: {found} in {printed}"
                );
            }
            assert_eq!(bench.texts("select thread from tasks where name = '<script>'"), ["asset loader of the game"]);
            assert_eq!(bench.number("select count(*) from tasks where kind = 'frame' and thread = 'itt_client'"), 5);
            assert_eq!(bench.texts("select name from marks order by start_ns"), ["Paused", "loaded"]);
            assert_eq!(
                bench.sql("select name, max(value) v, count(*) n from counters where name like 'game%' group by 1"),
                [json!({"name": "game: bodies", "v": 50.0, "n": 5})]
            );
            assert_sampled!(
                bench.stacks().share(&["warm_up"]) < 0.02 && bench.number("select paused_ns from runs") > 150_000_000
            );

            let physics = during(&bench, "physics");
            assert_sampled!(
                physics.share(&["step"]) > 0.95 && (0.25..0.42).contains(&physics.share(&["collide"])),
                "{physics:?}"
            );
            assert_sampled!(
                (0.15..0.25)
                    .contains(&(during(&bench, "Frame 2").total() as f64 / bench.stacks().weight(&["main"]) as f64))
            );
            let groups = bench.json(&["report", "last", "hotspots", "--group-by", "task"]);
            let by_sql = bench.sql("select task, sum(weight) as self_weight from samples group by 1 order by 2 desc");
            assert_eq!(groups[0]["self_weight"], by_sql[0]["self_weight"]);
            assert_sampled!(groups[0]["task"] == "physics", "{groups}");
        }
    });
}

#[test]
fn tasks_are_tracks_whose_spans_merge_when_they_are_too_small_to_see() {
    let bench = Bench::new();
    bench.collect(&["--", &bench.build_for_vtune("itt_client.c")]);
    let server = Server::start(bench.fathom(&[]));
    let tracks = server.json("overview?run=last")["task_tracks"].as_array().unwrap().clone();
    assert_eq!(
        tracks.iter().map(|track| &track["title"]).collect::<Vec<_>>(),
        ["Frames of game", "Tasks", "", "Tasks"]
    );
    let count = |buckets: usize| server.bulk::<Span>(&format!("tasks?run=last&lane=k1&buckets={buckets}")).rows.len();
    assert_eq!([count(1000), count(1)], [10, 1]);
}

#[test]
fn pythons_ittapi_pauses_and_its_tasks_filter_python_frames() {
    resampling(|| {
        let Some(python) = python_with("ittapi") else { return };
        for bench in Bench::each_engine() {
            bench.collect(&["--", &python, &bench.script("compilers.py"), "tasks"]);
            assert_sampled!(
                during(&bench, "parse").share(&["tasks", "parsed"]) > 0.9 && bench.stacks().share(&["skipped"]) < 0.02
            );
        }
    });
}

#[test]
fn the_agents_journal_takes_only_the_memory_that_it_has_written() {
    const SHARED: &str = "import ittapi, time; ittapi.collection_control.resume(); time.sleep(0.5)\n\
        print(open('/proc/self/status').read().split('RssShmem:')[1].split()[0])";
    let Some(python) = python_with("ittapi") else { return };
    for bench in Bench::each_engine() {
        let kilobytes: u32 = bench.collect(&["--", &python, "-c", SHARED]).stdout.trim().parse().unwrap();
        assert!(kilobytes < 4096, "{kilobytes}");
    }
}

#[test]
fn an_event_without_an_end_is_a_mark_and_a_task_may_be_named_by_its_function() {
    let bench = Bench::new();
    bench.collect(&["--", &bench.build_for_vtune("itt_corners.c")]);
    assert_eq!(bench.texts("select name from tasks order by 1"), ["load", "render"]);
    assert_eq!(bench.texts("select name from marks"), ["tick", "tick"]);
}

#[test]
fn a_program_that_was_executed_during_a_pause_has_its_annotations_once() {
    for bench in Bench::each_engine() {
        let program = bench.build_for_vtune("itt_ticks.c");
        let script = format!("echo waiting; while [ ! -e go ]; do sleep 0.02; done; exec {program}");
        let collecting = bench.start_collecting(&["--", "sh", "-c", &script]);
        collecting.wait_for_output("waiting");
        bench.run(&["control", "last", "pause"]);
        bench.touch("go");
        let pid = collecting.announced_pid();
        wait_for_work(pid, 100);
        bench.run(&["control", "last", "resume"]);
        wait_for_work(pid, 100);
        bench.touch("end");
        collecting.wait().ok();
        assert_eq!(bench.number("select count(*) from marks where name = 'tick'"), 3);
        assert_eq!(bench.texts("select name from tasks"), ["level"]);
    }
}
