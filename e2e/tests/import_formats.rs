//! Other tools' files: those that need this machine's binaries, those that are refused, and several at once.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_e2e::{Bench, has_tool};
use serde_json::{Value, json};

/// What samply writes for `main` calling `heavy`: addresses from the binary's first segment, and no names.
fn unsymbolicated(bench: &Bench, program: &str, recorded_at: &str) -> Value {
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap();
    let elf = bench.tool(&["readelf", "--wide", "--notes", "--segments", "--syms", program]).stdout;
    let words = |wanted: &dyn Fn(&str) -> bool| -> Vec<&str> {
        elf.lines().find(|line| wanted(line)).unwrap().split_whitespace().collect()
    };
    let base = hex(words(&|line| line.trim_start().starts_with("LOAD"))[2]);
    let build_id = words(&|line| line.contains("Build ID:")).pop().unwrap();
    let addresses = [" main", " heavy"].map(|name| hex(words(&|line| line.ends_with(name))[1]) - base);
    json!({
        "meta": {"preprocessedProfileVersion": 49},
        "libs": [{"name": "app", "path": recorded_at, "codeId": build_id}],
        "threads": [{
            "name": "app", "pid": "7", "tid": "7",
            "samples": {"stack": [1], "time": [0.0]},
            "stackTable": {"frame": [0, 1], "prefix": [null, 0]},
            "frameTable": {"func": [0, 1], "address": addresses},
            "funcTable": {"name": [1, 2], "resource": [0, 0]},
            "resourceTable": {"name": [0], "lib": [0]},
            "stringArray": ["app", format!("{:#x}", addresses[0]), format!("{:#x}", addresses[1])],
        }],
    })
}

#[test]
fn samplys_addresses_are_symbolized_from_the_right_binary_or_count_as_unnamed() {
    if !has_tool("readelf") {
        return;
    }
    for flag in ["-pie", "-no-pie"] {
        let bench = Bench::new();
        let program = bench.build("shares.c", &[flag, "-Wl,--build-id"]);
        // Another program has taken its path.
        fs::write(bench.path("profile.json"), unsymbolicated(&bench, &program, "/bin/sh").to_string()).unwrap();
        assert!(bench.run(&["import", "profile.json"]).stderr.contains("--search-dir"));
        assert!(bench.texts("select function from samples")[0].starts_with("app+0x"));
        let summary = bench.run(&["report", "last"]).stdout;
        let named = summary.lines().find(|line| line.contains("Named frames")).unwrap();
        assert!(named.contains(" 0") && !named.contains("100"), "{named}");

        bench.run(&["import", "profile.json", "--search-dir", "."]);
        let frames = "select f.function from stack_frames f join samples using (stack_id) order by f.depth";
        assert_eq!(bench.texts(frames), ["heavy", "main"]);
        assert!(bench.texts("select file from samples")[0].ends_with("shares.c"));
    }
}

#[test]
fn an_import_of_several_files_goes_on_past_a_bad_one() {
    let bench = Bench::new();
    for (name, text) in [("first", "a;b 1\n"), ("letter", "Dear reader\n"), ("third", "a;c 2\n")] {
        fs::write(bench.path(name), text).unwrap();
    }
    let outcome = bench.attempt(&["import", "first", "letter", "missing", "third"]);
    assert!(outcome.code == 1 && outcome.stdout == "r000hs\nr001hs\n", "{outcome:?}");
    assert!(outcome.stderr.contains("cannot import letter") && outcome.stderr.contains("cannot open missing"));
    assert_eq!(bench.attempt(&["import", "first", "third", "--name", "both"]).code, 2);
}

#[test]
fn a_run_without_waits_reports_its_threads_by_weight() {
    let bench = Bench::new();
    let sample = |task: &str, ns: u32| format!("{task} 1.000000: {ns} cpu-clock:\n\t1 f (/app)\n\n");
    let text = [sample("idle 7/8", 1000), sample("busy 7/9", 2000), sample("busy 7/9", 1000)].concat();
    fs::write(bench.path("script"), text).unwrap();
    bench.run(&["import", "script"]);
    assert_eq!(
        bench.run(&["report", "last", "threads", "--format", "csv"]).stdout,
        "thread,tid,process,self_weight,self_share\nbusy,9,idle,3000,0.75\nidle,8,idle,1000,0.25\n"
    );
    assert!(bench.run(&["report", "last", "threads"]).stdout.contains("CPU Time"));
}
