//! Python's frames are interleaved with the native ones, in every supported version and wherever the interpreter is.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::path::Path;

use fathom_e2e::{
    Bench, Server, Stacks, assert_sampled, has_perf_events, has_tool, line_of, python, quiet_machine, resampling, skip,
};
use serde_json::json;

/// Debian's is static and stripped, and any user may run it.
const SYSTEM_PYTHON: &str = "/usr/bin/python3";

fn system_python() -> Option<&'static str> {
    let found = Some(SYSTEM_PYTHON).filter(|path| Path::new(path).exists());
    if found.is_none() {
        skip("the system has no Python");
    }
    found
}

fn is_interpreter_frame(frame: &str) -> bool {
    frame.starts_with("_PyEval_")
}

fn assert_mixed_stacks(bench: &Bench, host: &str) -> Stacks {
    eprintln!("with {host}");
    let script = bench.script("scripted.py");
    let printed = bench.collect(&["--", host, &script, "shares"]).stdout;
    let stacks = bench.stacks();
    stacks.assert_matches(&printed);
    stacks.assert_path(&["<module>", "shares", "timed", "through_c", "größe"]);
    stacks.assert_path(&["timed", "compress", "deflate"]);
    assert_sampled!(
        stacks.weight_where(|frames| frames.iter().any(|frame| is_interpreter_frame(frame))) < stacks.total() / 10,
        "{stacks:?}"
    );
    let hottest = bench
        .sql("select file, line from samples where function = 'hot' group by 1, 2 order by sum(weight) desc limit 1");
    assert_eq!(hottest, [json!({"file": script, "line": line_of("scripted.py", "The hot line")})]);
    stacks
}

#[test]
fn every_version_has_its_functions_lines_threads_and_children() {
    resampling(|| {
        let versions = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"];
        for (index, version) in versions.into_iter().enumerate() {
            let Some(python) = python(&format!("python{version}")) else { continue };
            let engines: Vec<Bench> = Bench::each_engine().collect();
            assert_mixed_stacks(&engines[index % engines.len()], &python);
        }
    });
}

#[test]
fn free_threaded_threads_have_their_lines_in_their_own_copies_of_the_bytecode() {
    resampling(|| {
        let Some(python) = python("python3.14t") else { return };
        for bench in Bench::each_engine() {
            bench.collect(&["--", &python, &bench.script("scripted.py"), "contend"]);
            let hottest_lines = bench.sql(
                "select first_value(line order by weight desc) as line from \
                 (select tid, line, sum(weight) as weight from samples where function = 'hot' group by 1, 2) \
                 group by tid",
            );
            let expected = json!({"line": line_of("scripted.py", "The hot line")});
            assert!(hottest_lines.len() > 1 && hottest_lines.iter().all(|row| *row == expected), "{hottest_lines:?}");
        }
    });
}

#[test]
fn an_ordinary_user_gets_python_frames_on_both_engines() {
    resampling(|| {
        if let Some(python) = system_python() {
            assert_mixed_stacks(&Bench::unprivileged(), python);
            assert_mixed_stacks(&Bench::unprivileged().without_perf(), python);
        }
    });
}

#[test]
fn an_embedded_interpreter_has_its_hosts_frames_as_callers() {
    resampling(|| {
        let Some(python) = python("python3.11") else { return };
        let bench = Bench::new();
        let settings = "import sysconfig as s; \
            print(s.get_path('include'), s.get_config_var('LIBDIR'), s.get_config_var('prefix'))";
        let printed = bench.tool(&[&python, "-c", settings]).stdout;
        let [headers, library, home] = printed.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{printed}") };
        let editor =
            bench.build("editor.c", &["-I", headers, "-L", library, &format!("-Wl,-rpath,{library}"), "-lpython3.11"]);
        assert_mixed_stacks(&bench.with_variable("PYTHONHOME", home), &editor).assert_path(&[
            "main",
            "run_macro",
            "<module>",
            "hot",
        ]);
    });
}

