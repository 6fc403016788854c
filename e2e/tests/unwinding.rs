//! Stacks reach their root however deep they are, and however the program was linked.

use fathom_e2e::{Bench, assert_sampled, has_tool, resampling};

#[test]
fn a_stack_deeper_than_the_kernels_copy_gets_its_true_callers() {
    resampling(|| {
        for bench in Bench::each_engine() {
            let finished = bench.collect(&["--", &bench.build("deep.c", &[])]);
            let stacks = bench.stacks();
            let (left, right, cut) =
                (stacks.share(&["from_left"]), stacks.share(&["from_right"]), stacks.share(&["[cut stack]"]));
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
fn so_has_a_handler_on_an_alternate_stack() {
    resampling(|| {
        for bench in Bench::each_engine() {
            bench.collect(&["--", &bench.build("handlers.c", &[]), "alternate"]);
            let stacks = bench.stacks();
            let whole = stacks.share(&["_start", "main", "interrupted", "handler"]);
            assert_sampled!(whole > 0.5 && whole + stacks.share(&["[cut stack]", "handler"]) > 0.9, "{stacks:?}");
        }
    });
}

fn assert_layout_works(flags: &[&str]) {
    for bench in Bench::each_engine() {
        let finished = bench.collect(&["--", &bench.build("shares.c", flags)]);
        let stacks = bench.stacks();
        stacks.assert_matches(&finished.stdout);
        stacks.assert_path(&["_start", "main", "outer", "light"]);
    }
}

#[test]
fn static_programs() {
    resampling(|| {
        assert_layout_works(&["-static"]);
        assert_layout_works(&["-static-pie"]);
    });
}

#[test]
fn programs_linked_by_lld() {
    resampling(|| {
        if has_tool("ld.lld") {
            assert_layout_works(&["-fuse-ld=lld"]);
        }
    });
}

#[test]
fn programs_linked_by_mold() {
    resampling(|| {
        if has_tool("ld.mold") {
            assert_layout_works(&["-fuse-ld=mold"]);
        }
    });
}

#[test]
fn programs_with_only_debug_frame_or_only_frame_pointers() {
    resampling(|| {
        assert_layout_works(&["-fno-asynchronous-unwind-tables", "-no-pie"]);
        for bench in Bench::each_engine() {
            let flags = ["-g0", "-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer"];
            bench.collect(&["--", &bench.build("shares.c", &flags)]);
            bench.stacks().assert_path(&["_start", "main", "outer", "medium"]);
        }
    });
}

#[test]
fn go_programs_stripped_or_not() {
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
            assert!(finished.stderr.contains("not recorded (--no-stacks)"), "{}", finished.stderr);
        }
    });
}
