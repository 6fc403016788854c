//! Generated code is symbolized: through Intel's API, from perf maps, jitdumps and the GDB list, and in real runtimes.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, Server, assert_sampled, finish, is_root, python_with, resampling};
use serde_json::json;

fn assembly_of(bench: &Bench, function: &str) -> String {
    let view = Server::start(bench.fathom(&[])).json(&format!("source?run=last&function=/{function}"));
    view["instructions"].as_array().unwrap().iter().map(|found| found["text"].as_str().unwrap()).collect()
}

fn files_in(bench: &Bench) -> Vec<String> {
    let names = bench.folder().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name != "results").collect();
    names.sort();
    names
}

#[test]
fn every_event_of_intels_api_counts_at_its_time_and_across_a_fork() {
    resampling(|| {
        for bench in Bench::each_engine().chain([Bench::unprivileged()]) {
            let printed = bench.collect(&["--", &bench.build_for_vtune("jit_client.c"), "events"]).stdout;
            let stacks = bench.stacks();
            stacks.assert_matches(&printed);
            stacks.assert_path(&["main", "enter_generated", "outer", "inner"]);
            let lines = bench.sql(
                "select file, line from samples where function = 'Toy::first' group by 1, 2 order by sum(weight) desc",
            );
            assert_eq!(
                lines,
                [json!({"file": "/toy/main.hx", "line": 10}), json!({"file": "/toy/main.hx", "line": 20})]
            );
            assert_eq!(bench.texts("select distinct module from samples where function = 'outer'"), ["toy-module"]);
            assert!(assembly_of(&bench, "Toy::reused").contains("dec     rsi"));
        }
    });
}

#[test]
fn each_attach_symbolizes_code_compiled_before_and_during_it() {
    resampling(|| {
        for bench in Bench::each_engine().chain([Bench::unprivileged()]).map(Bench::with_agent) {
            let server = bench.start(&[&bench.build_for_vtune("jit_client.c"), "server"]);
            let pid = server.announced_pid().to_string();
            let collecting = bench.start_collecting(&["--pid", &pid]);
            let before = bench.wait_for_samples(100);
            bench.touch("later");
            bench.wait_for_samples(before + 700);
            bench.run(&["control", "last", "stop"]);
            collecting.wait();
            bench.record_a_while(&["--pid", &pid]);
            for stacks in ["r000hs", "r001hs"].map(|run| bench.stacks_of(run)) {
                let [before, after] = ["Toy::before", "Toy::after"].map(|name| stacks.share(&[name]));
                assert_sampled!(before > 0.2 && after > 0.1 && before + after > 0.9, "{stacks:?}");
            }
            assert_eq!(files_in(&bench), ["jit_client", "later"]);
        }
    });
}

#[test]
fn invalid_and_excessive_jit_calls_do_not_harm_the_target_with_or_without_a_profiler() {
    let bench = Bench::new().with_agent();
    let client = bench.build_for_vtune("jit_client.c");
    let alone = finish(bench.command(&client).arg("nonsense")).ok();
    assert_eq!((alone.stdout.as_str(), alone.stderr.as_str()), ("survived\n", ""));
    assert_eq!(bench.collect(&["--", &client, "nonsense"]).stdout, "survived\n");
    assert!(bench.has_diagnostic("agent_full"));
    let size_limited = finish(bench.command("prlimit").args(["--fsize=4096", &client, "nonsense"])).ok();
    assert_eq!(size_limited.stdout, "survived\n");
}

#[test]
fn no_inject_leaves_the_environment_alone_and_a_run_says_what_was_added() {
    let bench = Bench::new();
    let client = bench.build_for_vtune("jit_client.c");
    assert_eq!(bench.collect(&["--no-inject", "--", &client, "none"]).stdout, "no collector\n");
    assert!(!bench.run(&["report", "last"]).stdout.contains("Added to the Target"));
    bench.collect(&["--", &client, "none"]);
    assert!(bench.run(&["report", "last"]).stdout.contains("Added to the Target: INTEL_JIT_PROFILER64"));
}

#[test]
fn without_the_agent_a_perf_map_a_jitdump_or_the_gdb_jit_list_gives_symbols() {
    resampling(|| {
        for (bench, way) in
            ["map", "dump", "gdb"].into_iter().flat_map(|way| Bench::each_engine().map(move |bench| (bench, way)))
        {
            let printed = bench.collect(&["--no-inject", "--", &bench.build("generated.c", &[]), way]).stdout;
            bench.stacks().assert_matches(&printed);
            assert_eq!(
                bench.number("select max(line) from samples where file = 'toy.lua'"),
                if way == "dump" { 42 } else { 0 }
            );
        }
    });
}

#[test]
fn a_map_is_found_in_another_pid_and_mount_namespace() {
    resampling(|| {
        for bench in Bench::each_engine().filter(|_| is_root()) {
            // The program's own folder is under /tmp too, so it is started from there by a relative path.
            bench.build("generated.c", &[]);
            let script = "mount -t tmpfs none /tmp && ./generated map";
            let printed =
                bench.collect(&["--", "unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script]).stdout;
            bench.stacks().assert_matches(&printed);
        }
    });
}

#[test]
fn anonymous_code_keeps_its_callers_and_its_assembly_and_the_run_says_what_to_set() {
    resampling(|| {
        for bench in Bench::each_engine() {
            bench.collect(&["--", &bench.build("generated.c", &[])]);
            assert_sampled!(bench.stacks().share(&["_start", "main", "enter_generated", "[anonymous]"]) > 0.9);
            assert!(assembly_of(&bench, "%5Banonymous%5D").contains("dec     rsi"));
            let fix = || bench.texts("select fix from diagnostics where code = 'anonymous_code'").concat();
            assert!(fix().contains("its own switch") && !fix().contains("Launch it"), "{}", fix());
            bench.run(&["rm", "last"]);
            bench.collect(&["--no-inject", "--", &bench.build("generated.c", &[])]);
            assert!(fix().contains("fathom env") && fix().contains("INTEL_JIT_PROFILER64"), "{}", fix());
        }
    });
}

#[test]
fn wasmtime_and_llvmlite_are_symbolized_through_each_of_their_interfaces() {
    resampling(|| {
        let cases: [(&str, &[&str], &str); 4] = [
            ("wasmtime", &["wasm", "vtune"], "0"),
            ("wasmtime", &["wasm", "jitdump"], "0"),
            ("llvmlite", &["llvm"], "0"),
            ("llvmlite", &["llvm"], "1"),
        ];
        for (package, arguments, backward_compatibility) in cases {
            let Some(python) = python_with(package) else { continue };
            let bench = Bench::new().with_variable("INTEL_JIT_BACKWARD_COMPATIBILITY", backward_compatibility);
            let printed = bench.collect(&[&["--", &python, &bench.script("compilers.py")], arguments].concat()).stdout;
            let mut stacks = bench.stacks();
            // wasmtime's dump has `wasm[0]::function[0]::wide`.
            for frame in stacks.0.iter_mut().flat_map(|(frames, _)| frames) {
                *frame = frame.rsplit("::").next().unwrap().to_owned();
            }
            stacks.assert_matches(&printed);
        }
    });
}
