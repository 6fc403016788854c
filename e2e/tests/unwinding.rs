//! Stacks reach their root however deep they are, and however the program was linked.

use fathom_e2e::{Bench, assert_sampled, has_tool, python, python_with, resampling};

#[test]
fn a_stack_deeper_than_the_sampled_stack_bytes_gets_its_true_callers() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let finished = bench.collect(&["--", &bench.build("deep.c", &[])]);
            let stacks = bench.stacks();
            let left = stacks.share(&["from_left"]);
            let right = stacks.share(&["from_right"]);
            let cut = stacks.share(&["[cut stack]"]);
            // A busy machine delays the read that completes a stack. It must then be cut, never guessed.
            assert_sampled!(left < 0.79 && right < 0.29 && left + right + cut > 0.97 && cut < 0.7, "{stacks:?}");
            let depth = |frames: &[String]| frames.iter().filter(|frame| *frame == "descend").count();
            let is_rooted_bottom = |frames: &[String]| frames[0] == "_start" && frames.contains(&"bottom".to_owned());
            assert_eq!(stacks.weight_where(|frames| is_rooted_bottom(frames) && depth(frames) != 201), 0);
            if bench.engine() == "ptrace" {
                stacks.assert_matches(&finished.stdout);
            } else {
                assert!(bench.number("select count(*) from samples where stack_state = 'joined'") > 0);
            }
        }
    });
}

#[test]
fn a_signal_handler_has_the_interrupted_code_as_its_caller() {
    resampling(|| {
        for bench in Bench::each_engine() {
            bench.collect(&["--", &bench.build("handlers.c", &[])]);
            bench.stacks().assert_path(&["_start", "main", "interrupted", "handler"]);
        }
    });
}

#[test]
fn a_handler_on_an_alternate_stack_has_the_interrupted_code_as_its_caller() {
    resampling(|| {
        for bench in Bench::each_engine() {
            bench.collect(&["--", &bench.build("handlers.c", &[]), "alternate"]);
            let stacks = bench.stacks();
            let whole = stacks.share(&["_start", "main", "interrupted", "handler"]);
            assert_sampled!(whole > 0.5 && whole + stacks.share(&["[cut stack]", "handler"]) > 0.9, "{stacks:?}");
        }
    });
}

fn assert_unwinds_when_built_with(flags: &[&str]) {
    for bench in Bench::each_engine() {
        let finished = bench.collect(&["--", &bench.build("shares.c", flags)]);
        let stacks = bench.stacks();
        stacks.assert_matches(&finished.stdout);
        stacks.assert_path(&["_start", "main", "outer", "light"]);
    }
}

#[test]
fn static_programs_are_unwound() {
    resampling(|| {
        assert_unwinds_when_built_with(&["-static"]);
        assert_unwinds_when_built_with(&["-static-pie"]);
    });
}

#[test]
fn programs_linked_by_lld_are_unwound() {
    resampling(|| {
        if has_tool("ld.lld") {
            assert_unwinds_when_built_with(&["-fuse-ld=lld"]);
        }
    });
}

#[test]
fn programs_linked_by_mold_are_unwound() {
    resampling(|| {
        if has_tool("ld.mold") {
            assert_unwinds_when_built_with(&["-fuse-ld=mold"]);
        }
    });
}

#[test]
fn programs_with_only_debug_frame_or_only_frame_pointers_are_unwound() {
    resampling(|| {
        assert_unwinds_when_built_with(&["-fno-asynchronous-unwind-tables", "-no-pie"]);
        for bench in Bench::each_engine() {
            let flags = ["-g0", "-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer"];
            bench.collect(&["--", &bench.build("shares.c", &flags)]);
            bench.stacks().assert_path(&["_start", "main", "outer", "medium"]);
        }
    });
}

#[test]
fn go_programs_are_unwound_whether_stripped_or_not() {
    resampling(|| {
        for flags in [&[][..], &["-ldflags=-s -w"]].into_iter().filter(|_| has_tool("go")) {
            let built = Bench::new();
            let program = built.build("shares_go.go", flags);
            for bench in Bench::each_engine() {
                let finished = bench.collect(&["--", &program]);
                let stacks = bench.stacks();
                stacks.assert_matches(&finished.stdout);
                stacks.assert_path(&["runtime.main", "main.main", "main.decode"]);
                assert_sampled!(stacks.share(&["[cut stack]"]) < 0.05, "{stacks:?}");
                let files =
                    bench.texts("select distinct file from samples where function = 'main.spend' and line > 20");
                assert!(matches!(&files[..], [file] if file.ends_with("shares_go.go")), "{files:?}");
            }
        }
    });
}

