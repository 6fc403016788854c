//! Exported runs import again unchanged, and other tools' profiles become runs.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::collections::BTreeMap;
use std::fs;

use fathom_e2e::{Bench, Server, assert_sampled, finish, has_perf_events, has_tool, resampling};
use serde_json::json;

fn weights(bench: &Bench) -> BTreeMap<Vec<String>, i64> {
    let mut sums = BTreeMap::new();
    for (frames, weight) in bench.stacks().0 {
        *sums.entry(frames).or_default() += weight;
    }
    sums
}

fn import(bench: &Bench, bytes: impl AsRef<[u8]>) -> fathom_e2e::Finished {
    fs::write(bench.path("profile.txt"), bytes).unwrap();
    bench.attempt(&["import", "profile.txt"])
}

fn left_in_results(bench: &Bench) -> Vec<String> {
    let entries = fs::read_dir(bench.results()).into_iter().flatten().flatten();
    entries.filter(|entry| entry.path().is_dir()).map(|entry| entry.file_name().into_string().unwrap()).collect()
}

#[test]
fn every_format_comes_back_with_the_same_stacks() {
    let bench = Bench::unprivileged();
    bench.collect(&["--name", "first", "--", &bench.build("viewer.c", &[])]);
    let recorded = weights(&bench);
    for format in ["folded", "pprof", "firefox", "bundle"] {
        bench.run(&["export", "first", "--format", format, "-o", "file"]);
        bench.run(&["import", "file"]);
        assert_eq!(weights(&bench), recorded, "{format}");
    }
}

#[test]
fn go_reads_the_pprof_and_fathom_reads_what_go_writes() {
    if has_tool("go") {
        let bench = Bench::new();
        bench.collect(&["--", &bench.build("shares.c", &[])]);
        let heavy_ns = bench.number("select self_weight from functions where function = 'heavy'");
        bench.run(&["export", "last", "--format", "pprof"]);
        let top = bench.tool(&["go", "tool", "pprof", "-top", "-unit=ns", "r000hs.pb.gz"]).stdout;
        assert!(
            top.lines().any(|line| line.trim().starts_with(&format!("{heavy_ns}ns")) && line.ends_with(" heavy")),
            "{top}"
        );
        assert!(top.contains("light (inline)"), "{top}");
        let recorded = weights(&bench);
        bench.tool(&["go", "tool", "pprof", "-proto", "-output", "again.pb.gz", "r000hs.pb.gz"]);
        bench.run(&["import", "again.pb.gz"]);
        assert_eq!(weights(&bench), recorded);
    }
}

#[test]
fn a_bundle_shows_its_source_elsewhere_unless_that_was_left_out() {
    let bench = Bench::new();
    let elsewhere = Bench::new();
    bench.collect(&["--", &bench.build("drifting.c", &[]), "60", "--password=swordfish"]);
    for (flags, has_source) in [(&["--with-secrets"][..], true), (&["--with-secrets", "--no-source"], false)] {
        let file = elsewhere.path("run.fathom").display().to_string();
        bench.run(&[&["export", "last", "--format", "bundle", "-o", &file], flags].concat());
        elsewhere.run(&["import", "run.fathom"]);
        let server = Server::start(elsewhere.fathom(&[]));
        let [source, overview, log] = ["source?function=/varying&", "overview?", "log?"]
            .map(|route| server.json(&format!("{route}run=last")).to_string());
        assert_eq!(
            (source.contains("The line that varies"), (overview + &log).contains("swordfish")),
            (has_source, has_source)
        );
    }
}

#[test]
fn a_bundle_writes_nowhere_but_its_own_run() {
    if has_tool("tar") {
        let bench = Bench::new();
        let victim = Bench::new();
        bench.collect(&["--", "true"]);
        bench.run(&["export", "last", "--format", "bundle", "-o", "good"]);
        fs::write(bench.path("payload"), "harm").unwrap();
        std::os::unix::fs::symlink(victim.path("escaped"), bench.path("link")).unwrap();
        let absolute = victim.path("escaped").display().to_string();
        for (file, name) in
            [("payload", "fathom-run/../../escaped"), ("payload", absolute.as_str()), ("link", "fathom-run/log")]
        {
            fs::copy(bench.path("good"), bench.path("bad")).unwrap();
            bench.tool(&[
                "tar",
                "--append",
                "--absolute-names",
                "-f",
                "bad",
                &format!("--transform=s|^{file}$|{name}|"),
                file,
            ]);
            let refused = import(&victim, fs::read(bench.path("bad")).unwrap());
            assert!(refused.code == 1 && refused.stderr.contains("is no part of a run"), "{name}: {refused:?}");
            assert!(!victim.path("escaped").exists() && left_in_results(&victim).is_empty());
        }
    }
}

