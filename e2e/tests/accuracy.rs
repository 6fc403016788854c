//! Programs that time themselves get the shares, callers, files and lines that they really have.

use fathom_e2e::{Bench, assert_sampled, has_perf_events, has_tool, is_root, line_of, resampling, workload};
use serde_json::json;

/// Asserts where most of a function's time is, and what kind of frame that is.
fn assert_frame(bench: &Bench, function: &str, (source, text): (&str, &str), language: &str, is_inlined: bool) {
    let rows = bench.sql(&format!(
        "select f.file, f.line, f.language, f.inlined from stack_frames f join samples using (stack_id) \
         where f.function = '{function}' group by 1, 2, 3, 4 order by sum(weight) desc limit 1"
    ));
    let line = line_of(source, text);
    assert_eq!(rows, [json!({"file": workload(source), "line": line, "language": language, "inlined": is_inlined})]);
}

fn assert_c_shares(bench: &Bench) {
    let finished = bench.collect(&["--", &bench.build("shares.c", &[]), "400"]);
    let stacks = bench.stacks();
    stacks.assert_matches(&finished.stdout);
    stacks.assert_path(&["_start", "main", "outer", "light"]);
    assert_frame(bench, "heavy", ("shares.c", "void heavy"), "c", false);
    assert_frame(bench, "light", ("shares.c", "void light"), "c", true);
}

#[test]
fn c_has_its_shares_inlined_frames_and_lines() {
    resampling(|| {
        for bench in Bench::each_engine() {
            assert_c_shares(&bench);
        }
    });
}

#[test]
fn an_ordinary_user_gets_the_true_shares_and_lines() {
    resampling(|| {
        assert_c_shares(&Bench::unprivileged());
    });
}

#[test]
fn without_perf_events_an_ordinary_user_gets_the_ptrace_engine_and_is_given_the_reason() {
    resampling(|| {
        let bench = Bench::unprivileged().without_perf();
        assert_c_shares(&bench);
        assert_eq!(bench.texts("select engine from runs"), ["ptrace"]);
        let message = bench.texts("select message from diagnostics where code = 'perf_unavailable'").concat();
        assert!(message.contains("seccomp filter"), "{message}");
    });
}

#[test]
fn cpp_has_demangled_templates() {
    resampling(|| {
        for bench in Bench::each_engine().filter(|_| has_tool("g++")) {
            let finished = bench.collect(&["--", &bench.build("shares_cpp.cpp", &[])]);
            let stacks = bench.stacks();
            let refine = "geometry::Solver<double>::refine";
            stacks.assert_matches(&finished.stdout);
            stacks.assert_path(&["main", "geometry::polish", refine]);
            assert_frame(&bench, refine, ("shares_cpp.cpp", "void refine"), "c++", true);
        }
    });
}

#[test]
fn rust_has_plain_paths() {
    resampling(|| {
        let built = Bench::new();
        let program = built.build("shares_rust.rs", &[]);
        for bench in Bench::each_engine() {
            let finished = bench.collect(&["--", &program]);
            let stacks = bench.stacks();
            stacks.assert_matches(&finished.stdout);
            stacks.assert_path(&["main", "shares_rust::main", "shares_rust::emit"]);
            assert_frame(&bench, "shares_rust::main", ("shares_rust.rs", "    Parser.parse()"), "rust", false);
            assert_eq!(
                bench.number("select count(*) from stack_frames where function like '%::emit' and not inlined"),
                0
            );
        }
    });
}

#[test]
fn threads_forks_and_execs_are_followed_even_after_the_main_thread_exits() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let finished = bench.start_collecting(&["--", &bench.build("family.c", &[])]).wait();
            assert_eq!(finished.code, 7);
            bench.stacks().assert_matches(&finished.stdout);
            assert_eq!(
                bench.texts("select distinct thread from samples where function = 'in_thread'"),
                ["named worker"]
            );
            let commands = bench.texts("select command from processes order by start_ns");
            let program = bench.path("family").display().to_string();
            assert_eq!(commands, [&program, &program, "family executed"]);
            let of_child = "from samples where function in ('after_fork', 'after_exec')";
            assert_eq!(
                bench.number(&format!("select 10 * count(distinct pid) + count(distinct process_id) {of_child}")),
                12
            );
        }
    });
}