#[test]
fn no_stacks_keeps_only_the_innermost_function() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let finished = bench.collect(&["--no-stacks", "--", &bench.build("shares.c", &[])]);
            let stacks = bench.stacks();
            stacks.assert_matches(&finished.stdout);
            assert_eq!(stacks.weight(&["main", "heavy"]) + stacks.weight(&["[cut stack]", "heavy"]), 0);
            let summary = bench.run(&["report", "last", "summary"]).stdout;
            assert!(summary.contains("not recorded (--no-stacks)"), "{summary}");
        }
    });
}

/// Runs a program on each engine, and asserts that nearly all its stacks are whole and that each path holds.
#[track_caller]
fn assert_whole(words: impl Fn(&Bench) -> Vec<String>, paths: &[&[&str]]) {
    for bench in Bench::each_engine() {
        let words = words(&bench);
        bench.collect(&Vec::from_iter(["--"].into_iter().chain(words.iter().map(String::as_str))));
        let stacks = bench.stacks();
        for path in paths {
            stacks.assert_path(path);
        }
        assert_sampled!(stacks.share(&["[cut stack]"]) < 0.03, "{stacks:?}");
    }
}

#[cfg(target_arch = "x86_64")]
fn odd_frames(mode: &'static str, flag: &'static str) -> impl Fn(&Bench) -> Vec<String> {
    move |bench| vec![bench.build("odd_frames.c", &[flag, "-ldl"]), mode.to_owned()]
}

#[test]
#[cfg(target_arch = "x86_64")]
fn data_under_the_frame_pointer_is_not_taken_for_perfs_context_markers() {
    resampling(|| {
        let bench = Bench::new();
        bench.collect(&["--", &bench.build("odd_frames.c", &["-ldl"]), "markers"]);
        let stacks = bench.stacks();
        let own = stacks.weight_where(|frames| frames.ends_with(&["markers".to_owned(), "chasing".to_owned()]));
        assert_sampled!(own as f64 > 0.9 * stacks.total() as f64, "{stacks:?}");
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn assembly_without_unwind_tables_has_its_true_caller() {
    resampling(|| {
        for flag in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
            let paths: [&[_]; 3] = [
                &["main", "calls_bare", "bare"],
                &["main", "calls_saving", "saving"],
                &["main", "calls_aligning", "aligning"],
            ];
            assert_whole(odd_frames("assembly", flag), &paths);
        }
        assert_whole(odd_frames("gmp", "-O2"), &[&["_start", "main", "multiplies", "__gmpn_mul_n"]]);
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_fibers_stack_is_whole_at_its_own_root() {
    resampling(|| assert_whole(odd_frames("fibers", "-O2"), &[&["fiber", "in_fiber"]]));
}

#[test]
fn stacks_are_whole_through_greenlets_and_pythons_perf_trampolines() {
    const WORK: &str =
        "import time\ndef inner():\n  while time.process_time() < 1: sum(range(9999))\ndef outer(): inner()\n";
    let check = |python: Option<String>, option: &str, start: &str| {
        let Some(python) = python else { return };
        let words = [python, option.to_owned(), "-c".to_owned(), format!("{WORK}{start}")];
        assert_whole(|_| words.to_vec(), &[&["outer", "inner"]]);
    };
    resampling(|| {
        check(python_with("greenlet"), "-B", "import greenlet; greenlet.greenlet(outer).switch()");
        check(python("python3.12"), "-Xperf", "outer()");
    });
}

#[test]
fn a_matrix_product_in_openblas_reaches_its_python_caller() {
    const WORK: &str = "import numpy, time\nmatrix = numpy.ones((500, 500))\n\
        def square():\n  while time.process_time() < 1.5: matrix @ matrix\nsquare()";
    resampling(|| {
        let Some(python) = python_with("numpy") else { return };
        let words = ["env", "OPENBLAS_NUM_THREADS=1", &python, "-c", WORK].map(str::to_owned);
        assert_whole(|_| words.to_vec(), &[&["<module>", "square"]]);
    });
}

#[test]
fn a_stack_in_luajits_interpreter_is_whole_only_if_it_reaches_the_start() {
    const WORK: &str =
        "local function f(n) return n < 2 and n or f(n - 1) + f(n - 2) end while os.clock() < 0.5 do f(20) end";
    resampling(|| {
        for bench in Bench::each_engine().filter(|_| has_tool("luajit")) {
            bench.collect(&["--", "luajit", "-joff", "-e", WORK]);
            let stacks = bench.stacks();
            assert_sampled!(stacks.share(&["lua_cpcall"]) > 0.95, "{stacks:?}");
        }
    });
}

#[test]
fn c_under_go_and_go_under_c_keep_their_callers() {
    resampling(|| {
        if !has_tool("go") {
            return;
        }
        let built = Bench::new();
        let program = built.build("through_c.go", &[]);
        let paths: [&[_]; 2] =
            [&["main.main", "main.enterC", "work_in_c"], &["main.main", "main.enterC", "call_back", "main.workInGo"]];
        assert_whole(|_| vec![program.clone()], &paths);
    });
}
