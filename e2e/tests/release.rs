//! What a release promises: its runs open in every later one, and its binary needs nothing beside it.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_e2e::{Bench, Running, Server, finish, has_tool};

/// Each folder has runs that a release made, pushed runs, and that release's answers. They must never be made again.
const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/releases");

#[test]
fn the_runs_of_every_release_open_whole() {
    let releases: Vec<_> = fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let bench = Bench::new();
        bench.tool(&["cp", "-R", &format!("{}/.", release.display()), "."]);
        let (answers, bucket) = (fs::read_to_string(bench.path("answers.txt")).unwrap(), bench.path("bucket"));
        for (query, answer) in answers.split("> ").skip(1).map(|pair| pair.split_once('\n').unwrap()) {
            assert_eq!(bench.run(&["sql", "--format", "csv", query]).stdout, answer, "{query}");
        }
        for results in [bench.results().display().to_string(), format!("file://{}", bucket.display())] {
            let server = Server::start(bench.fathom(&["--results", &results]));
            let runs = server.json("runs");
            assert!(
                !runs.as_array().unwrap().is_empty()
                    && server.json("history")["problems"].as_array().unwrap().is_empty()
            );
            for id in runs.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()) {
                ["overview", "summary", "sheet", "flame", "log"]
                    .iter()
                    .for_each(|route| _ = server.get(&format!("{route}?run={id}")));
            }
        }
    }
}

#[test]
fn a_stripped_binary_alone_gives_a_demo_with_names_and_source() {
    let bench = Bench::unprivileged();
    bench.tool(&["strip", "-o", "fathom", bench.binary().to_str().unwrap()]);
    let demo = Running::start(bench.command("./fathom").args(["demo", "--no-open", "--port", "0"]));
    demo.wait_for_output("Serving the runs");
    let lines =
        bench.run(&["report", "demo-slow", "lines", "--function", "fathom_sample::matrix::multiply_by_columns"]).stdout;
    assert!(lines.contains("b[k * size + column]"), "{lines}");
}

#[test]
fn completions_and_man_pages_are_of_the_real_commands() {
    let bench = Bench::new();
    bench.run(&["manual", "man"]);
    assert!(fs::read_to_string(bench.path("man/fathom-collect.1")).unwrap().contains(r"keep\-last"));
    if has_tool("bash") {
        fs::write(bench.path("complete.bash"), bench.run(&["completions", "bash"]).stdout).unwrap();
        let script = "source complete.bash; COMP_WORDS=(fathom collect hots); COMP_CWORD=2; _fathom fathom hots collect; echo $COMPREPLY";
        assert_eq!(finish(bench.command("bash").args(["-c", script])).ok().stdout, "hotspots\n");
    }
}
