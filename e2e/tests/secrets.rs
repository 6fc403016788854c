//! Credentials and the program's output leave the results folder only when a flag asks for them.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_e2e::{Bench, Server, finish};
use fathom_schemas::view::Query;
use fathom_store::Results;
use serde_json::Value;

/// Every credential has this in it.
const CREDENTIAL: &str = "hunter";
const OUTPUT: &str = "the customer's address";
/// An ordinary argument, which must survive.
const ORDINARY: &str = "--shard=seven";
const COMMANDS: &str = "select command from runs union all select command from processes";

/// Has the runs `before` and `after`. Their shell starts a child, whose own command line has credentials too.
fn recorded() -> Bench {
    let bench = Bench::new();
    let program = bench.build("drifting.c", &[]);
    for name in ["before", "after"] {
        let script = format!(
            "cd .\nPGPASSWORD={CREDENTIAL}1 {program} 200 {ORDINARY} --password {CREDENTIAL}2 \
             postgres://app:{CREDENTIAL}3@db/shop\n: mysql -p{CREDENTIAL}4 {name}"
        );
        let label = format!("db=postgres://app:{CREDENTIAL}5@db");
        bench.collect(&["--name", name, "--label", &label, "--", "sh", "-c", &script]);
    }
    // Where a launch from the browser leaves it.
    fs::write(bench.last_run().output_path(), OUTPUT).unwrap();
    assert!(bench.texts("select command from processes where name <> 'sh'").concat().contains("hunter2"));
    bench
}

#[track_caller]
fn assert_credentials(route: &str, text: &str, with_secrets: bool) {
    assert!(text.contains(ORDINARY), "{route} lost the command line: {text}");
    assert_eq!(text.contains(CREDENTIAL), with_secrets, "{route}: {text}");
}

fn flags(with_secrets: bool) -> &'static [&'static str] {
    if with_secrets { &["--with-secrets"] } else { &[] }
}

/// Reads the last run of other results as their owner does, so nothing is masked on the way.
#[track_caller]
fn assert_copy(bench: &Bench, results: &str, with_secrets: bool) {
    let read = |arguments: &[&str]| bench.run(&[&["--results", results], arguments].concat()).stdout;
    let log = read(&["report", "last", "log"]);
    assert_credentials("the log", &log, with_secrets);
    assert_eq!(log.contains(OUTPUT), with_secrets, "{results}");
    for query in ["select command from runs", "select command from processes"] {
        assert_credentials(query, &read(&["sql", "--run", "last", "--format", "json", query]), with_secrets);
    }
    assert_eq!(read(&["sql", "--run", "last", "select value from labels"]).contains(CREDENTIAL), with_secrets);
    assert_eq!(
        read(&["export", "last", "--format", "folded"]),
        bench.run(&["export", "after", "--format", "folded"]).stdout
    );
}

#[test]
fn bundles_and_pushes_have_secrets_only_on_request() {
    let bench = recorded();
    let server = Server::start(bench.fathom(&[]));
    for with_secrets in [false, true] {
        bench.run(&[&["export", "after", "-o", "exported.fathom"], flags(with_secrets)].concat());
        let download = server
            .get(&format!("export?run=after&format=bundle{}", if with_secrets { "&with-secrets=true" } else { "" }));
        fs::write(bench.path("downloaded.fathom"), download).unwrap();
        for file in ["exported.fathom", "downloaded.fathom"] {
            bench.run(&["--results", "elsewhere", "import", file]);
            assert_copy(&bench, "elsewhere", with_secrets);
        }
        let bucket = format!("file://{}/bucket-{with_secrets}", bench.folder().display());
        bench.run(&[&["push", "after", &bucket], flags(with_secrets)].concat());
        assert_copy(&bench, &bucket, with_secrets);
    }
    assert_copy(&bench, bench.results().to_str().unwrap(), true);
}

#[test]
fn a_push_removes_the_output_that_an_unfinished_one_left() {
    let bench = recorded();
    let bucket = format!("file://{}", bench.path("bucket").display());
    bench.run(&["push", "after", &bucket, "--with-secrets"]);
    fs::remove_dir_all(bench.path("bucket/runs")).unwrap();
    bench.run(&["push", "after", &bucket]);
    assert_copy(&bench, &bucket, false);
}

#[test]
fn pages_diffs_and_bug_reports_have_credentials_masked() {
    let bench = recorded();
    for with_secrets in [false, true] {
        bench.run(&[&["export", "after", "-o", "page.html"], flags(with_secrets)].concat());
        // The page's data is one of its runs of base64, gzipped.
        let unpack = "for packed in $(grep -o 'H4sI[A-Za-z0-9+/=]*' page.html); do \
                      echo $packed | base64 -d | gunzip | grep -a '^{.*\"overview\"'; done; true";
        let data = finish(bench.command("sh").args(["-c", unpack])).ok().stdout;
        assert_credentials("the page", &data, with_secrets);
        assert!(!data.contains(OUTPUT));
    }

    for (name, password) in [("old", "hunter6"), ("new", "hunter7")] {
        bench.collect(&["--name", name, "--", "true", ORDINARY, "--token", password, name]);
    }
    let diff = |more: &[&str]| bench.run(&[&["diff", "old", "new"], more].concat()).stdout;
    assert_credentials("the Markdown", &diff(&["--format", "markdown"]), false);
    assert_credentials("the Markdown", &diff(&["--format", "markdown", "--with-secrets"]), true);
    assert_credentials("the terminal's text", &diff(&[]), true);

    bench.attempt(&["doctor", "--bundle", "report.txt"]);
    assert_credentials("the bug report", &fs::read_to_string(bench.path("report.txt")).unwrap(), false);
}

