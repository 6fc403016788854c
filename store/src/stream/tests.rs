use std::fs;

use fathom_schemas::manifest::{FORMAT_VERSION, Manifest, Tally};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Piece, file};
use crate::journal::{Commit, Segment};
use crate::{Error, Results, Run, Snapshot, frames};

fn live_run(results: &Results) -> Run {
    results.create(&Manifest { format_version: FORMAT_VERSION, ..Manifest::default() }).unwrap().0
}

fn commit_at(elapsed_ns: i64) -> Commit {
    Commit { tally: Some(Tally { elapsed_ns, ..Tally::default() }), ..Commit::default() }
}

fn import(bytes: &[u8], results: &Results) -> Result<Manifest, Error> {
    Snapshot::glance(&file::read(bytes, results, None, &Default::default())?)
}

#[test]
fn a_file_that_is_cut_anywhere_has_every_commit_before_the_cut() {
    let folder = tempfile::tempdir().unwrap();
    let (results, path) = (Results::new(folder.path()), folder.path().join("run.fathom"));
    let run = live_run(&results);
    let segment = Segment::create(&run, 0).unwrap();
    let mut writer = file::Writer::create(&path).unwrap();
    let mut ends = Vec::new();
    for elapsed_ns in 1..=3 {
        segment.append(&commit_at(elapsed_ns)).unwrap();
        writer.write_news(&run).unwrap();
        ends.push(path.metadata().unwrap().len() as usize);
    }
    let bytes = fs::read(&path).unwrap();
    for cut in (ends[0]..bytes.len()).step_by(37).chain(ends.clone()) {
        let tally = import(&bytes[..cut], &results).unwrap().tally;
        assert_eq!(tally.elapsed_ns as usize, ends.iter().filter(|&&end| end <= cut).count(), "cut at {cut}");
        assert!(tally.diagnostics[0].message.starts_with("The file ends before"));
    }
    assert!(matches!(import(&bytes[..30], &results), Err(Error::BadStream(_))));
}

#[test]
fn a_flight_recorders_file_loses_its_old_segments_and_an_earlier_file_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (results, path) = (Results::new(folder.path()), folder.path().join("run.fathom"));
    fs::write(&path, "earlier").unwrap();
    let run = live_run(&results);
    let mut writer = file::Writer::create(&path).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "earlier");
    let mut sizes = Vec::new();
    for number in 0..20 {
        Segment::create(&run, number).unwrap().append(&commit_at(100 + i64::from(number))).unwrap();
        if number > 0 {
            Segment::delete(&run, number - 1).unwrap();
        }
        writer.write_news(&run).unwrap();
        sizes.push(path.metadata().unwrap().len());
    }
    assert!(sizes[19] < sizes[0] + 20, "{sizes:?}");
    assert_eq!(import(&fs::read(&path).unwrap(), &results).unwrap().tally.elapsed_ns, 119);
    assert_eq!(fs::read_to_string(folder.path().join("run.fathom.old")).unwrap(), "earlier");
}

#[test]
fn a_later_format_is_refused_by_its_version() {
    let folder = tempfile::tempdir().unwrap();
    let mut bytes = file::MAGIC.to_vec();
    frames::write(&mut bytes, &Piece::Manifest, br#"{"format_version": 99}"#).unwrap();
    assert!(import(&bytes, &Results::new(folder.path())).unwrap_err().to_string().contains("version 99"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_frame_arrives_exactly_or_not_at_all(header: String, body: Vec<u8>, at: prop::sample::Index, change in 1..=255u8) {
        let mut bytes = Vec::new();
        frames::write(&mut bytes, &header, &body).unwrap();
        let sent = (header, body);
        prop_assert_eq!(&frames::read::<String>(&mut bytes.as_slice()).unwrap(), &sent);
        *at.get_mut(&mut bytes) ^= change;
        prop_assert!(frames::read::<String>(&mut bytes.as_slice()).ok().is_none_or(|received| received == sent));
    }
}
