//! JavaScript's frames are read from V8's memory, in every tier and with no flag, and the engine's own are hidden.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::path::Path;

use fathom_e2e::{Bench, Server, Stacks, assert_sampled, has_tool, line_of, resampling};
use serde_json::json;

/// The system's is the oldest that is supported.
fn versions() -> impl Iterator<Item = &'static str> {
    ["node", "node26"].into_iter().filter(|node| has_tool(node))
}

/// Each version once, and between them both engines.
fn each_version() -> impl Iterator<Item = (&'static str, Bench)> {
    versions().enumerate().map(|(index, node)| {
        eprintln!("with {node}");
        let mut engines: Vec<Bench> = Bench::each_engine().collect();
        (node, engines.swap_remove(index % engines.len()))
    })
}

fn collect(bench: &Bench, command: &[&str], parts: &[&str]) -> Stacks {
    bench.collect(&[&["--"], command, &[&bench.script("layers.js")], parts].concat());
    bench.stacks()
}

/// The file and line where a function has the most time, its callees' included.
fn hottest_line(bench: &Bench, function: &str) -> (String, i64) {
    let rows = bench.sql(&format!(
        "select f.file, f.line from samples s join stack_frames f on s.stack_id = f.stack_id \
         where f.function = '{function}' group by 1, 2 order by sum(s.weight) desc limit 1"
    ));
    assert_sampled!(rows.len() == 1, "{function} was not sampled");
    (rows[0]["file"].as_str().unwrap().to_owned(), rows[0]["line"].as_i64().unwrap())
}

fn assert_lines(bench: &Bench) {
    let script = bench.path("layers.js").to_str().unwrap().to_owned();
    for (function, marker) in [("größe", "The hot line"), ("outer", "The hot call")] {
        let found = hottest_line(bench, function);
        assert_sampled!(found == (script.clone(), line_of("layers.js", marker)), "{function} is at {found:?}");
    }
}

fn is_engine_frame(frame: &str) -> bool {
    frame.starts_with("Builtins_") || frame.starts_with("v8::")
}

#[test]
fn a_launch_has_shares_and_source_and_adds_no_flag() {
    resampling(|| {
        for (node, bench) in each_version() {
            let printed = bench.collect(&["--", node, &bench.script("shares.js")]).stdout;
            let stacks = bench.stacks();
            stacks.assert_matches(&printed);
            stacks.assert_path(&["node::Start", "timed", "wide"]);
            let view = Server::start(bench.fathom(&[])).json("source?run=last&function=/wide");
            assert!(view["text"].as_str().unwrap().contains("function wide"));
            assert_eq!([&view["function"]["execution"], &view["function"]["module"]], ["jit", "[v8]"]);
            let pid = printed.lines().next().unwrap().trim_start_matches("pid ");
            assert!(!Path::new(&format!("/tmp/perf-{pid}.map")).exists());
            assert!(!bench.run(&["report", "last", "summary"]).stdout.contains("NODE_OPTIONS"));
        }
    });
}

#[test]
fn every_tier_has_its_functions_and_lines() {
    let baseline = ["--always-sparkplug", "--no-maglev", "--no-turbofan"];
    // In a loop that Maglev has peeled, its own table has only the loop's first line.
    let maglev = ["--no-turbofan", "--no-maglev-loop-peeling"];
    resampling(|| {
        for (node, bench) in each_version() {
            let mut tiers: Vec<&[&str]> = vec![&["--jitless"], &baseline, &["--no-maglev"]];
            if node == "node26" {
                tiers.push(&maglev);
            }
            for flags in tiers {
                eprintln!("with {flags:?}");
                let stacks = collect(&bench, &[&[node], flags].concat(), &["lines"]);
                stacks.assert_path(&["repeat", "outer", "größe"]);
                let own = stacks.weight_where(|frames| frames.last().is_some_and(|leaf| leaf == "größe"));
                assert_sampled!(2 * own > stacks.weight(&["repeat"]), "{stacks:?}");
                assert_lines(&bench);
            }
            // The last run has an optimizing compiler.
            let inlined = "select count(*) from stack_frames where function = 'größe' and inlined";
            assert_sampled!(bench.number(inlined) > 0, "the optimizer has not inlined it");
        }
    });
}

#[test]
fn every_kind_of_function_is_read() {
    resampling(|| {
        for (node, bench) in each_version() {
            bench.collect(&["--", node, &bench.script("kinds.mjs")]);
            let stacks = bench.stacks();
            for name in
                ["Square", "get area", "#hidden", "generator", "resumed", "holder.assigned", "callback", "crowded"]
            {
                assert_sampled!(stacks.weight(&[name, "spin"]) > 0, "{name}: {stacks:?}");
            }
            let in_spin = |frames: &[String]| frames.iter().any(|frame| frame == "spin");
            let unread = stacks.weight_where(|frames| in_spin(frames) && frames.iter().any(|f| is_engine_frame(f)));
            assert_sampled!(20 * unread < stacks.weight(&["spin"]), "{stacks:?}");
            assert_eq!(hottest_line(&bench, "inScript"), ("given.js".to_owned(), 41));
        }
    });
}