#[test]
fn a_thread_that_is_named_by_a_command_line_is_masked_in_other_tools_formats() {
    let bench = Bench::new();
    let profile = serde_json::json!({
        "shared": {"frames": [{"name": "work"}]},
        "profiles": [{
            "type": "sampled", "name": format!("app {ORDINARY} --token {CREDENTIAL}"),
            "unit": "milliseconds", "samples": [[0]], "weights": [1],
        }],
    });
    fs::write(bench.path("profile.json"), profile.to_string()).unwrap();
    bench.run(&["import", "--name", "original", "profile.json"]);
    for with_secrets in [false, true] {
        for file in ["exported.pb.gz", "exported.json", "exported.fathom"] {
            bench.run(&[&["export", "original", "-o", file], flags(with_secrets)].concat());
            bench.run(&["import", "--name", "copy", file]);
            assert_credentials(file, &bench.texts("select name from threads").concat(), with_secrets);
        }
    }
}

/// All that a caller can read about the run `after`. `share` is a link's token, or None for the owner.
fn read_all(server: &Server, share: Option<&str>) -> Vec<(String, String)> {
    let sql = Query::default().with("sql", [COMMANDS]);
    let routes = [
        "runs?".to_owned(),
        "log?run=after".to_owned(),
        "overview?run=after".to_owned(),
        format!("overview?run={}", server.json("overview?run=after")["manifest"]["uuid"].as_str().unwrap()),
        "summary?run=after".to_owned(),
        "groups?run=after&group=process".to_owned(),
        "compare?run=after&base=before".to_owned(),
        format!("sql?{sql}"),
        format!("sql?run=after&{sql}"),
        format!("sql.csv?{sql}"),
    ];
    let read = |route: String| {
        let reply = match share {
            Some(token) => server.send("GET", &format!("/api/{route}&share={token}"), &[], ""),
            None => server.call("GET", &route, ""),
        };
        (route, String::from_utf8_lossy(reply.body()).into_owned())
    };
    routes.into_iter().map(read).collect()
}

fn token_of(link: &str) -> &str {
    link.trim().rsplit_once("share=").unwrap().1
}

#[test]
fn a_link_has_secrets_only_on_request_and_the_owner_keeps_them() {
    let bench = recorded();
    let server = Server::start(bench.fathom(&[]));
    let plain = bench.run(&["share", "before", "after"]).stdout;
    let whole = bench.run(&["share", "before", "after", "--with-secrets"]).stdout;
    // Each caller comes after one of the other kind, whose runs the server still has open.
    for (share, with_secrets) in
        [(Some(token_of(&plain)), false), (None, true), (Some(token_of(&plain)), false), (Some(token_of(&whole)), true)]
    {
        for (route, answer) in read_all(&server, share) {
            assert_credentials(&route, &answer, with_secrets);
            assert_eq!(answer.contains(OUTPUT), with_secrets && route.starts_with("log"), "{route}");
        }
    }
    let path = format!("/api/log?run=after&with-secrets=true&share={}", token_of(&plain));
    assert_credentials(
        "a guest's own flag",
        &String::from_utf8_lossy(server.send("GET", &path, &[], "").body()),
        false,
    );
}

#[test]
fn a_link_from_before_the_flag_has_no_secrets_and_a_guest_cannot_mask_the_stored_run() {
    let bench = recorded();
    let uuid = bench.last_run().manifest().unwrap().uuid;
    let stored = serde_json::json!({"id": "old", "token": "abc", "runs": [uuid], "created_unix_ns": 1});
    fs::create_dir(bench.results().join(".shares")).unwrap();
    fs::write(bench.results().join(".shares/old"), stored.to_string()).unwrap();
    let server = Server::start(bench.fathom(&[]));
    let reply = server.send("GET", &format!("/api/overview?run={uuid}&share=abc"), &[], "");
    let overview: Value = serde_json::from_slice(reply.body()).unwrap();
    assert_credentials("the overview", &overview.to_string(), false);

    // The server now knows the run only by the guest's reading of it.
    assert!(
        server.call("POST", &format!("run?run={uuid}"), r#"{"name": "renamed", "note": ""}"#).status().is_success()
    );
    let manifest = Results::new(bench.results()).find("renamed").unwrap().manifest().unwrap();
    assert_credentials("the stored run", &manifest.command, true);
}

#[test]
fn a_snapshots_environment_stays_in_its_folder() {
    let bench = Bench::new().analysing("snapshot").with_variable("SHOP_REGION", "far-north-7");
    bench.collect(&["--", "true"]);
    let kept = std::fs::read_to_string(bench.last_run().environment_path()).unwrap();
    assert!(kept.contains("SHOP_REGION=far-north-7"), "{kept}");
    bench.run(&["export", "last", "--format", "bundle", "--with-secrets", "--output", "run.fathom"]);
    let receiver = Bench::new();
    receiver.run(&["import", bench.path("run.fathom").to_str().unwrap()]);
    assert!(!receiver.last_run().environment_path().exists());
    assert!(!bench.tool(&["tar", "-tf", "run.fathom"]).stdout.contains("environment"));
}
