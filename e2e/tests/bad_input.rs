//! Each mistake gets one message, with the cause and the next step.

use std::fs;

use fathom_e2e::Bench;

#[track_caller]
fn assert_refused(bench: &Bench, arguments: &[&str], cause: &str, next_step: &str) {
    let outcome = bench.attempt(arguments);
    let is_clear =
        outcome.stderr.lines().count() == 1 && [cause, next_step].iter().all(|part| outcome.stderr.contains(part));
    assert!(outcome.code == 1 && outcome.stdout.is_empty() && is_clear, "{arguments:?}: {outcome:?}");
}

#[test]
fn a_program_that_cannot_run_leaves_no_run() {
    let bench = Bench::new();
    fs::write(bench.path("notes"), "no program").unwrap();
    for (program, cause, next_step) in [
        ("./missing", "no such file", "Check the path"),
        ("notes", "not on the PATH", "`./notes`"),
        ("./notes", "not an executable", "chmod +x"),
    ] {
        assert_refused(&bench, &["collect", "hotspots", "--", program], cause, next_step);
    }
    assert_eq!(bench.json(&["list"]), serde_json::json!([]));
}

#[test]
fn unknown_runs_unknown_names_and_wrong_sql_are_refused_with_a_next_step() {
    let bench = Bench::new();
    assert_refused(&bench, &["report", "last"], "no runs", "fathom collect");
    bench.collect(&["--", &bench.build("shares.c", &[]), "60"]);
    assert_refused(&bench, &["report", "r007hs"], "no run `r007hs`", "fathom list");
    assert_refused(&bench, &["report", "last", "callers", "--function", "heav"], "no function", "`heavy`");
    assert_refused(&bench, &["report", "last", "--event", "flops"], "no event", "cpu_time");
    assert_refused(&bench, &["sql", "select wieght from samples"], "line 1, column 8", "weight");
    assert_refused(&bench, &["sql", "delete from samples"], "read-only", "SELECT");
    assert_refused(&bench, &["export", "last", "--format", "folded", "-o", "no/folder"], "cannot write", "-o");
}

#[test]
fn an_unwritable_results_folder_is_refused_before_the_program_runs() {
    let bench = Bench::unprivileged();
    let arguments = ["--results", "/usr/fathom-results", "collect", "hotspots", "--", "touch", "ran"];
    assert_refused(&bench, &arguments, "cannot write to /usr/fathom-results", "--results");
    assert!(!bench.path("ran").exists());
}

#[test]
fn a_damaged_run_names_its_file_and_hides_no_other() {
    let bench = Bench::new();
    let program = bench.build("shares.c", &[]);
    type Damage = fn(&mut Vec<u8>);
    let damages: [(&str, Damage); 4] = [
        ("tables/samples.parquet", |bytes| bytes.truncate(bytes.len() / 2)),
        ("tables/samples.parquet", |bytes| bytes[40] ^= 1),
        ("tables/frames.parquet", Vec::clear),
        ("manifest.json", |bytes| bytes.truncate(20)),
    ];
    for (file, damage) in damages {
        bench.collect(&["--", &program, "60"]);
        let run = bench.last_run();
        let mut bytes = fs::read(bench.last_run().path().join(file)).unwrap();
        damage(&mut bytes);
        fs::write(run.path().join(file), bytes).unwrap();
        assert_refused(&bench, &["report", "last", "hotspots"], file, &format!("fathom rm {}", run.id()));
    }
    bench.collect(&["--", &program, "60"]);
    assert_eq!(bench.json(&["list"])[4]["status"], "complete");
    let over_all = bench.run(&["sql", "--format", "csv", "select distinct run from samples"]);
    assert!(over_all.stdout == "run\nr004hs\n" && over_all.stderr.matches("left out").count() == 4, "{over_all:?}");
    bench.run(&["rm", "r000hs", "r003hs"]);
}
