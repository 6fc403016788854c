//! The findings of I/O, on runs of one second whose rows are given.

use std::sync::Arc;

use fathom_schemas::filter::Filter;
use fathom_schemas::manifest::{Analysis, Event, FORMAT_VERSION, Manifest, Sampling, Tally};
use fathom_schemas::stored::IoOp;
use fathom_schemas::units::SECOND_NS;
use fathom_store::Results;
use fathom_store::journal::{Commit, Segment};

use crate::analyses::report::report;
use crate::model::testing::{block_on, commit_of};
use crate::model::{Detail, Profile};

const SERVER: &str = "tcp to 10.0.0.7:5432";

/// So many calls, each of so many bytes and nanoseconds.
fn calls(kind: &str, file: &str, count: i64, bytes: i64, ns: i64) -> IoOp {
    IoOp {
        kind: kind.to_owned(),
        file: Some(file.to_owned()),
        count,
        bytes: count * bytes,
        asked_bytes: count * bytes,
        duration_ns: count * ns,
        ..IoOp::default()
    }
}

fn trips(count: i64, ns: i64) -> IoOp {
    IoOp { round_trips: count, round_trip_ns: count * ns, ..calls("write", SERVER, count, 80, 100) }
}

fn replies(count: i64) -> IoOp {
    IoOp { replies: count, ..calls("write", "tcp accepted on 0.0.0.0:80", count, 900, 100) }
}

fn codes(io_ops: &[IoOp]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let sampling = Sampling { events: vec![Event::cpu_time()], stacks: true, interval_ns: 1, ..Sampling::default() };
    let manifest = Manifest { format_version: FORMAT_VERSION, analysis: Analysis::Io, sampling, ..Manifest::default() };
    let (run, _lock) = Results::new(folder.path()).create(&manifest).unwrap();
    let tally = Some(Tally { elapsed_ns: SECOND_NS, ..Tally::default() });
    let commit = Commit { io_ops: io_ops.to_vec(), tally, ..commit_of("main;work 300000000") };
    Segment::create(&run, 0).unwrap().append(&commit).unwrap();
    let profile = Arc::new(Profile::open(&run, Detail::Samples).unwrap());
    let findings = block_on(report(&profile, &Filter::default())).unwrap().findings;
    Vec::from_iter(findings.into_iter().map(|finding| finding.code)).join(" ")
}

#[test]
fn small_calls_count_only_where_a_buffer_would_help() {
    let reads = |file| calls("read", file, 100_000, 16, 1000);
    assert_eq!(codes(&[reads("/data/index")]), "small_io");
    assert_eq!(codes(&[reads("/data/index"), calls("open", "/data/index", 100_000, 0, 100)]), "io_light");
    assert_eq!(codes(&[IoOp { asked_bytes: 100_000 << 16, ..reads("pipe") }]), "io_light");
    assert_eq!(codes(&[reads("socket pair"), calls("write", "socket pair", 100_000, 16, 1000)]), "io_light");
    assert_eq!(codes(&[reads(SERVER), calls("close", SERVER, 100_000, 0, 100)]), "io_light");
    assert_eq!(codes(&[reads("eventfd")]), "io_light");
    assert_eq!(codes(&[calls("read", "/data/index", 3000, 16, 1000)]), "io_light");
}

#[test]
fn syncs_count_only_with_little_data_between_and_several_for_each_request() {
    let syncs = calls("sync", "/data/log", 500, 0, 1_000_000);
    let writes = |bytes| calls("write", "/data/log", 500, bytes, 1000);
    assert_eq!(codes(&[syncs.clone(), writes(100)]), "sync_per_record");
    assert_eq!(codes(&[IoOp { is_durable: true, duration_ns: SECOND_NS / 2, ..writes(100) }]), "sync_per_record");
    assert_eq!(codes(&[syncs.clone(), writes(4 << 20)]), "io_time");
    assert_eq!(codes(&[syncs, writes(100), replies(500)]), "io_time");
}

#[test]
fn round_trips_count_only_in_a_loop_and_one_after_another() {
    assert_eq!(codes(&[trips(4000, 100_000), replies(40)]), "round_trips");
    assert_eq!(codes(&[trips(4000, 100_000), replies(4000)]), "io_time");
    assert_eq!(codes(&[trips(4000, 10_000_000)]), "io_time");
    assert_eq!(codes(&[trips(400, 1_000_000), calls("read", SERVER, 400, 1 << 20, 1000)]), "io_time");
    assert_eq!(codes(&[IoOp { bytes: 4000 * 10_000, ..trips(4000, 100_000) }]), "io_time");
    assert_eq!(codes(&[trips(20, 100_000)]), "io_light");
}

#[test]
fn the_costliest_pattern_comes_first() {
    let reads = |ns| calls("read", "/data/index", 100_000, 16, ns);
    assert_eq!(codes(&[trips(4000, 100_000), reads(1000)]), "round_trips small_io");
    assert_eq!(codes(&[trips(2500, 100_000), reads(7000)]), "small_io round_trips");
}
