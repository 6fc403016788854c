//! Fathom's agents do not harm a target when it filters its system calls, changes its user, or kills its children.

use std::os::unix::fs::PermissionsExt;

use fathom_e2e::{Bench, assert_near, is_root, resampling};

/// What `allocate` asks for.
const ALLOCATED_BYTES: f64 = 100e6;

fn each_heap_bench() -> impl Iterator<Item = Bench> {
    Bench::each_engine().map(|bench| bench.analysing("memory-consumption"))
}

#[test]
fn a_forked_worker_under_a_strict_seccomp_filter_has_its_heap_sampled() {
    resampling(|| {
        for bench in each_heap_bench() {
            assert_eq!(bench.collect(&["--", &bench.build("confined.c", &[]), "worker"]).stdout, "status 0\n");
            assert_near(bench.stacks().weight(&["main", "allocate"]), ALLOCATED_BYTES, 0.15);
            assert_eq!(bench.number("select count(distinct pid) from allocations where size = 20000"), 1);
            let parent = bench.number("select pid from processes order by start_ns limit 1");
            assert_ne!(bench.number("select min(pid) from allocations where size = 20000"), parent);
        }
    });
}

#[test]
fn a_program_that_begins_under_a_filter_runs_without_the_sampler_and_the_run_says_so() {
    for bench in each_heap_bench() {
        let finished = bench.collect(&["-q", "--", &bench.build("confined.c", &[]), "exec"]);
        assert_eq!((finished.stdout.as_str(), finished.stderr.as_str()), ("allocated\n", ""));
        let messages = bench.texts("select message from diagnostics where code = 'heap_left_out'");
        assert!(messages.concat().contains("seccomp"), "{messages:?}");
    }
}

#[test]
fn the_filter_of_a_container_does_not_keep_the_sampler_out() {
    let bench = Bench::unprivileged().without_perf().analysing("memory-consumption");
    bench.collect(&["--", &bench.build("confined.c", &[]), "allocate"]);
    assert!(bench.stacks().weight(&["main", "allocate"]) > 0);
}

#[test]
fn a_child_of_another_user_gets_no_message_from_its_loader() {
    if !is_root() {
        return;
    }
    let bench = Bench::new().analysing("memory-consumption");
    std::fs::set_permissions(bench.folder(), std::fs::Permissions::from_mode(0o700)).unwrap();
    let public = Bench::unprivileged();
    let program = public.build("confined.c", &[]);
    // A static program, as gosu is, has no sampler that could take itself out of the environment.
    for changer in [program.clone(), public.build_as("static", "confined.c", &["-static"])] {
        let finished = bench.collect(&["-q", "--", &changer, "user", &program]);
        assert_eq!((finished.stdout.as_str(), finished.stderr.as_str()), ("allocated\n", ""));
        assert!(bench.stacks().weight(&["main", "allocate"]) > 0);
    }
}

#[test]
fn children_that_are_killed_as_they_report_do_not_block_their_parents_heap_samples() {
    resampling(|| {
        let bench = Bench::new().analysing("memory-consumption");
        bench.collect(&["--", &bench.build("confined.c", &[]), "killed"]);
        assert_near(bench.stacks().weight(&["main", "allocate"]), ALLOCATED_BYTES, 0.25);
    });
}

#[test]
fn threads_and_children_too_brief_for_a_sample_have_their_blocks_and_an_end() {
    for bench in each_heap_bench() {
        bench.collect(&["--", &bench.build("confined.c", &[]), "brief"]);
        assert_eq!(bench.number("select count(distinct tid) from allocations where size = 4194304"), 400);
        assert_eq!(bench.number("select count(*) from allocations where size = 4194304 and freed_ns is null"), 0);
        assert_eq!(bench.number("select count(*) from processes where end_ns is null"), 0);
        assert_eq!(bench.number("select count(*) from threads where end_ns is null"), 0);
    }
}

#[test]
fn a_forked_worker_under_a_strict_seccomp_filter_has_its_tasks_recorded() {
    for bench in Bench::each_engine() {
        assert_eq!(bench.collect(&["--", &bench.build_for_vtune("confined.c"), "tasks"]).stdout, "status 0\n");
        let counts =
            "select name || ' ' || count(*) || ' ' || count(distinct pid) from tasks group by name order by name";
        assert_eq!(bench.texts(counts), ["inherited 5 1", "own 5 1", "parent 1 1"]);
        assert_eq!(bench.number("select count(distinct pid) from tasks"), 2);
    }
}
