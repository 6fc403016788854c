//! HPC: OpenMP's regions, serial time, and vectorization.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, assert_near, assert_sampled, has_two_cpus, line_of, quiet_machine, resampling, skip};
use serde_json::json;

#[test]
fn the_uneven_region_has_its_imbalance_and_the_serial_part_its_time() {
    resampling(|| {
        if !has_two_cpus() {
            return;
        }
        let _quiet = quiet_machine();
        for (bench, policy) in Bench::each_privilege_level().zip(["", "passive", "active"]) {
            let bench =
                bench.analysing("hpc").with_variable("OMP_WAIT_POLICY", policy).with_variable("OMP_PROC_BIND", "true");
            let program = bench.build("regions.c", &["-fopenmp"]);
            // A new daemon takes a CPU for a while to read symbols, which two pinned threads cannot avoid.
            bench.collect(&["--", &program]);
            let printed = bench.collect(&["--", &program]).stdout;
            let mut measured = printed.split_whitespace().map(|word| word.parse::<f64>().unwrap());
            let true_serial_ns = measured.next().unwrap();
            let true_imbalance_ns = measured.next().unwrap();
            let [uneven, even] = ["uneven", "even"].map(|function| bench.row_of("regions", "function", function));
            assert_eq!(uneven["threads"], 2);
            assert_near(uneven["work_ns"].clone(), 500e6, 0.15);
            assert_near(uneven["imbalance_ns"].clone(), true_imbalance_ns, 0.35);
            assert_sampled!(
                even["gain_ns"].as_f64() < uneven["gain_ns"].as_f64().map(|gain_ns| gain_ns / 2.0),
                "{even} {uneven}"
            );
            assert_near(bench.metric("serial_ns").unwrap(), true_serial_ns, 0.25);
            assert_near(bench.metric("busy_cores").unwrap() * bench.metric("elapsed_ns").unwrap(), 1100e6, 0.3);
            assert_sampled!(bench.summary_names("finding")[0] == "region_gain");
        }
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn each_loops_vector_width_follows_the_compiler_flags() {
    resampling(|| {
        if !std::arch::is_x86_feature_detected!("avx2") {
            return skip("this processor has no AVX2");
        }
        let _quiet = quiet_machine();
        for bench in Bench::each_engine() {
            let bench = bench.analysing("hpc-performance");
            let kinds = |flags: &[&str]| {
                bench.collect(&["--", &bench.build("vectors.c", flags)]);
                assert_eq!(
                    bench.row_of("loops", "function", "scale")["line"],
                    line_of("vectors.c", "The loop of floats")
                );
                let of = |view, function| {
                    json!([
                        bench.row_of(view, "function", function)["kind"],
                        bench.row_of(view, "function", function)["bits"]
                    ])
                };
                ["scale", "tally", "recur"].map(|function| {
                    assert_eq!(of("vectorization", function), of("loops", function));
                    of("loops", function)
                })
            };
            let [scalar, none, narrow, wide] =
                [json!(["scalar", null]), json!(["none", null]), json!(["packed", 128]), json!(["packed", 256])];
            assert_eq!(kinds(&["-O1"]), [scalar.clone(), none, scalar.clone()]);
            assert_sampled!(
                bench.metric("vectorization").unwrap() < 0.02
                    && bench.summary_names("finding").contains(&"scalar_loop".to_owned())
            );
            assert_eq!(kinds(&["-O3"]), [narrow.clone(), narrow, scalar.clone()]);
            assert_eq!(kinds(&["-O3", "-mavx2"]), [wide.clone(), wide, scalar]);
            assert_near(bench.metric("vectorization").unwrap(), 0.65, 0.2);
        }
    });
}
