//! A prediction from one recording agrees with the real change, and is the same in the terminal and in SQL.

use fathom_e2e::{Bench, assert_sampled, has_two_cpus, quiet_machine, resampling};

#[test]
fn only_the_function_on_the_critical_path_gains() {
    let _quiet = quiet_machine();
    let bench = Bench::new().analysing("threading");
    if !bench.is_privileged() || !has_two_cpus() {
        return;
    }
    let program = bench.build("changes.c", &[]);
    resampling(|| {
        bench.collect(&["--", &program, "lopsided"]);
        let ranking = bench.json(&["report", "last", "what-if"]);
        let of = |name: &str| ranking.as_array().unwrap().iter().find(|row| row["function"] == name).unwrap().clone();
        let gain = |name| of(name)["gain"].as_f64().unwrap();
        // They are 50% and 0.
        assert_sampled!((0.3..0.55).contains(&gain("produce")) && gain("consume") < 0.15, "{ranking:#}");

        let asked = bench.json(&["report", "last", "what-if", "--faster", "produce=2"]);
        assert_eq!(asked[0]["predicted_ns"], of("produce")["predicted_ns"]);
        assert_eq!(asked[0]["predicted_ns"], bench.number("select predicted_ns from what_if('faster=produce=2')"));
        assert_eq!(bench.number("select predicted_ns - elapsed_ns from what_if('faster=produce=1')"), 0);
    });
    for (arguments, part) in [
        (&["what-if", "--faster", "produce=0"][..], "not a factor"),
        (&["what-if", "--faster", "prod=2"], "such as `produce`"),
        (&["what-if", "--without-lock", "gate"], "no thread waited"),
        (&["what-if", "--search", "produce"], "no filter"),
        (&["hotspots", "--faster", "produce=2"], "for `what-if`"),
    ] {
        let stderr = bench.attempt(&[&["report", "last"], arguments].concat()).stderr;
        assert!(stderr.contains(part), "{stderr}");
    }
}

#[test]
fn a_run_without_wakers_says_how_to_get_them() {
    let bench = Bench::new().analysing("threading").on("ptrace");
    bench.collect(&["--", &bench.build("changes.c", &[]), "prepare"]);
    let stderr = bench.attempt(&["report", "last", "what-if", "--faster", "prepare=2"]).stderr;
    assert!(stderr.contains("no prediction") && stderr.contains("as root"), "{stderr}");
    let rows = bench.sql("select predicted_ns, notes from what_if");
    assert!(rows[0]["predicted_ns"].is_null() && rows[0]["notes"].as_str().unwrap().contains("as root"), "{rows:?}");
}
