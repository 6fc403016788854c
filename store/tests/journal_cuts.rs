//! A journal that is cut, zeroed or damaged at any byte opens with every commit before that byte.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_schemas::manifest::{Event, FORMAT_VERSION, Manifest, Status, Tally};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Frame, Location, Module, Process, Sample, Stack, Thread};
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

/// The weights of the samples, each checked against the name that its stack leads to.
fn read(run: &Run) -> Vec<i64> {
    let (snapshot, dimensions) = Snapshot::open(run).unwrap();
    assert_eq!(snapshot.manifest.status, Status::Recovered);
    let batches = snapshot.samples(&Vec::from_iter(0..Sample::columns().len()), 0, 1).unwrap();
    let samples: Vec<Sample> = batches.flat_map(|batch| Sample::from_batch(&batch.unwrap()).unwrap()).collect();
    for sample in &samples {
        let location = dimensions.code.stacks[sample.stack as usize].location;
        assert_eq!(dimensions.code.frames_at(location)[0].function, sample.weight.to_string());
    }
    assert_eq!(snapshot.manifest.tally.elapsed_ns, samples.last().map_or(0, |last| last.time_ns));
    samples.iter().map(|sample| sample.weight).collect()
}

#[derive(Clone, Debug)]
enum Harm {
    Cut,
    /// After a power cut a file can have its length without its data.
    ZerosFromThere,
    FlipBit(u8),
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn only_the_rest_of_the_harmed_segment_is_lost(
        segments in prop::collection::vec(prop::collection::vec(1..40usize, 1..4), 1..4),
        (harmed, place) in (any::<Index>(), any::<Index>()),
        // Half of the places are in a header, which a uniform choice would seldom hit.
        after_boundary in prop::option::of(0..10usize),
        harm in prop_oneof![Just(Harm::Cut), Just(Harm::ZerosFromThere), (0..8u8).prop_map(Harm::FlipBit)],
    ) {
        let folder = tempfile::tempdir().unwrap();
        let mut manifest = Manifest { format_version: FORMAT_VERSION, ..Manifest::default() };
        manifest.sampling.events.push(Event::cpu_time());
        let (run, _) = Results::new(folder.path()).create(&manifest).unwrap();
        let path_of = |number: usize| run.journal_path().join(format!("{number:08}.commits"));

        // Each commit's segment, its end there, and the weights of its samples.
        let mut written: Vec<(usize, usize, Vec<i64>)> = Vec::new();
        for (number, sizes) in segments.iter().enumerate() {
            let segment = Segment::create(&run, number as u32).unwrap();
            for (id, &samples) in (0..).zip(sizes) {
                let weight = written.len() as i64 + 1;
                segment.append(&commit(id, weight, samples)).unwrap();
                written.push((number, path_of(number).metadata().unwrap().len() as usize, vec![weight; samples]));
            }
        }

        let harmed = harmed.index(segments.len());
        let mut bytes = fs::read(path_of(harmed)).unwrap();
        let mut at = place.index(bytes.len());
        if let Some(offset) = after_boundary {
            let boundaries = written.iter().filter(|(number, end, _)| *number == harmed && *end <= at);
            at = boundaries.map(|(_, end, _)| *end).max().unwrap_or(0) + offset;
        }
        match harm {
            Harm::Cut => bytes.truncate(at),
            Harm::ZerosFromThere => {
                // Zeros over zeros do no harm.
                at += bytes[at..].iter().take_while(|&&byte| byte == 0).count();
                bytes[at..].fill(0);
            }
            Harm::FlipBit(bit) => bytes[at] ^= 1 << bit,
        }
        fs::write(path_of(harmed), bytes).unwrap();

        let kept = written.into_iter().filter(|(number, end, _)| *number != harmed || *end <= at);
        prop_assert_eq!(read(&run), kept.flat_map(|(.., weights)| weights).collect::<Vec<_>>());
    }
}
