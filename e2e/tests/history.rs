//! Labels, commits, History and pruning.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::time::UNIX_EPOCH;

use fathom_e2e::{Bench, Server, has_tool};
use serde_json::{Value, json};

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn a_run_has_its_labels_and_the_commit_that_was_checked_out() {
    for bench in [Bench::new(), Bench::unprivileged()].into_iter().filter(|_| has_tool("git")) {
        let flags = ["--label", "branch=old", "--label", "flags=-O2 -DN=1", "--label", "branch=main", "--", "true"];
        bench.collect(&flags);
        assert_eq!(bench.sql("select git_commit from runs"), [json!({"git_commit": null})]);
        // As in many CI jobs, the folder may belong to another user than the one who records.
        let git = |words: &str| {
            let script = format!("git -c 'safe.directory=*' -c user.name=test -c user.email=test@example.com {words}");
            bench.tool(&["sh", "-c", &script]).stdout
        };
        git("init");
        git("commit --allow-empty --no-gpg-sign --message=first");
        bench.collect(&flags);
        assert_eq!(bench.texts("select git_commit from runs"), [git("rev-parse HEAD").trim()]);
        assert_eq!(
            bench.texts("select key || ':' || value from labels order by 1"),
            ["branch:main", "flags:-O2 -DN=1"]
        );
        let refused = bench.attempt(&["collect", "hotspots", "--label", "main", "--", "touch", "ran"]);
        assert!(
            refused.code == 2 && refused.stderr.contains("KEY=VALUE") && !bench.path("ran").exists(),
            "{refused:?}"
        );
    }
}

#[test]
fn history_has_a_functions_cost_in_each_matching_run() {
    let bench = Bench::new();
    for (stacks, branch) in [
        ("main;parse;parse 3\nmain;parse;read 1", "main"),
        ("main;parse 50", "trial"),
        ("main;draw 2", "main"),
        ("main;parse 9", "main"),
    ] {
        bench.import_folded(stacks, &["--label", &format!("branch={branch}")]);
    }
    let rows = bench.json(&["history", "parse", "--label", "branch=main"]);
    assert_eq!(
        ["run", "self_weight", "total_weight"].map(|name| column(&rows, name)),
        [json!(["r000hs", "r002hs", "r003hs"]), json!([3, 0, 9]), json!([4, 0, 9])]
    );
    assert_eq!(column(&bench.json(&["history"]), "total_weight"), json!([4, 50, 2, 9]));
    assert_eq!(column(&bench.json(&["list", "--label", "branch=trial"]), "run"), json!(["r001hs"]));
    assert!(bench.attempt(&["history", "prase"]).stderr.contains("no matching run has a function `prase`"));
    assert!(bench.attempt(&["history", "--label", "branch=none"]).stderr.contains("no finished run"));

    std::fs::write(bench.last_run().tables_path().join("totals.parquet"), "PAR1").unwrap();
    let history = Server::start(bench.fathom(&[])).json("history?function=/parse");
    assert_eq!(
        (column(&history["points"], "id"), history["problems"].as_array().unwrap().len()),
        (json!(["r000hs", "r001hs", "r002hs"]), 1)
    );
}

#[test]
fn history_agrees_with_the_views_counts_one_iteration_and_follows_new_names() {
    let bench = Bench::new();
    let program = bench.build("shares.c", &[]);
    bench.tool(&["objcopy", "--only-keep-debug", &program, "shares.debug"]);
    bench.tool(&["strip", &program]);
    bench.import_folded("main 1", &[]);
    bench.collect(&["--repeat", "2", "--", &program]);
    assert_eq!(bench.attempt(&["history", "main"]).code, 1);
    bench.run(&["finalize", "last", "--search-dir", "."]);
    let per_iteration = "select function, sum(self_weight) / 2 as own, sum(total_weight) / 2 as total \
        from functions group by 1 order by 3 desc limit 8";
    for row in bench.sql(per_iteration) {
        let history = bench.json(&["history", row["function"].as_str().unwrap()]);
        assert_eq!(
            [column(&history, "self_weight"), column(&history, "total_weight")],
            [json!([row["own"]]), json!([row["total"]])]
        );
    }
    assert_eq!(column(&bench.json(&["history", "main", "--event", "samples"]), "run"), json!(["r000hs"]));
}

#[test]
fn prune_removes_the_oldest_by_age_or_size_and_never_a_live_run() {
    let bench = Bench::new();
    for (days, branch) in [(40, "main"), (50, "trial"), (20, "main"), (10, "main"), (0, "main")] {
        bench.import_folded("main 1", &["--label", &format!("branch={branch}")]);
        let started_ns = UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64 - days * 86_400_000_000_000;
        bench.last_run().amend(|manifest| manifest.started_unix_ns = started_ns).unwrap();
    }
    let pruned = |flags: &[&str]| bench.run(&[&["prune"], flags].concat()).stdout.replace('\n', " ");
    assert_eq!(pruned(&["--older-than", "30d", "--dry-run"]), "r001hs r000hs ");
    assert_eq!(pruned(&["--older-than", "30d", "--label", "branch=main"]), "r000hs ");
    assert_eq!(pruned(&["--max-size", &format!("{}B", bench.last_run().size_bytes() * 5 / 2)]), "r001hs r002hs ");
    for wrong in [&["prune"][..], &["prune", "--older-than", "30"], &["prune", "--max-size", "10"]] {
        assert_eq!(bench.attempt(wrong).code, 2);
    }
    let _live = bench.last_run().lock().unwrap();
    assert_eq!(pruned(&["--max-size", "0"]), "r003hs ");
    let refused = bench.attempt(&["push", "last", &format!("file://{}-team", bench.results().display())]);
    assert!(refused.stderr.contains("by another command"), "{refused:?}");
    assert_eq!(column(&bench.json(&["list"]), "run"), json!(["r004hs"]));
}

#[test]
fn history_leaves_out_failed_runs_and_failed_iterations() {
    fathom_e2e::resampling(|| {
        let bench = Bench::new();
        let program = bench.build("drifting.c", &[]);
        let third_fails = format!("echo >> count; [ $(wc -l < count) -lt 3 ] && {program}");
        bench.collect(&["--", &program]);
        bench.attempt(&["collect", "hotspots", "--", "sh", "-c", "exit 3"]);
        bench.attempt(&["collect", "hotspots", "--repeat", "5", "--", "sh", "-c", &third_fails]);
        let rows = bench.json(&["history", "constant"]);
        assert_eq!([column(&rows, "run"), column(&rows, "exit_code")], [json!(["r000hs", "r002hs"]), json!([0, 1])]);
        fathom_e2e::assert_near(rows[1]["total_weight"].clone(), 100e6, 0.15);
        assert!(bench.run(&["history"]).stderr.contains("r001hs ended with status 3"));
    });
}

#[test]
fn an_import_without_a_date_is_ordered_after_the_run_stored_before_it() {
    let bench = Bench::new();
    bench.collect(&["--", &bench.build("drifting.c", &[])]);
    std::fs::write(bench.path("script.txt"), "app 7 1.0: 1000000 cpu-clock:\n\t10 main (/app)\n\n").unwrap();
    bench.run(&["import", "script.txt"]);
    assert_eq!(column(&bench.json(&["history"]), "run"), json!(["r000hs", "r001hs"]));
}
