//! A journal that is cut, zeroed or damaged at any byte opens with every other commit, and reports damage.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use fathom_schemas::manifest::{Event, FORMAT_VERSION, Manifest, Status, Tally};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{
    Allocation, Frame, Location, Module, Process, Sample, Site, Stack, StackState, Thread, Wait,
};
use fathom_store::journal::{Commit, Segment};
use fathom_store::{Results, Run, Snapshot};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

/// Commit `id` of a segment brings one new stack, whose function is named after the weight of its samples.
fn commit(id: u32, weight: i64, samples: usize) -> Commit {
    Commit {
        modules: vec![Module { id, ..Module::default() }],
        locations: vec![Location { id, module: id, address: 0x1000 }],
        frames: vec![Frame { location: id, function: weight.to_string(), named: true, ..Frame::default() }],
        stacks: vec![Stack { id, parent: id.checked_sub(1), location: id }],
        processes: vec![Process::default()],
        threads: vec![Thread { id, ..Thread::default() }],
        samples: vec![Sample { time_ns: weight, thread: id, weight, stack: id, ..Sample::default() }; samples],
        tally: Some(Tally { elapsed_ns: weight, ..Tally::default() }),
        ..Commit::default()
    }
}

fn new_run(folder: &Path) -> Run {
    let mut manifest = Manifest { format_version: FORMAT_VERSION, ..Manifest::default() };
    manifest.sampling.events.push(Event::cpu_time());
    Results::new(folder).create(&manifest).unwrap().0
}

fn segment_path(run: &Run, number: usize) -> PathBuf {
    run.journal_path().join(format!("{number:08}.commits"))
}

fn samples_of(snapshot: &Snapshot) -> Vec<Sample> {
    let all_columns = Vec::from_iter(0..Sample::columns().len());
    let (partition, partitions) = (0, 1);
    let batches = snapshot.samples(&all_columns, partition, partitions).unwrap();
    batches.flat_map(|batch| Sample::from_batch(&batch.unwrap()).unwrap()).collect()
}

/// The message about its damage, if it has one.
fn damage_message(run: &Run) -> Option<String> {
    let diagnostics = Snapshot::glance(run).unwrap().tally.diagnostics;
    diagnostics.into_iter().find(|found| found.code == "journal_damaged").map(|found| found.message)
}

/// The weights of the samples, each checked against the name that its stack leads to.
fn read(run: &Run) -> Vec<i64> {
    let (snapshot, dimensions) = Snapshot::open(run).unwrap();
    assert_eq!(snapshot.manifest.status, Status::Recovered);
    let samples = samples_of(&snapshot);
    for sample in &samples {
        let location = dimensions.code.stacks[sample.stack as usize].location;
        assert_eq!(dimensions.code.frames_at(location)[0].function, sample.weight.to_string());
    }
    assert_eq!(snapshot.manifest.tally.elapsed_ns, samples.last().map_or(0, |last| last.time_ns));
    samples.iter().map(|sample| sample.weight).collect()
}

#[derive(Clone, Debug)]
enum Damage {
    Cut,
    /// After a power cut a file can have its length without its data.
    ZerosFromThere,
    FlipBit(u8),
    /// As a bad sector leaves it.
    Overwrite {
        length: usize,
        byte: u8,
    },
}