#[test]
fn libraries_that_reuse_one_address_keep_their_own_names() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let [one, two] = ["one", "two"]
                .map(|name| bench.build_as(name, "plugin.c", &["-shared", "-fPIC", &format!("-DNAME={name}")]));
            let round = ["load", &one, "run", "70", "unload", "load", &two, "run", "30", "unload"];
            let finished = bench.collect(&[&["--", &bench.build("host.c", &["-ldl"])], &round.repeat(4)[..]].concat());
            let stacks = bench.stacks();
            stacks.assert_matches(&finished.stdout);
            stacks.assert_path(&["main", "call", "run", "two"]);
        }
    });
}

#[test]
fn the_vdso_is_unwound_and_named() {
    resampling(|| {
        for bench in Bench::each_engine() {
            bench.collect(&["--", &bench.build("system_time.c", &[]), "vdso"]);
            assert_sampled!(bench.stacks().share(&["main", "ask_the_time"]) > 0.9);
            let hottest =
                bench.texts("select function from functions where module = '[vdso]' order by self_weight desc");
            assert!(hottest[0].contains("clock_gettime"), "{hottest:?}");
        }
    });
}

#[test]
fn root_gets_kernel_frames_on_top_of_the_user_stack() {
    resampling(|| {
        if is_root() && has_perf_events() {
            let bench = Bench::new();
            bench.collect(&["--", &bench.build("system_time.c", &[]), "kernel"]);
            let stacks = bench.stacks();
            let is_hidden = bench.diagnostics().iter().any(|code| code.starts_with("kernel_"));
            assert_sampled!(is_hidden || stacks.share(&["main", "read_zeros", "vfs_read"]) > 0.8, "{stacks:?}");
        }
    });
}

#[test]
fn time_in_the_kernel_is_sampled_or_else_diagnosed() {
    resampling(|| {
        for bench in [Bench::unprivileged(), Bench::unprivileged().on("ptrace")] {
            bench.collect(&["--", &bench.build("system_time.c", &[]), "kernel"]);
            let sampled_ns = bench.stacks().weight(&["main", "read_zeros"]);
            assert_sampled!((sampled_ns > 240_000_000) != bench.has_diagnostic("kernel_unsampled"), "{sampled_ns}");
        }
    });
}

#[test]
fn page_faults_are_counted_where_they_happen() {
    resampling(|| {
        for bench in Bench::each_engine() {
            bench.collect(&["--count", "page_faults", "--", &bench.build("system_time.c", &[]), "faults"]);
            // The ptrace engine gives the faults since its last sample to the stack that it finds.
            let tolerance = if bench.engine() == "ptrace" { 3 } else { 10 };
            for pages in [30_000, 10_000] {
                let faults = bench.number(&format!(
                    "select total_weight from functions \
                     where event = 'page_faults' and function = 'touch_{pages}_pages'"
                ));
                assert_sampled!((faults - pages).abs() < pages / tolerance, "{faults} faults for {pages} pages");
            }
        }
    });
}

#[test]
fn a_hardware_counter_is_sampled_or_else_diagnosed_and_cpu_time_is_kept_either_way() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let finished = bench.collect(&["--count", "cycles", "--", &bench.build("shares.c", &[])]);
            bench.stacks().assert_matches(&finished.stdout);
            let is_sampled =
                bench.number("select count(*) from samples where event = 'cycles' and function = 'heavy'") > 0;
            assert_ne!(is_sampled, bench.has_diagnostic("counter_unavailable"));
        }
    });
}
