//! Pushing runs to a real S3 server, and reading them from there.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fathom_e2e::{Bench, Relay, Running, S3, Server, finish, python_with, quiet_machine};
use serde_json::{Value, json};

const BUCKET: &str = "s3://profiles/shop";
const FUNCTIONS: &str = "select function, module, sum(self_weight) as weight from functions where event = 'cpu_time' \
    group by 1, 2 having sum(self_weight) > 0 order by 3 desc, 1, 2 limit 20";

fn json_from(bench: &Bench, results: &str, words: &[&str]) -> Value {
    bench.json(&[&["--results", results], words].concat())
}

fn ids(bench: &Bench, results: &str) -> Vec<String> {
    json_from(bench, results, &["list"])
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["run"].as_str().unwrap().to_owned())
        .collect()
}

fn files_under(bench: &Bench, folder: &Path, name: &str) -> Vec<String> {
    bench
        .tool(&["find", folder.to_str().unwrap(), "-type", "f", "-name", name])
        .stdout
        .lines()
        .map(str::to_owned)
        .collect()
}

#[test]
fn runs_from_several_machines_are_listed_queried_compared_and_served() {
    let _quiet = quiet_machine();
    let Some(s3) = S3::start() else { return };
    let [first, second, reader] =
        [Bench::new(), Bench::unprivileged(), Bench::unprivileged()].map(|bench| bench.with_s3(s3.port));
    for (bench, id) in [(&first, "r000hs\n"), (&second, "r001hs\n")] {
        bench.collect(&["--label", "branch=main", "--", &bench.build("shares.c", &[])]);
        assert_eq!(bench.run(&["push", "r000hs", BUCKET]).stdout, id);
    }
    assert!(first.run(&["push", "last", &format!("{BUCKET}/")]).stderr.contains("was already"));

    assert_eq!(ids(&reader, BUCKET), ["r000hs", "r001hs"]);
    assert_eq!(files_under(&reader, &reader.path("cache"), "*.parquet"), [""; 0]);
    assert_eq!(json_from(&reader, BUCKET, &["sql", "--run", "r001hs", FUNCTIONS]), second.json(&["sql", FUNCTIONS]));
    assert_eq!(json_from(&reader, BUCKET, &["history", "main", "--label", "branch=main"]).as_array().unwrap().len(), 2);
    assert!(reader.run(&["--results", BUCKET, "diff", "r000hs", "r001hs"]).stdout.contains("shares"));
    reader.run(&["--results", BUCKET, "export", "r000hs", "--format", "bundle", "--output", "copy.tar"]);
    reader.run(&["import", "copy.tar"]);
    assert_eq!(reader.stacks().0, first.stacks().0);

    let server = Server::start(reader.fathom(&["--results", BUCKET]));
    assert!(server.json("log?run=r001hs").as_str().unwrap().contains("records"));
    assert!(server.json("summary?run=r001hs").is_object());
    assert!(String::from_utf8(server.get("sql.csv?sql=select+count(*)+as+n+from+labels")).unwrap().starts_with("n\n2"));
    assert_eq!(server.call("POST", "run?run=last", r#"{"name": "x", "note": ""}"#).status(), 409);
    let refused = reader.attempt(&["--results", BUCKET, "collect", "hotspots", "--", "touch", "ran"]);
    assert!(refused.stderr.contains("fathom push") && !reader.path("ran").exists(), "{refused:?}");

    // An id is never reused, and one machine sees what another has removed.
    first.run(&["--results", BUCKET, "rm", "r001hs"]);
    assert_eq!(second.run(&["push", "last", BUCKET]).stdout, "r002hs\n");
    assert_eq!(ids(&reader, BUCKET), ["r000hs", "r002hs"]);
    first.run(&["--results", BUCKET, "prune", "--max-size", "0"]);
    assert!(s3.keys("shop/").iter().all(|key| key.starts_with("shop/numbers/")));

    for weight in 1..=6 {
        first.import_folded(&format!("main {weight}"), &[]);
    }
    // Pushes that run at once get different ids.
    let local_ids = ids(&first, first.results().to_str().unwrap());
    let pushes: Vec<_> = local_ids.iter().map(|id| Running::start(&mut first.fathom(&["push", id, BUCKET]))).collect();
    let mut assigned_ids: Vec<_> = pushes.iter().map(|push| push.wait().ok().stdout.trim().to_owned()).collect();
    assigned_ids.sort();
    assert_eq!((assigned_ids.len(), &assigned_ids), (7, &ids(&reader, BUCKET)));
}

#[test]
fn a_connection_that_drops_leaves_a_run_whole_or_absent() {
    let _quiet = quiet_machine();
    let Some(s3) = S3::start() else { return };
    let relay = Relay::to(s3.port);
    let bench = Bench::new().with_s3(relay.port);
    let direct = Bench::new().with_s3(s3.port);
    bench.import_folded("main;parse 3\nmain;draw 4\n", &[]);
    relay.cut(0, 0);
    bench.run(&["push", "last", "s3://profiles/measure"]);
    let whole = relay.passed();
    for (prefix, bytes) in [("half", whole / 2), ("late", whole - 2500), ("last", whole - 50)] {
        let address = format!("s3://profiles/{prefix}");
        relay.cut(bytes, i64::MAX);
        let outcome = bench.attempt(&["push", "last", &address]);
        let listed = ids(&direct, &address);
        assert!(prefix != "half" || (listed.is_empty() && outcome.stderr.contains("try again")), "{outcome:?}");
        for id in &listed {
            direct.run(&["--results", &address, "export", id, "--format", "bundle", "--output", "whole.tar"]);
        }
        relay.cut(0, 0);
        bench.run(&["push", "last", &address]);
        assert_eq!(json_from(&direct, &address, &["sql", "select sum(weight) as n from samples"]), json!([{"n": 7}]));
    }

    // A file this large goes in parts. A few drops, on the way up or down, only cost time.
    let log: String = (0..2_500_000).map(|line| format!("{line}\n")).collect();
    fs::write(bench.last_run().log_path(), &log).unwrap();
    relay.cut(12_000_000, 2);
    bench.run(&["push", "last", BUCKET, "--with-secrets"]);
    assert!(relay.has_cut_all());
    relay.cut(5_000_000, i64::MAX);
    assert_eq!(bench.attempt(&["--results", BUCKET, "report", "last", "log"]).code, 1);
    relay.cut(5_000_000, 1);
    bench.run(&["--results", BUCKET, "report", "last", "log"]);
    assert!(
        relay.has_cut_all() && fs::read_to_string(&files_under(&bench, &bench.path("cache"), "log")[0]).unwrap() == log
    );

    for (variable, value, address, cause) in [
        ("AWS_SECRET_ACCESS_KEY", "wrong", BUCKET, "Check AWS_ACCESS_KEY_ID"),
        ("AWS_ACCESS_KEY_ID", "", BUCKET, "there are no credentials"),
        ("AWS_ENDPOINT_URL", "no url", BUCKET, "is no URL"),
        ("AWS_REGION", "us-east-1", "s3://absent", "NoSuchBucket"),
        ("AWS_REGION", "us-east-1", "gs://profiles", "s3://BUCKET/PREFIX"),
    ] {
        let refused = finish(direct.fathom(&["--results", address, "list"]).env(variable, value));
        assert!(refused.code == 1 && refused.stderr.contains(cause), "{refused:?}");
    }
}

#[test]
fn the_cache_keeps_to_its_limit_and_damage_is_neither_pushed_nor_hidden() {
    let bench = Bench::new().with_variable("FATHOM_CACHE_SIZE", "1kB");
    let team = bench.path("team");
    let address = format!("file://{}", bench.path("team").display());
    for weight in 1..=4 {
        bench.import_folded(&format!("main {weight}"), &[]);
        bench.run(&["push", "last", &address]);
    }
    assert_eq!(json_from(&bench, &address, &["sql", "select sum(weight) as n from samples"]), json!([{"n": 10}]));
    bench.run(&["--results", &address, "report", "r000hs"]);
    assert!(files_under(&bench, &bench.path("cache"), "stacks.parquet").len() <= 2);

    bench.import_folded("main 5", &[]);
    fs::write(bench.last_run().tables_path().join("code.parquet"), "PAR1").unwrap();
    assert!(bench.attempt(&["push", "last", &address]).stderr.contains("is damaged"));

    // One run loses its record, as if its push had been cut, and another's is damaged.
    let records = files_under(&bench, &team.join("runs"), "*");
    fs::remove_file(&records[0]).unwrap();
    fs::write(&records[1], "PAR1").unwrap();
    fs::write(team.join("samples/notes.txt"), "not Fathom's").unwrap();
    let listed = json_from(&bench, &address, &["list"]);
    assert_eq!(
        Vec::from_iter(
            listed.as_array().unwrap().iter().map(|run| &run["status"]).filter(|status| *status != "unreadable")
        ),
        [&json!("complete"); 2]
    );
    assert!(ids(&bench, &address).contains(&"r000odd".to_owned()));
    let left_by_prune = || {
        bench.run(&["--results", &address, "prune", "--older-than", "30d"]);
        files_under(&bench, &team.join("samples"), "*").len()
    };
    assert_eq!(left_by_prune(), 5);
    for file in files_under(&bench, &team.join("samples"), "*") {
        fs::File::open(file).unwrap().set_modified(SystemTime::now() - Duration::from_secs(2 * 86_400)).unwrap();
    }
    assert_eq!(left_by_prune(), 4);
}

#[test]
fn other_engines_find_the_same_top_functions() {
    let bench = Bench::new();
    let _quiet = quiet_machine();
    let team = bench.path("team").display().to_string();
    for (analysis, source) in
        [("hotspots", "shares.c"), ("threading", "shares.c"), ("hotspots", "vectors.c"), ("hotspots", "using.c")]
    {
        bench.run(&["collect", analysis, "--", &bench.build(source, &[])]);
        bench.run(&["push", "last", &format!("file://{team}")]);
    }
    // What an interrupted push has left must not count.
    fs::remove_file(&files_under(&bench, &bench.path("team/runs"), "*")[0]).unwrap();
    let expected = bench.run(&["--results", &format!("file://{team}"), "sql", "--format", "csv", FUNCTIONS]).stdout;
    assert!(expected.lines().count() > 5, "{expected}");
    for engine in ["duckdb", "pandas"] {
        let Some(python) = python_with(engine) else { continue };
        let recipe = format!("{}/../docs/recipes/with_{engine}.py", env!("CARGO_MANIFEST_DIR"));
        assert_eq!(bench.tool(&[&python, &recipe, &team]).stdout, expected, "{engine}");
    }
}

#[test]
fn an_empty_variable_counts_as_unset_and_a_bad_bundle_of_certificates_is_named() {
    let Some(s3) = S3::start() else { return };
    let bench =
        Bench::new().with_s3(s3.port).with_variable("AWS_ENDPOINT_URL_S3", "").with_variable("AWS_SESSION_TOKEN", "");
    assert_eq!(ids(&bench, BUCKET), [""; 0]);
    let refused = bench.with_variable("AWS_CA_BUNDLE", "missing.pem").attempt(&["--results", BUCKET, "list"]);
    assert!(refused.code == 1 && refused.stderr.contains("AWS_CA_BUNDLE"), "{refused:?}");
}
