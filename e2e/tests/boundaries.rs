//! What each crate must not know, as ARCHITECTURE.md has it.

use std::process::Command;

use fathom_e2e::finish;

#[test]
fn no_crate_depends_on_what_it_must_not_know() {
    let mut cargo = Command::new(env!("CARGO"));
    let printed = finish(cargo.args(["metadata", "--no-deps", "--format-version=1", "--offline"])).ok().stdout;
    let metadata: serde_json::Value = serde_json::from_str(&printed).unwrap();
    for (name, strangers) in [
        ("fathom-schemas", "fathom- tokio parquet rustix libc"),
        ("fathom-calls", "fathom-store fathom-backend fathom-collector leptos tokio parquet rustix libc"),
        ("fathom-store", "fathom-collector fathom-backend datafusion object axum"),
        ("fathom-bucket", "fathom-collector fathom-backend datafusion axum"),
        ("fathom-collector", "fathom-backend datafusion axum tokio"),
        ("fathom-agent", "fathom-schemas fathom-store fathom-collector arrow tokio"),
        ("fathom-agent-heap", "fathom-schemas fathom-store fathom-collector arrow tokio"),
        ("fathom-agent-journal", "fathom- arrow tokio libc"),
        ("fathom-agent-trace", "fathom-schemas fathom-store fathom-collector arrow tokio"),
        ("fathom-backend", "fathom-collector perf-event object gimli addr2line"),
        ("fathom-wasm-viewer", "leptos fathom-store fathom-backend"),
        ("fathom-frontend", "parquet datafusion fathom-store fathom-backend"),
        ("fathom-e2e", "fathom-collector fathom-backend"),
    ] {
        let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == name).unwrap();
        for dependency in package["dependencies"].as_array().unwrap() {
            let dependency = dependency["name"].as_str().unwrap();
            assert!(!strangers.split(' ').any(|stranger| dependency.starts_with(stranger)), "{name} uses {dependency}");
        }
    }
}
