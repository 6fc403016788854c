//! The user's own code is told from the runtime and from third parties, and the first finding is about it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_e2e::{Bench, has_tool, python_with};

fn write(bench: &Bench, path: &str, text: &str) {
    let path = bench.path(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn first_finding(bench: &Bench) -> String {
    let rows = bench.json(&["report", "last"]);
    let finding = rows.as_array().unwrap().iter().find(|row| row["name"] == "hot_function");
    finding.unwrap_or_else(|| panic!("no function stands out in {rows:#}"))["value"].as_str().unwrap().to_owned()
}

/// The kind of code and the package of a function.
fn owner(bench: &Bench, function: &str) -> String {
    let query =
        format!("select distinct code_kind || ' ' || package from stack_frames where function like '{function}'");
    bench.texts(&query).join(", ")
}

#[track_caller]
fn assert_leads_with(bench: &Bench, parts: [&str; 3]) {
    let finding = first_finding(bench);
    assert!(finding.starts_with(parts[0]) && parts.iter().all(|part| finding.contains(part)), "{finding}");
}

const SORTER: &str = "\
import numpy, time
def rank(values):
    return numpy.argsort(values)
values = numpy.random.default_rng(1).random(300_000)
end = time.thread_time() + 1
while time.thread_time() < end:
    rank(values)
";

#[test]
fn time_in_a_python_package_is_charged_to_the_line_that_calls_it_and_can_be_corrected() {
    let Some(python) = python_with("numpy") else { return };
    let bench = Bench::new().with_variable("OPENBLAS_NUM_THREADS", "1");
    write(&bench, "shop/ranks.py", SORTER);
    let printed = bench.collect(&["--", &python, "shop/ranks.py"]).stderr;
    assert!(printed.contains("Heaviest Branch of Your Code"), "{printed}");
    assert_leads_with(&bench, ["rank takes", "ranks.py:3", "argsort in numpy"]);
    assert_eq!(owner(&bench, "rank"), "user shop");
    assert_eq!(owner(&bench, "_find_and_load"), "system importlib");

    let top = |flags: &[&str]| bench.json(&[&["report", "last", "hotspots"], flags].concat())[0].clone();
    assert_eq!(top(&["--stack-mode", "user-only"])["function"], "rank");
    assert_eq!(top(&["--group-by", "package"])["package"], "numpy");
    let by_total = bench.json(&["report", "last", "hotspots", "--sort", "total"]);
    let totals = Vec::from_iter(by_total.as_array().unwrap().iter().map(|row| -row["total_weight"].as_i64().unwrap()));
    assert!(totals.is_sorted() && by_total[0]["self_weight"] == 0, "{}", by_total[0]);

    bench.run(&["code", "last", "--mine", "numpy", "--not-mine", "./shop"]);
    assert_eq!(owner(&bench, "rank"), "third-party shop");
    assert_ne!(top(&["--stack-mode", "user-only"])["function"], "rank");
    assert!(bench.attempt(&["code", "last", "--mine", "nunpy"]).stderr.contains("has no code of `nunpy`"));
    bench.run(&["code", "last", "--reset"]);
    assert_eq!(owner(&bench, "rank"), "user shop");
}

#[test]
fn a_correction_can_come_with_the_recording() {
    let bench = Bench::new();
    bench.collect(&["--not-mine", "shares", "--", &bench.build("shares.c", &[]), "50"]);
    assert_eq!(owner(&bench, "main"), "third-party shares");
}

#[test]
fn an_installed_program_counts_as_the_users() {
    let bench = Bench::new();
    bench.collect(&["--", "sh", "-c", "i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done"]);
    let kinds =
        "select code_kind from samples where module in ('dash', 'bash') group by 1 order by sum(weight) desc limit 1";
    assert_eq!(bench.texts(kinds), ["user"]);
}

const CRATE: &str = "\
#[inline(never)]
pub fn churn(values: &[u64], rounds: usize) -> u64 {
    (0..rounds).fold(1, |sum, round| sum.wrapping_mul(31) ^ values[(sum as usize ^ round) & 3])
}
";
const RUST_PROGRAM: &str = "\
#[inline(never)]
fn digest() -> u64 {
    hash_mill::churn(std::hint::black_box(&[1, 2, 3, 4]), std::hint::black_box(100_000_000)) + 1
}
fn main() {
    println!(\"{}\", digest());
}
";

#[test]
fn a_crate_from_the_registry_is_known_with_and_without_debug_information() {
    let bench = Bench::new();
    let library = ".cargo/registry/src/index.crates.io-0/hash-mill-1.2.0/src/lib.rs";
    write(&bench, library, CRATE);
    write(&bench, "shop.rs", RUST_PROGRAM);
    let library = bench.path(library).display().to_string();
    for debug in ["-Cdebuginfo=0", "-Cdebuginfo=2"] {
        let rustc = ["rustc", "--edition=2024", "-O", debug];
        bench.tool(&[&rustc[..], &["--crate-type=rlib", "--crate-name=hash_mill", &library]].concat());
        bench.tool(&[&rustc[..], &["--extern=hash_mill=libhash_mill.rlib", "shop.rs"]].concat());
        bench.collect(&["--", "./shop"]);
        assert_eq!(owner(&bench, "hash_mill::churn"), "third-party hash_mill", "{debug}");
        assert_leads_with(&bench, ["shop::digest takes", "heaviest call", "hash_mill::churn"]);
    }
}

#[test]
fn node_modules_are_a_third_partys() {
    if !has_tool("node") {
        return;
    }
    let bench = Bench::new();
    let mill = "exports.churn = function churn(n) { let x = 1; while (n--) x = (x * 31 + n) | 0; return x; };";
    write(&bench, "node_modules/@acme/mill/index.js", mill);
    let program = "const mill = require('@acme/mill');\nfunction digest() {\n  return mill.churn(3e8);\n}\ndigest();";
    write(&bench, "shop/app.js", program);
    bench.collect(&["--", "node", "shop/app.js"]);
    assert_leads_with(&bench, ["digest takes", "app.js:3", "churn in @acme/mill"]);
}

const JAVA_PROGRAM: &str = "\
package com.shop;
public class Till {
    static int total() {
        return java.math.BigInteger.valueOf(7).pow(3_000_000).bitCount();
    }
    public static void main(String[] words) {
        for (int i = 0; i < 3; i++) System.out.println(total());
    }
}
";

#[test]
fn the_jdk_is_the_runtimes() {
    if !has_tool("javac") {
        return;
    }
    let bench = Bench::new();
    write(&bench, "com/shop/Till.java", JAVA_PROGRAM);
    bench.tool(&["javac", "com/shop/Till.java"]);
    bench.collect(&["--", "java", "com.shop.Till"]);
    assert_leads_with(&bench, ["com.shop.Till.total takes", "Till.java:4", "call is java.math.BigInteger"]);
    assert_eq!(bench.texts("select distinct code_kind from stack_frames where module = 'libjvm.so'"), ["system"]);
}
