//! The GPU analysis on PoCL, with a program of ours and with clpeak.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{
    Bench, Server, assert_near, assert_sampled, has_tool, line_of, python_with, quiet_machine, resampling,
};
use serde_json::json;

/// Sets the bench up for PoCL, and builds the workload. Each bench has its own kernel cache. None is a skip.
fn with_pocl(bench: Bench) -> Option<(Bench, String)> {
    has_tool("clpeak").then(|| {
        let program = bench.build("offload.c", &["-lOpenCL"]);
        (bench.analysing("gpu").with_variable("OCL_ICD_VENDORS", "pocl.icd"), program)
    })
}

#[test]
fn each_command_has_its_times_size_queue_and_host_stack() {
    resampling(|| {
        for (bench, program) in [Bench::new(), Bench::unprivileged().without_perf()].into_iter().filter_map(with_pocl) {
            let _quiet = quiet_machine();
            let spent =
                bench.collect(&["--", &program, "device"]).stdout.trim().rsplit(' ').next().unwrap().parse().unwrap();
            let ops = bench.sql(
                "select name, kind, left(queue, 7) as queue, function, count(duration_ns) as n, \
                 max(bytes) as bytes, max(items) as items from gpu_ops group by 1, 2, 3, 4 order by 1",
            );
            let expected = [
                json!(["iterate", "kernel", "Queue 1", "launch", 11, null, 4096]),
                json!(["map buffer", "map", "Queue 1", "main", 1, 512, null]),
                json!(["read buffer", "copy", "Queue 1", "main", 1, 128, null]),
                json!(["unmap", "map", "Queue 1", "main", 1, null, null]),
                json!(["write buffer", "copy", "Queue 2", "upload", 1, 16_384, null]),
            ];
            assert_eq!(
                Vec::from_iter(ops.iter().map(|op| json!(Vec::from_iter(op.as_object().unwrap().values())))),
                expected
            );
            assert_near(bench.row_of("kernels", "name", "iterate")["device_ns"].clone(), spent, 0.15);
            let device_time = bench.stacks_with(&["--event", "device_time"]);
            device_time.assert_path(&["_start", "main", "launch", "iterate"]);
            // On the host's clock, each kernel lies between its enqueueing and the end of the wait for it.
            let within = "select count(*) from gpu_ops op \
                join tasks wait on wait.name = 'Wait for device' and op.kind = 'kernel' \
                and op.queued_ns <= op.start_ns \
                and op.start_ns + op.duration_ns between wait.start_ns - 5000000 and wait.start_ns + wait.duration_ns \
                and wait.start_ns between op.queued_ns and op.queued_ns + 30000000";
            assert_sampled!(bench.number(within) >= 11);
            assert_sampled!(bench.summary_names("finding")[0] == "device_bound");
            assert!(bench.attempt(&["report", "last", "kernel-lines"]).stderr.contains("--kernel-source"));

            let server = Server::start(bench.fathom(&[]));
            let tracks = server.json("overview?run=last")["task_tracks"].clone();
            assert_eq!(
                tracks
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|track| track["title"].as_str().unwrap().starts_with("Queue"))
                    .count(),
                2
            );
        }
    });
}

#[test]
fn the_verdict_names_the_bottleneck() {
    resampling(|| {
        let Some((bench, program)) = with_pocl(Bench::new()) else { return };
        let _quiet = quiet_machine();
        for mode in ["host", "transfer"] {
            bench.collect(&["--", &program, mode]);
            let findings = bench.summary_names("finding");
            assert_sampled!(findings[0] == format!("{mode}_bound"), "{findings:?} for {mode}");
        }
        assert_eq!(bench.row_of("transfers", "name", "write buffer")["bytes"], 200 * (32i64 << 20) + 16_384);
    });
}

#[test]
fn kernel_source_gives_time_by_the_kernels_line() {
    resampling(|| {
        let Some((bench, program)) = with_pocl(Bench::new()) else { return };
        let _quiet = quiet_machine();
        bench.collect(&["--kernel-source", "--", &program, "device"]);
        let hottest = &bench.json(&["report", "last", "kernel-lines"])[0];
        assert_eq!((&hottest["kernel"], &hottest["line"]), (&json!("iterate"), &json!(3)));
        assert!(hottest["source"].as_str().unwrap().starts_with("for (int round"));
        assert_near(
            hottest["cpu_ns"].clone(),
            bench.number("select sum(weight) from samples where module = 'iterate.so'") as f64,
            0.1,
        );
        let view = Server::start(bench.fathom(&[])).json("source?run=last&function=iterate.so/iterate");
        assert!(view["text"].as_str().unwrap().starts_with("kernel void iterate"));
    });
}

#[test]
fn clpeaks_many_short_launches_are_all_there() {
    let Some((bench, _)) = with_pocl(Bench::new()) else { return };
    let _quiet = quiet_machine();
    assert!(bench.collect(&["--", "clpeak", "--kernel-latency"]).stdout.contains("Kernel launch latency"));
    let calls = bench.json(&["report", "last", "kernels"])[0]["calls"].as_i64().unwrap();
    assert!(
        calls > 1000 && calls == bench.number("select count(duration_ns) from gpu_ops where kind = 'kernel'"),
        "{calls}"
    );
}

#[test]
fn pyopencl_has_its_python_lines_through_the_newer_loader_in_its_wheel() {
    let Some((bench, _)) = with_pocl(Bench::new()) else { return };
    let Some(python) = python_with("pyopencl") else { return };
    bench.collect(&["--", &python, &bench.script("offload.py")]);
    assert_eq!(bench.number("select count(duration_ns) from gpu_ops where name = 'fill' and items = 1024"), 7);
    assert_eq!(
        bench.texts("select distinct function || ':' || line from gpu_ops order by 1"),
        [
            format!("<module>:{}", line_of("offload.py", "The copy")),
            format!("fill_often:{}", line_of("offload.py", "The kernel"))
        ]
    );
}

#[test]
fn a_program_that_never_touches_a_gpu_gets_a_message_that_says_so() {
    let bench = Bench::new().analysing("gpu-offload");
    assert!(bench.collect(&["--", &bench.build("shares.c", &[])]).stderr.contains("never gave a GPU any work"));
    assert_eq!((bench.number("select count(*) from gpu_ops"), bench.metric("kernel_calls")), (0, Ok(0.0)));
    assert!(bench.stacks().total() > 0);
}

#[test]
fn a_command_that_an_extension_enqueues_is_seen() {
    let Some((bench, program)) = with_pocl(Bench::new()) else { return };
    bench.collect(&["--", &program, "recorded"]);
    assert_eq!(
        bench.texts("select function || ' on ' || left(queue, 7) from gpu_ops where name = 'command buffer'"),
        ["replay on Queue 1"]
    );
}
