//! The binary itself. Having a test here also makes `cargo test` build it for the tests in `e2e`.

use std::process::Command;

const RECORDER: &str = env!("CARGO_BIN_EXE_fathom-record");

#[test]
fn bad_usage_says_what_to_do() {
    for (arguments, status, advice) in [
        ("hotspots -- true", 2, "--output <FILE>"),
        ("hotspots -o run.fathom true", 2, "put `--` before the program"),
        ("hotspots -o /no/such/folder/run.fathom -- true", 1, "Pass another -o"),
        ("control no-such-name pause", 1, "there is no recording `no-such-name`"),
    ] {
        let output = Command::new(RECORDER).args(arguments.split(' ')).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && stderr.contains(advice), "{arguments}: {stderr}");
    }
}

#[test]
fn it_has_no_query_engine_and_no_tls() {
    let symbols = Command::new("nm").arg(RECORDER).output().unwrap().stdout;
    let symbols = String::from_utf8_lossy(&symbols);
    assert!(symbols.contains("fathom_session"));
    for library in ["datafusion", "rustls", "ureq", "tokio"] {
        assert!(!symbols.contains(&format!("_ZN{}{library}", library.len())), "{library}");
    }
}
