//! A released binary needs nothing beside it.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_e2e::{Bench, Running, finish, has_tool};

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
