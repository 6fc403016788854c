//! Usage errors.
//!
//! Having a test here also makes `cargo test` build the binary that the tests in `e2e` drive.

use std::process::Command;

#[test]
fn bad_usage_exits_2_and_says_what_is_allowed() {
    for (arguments, advice) in [
        ("collect hotspots", "--pid"),
        ("collect everything -- true", "hotspots"),
        ("collect hotspots --interval 5s -- true", "0.1ms to 1s"),
        ("collect hotspots --pid 1 --system", "cannot be used with"),
        ("collect hotspots --pid 1 --repeat 3", "<PROGRAM>"),
        ("diff a b --fail-above 10", "such as 10%"),
        ("serve --public-url example.com/fathom", "https://HOST/PATH/"),
        ("share", "--list"),
        ("report last --range 2s:1s", "end after it begins"),
        ("report last --transform fold:main", "collapse-recursion"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_fathom")).args(arguments.split(' ')).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && stderr.contains(advice), "{arguments}: {stderr}");
    }
}
