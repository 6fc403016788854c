//! Text from file names, profiles and arguments never reaches the terminal as control characters.

use std::fs;

use fathom_e2e::Bench;

/// Sets the title, clears the screen in its 8-bit form, and reverses what follows.
const HOSTILE: &str = "x\x1b]0;t\x07\u{9b}2J\u{202e}\x7fy";

#[track_caller]
fn assert_harmless(bench: &Bench, arguments: &[&str], code: i32) -> String {
    let outcome = bench.attempt(arguments);
    let printed = outcome.stdout.clone() + &outcome.stderr;
    let is_harmful = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(outcome.code == code && !printed.contains(is_harmful), "{arguments:?}: {outcome:?}");
    outcome.stdout
}

#[test]
fn no_command_passes_on_an_escape() {
    // A semicolon would separate two frames.
    let function = HOSTILE.replace(';', ":");
    let bench = Bench::new().with_results(&format!("results{HOSTILE}"));
    assert_harmless(&bench, &["list"], 0);
    fs::write(bench.path(HOSTILE), format!("main;{function} ({function}.py:3) 5\n")).unwrap();
    let output = format!("{HOSTILE}.folded");
    for arguments in [
        &["import", HOSTILE][..],
        &["export", "last", "--format", "folded", "-o", &output],
        &["export", "last", "--format", "folded"],
        &["report", "last", "log"],
        &["diff", "last", "last", "--format", "markdown"],
    ] {
        assert_harmless(&bench, arguments, 0);
    }
    for format in ["text", "csv", "json"] {
        for command in [
            &["list"][..],
            &["history"],
            &["diff", "last", "last"],
            &["report", "last"],
            &["report", "last", "hotspots"],
            &["report", "last", "callers"],
            &["report", "last", "lines"],
            &["report", "last", "threads"],
            &["sql", "select * from samples"],
        ] {
            assert_harmless(&bench, &[command, &["--format", format]].concat(), 0);
        }
    }
    assert_eq!(bench.texts("select function from samples"), [function]);

    assert_harmless(&bench, &["import", &format!("missing{HOSTILE}")], 1);
    assert_harmless(&bench, &["report", HOSTILE], 1);
    assert_harmless(&bench, &["sql", &format!("select \"{HOSTILE}\"")], 1);
    // clap strips some escapes, but only where it sees no terminal.
    let bench = bench.with_variable("CLICOLOR_FORCE", "1");
    assert_harmless(&bench, &[HOSTILE], 2);
    assert_harmless(&bench, &["sql", "select 1", "--timeout", HOSTILE], 2);
}