#[test]
fn short_calls_keep_their_callers() {
    resampling(|| {
        for (node, bench) in each_version() {
            for flag in ["--no-turbo-inlining", "--jitless"] {
                let stacks = collect(&bench, &[node, "--no-maglev-inlining", flag], &["calls"]);
                let under = |caller: &str, callee: &str| {
                    stacks.weight_where(|frames| frames.windows(2).any(|pair| pair[0] == caller && pair[1] == callee))
                };
                for (caller, callee) in [("middle", "leaf"), ("top", "middle"), ("repeat", "top")] {
                    let total = stacks.weight(&[callee]);
                    assert_sampled!(total > 0 && 100 * under(caller, callee) >= 98 * total, "{callee}: {stacks:?}");
                }
            }
        }
    });
}

#[test]
fn the_engines_work_has_rows_and_other_native_code_stays() {
    resampling(|| {
        for (node, bench) in each_version() {
            let stacks = collect(&bench, &[node], &["regexp", "garbage", "native", "wasm", "worker"]);
            stacks.assert_path(&["repeat", "search", r"RegExp: (\w+) \1x"]);
            stacks.assert_path(&["hash", "pbkdf2Sync", "node::crypto::PBKDF2Traits::DeriveBits"]);
            stacks.assert_path(&["node::Start", "throughWasm", "calledBack"]);
            let paths: [&[&str]; 3] = [&["hoard", "[garbage collection]"], &["[compilation]"], &["inWorker", "outer"]];
            assert_sampled!(paths.iter().all(|path| stacks.weight(path) > 0), "{stacks:?}");

            let with_engine = |stacks: &Stacks| stacks.weight_where(|frames| frames.iter().any(|f| is_engine_frame(f)));
            let full = bench.stacks_with(&["--interpreter-frames"]);
            assert_sampled!(3 * with_engine(&stacks) < stacks.total(), "{stacks:?}");
            assert!(2 * with_engine(&full) > full.total() && full.total() == stacks.total());
        }
    });
}

#[test]
fn an_ordinary_user_attaches_on_both_engines() {
    resampling(|| {
        for bench in [Bench::unprivileged(), Bench::unprivileged().without_perf()].iter().filter(|_| has_tool("node")) {
            let running = bench.start(&["node", &bench.script("layers.js"), "serve"]);
            bench.record_a_while(&["--pid", &running.announced_pid().to_string()]);
            let stacks = bench.stacks();
            assert_sampled!(stacks.share(&["node::Start", "serve", "outer", "größe"]) > 0.7, "{stacks:?}");
            assert_lines(bench);
        }
    });
}

#[test]
fn new_code_at_an_old_address_has_its_own_name() {
    resampling(|| {
        for (node, bench) in each_version() {
            // A small heap is collected often, and so its addresses are used again.
            let command = ["--", node, "--max-old-space-size=24", &bench.script("compiling.js")];
            let collecting = bench.start_collecting(&command);
            bench.wait_for_samples(1500);
            bench.touch("end");
            collecting.wait().ok();
            // Each function has a higher number than those that ran before it.
            let names = bench.texts("select function from samples where function like 'made%' order by time_ns");
            let numbers: Vec<u64> = names.iter().map(|name| name["made_".len()..].parse().unwrap()).collect();
            let stale = numbers.windows(2).filter(|pair| pair[1] < pair[0]).count();
            assert_sampled!(numbers.len() > 100 && 100 * stale <= numbers.len(), "{numbers:?}");
        }
    });
}

#[test]
fn waits_and_allocations_have_javascript_frames() {
    resampling(|| {
        for (node, bench) in each_version() {
            let bench = bench.analysing("threading");
            collect(&bench, &[node], &["waits"]);
            let waits = bench.stacks_with(&["--event", "wait_time"]);
            assert_sampled!(waits.weight(&["waits", "nap"]) > 300_000_000, "{waits:?}");

            let bench = bench.analysing("memory-consumption");
            collect(&bench, &[node], &["allocations"]);
            let allocated = bench.stacks_with(&["--event", "allocated_bytes"]);
            assert_sampled!(allocated.weight(&["allocations", "reserve"]) > 60 << 20, "{allocated:?}");
        }
    });
}

