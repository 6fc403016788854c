use std::fs;
use std::os::unix::fs::symlink;

use fathom_e2e::{Bench, Server, finish, recorder_binary, resampling};

use crate::podman::{self, Container};
use crate::sshd::Host;

/// Lets a container run the host's programs.
const WITH_USR: [&str; 2] = ["--volume", "/usr:/usr:ro"];

fn link_into_usr(bench: &Bench) {
    for folder in ["bin", "lib", "lib64"] {
        symlink(format!("usr/{folder}"), bench.path("root").join(folder)).unwrap();
    }
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn by_its_name_it_has_all_its_processes_with_their_frames_and_its_own_source() {
    let bench = podman::bench();
    link_into_usr(&bench);
    bench.build_as("root/native", "shares.c", &[]);
    // The host has another file at the script's path.
    let script = bench.path("app.py").display().to_string();
    fs::write(&script, "def on_the_host(): pass\n").unwrap();
    let inside = format!("{}{script}", bench.path("root").display());
    fs::create_dir_all(inside.strip_suffix("app.py").unwrap()).unwrap();
    fs::write(inside, "def in_the_container():\n    while True: sum(range(9))\nin_the_container()\n").unwrap();
    let container = Container::start(&bench, &WITH_USR, &["/native", "600000"]);
    container.podman(&["exec", "--detach", "shop", "/usr/bin/python3", &script]);
    let _neighbour = bench.start(&[&bench.build("busy.c", &[]), "1000000"]);

    for engine in ["perf", "ptrace"] {
        bench.record_a_while(&["--engine", engine, "--container", "shop"]);
        let stacks = bench.stacks();
        stacks.assert_path(&["main", "heavy"]);
        stacks.assert_path(&["<module>", "in_the_container"]);
        assert_eq!(stacks.weight(&["compute"]), 0);
        let source = bench.run(&["report", "last", "lines", "--function", "in_the_container"]).stdout;
        assert!(source.contains("while True"), "{source}");
    }

    let listed = Server::start(bench.fathom(&[])).json("processes");
    let inside = listed.as_array().unwrap().iter().filter(|process| process["container"] == "shop");
    assert_eq!(inside.count(), 2, "{listed}");
    let missing = finish(&mut bench.collector(&["--container", "shops"]));
    assert!(missing.code == 1 && missing.stderr.contains("`shop`"), "{missing:?}");
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn over_ssh_it_is_found_by_its_id_and_its_end_ends_the_run() {
    let bench = Bench::new();
    let variables = podman::configure(&bench);
    let words = variables.clone().map(|(name, value)| format!("{name}={value}")).join(" ");
    let bench = variables.into_iter().fold(bench, |bench, (name, value)| bench.with_variable(name, value));
    let host = Host::start_with(bench, &words);
    let bench = &host.bench;
    bench.build_as("root/native", "shares.c", &["-static"]);
    let container = Container::start(bench, &[], &["/native", "600000"]);
    let id = container.podman(&["ps", "--quiet"]);

    let collecting = bench.start_collecting(&["--ssh", "root-box", "--container", id.trim()]);
    bench.wait_for_samples(100);
    drop(container);
    collecting.wait().ok();
    bench.stacks().assert_path(&["main", "heavy"]);
    assert!(bench.last_run().manifest().unwrap().command.starts_with("container shop: /native"));
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn the_recorder_runs_in_an_empty_container_where_perf_events_are_forbidden() {
    resampling(|| {
        let bench = podman::bench();
        fs::copy(recorder_binary(), bench.path("root/fathom-record")).unwrap();
        bench.build_as("root/native", "shares.c", &["-static"]);
        let command = ["/fathom-record", "hotspots", "-o", "/run.fathom", "--", "/native", "600"];
        let container = Container::start(&bench, &[], &command);
        assert_eq!(container.podman(&["wait", "shop"]), "0\n");

        bench.run(&["import", "root/run.fathom"]);
        assert_eq!(bench.texts("select engine from runs"), ["ptrace"]);
        bench.stacks().assert_matches(&container.podman(&["logs", "shop"]));
        // The source is only on this side.
        let source = bench.run(&["report", "last", "lines", "--function", "heavy"]).stdout;
        assert!(source.contains("SPEND(ms)"), "{source}");
    });
}
