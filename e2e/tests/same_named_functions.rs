//! Functions that share a name stay apart, and are matched across builds and checkouts.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_e2e::{Bench, assert_near, assert_sampled, python, resampling, workload};
use serde_json::Value;

fn write(bench: &Bench, path: &str, text: &str) {
    fs::create_dir_all(bench.path(path).parent().unwrap()).unwrap();
    fs::write(bench.path(path), text).unwrap();
}

/// The variant and a figure of each row of a function, in order.
fn variants(rows: &Value, function: &str, figure: &str) -> Vec<(String, Value)> {
    let own = rows.as_array().unwrap().iter().filter(|row| row["function"] == function);
    let mut own: Vec<_> =
        own.map(|row| (row["variant"].as_str().unwrap_or_default().to_owned(), row[figure].clone())).collect();
    own.sort_by(|a, b| a.0.cmp(&b.0));
    own
}

#[track_caller]
fn assert_totals(bench: &Bench, function: &str, expected: &[(&str, f64)]) {
    let in_sql = bench.json(&["sql", "--run", "last", "select * from functions where event = 'cpu_time'"]);
    let found = variants(&bench.json(&["report", "last", "hotspots"]), function, "total_weight");
    assert_eq!(found, variants(&in_sql, function, "total_weight"));
    assert_eq!(
        Vec::from_iter(found.iter().map(|(variant, _)| variant)),
        Vec::from_iter(expected.iter().map(|(variant, _)| *variant))
    );
    for ((_, weight), (_, ms)) in found.into_iter().zip(expected) {
        assert_near(weight, ms * 1e6, 0.2);
    }
}

/// Builds `folder/name` from two files that each have a static `step`, and a third with a global one.
fn build_statics(bench: &Bench, (folder, name): (&str, &str), right_ms: u32, flag: &str) -> String {
    let header = format!("#include \"{}\"\n", workload("spin.h").display());
    for (side, ms) in [("left", 300), ("right", right_ms)] {
        let text =
            format!("{header}OWN_FRAME static void step(void) {{ BURN({ms}); }}\nvoid {side}(void) {{ step(); }}\n");
        write(bench, &format!("{folder}/{side}.c"), &text);
    }
    let main = "OWN_FRAME void step(void) { BURN(200); }\nvoid left(void), right(void);\n\
        int main() { left(), right(), step(); }";
    write(bench, &format!("{folder}/main.c"), &format!("{header}{main}"));
    bench.tool(&["sh", "-c", &format!("cd {folder} && cc -O2 {flag} -o {name} *.c")]);
    format!("{folder}/{name}")
}

#[test]
fn statics_of_two_files_are_two_functions_with_or_without_debug_information() {
    resampling(|| {
        for flag in ["-g", "-g0", "-g -flto", "-g -gsplit-dwarf"] {
            let bench = Bench::new();
            bench.collect(&["--", &build_statics(&bench, ("src", "app"), 100, flag)]);
            assert_totals(&bench, "step", &[("(global)", 200.0), ("(left.c)", 300.0), ("(right.c)", 100.0)]);
            assert_near(bench.stacks().weight(&["step (right.c)"]), 100e6, 0.2);
        }
    });
}

#[test]
fn same_named_statics_match_in_another_checkout_whose_program_has_another_name() {
    resampling(|| {
        let bench = Bench::new();
        for (place, right_ms) in [(("old/src", "app-0123456789abcdef"), 100), (("new/deep/src", "tool"), 250)] {
            bench.collect(&["--", &build_statics(&bench, place, right_ms, "-g")]);
        }
        let verdicts = variants(&bench.json(&["diff", "r000hs", "r001hs", "--by", "total"]), "step", "verdict");
        assert_sampled!(
            Vec::from_iter(verdicts.iter().map(|(_, verdict)| verdict)) == ["same", "same", "slower"],
            "{verdicts:?}"
        );
        let history = bench.json(&["history", "step (right.c)"]);
        assert_near(history[0]["total_weight"].clone(), 100e6, 0.2);
        assert_near(history[1]["total_weight"].clone(), 250e6, 0.2);
    });
}

#[test]
fn overloads_are_told_apart_by_their_parameters() {
    resampling(|| {
        let bench = Bench::new();
        let text = "OWN_FRAME void area(int) { BURN(100); }\nOWN_FRAME void area(double) { BURN(300); }\n\
                    OWN_FRAME void alone(int) { BURN(100); }\nint main() { area(1), area(1.0), alone(1); }";
        write(&bench, "shapes.cpp", &format!("#include \"{}\"\n{text}", workload("spin.h").display()));
        bench.tool(&["g++", "-O2", "-g", "-o", "shapes", "shapes.cpp"]);
        bench.collect(&["--", "./shapes"]);
        assert_totals(&bench, "area", &[("(double)", 300.0), ("(int)", 100.0)]);
        assert_totals(&bench, "alone", &[("", 100.0)]);
        assert_eq!(bench.json(&["report", "last", "lines", "--function", "area(int)"])[0]["line"], 2);
    });
}

#[test]
fn python_files_of_one_name_are_two_modules_and_a_search_finds_their_packages() {
    resampling(|| {
        let bench = Bench::new();
        let Some(python) = python("python3.12") else { return };
        for (package, seconds) in [("shop", 0.3), ("billing", 0.15)] {
            let body =
                format!("  end = time.thread_time() + {seconds}\n  while time.thread_time() < end: sum(range(999))\n");
            write(&bench, &format!("{package}/views.py"), &format!("import time\ndef index():\n{body}"));
        }
        bench.collect(&[
            "--",
            &python,
            "-B",
            "-c",
            "import shop.views, billing.views; shop.views.index(); billing.views.index()",
        ]);
        assert_totals(&bench, "index", &[("(billing/views.py)", 150.0), ("(shop/views.py)", 300.0)]);
        let modules = |filter: &[&str]| {
            let rows = bench.json(&[&["report", "last", "hotspots"], filter].concat());
            Vec::from_iter(variants(&rows, "index", "module").into_iter().map(|(_, module)| module))
        };
        assert_eq!(modules(&["--module", "views.py"]), ["billing.views.py", "shop.views.py"]);
        assert_eq!(modules(&["--search", "billing.views"]), ["billing.views.py"]);
        assert_eq!(modules(&["--search", "shop/"]), ["shop.views.py"]);
    });
}