#[test]
fn every_form_of_perfs_output_imports_with_the_true_shares() {
    resampling(|| {
        if !has_tool("perf") || !has_perf_events() {
            return;
        }
        let bench = Bench::new();
        let record = format!(
            "perf record -q -N -e cpu-clock:u -F 1000 --call-graph dwarf,4096 $@ -- sh -c '{} > spent'",
            bench.build("shares.c", &[])
        );
        for (flags, afterwards) in [
            ("-o file", ""),
            ("-o - ", "> file"),
            ("-z -o file", ""),
            ("-e page-faults:u -o file", ""),
            ("-o data", "&& gzip -c data > file"),
            ("-o data", "&& perf script -i data > file"),
        ] {
            bench.tool(&["sh", "-c", &format!("rm -f file data; {} {afterwards}", record.replace("$@", flags))]);
            bench.run(&["import", "file"]);
            let stacks = bench.stacks();
            stacks.assert_matches(&fs::read_to_string(bench.path("spent")).unwrap());
            stacks.assert_path(&["main", "outer", "medium"]);
        }
        let truncation = bench.tool(&["sh", "-c", "head -c $(($(wc -c < data) / 2)) data > half"]);
        let refused = bench.attempt(&["import", "half"]);
        assert!(truncation.code == 0 && refused.code == 1 && refused.stderr.contains("cut short"), "{refused:?}");
    });
}

#[test]
fn context_switches_become_waits() {
    resampling(|| {
        if has_tool("perf") && has_perf_events() {
            let bench = Bench::new();
            bench.tool(&[
                "perf",
                "record",
                "-q",
                "-N",
                "-e",
                "cpu-clock:u",
                "--switch-events",
                "-g",
                "--",
                "sh",
                "-c",
                "i=0; while [ $((i+=1)) -lt 20000 ]; do :; done; exec sleep 0.3",
            ]);
            bench.run(&["import", "perf.data"]);
            let longest_ns = bench.number("select max(duration_ns) from waits where kind <> 'preempted'");
            assert_sampled!((300_000_000..2_000_000_000).contains(&longest_ns), "{longest_ns}");
            assert!(bench.run(&["report", "last", "threads"]).stdout.contains("sleep"));
        }
    });
}

#[test]
fn a_cpuprofile_from_node_imports_with_its_callers_and_files() {
    resampling(|| {
        if has_tool("node") {
            let bench = Bench::new();
            bench.tool(&["node", "--cpu-prof", "--cpu-prof-name=node.cpuprofile", &bench.script("shares.js")]);
            bench.run(&["import", "node.cpuprofile"]);
            bench.stacks().assert_path(&["timed", "wide"]);
            assert!(bench.stacks().weight(&["wide"]) > bench.stacks().weight(&["narrow"]));
            assert!(bench.texts("select file from samples where function = 'wide' limit 1")[0].ends_with("shares.js"));
        }
    });
}

#[test]
fn folded_stacks_are_the_same_however_they_were_saved() {
    let bench = Bench::new();
    let text = "# made by hand\nmain;run (a b.py:3) 5\n\nmain;vec<[é; 4]> 2\n";
    let crlf = text.replace('\n', "\r\n");
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(crlf.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into(), format!("\u{feff}{crlf}").into_bytes(), utf16, text.trim_end().into()] {
        import(&bench, bytes).ok();
        let rows = bench.sql("select function, weight, time_ns from samples order by 2");
        assert_eq!(
            rows,
            [("vec<[é; 4]>", 2), ("run", 5)]
                .map(|(name, weight)| json!({"function": name, "weight": weight, "time_ns": null}))
        );
    }
    import(&bench, "a;b 1.5\na;c -0.25\nstray words\na;b 0.5\n").ok();
    assert_eq!(bench.number("select max(weight) / -min(weight) from samples"), 8);
    assert_eq!(bench.number("select count from diagnostics where code = 'records_skipped'"), 1);
    let piped = finish(bench.fathom(&["import", "-"]).stdin(fs::File::open(bench.path("profile.txt")).unwrap())).ok();
    assert_eq!(piped.stdout, "r005hs\n");
}

#[test]
fn a_bad_file_is_refused_with_its_cause_and_place_and_leaves_no_run() {
    let bench = Bench::new();
    let deep = format!("{} 1\n", vec!["f"; 70_000].join(";"));
    for (bytes, cause) in [
        (&b""[..], "it is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "no known format"),
        (b"main;a 1\nmain;b 2\nmain;c", "cut short at line 3"),
        (b"main;a 0\n", "has no samples"),
        (b"main;a 1 2\nmain;b 3 4\n", "two counts"),
        (b"main;a 1,5\n", "`1,5` at line 1"),
        (b"{\"nodes\": [{\"id\": 1,\n \"callFr", "cut short at line 2"),
        (b"{\"other\": 1}", "has no `nodes`"),
        (b"PERFILE2\x68\0\0\0", "cut short"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\x4d", "cut short"),
        (deep.as_bytes(), "beyond the limit"),
    ] {
        let refused = import(&bench, bytes);
        assert!(
            refused.code == 1 && refused.stderr.contains(cause) && refused.stderr.lines().count() == 1,
            "{cause}: {refused:?}"
        );
        assert!(left_in_results(&bench).is_empty(), "{cause}");
    }
}