#[test]
fn an_attach_has_python_frames_their_source_and_on_request_the_interpreters_own() {
    resampling(|| {
        let Some(python) = python("python3") else { return };
        for bench in Bench::each_engine() {
            let running = bench.start(&[&python, &bench.script("scripted.py"), "serve"]);
            bench.record_a_while(&["--pid", &running.announced_pid().to_string()]);
            // Until the interpreter has been found, the perf engine has only the kernel's samples.
            let found_ns = bench.number(
                "select min(time_ns) from samples \
                 where stack_id in (select stack_id from stack_frames where function = 'serve')",
            );
            let range = format!("{found_ns}ns:");
            let later = bench.stacks_with(&["--range", &range]);
            assert_sampled!(
                later.share(&["serve", "timed"]) > 0.9 && 2 * later.total() > bench.stacks().total(),
                "{later:?}"
            );
            let full = bench.stacks_with(&["--interpreter-frames"]);
            full.assert_path(&["_PyEval_EvalFrameDefault", "hot"]);
            assert_eq!(full.total(), bench.stacks().total());
            let query = "select sum(weight) from samples s \
                where s.full_stack_id in (select stack_id from stack_frames where function = 'hot')";
            assert_eq!(bench.number(query), full.weight(&["hot"]));
            std::fs::remove_file(bench.path("scripted.py")).unwrap();
            let view = Server::start(bench.fathom(&[])).json("source?run=last&function=/hot");
            assert!(
                view["text"].as_str().unwrap().contains("The hot line") && view["function"]["execution"] == "python"
            );
            assert_eq!(running.exit_code(), None);
        }
    });
}

#[test]
fn waits_have_python_frames_and_the_gil_has_its_name() {
    resampling(|| {
        let Some(python) = system_python() else { return };
        let _quiet = quiet_machine();
        for bench in Bench::each_privilege_level() {
            bench.collect(&["--", python, &bench.script("scripted.py"), "contend"]);
            let waited =
                |condition: &str| bench.number(&format!("select sum(duration_ns) from waits where {condition}"));
            assert_sampled!(
                waited("object = 'Python GIL' and function = 'hot'") > 600_000_000,
                "{}",
                bench.run(&["report", "last", "locks"]).stdout
            );
            assert_sampled!(waited("kind = 'sleep' and function = 'nap'") > 280_000_000);
            assert!(bench.run(&["report", "last"]).stdout.contains("Python runs one thread at a time"));
        }
    });
}

#[test]
fn an_unknown_or_damaged_interpreter_gives_native_stacks_and_one_diagnostic() {
    resampling(|| {
        for version in ["0x036300f0", "0x030c01f0"] {
            for bench in Bench::each_engine() {
                let printed = bench
                    .collect(&["--", &bench.build("impostor.c", &["-rdynamic", &format!("-DVERSION={version}")])])
                    .stdout;
                bench.stacks().assert_matches(&printed);
                assert_eq!(
                    bench.texts("select code from diagnostics where message like '%Python%'"),
                    ["python_frames_missing"]
                );
            }
        }
    });
}

#[test]
fn no_stops_uses_only_the_kernels_samples_and_says_what_that_costs() {
    resampling(|| {
        let Some(python) = python("python3") else { return };
        if !has_perf_events() {
            return;
        }
        let bench = Bench::new().on("perf");
        let summary = bench.collect(&["--no-stops", "--", &python, &bench.script("scripted.py"), "shares"]).stderr;
        assert_sampled!(
            bench.stacks().share(&["_PyEval_EvalFrameDefault"]) > 0.8 && summary.contains("without --no-stops"),
            "{summary}"
        );
    });
}

#[test]
fn shares_agree_with_py_spy() {
    resampling(|| {
        let Some(python) = python("python3") else { return };
        if !has_tool("py-spy") {
            return;
        }
        let bench = Bench::new();
        let _quiet = quiet_machine();
        let running = bench.start(&[&python, &bench.script("scripted.py"), "serve"]);
        let pid = running.announced_pid().to_string();
        bench.tool(&[
            "py-spy",
            "record",
            "--pid",
            &pid,
            "--rate",
            "500",
            "--duration",
            "2",
            "--format",
            "raw",
            "--output",
            "spy",
        ]);
        let theirs = Stacks::parse(&std::fs::read_to_string(bench.path("spy")).unwrap());
        bench.collect(&["--pid", &pid, "--duration", "2s"]);
        let their_share = theirs.weight_where(|frames| frames.iter().any(|frame| frame.starts_with("hot "))) as f64
            / theirs.total() as f64;
        assert_sampled!(
            (bench.stacks().share(&["hot"]) - their_share).abs() < 0.15,
            "{their_share} in {theirs:?}, and {:?}",
            bench.stacks()
        );
    });
}