/// A module as a minifier leaves it. Its map says that `a` is `total`, on lines 2 to 4 of `src/sums.ts`.
const MINIFIED: &str = "function a(n){let s=1;for(;n--;)s=(s*s+n)%1000003;return s}\
    for(const t=process.cpuUsage();process.cpuUsage(t).user<4e5;)a(1e5);\n";
const MAP: &str =
    r#"{"version":3,"sources":["src/sums.ts"],"names":["total"],"mappings":"AACA,SAAAA,CAAA,YACA,4BACA"}"#;
const ORIGINAL: &str = "type Count = number;\nfunction total(count: Count) {\n  // The loop.\n  return sum;\n}\n";

#[test]
fn a_source_map_gives_the_original_file_line_and_name() {
    resampling(|| {
        for ((node, bench), is_inline) in each_version().zip([true, false]) {
            fs::create_dir(bench.path("src")).unwrap();
            fs::write(bench.path("src/sums.ts"), ORIGINAL).unwrap();
            fs::write(bench.path("sums.map"), MAP).unwrap();
            let mut url = "sums.map".to_owned();
            if is_inline {
                url = format!("data:application/json;base64,{}", bench.tool(&["base64", "-w0", "sums.map"]).stdout);
                fs::remove_file(bench.path("sums.map")).unwrap();
            }
            fs::write(bench.path("my sums.mjs"), format!("{MINIFIED}//# sourceMappingURL={url}\n")).unwrap();
            bench.collect(&["--", node, "--no-maglev", "my sums.mjs"]);
            let (file, line) = hottest_line(&bench, "total");
            assert_sampled!(Path::new(&file) == bench.path("src/sums.ts") && line == 3, "{file}:{line}");
            assert_eq!(
                Server::start(bench.fathom(&[])).json("source?run=last&function=/total")["text"],
                json!(ORIGINAL)
            );
        }
    });
}

#[test]
fn without_stacks_an_interpreted_function_still_has_its_name() {
    resampling(|| {
        if has_tool("node") {
            let bench = Bench::new();
            bench.collect(&["--no-stacks", "--", "node", "--jitless", &bench.script("shares.js")]);
            assert_sampled!(bench.stacks().share(&["wide"]) > 0.4, "{:?}", bench.stacks());
        }
    });
}

#[test]
fn a_large_script_keeps_its_hot_lines() {
    resampling(|| {
        if has_tool("node") {
            let bench = Bench::new();
            let padding = "// A line that only takes room, as most of a bundle does.\n".repeat(50_000);
            let script = bench.script("shares.js");
            fs::write(&script, padding + &fs::read_to_string(&script).unwrap()).unwrap();
            bench.collect(&["--", "node", &script]);
            let view = Server::start(bench.fathom(&[])).json("source?run=last&function=/wide");
            let text = view["text"].as_str().unwrap();
            let hot_line = text.lines().nth(hottest_line(&bench, "wide").1 as usize - 1).unwrap();
            assert_sampled!(hot_line.contains("value * 3") && text.len() < 100_000);
        }
    });
}

#[test]
fn an_unknown_v8_has_native_stacks_one_diagnostic_and_the_names_of_the_users_own_map() {
    resampling(|| {
        if !has_tool("node") {
            return;
        }
        let bench = Bench::new();
        // The copy lacks a constant. The rest of V8 may be in a library, which is then copied too.
        let with_v8 = "process.report.getReport().sharedObjects.find(path => /libnode/.test(path)) ?? process.execPath";
        let original = bench.tool(&["node", "-p", with_v8]).stdout.trim().to_owned();
        let copy = bench.path(Path::new(&original).file_name().unwrap().to_str().unwrap());
        let rename = "const [, from, to] = process.argv, text = fs.readFileSync(from, 'latin1'); \
            fs.writeFileSync(to, text.replaceAll('v8dbg_TaggedSize', 'v8dbg_TaggedSizz'), {encoding: 'latin1', mode: 0o755})";
        bench.tool(&["node", "-e", rename, &original, copy.to_str().unwrap()]);
        let is_library = original.contains("libnode");
        let node = if is_library { "node" } else { copy.to_str().unwrap() };
        let libraries = format!("LD_PRELOAD={}", if is_library { copy.to_str().unwrap() } else { "" });

        let script = bench.script("shares.js");
        let printed =
            bench.collect(&["--", "env", &libraries, node, "--perf-basic-prof-only-functions", &script]).stdout;
        let pid = printed.lines().next().unwrap().trim_start_matches("pid ");
        fs::remove_file(format!("/tmp/perf-{pid}.map")).unwrap();
        bench.stacks().assert_path(&["node::Start", "wide"]);
        assert_eq!(bench.diagnostics().iter().filter(|code| *code == "javascript_frames_missing").count(), 1);
    });
}