struct Written {
    segment: usize,
    bytes: Range<usize>,
    weights: Vec<i64>,
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn only_the_damaged_commits_are_lost(
        segments in prop::collection::vec(prop::collection::vec(1..40usize, 1..4), 1..4),
        damaged_segment in any::<Index>(),
        place in any::<Index>(),
        // Half of the places are in a header, which a uniform choice would seldom hit.
        after_boundary in prop::option::of(0..10usize),
        damage in prop_oneof![
            Just(Damage::Cut),
            Just(Damage::ZerosFromThere),
            (0..8u8).prop_map(Damage::FlipBit),
            (1..8192usize, 0..3u8).prop_map(|(length, byte)| Damage::Overwrite { length, byte }),
        ],
    ) {
        let folder = tempfile::tempdir().unwrap();
        let run = new_run(folder.path());
        let mut written: Vec<Written> = Vec::new();
        for (number, sizes) in segments.iter().enumerate() {
            let segment = Segment::create(&run, number as u32).unwrap();
            let length = || segment_path(&run, number).metadata().unwrap().len() as usize;
            for (id, &samples) in (0..).zip(sizes) {
                let weight = written.len() as i64 + 1;
                let start = length();
                segment.append(&commit(id, weight, samples)).unwrap();
                written.push(Written { segment: number, bytes: start..length(), weights: vec![weight; samples] });
            }
        }

        let damaged_segment = damaged_segment.index(segments.len());
        let whole = fs::read(segment_path(&run, damaged_segment)).unwrap();
        let mut at = place.index(whole.len());
        let is_hit = |commit: &&Written| commit.segment == damaged_segment && commit.bytes.contains(&at);
        let hit = written.iter().find(is_hit).unwrap();
        if let Some(offset) = after_boundary {
            at = hit.bytes.start + offset;
        }
        let mut bytes = whole.clone();
        match damage {
            Damage::Cut => bytes.truncate(at),
            Damage::ZerosFromThere => bytes[at..].fill(0),
            Damage::FlipBit(bit) => bytes[at] ^= 1 << bit,
            Damage::Overwrite { length, byte } => bytes[at..whole.len().min(at + length)].fill(byte),
        }
        fs::write(segment_path(&run, damaged_segment), &bytes).unwrap();

        let is_intact = |commit: &&Written| {
            commit.segment != damaged_segment || bytes.get(commit.bytes.clone()) == whole.get(commit.bytes.clone())
        };
        let kept: Vec<i64> = written.iter().filter(is_intact).flat_map(|commit| commit.weights.clone()).collect();
        prop_assert_eq!(read(&run), kept);

        let is_last = damaged_segment + 1 == segments.len();
        match damage {
            // A crash cuts the last segment, and a cut between two commits leaves no trace.
            Damage::Cut => prop_assert_eq!(damage_message(&run).is_some(), !is_last && at != hit.bytes.start),
            // Other bytes over the last commit's lengths can look like a cut.
            Damage::Overwrite { .. } if is_last => {}
            _ => prop_assert_eq!(damage_message(&run).is_some(), bytes != whole),
        }
    }
}

#[test]
fn rows_that_refer_to_a_damaged_commit_are_kept_with_placeholders() {
    let folder = tempfile::tempdir().unwrap();
    let run = new_run(folder.path());
    let segment = Segment::create(&run, 0).unwrap();
    segment.append(&Commit { sites: vec![Site::default()], ..commit(0, 1, 1) }).unwrap();
    let sample = |stack| Sample { time_ns: 2, weight: 2, stack, ..Sample::default() };
    let later = Commit {
        processes: Vec::new(),
        threads: Vec::new(),
        samples: vec![sample(0), sample(1)],
        waits: vec![Wait { duration_ns: 1, ..Wait::default() }],
        allocations: vec![Allocation { bytes: 8, size: 8, ..Allocation::default() }],
        ..commit(1, 2, 0)
    };
    segment.append(&later).unwrap();
    let mut bytes = fs::read(segment_path(&run, 0)).unwrap();
    bytes[100] ^= 1;
    fs::write(segment_path(&run, 0), bytes).unwrap();

    let (snapshot, dimensions) = Snapshot::open(&run).unwrap();
    let samples = samples_of(&snapshot);
    let leaf = |sample: &Sample| {
        let location = dimensions.code.stacks[sample.stack as usize].location;
        dimensions.code.frames_at(location)[0].function.as_str()
    };
    assert_eq!(Vec::from_iter(samples.iter().map(leaf)), ["[damaged journal]", "2"]);
    assert!(samples.iter().all(|sample| sample.state == StackState::Cut as u8));
    assert_eq!(dimensions.tasks.threads[0].name, "[damaged journal]");
    assert_eq!(snapshot.waits().unwrap().len(), 1);
    assert_eq!(snapshot.traced::<Allocation>().unwrap().len(), 1);
    assert_eq!(dimensions.tasks.marks[0].kind, "lost");
    assert!(damage_message(&run).unwrap().contains("from byte 0 of journal/00000000.commits"));
}

#[test]
fn a_missing_segment_is_damage() {
    for missing in [0, 1] {
        let folder = tempfile::tempdir().unwrap();
        let run = new_run(folder.path());
        for number in 0..3 {
            Segment::create(&run, number).unwrap().append(&commit(0, number.into(), 1)).unwrap();
        }
        assert_eq!(damage_message(&run), None);
        Segment::delete(&run, missing).unwrap();
        assert!(damage_message(&run).unwrap().contains(&format!("0000000{missing}.commits is missing")));
        assert_eq!(read(&run).len(), 2);
    }
}
