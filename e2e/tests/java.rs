//! HotSpot's frames are read from its memory: interpreted, compiled and inlined, on the oldest and the newest JDK.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::path::Path;

use fathom_e2e::{Bench, Server, Stacks, assert_sampled, has_tool, line_of, resampling};

const OLDEST_AND_NEWEST: [&str; 2] = ["java", "java25"];
const NO_INLINING: &str = "-XX:-Inline";

fn installed<const N: usize>(javas: [&'static str; N]) -> impl Iterator<Item = &'static str> {
    javas.into_iter().filter(|java| has_tool("javac") && has_tool(java)).inspect(|java| eprintln!("on {java}"))
}

fn compile(bench: &Bench, source: &str) {
    bench.tool(&["javac", &bench.script(source)]);
}

fn hottest_line(bench: &Bench, function: &str) -> i64 {
    bench.number(&format!(
        "select line from samples where function = '{function}' group by line order by sum(weight) desc limit 1"
    ))
}

/// Asserts that nearly every sample of `callee` has `caller` right above it.
#[track_caller]
fn assert_called_by(stacks: &Stacks, caller: &str, callee: &str) {
    let direct = stacks.weight_where(|frames| frames.windows(2).any(|pair| pair[0] == caller && pair[1] == callee));
    let all = stacks.weight(&[callee]);
    assert_sampled!(all > 0 && direct as f64 >= 0.97 * all as f64, "{direct} of {all} ns of {callee}:\n{stacks:?}");
}

#[test]
fn a_launch_through_a_script_has_inlined_methods_lines_and_source() {
    resampling(|| {
        for java in installed(OLDEST_AND_NEWEST) {
            for bench in Bench::each_engine() {
                compile(&bench, "Shares.java");
                let finished = bench.collect(&["--", "sh", "-c", &format!("{java} Shares; true")]);
                assert!(finished.stdout.starts_with("spent") && !finished.stderr.contains("Picked up"), "{finished:?}");
                let stacks = bench.stacks();
                stacks.assert_matches(&finished.stdout);
                stacks.assert_path(&["JavaMain", "Shares.main", "Shares.timed", "Shares.wide"]);
                let inlined = stacks.weight(&["Shares.wide", "Shares.stir"]);
                assert_sampled!(inlined as f64 > 0.8 * stacks.weight(&["Shares.wide"]) as f64, "{stacks:?}");
                assert_eq!(hottest_line(&bench, "Shares.stir"), line_of("Shares.java", "The hottest line"));

                let view = Server::start(bench.fathom(&[])).json("source?run=last&function=/Shares.stir");
                assert!(view.to_string().contains("The hottest line"), "{view}");
            }
        }
    });
}

#[test]
fn an_ordinary_user_attaches_to_a_jvm_that_takes_no_commands_and_leaves_it_as_it_was() {
    resampling(|| {
        for java in installed(["java"]) {
            for bench in [Bench::unprivileged(), Bench::unprivileged().without_perf()] {
                compile(&bench, "Shares.java");
                let running = bench.start(&[java, "-Xrs", "-XX:+DisableAttachMechanism", "Shares", "on"]);
                let pid = running.announced_pid().to_string();
                // The second recording finds the flag off again, or it would not turn it on.
                for _ in 0..2 {
                    bench.record_a_while(&["--pid", &pid]);
                    assert_sampled!(
                        bench.stacks().share(&["Shares.main", "Shares.wide"]) > 0.8,
                        "{:?}",
                        bench.stacks()
                    );
                    assert!(
                        bench.run(&["report", "last", "summary"]).stdout.contains("Target: -XX:+DebugNonSafepoints")
                    );
                    // Its hot method was compiled before, without the lines of the loop that it has inlined.
                    assert_sampled!(bench.has_diagnostic("java_lines_estimated"));
                }
                assert!(running.stdout().lines().count() == 3 && running.stderr().is_empty());
            }
        }
    });
}

#[test]
fn the_flag_for_exact_lines_is_left_alone_where_the_user_says_so() {
    for java in installed(["java"]) {
        let bench = Bench::new();
        compile(&bench, "Chains.java");
        let chosen = ["--", java, "-XX:+UnlockDiagnosticVMOptions", "-XX:-DebugNonSafepoints"];
        for before in [&chosen[..], &["--no-inject", "--", java]] {
            bench.collect(&[before, &["Chains", "short"]].concat());
            assert!(bench.stacks().weight(&["Chains.main", "Chains.outer"]) > 0);
            assert!(!bench.run(&["report", "last", "summary"]).stdout.contains("Turned On"));
        }
    }
}

#[test]
fn half_built_frames_and_stubs_have_their_true_callers() {
    resampling(|| {
        for java in installed(OLDEST_AND_NEWEST) {
            let bench = Bench::new();
            compile(&bench, "Chains.java");
            // The last has calls between compiled and interpreted code, through adapters.
            for mode in [NO_INLINING, "-Xint", "-XX:CompileCommand=exclude,Chains::inner"] {
                bench.collect(&["--", java, mode, "Chains", "short"]);
                let stacks = bench.stacks();
                assert_called_by(&stacks, "Chains.inner", "Chains$Add.take");
                assert_called_by(&stacks, "Chains.outer", "Chains.inner");
                assert_called_by(&stacks, "Chains.main", "Chains.outer");
                assert_sampled!(stacks.share(&["[cut stack]"]) < 0.05, "with {mode}:\n{stacks:?}");
            }
        }
    });
}

#[test]
fn the_search_for_an_exceptions_handler_is_under_the_method_that_catches_it() {
    resampling(|| {
        for java in installed(OLDEST_AND_NEWEST) {
            let bench = Bench::new();
            compile(&bench, "Chains.java");
            bench.collect(&["--", java, NO_INLINING, "-XX:CompileCommand=exclude,Chains::refuse", "Chains", "throw"]);
            let stacks = bench.stacks();
            let working = stacks.weight(&["Chains.main"]);
            let in_place = stacks.weight(&["Chains.main", "Chains.persist", "Chains.attempt"]);
            assert_sampled!(
                in_place as f64 > 0.8 * working as f64 && stacks.share(&["[cut stack]"]) < 0.1,
                "{stacks:?}"
            );
        }
    });
}

#[test]
fn without_stacks_an_interpreted_method_still_has_its_name() {
    resampling(|| {
        for java in installed(["java"]) {
            let bench = Bench::new();
            compile(&bench, "Chains.java");
            bench.collect(&["--no-stacks", "--", java, "-Xint", "Chains", "short"]);
            assert_sampled!(bench.stacks().share(&["Chains.inner"]) > 0.25, "{:?}", bench.stacks());
        }
    });
}

#[test]
fn native_code_is_under_the_method_that_calls_it() {
    resampling(|| {
        for java in installed(OLDEST_AND_NEWEST) {
            let bench = Bench::new();
            compile(&bench, "Chains.java");
            bench.collect(&["--", java, "Chains", "native"]);
            bench.stacks().assert_path(&["Chains.squeeze", "java.util.zip.Deflater.deflateBytesBytes", "deflate"]);
        }
    });
}

#[test]
fn a_virtual_thread_has_the_frames_that_it_left_on_the_heap() {
    resampling(|| {
        for (java, collector) in installed(["java21", "java25"]).zip(["-XX:+UseG1GC", "-XX:+UseZGC"]) {
            let bench = Bench::new();
            compile(&bench, "Chains.java");
            bench.collect(&["--", java, collector, "Chains", "virtual"]);
            let stacks = bench.stacks();
            let has_all_levels = |frames: &[String]| {
                frames.iter().filter(|frame| *frame == "Chains.descend").count() == 201
                    && frames.contains(&"Chains.handle".to_owned())
            };
            let working = stacks.weight(&["Chains.outer"]);
            assert_sampled!(
                working > 0 && stacks.weight_where(has_all_levels) as f64 > 0.85 * working as f64,
                "{stacks:?}"
            );
        }
    });
}

#[test]
fn the_summary_has_the_shares_of_the_collector_and_the_compilers() {
    resampling(|| {
        // The first collects on the VM thread, and the second on threads of its own.
        for (java, collector) in installed(OLDEST_AND_NEWEST).zip(["-XX:+UseSerialGC", "-XX:+UseG1GC"]) {
            let bench = Bench::new();
            compile(&bench, "Chains.java");
            bench.collect(&["--", java, collector, "-Xmx150m", "Chains", "litter"]);
            let stacks = bench.stacks();
            for (metric, frame) in [("garbage_collection", "[garbage collection]"), ("compilation", "[compilation]")] {
                assert_sampled!(stacks.weight(&[frame]) > 0, "{stacks:?}");
                assert_eq!(bench.row_of("summary", "name", metric)["value"], stacks.weight(&[frame]));
            }
            assert_sampled!(bench.summary_names("finding").contains(&"garbage_collection".to_owned()), "{stacks:?}");
            let full = bench.stacks_with(&["--interpreter-frames"]);
            assert!(full.weight(&["[garbage collection]", "Thread::call_run"]) > 0, "{full:?}");
        }
    });
}

#[test]
fn the_jdks_own_source_comes_from_its_archive() {
    for java in installed(["java25"]) {
        let bench = Bench::new();
        compile(&bench, "Chains.java");
        bench.collect(&["--", java, "-Xint", "Chains", "litter"]);
        let view = Server::start(bench.fathom(&[])).json("source?run=last&function=/java.util.ArrayList.add");
        assert!(view.to_string().contains("modCount++"), "{view}");
    }
}

/// A copy of a JDK in which one entry of the tables has another name.
fn jdk_that_lacks(entry: &str, java: &str, bench: &Bench) -> String {
    let settings = bench.tool(&[java, "-XshowSettings:properties", "-version"]).stderr;
    let home = settings.lines().find_map(|line| line.trim().strip_prefix("java.home = ")).unwrap();
    bench.tool(&["cp", "-rs", home, "jdk"]);
    for file in ["bin/java", "lib/libjli.so", "lib/server/libjvm.so"] {
        let copy = bench.path("jdk").join(file);
        fs::remove_file(&copy).unwrap();
        fs::copy(Path::new(home).join(file), copy).unwrap();
    }
    bench.tool(&["sed", "-i", &format!("s/{entry}/{}/g", entry.to_uppercase()), "jdk/lib/server/libjvm.so"]);
    bench.path("jdk/bin/java").to_str().unwrap().to_owned()
}

#[test]
fn an_unknown_version_gives_native_stacks_and_one_diagnostic() {
    for java in installed(["java"]) {
        let bench = Bench::new();
        compile(&bench, "Chains.java");
        bench.collect(&["--", &jdk_that_lacks("_scopes_pcs_offset", java, &bench), "Chains", "native"]);
        assert!(bench.stacks().weight(&["deflate"]) > 0 && bench.stacks().weight(&["Chains.main"]) == 0);
        let messages = bench.texts("select message from diagnostics where code like 'java%'");
        assert!(messages.len() == 1 && messages[0].contains("nmethod::_scopes_pcs_offset"), "{messages:?}");
        assert!(!bench.has_diagnostic("anonymous_code"));
        assert!(bench.run(&["report", "last", "summary"]).stdout.contains("Java frames: read in 0.0% of"));
    }
}

#[test]
fn methods_keep_their_names_from_one_segment_of_a_journal_to_the_next() {
    resampling(|| {
        for java in installed(["java"]) {
            let bench = Bench::new();
            compile(&bench, "Shares.java");
            let running = bench.start(&[java, "Shares", "on"]);
            bench.collect(&["--keep-last", "1s", "--duration", "3s", "--pid", &running.announced_pid().to_string()]);
            assert_sampled!(bench.stacks().share(&["Shares.main", "Shares.wide"]) > 0.8, "{:?}", bench.stacks());
        }
    });
}
