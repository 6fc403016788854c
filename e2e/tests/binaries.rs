//! A process is symbolized from the very file that it mapped, even if that was deleted or replaced.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_e2e::{Bench, Running, finish, has_tool, is_root, resampling, skip};

fn plugin(bench: &Bench, name: &str, flags: &[&str]) -> String {
    bench.build_as(name, "plugin.c", &[&["-shared", "-fPIC", &format!("-DNAME={name}")], flags].concat())
}

/// Root reaches any mapped file through /proc. An ordinary user cannot, so both are tested.
fn benches() -> impl Iterator<Item = Bench> {
    Bench::each_engine().chain([Bench::unprivileged(), Bench::unprivileged().on("ptrace")])
}

fn assert_attach_symbolizes(bench: &Bench, target: &Running, function: &str) {
    bench.record_a_while(&["--pid", &target.pid().to_string()]);
    bench.stacks().assert_path(&["_start", "main", "call", "run", function]);
}

#[test]
fn files_that_were_deleted_or_replaced_before_the_attach_are_symbolized() {
    resampling(|| {
        for bench in benches() {
            let host = bench.build("host.c", &["-ldl"]);
            let library = plugin(&bench, "original", &[]);
            let target = bench.start(&[&host, "load", &library, "serve"]);
            target.wait_for_output("ready");
            fs::remove_file(&host).unwrap();
            fs::rename(plugin(&bench, "impostor", &[]), &library).unwrap();
            assert_attach_symbolizes(&bench, &target, "original");
        }
    });
}

#[test]
fn a_library_that_is_rebuilt_in_place_has_each_builds_symbols() {
    resampling(|| {
        for (bench, flags) in Bench::each_engine().flat_map(|bench| {
            let twin = Bench::new().on(bench.engine());
            [(bench, &[][..]), (twin, &["-Wl,--build-id=none"])]
        }) {
            let old = plugin(&bench, "old", flags);
            let new = plugin(&bench, "new", flags);
            let host = bench.build("host.c", &["-ldl"]);
            let overwrite = format!("cat {new} > {old}");
            let load_and_run = |ms| ["load", &old, "run", ms, "unload"];
            let finished = bench.collect(
                &[&["--", &host][..], &load_and_run("300"), &["shell", &overwrite], &load_and_run("200")].concat(),
            );
            bench.stacks().assert_matches(&finished.stdout);
        }
    });
}

#[test]
fn the_daemon_does_not_reuse_the_symbols_of_a_rebuilt_program() {
    resampling(|| {
        let bench = Bench::new();
        for name in ["before", "after"] {
            let program = bench.build("shares.c", &[&format!("-Dheavy={name}"), "-Wl,--build-id=none"]);
            bench.collect(&["--", &program, "100"]);
            bench.stacks().assert_path(&["main", name]);
        }
    });
}

#[test]
fn a_library_in_a_memfd_is_symbolized() {
    resampling(|| {
        for bench in benches() {
            let host = bench.build("host.c", &["-ldl"]);
            let library = plugin(&bench, "in_memory", &[]);
            bench.collect(&["--", &host, "memfd", &library, "run", "300"]);
            bench.stacks().assert_path(&["_start", "main", "call", "run", "in_memory"]);
        }
    });
}

#[test]
fn a_library_in_another_mount_namespace_is_not_confused_with_ours_at_its_path() {
    resampling(|| {
        for bench in Bench::each_engine().filter(|_| is_root() && has_tool("unshare")) {
            if finish(bench.command("unshare").args(["--mount", "true"])).code != 0 {
                return skip("mount namespaces are forbidden here");
            }
            let host = bench.build("host.c", &["-ldl"]);
            let inside = plugin(&bench, "inside", &[]);
            fs::create_dir(bench.path("lib")).unwrap();
            fs::rename(plugin(&bench, "outside", &[]), bench.path("lib/plugin")).unwrap();
            let script =
                format!("mount -t tmpfs none lib && mv {inside} lib/plugin && exec {host} load lib/plugin serve");
            let target = bench.start(&["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", &script]);
            target.wait_for_output("ready");
            assert_attach_symbolizes(&bench, &target, "inside");
        }
    });
}
