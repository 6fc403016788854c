//! Adds a column and a table to the format, as a later release would, and reads the bucket of release 0.1.0.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::path::Path;

use fathom_bucket::{Bucket, Outcome};
use fathom_schemas::manifest::FORMAT_VERSION;
use fathom_schemas::rows::tables;
use fathom_store::{Error, Results, Run, Snapshot};

const NEXT_VERSION: u32 = FORMAT_VERSION + 1;
const CACHE_BYTES: u64 = 1 << 30;

tables! {
    /// `Total` with a new column.
    GrownTotal in "totals" {
        /// As before.
        function: String,
        /// The new column, which is not the last.
        #[since = NEXT_VERSION]
        calls: Option<i64>,
        /// As before.
        module: String,
        /// As before.
        self_weight: i64,
        /// As before.
        total_weight: i64,
    }

    /// The new table.
    #[since = NEXT_VERSION]
    NewEvent in "new_events" {
        /// When it happened.
        time_ns: i64,
    }
}

fn bucket_in(folder: &Path) -> Bucket {
    Bucket::at(&format!("file://{}", folder.display())).unwrap()
}

fn released_bucket(cache: &Path) -> Results {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/fixtures/releases/0.1.0/bucket");
    bucket_in(&folder.canonicalize().unwrap()).results(cache, CACHE_BYTES)
}

fn assert_opens_whole(run: &Run) {
    run.verify().unwrap();
    let (snapshot, _) = Snapshot::open(run).unwrap();
    let grown = snapshot.published_rows::<GrownTotal>().unwrap();
    assert!(grown.iter().all(|row| row.calls.is_none()));
    // History reads these.
    let (totals, sum) = run.totals(|_| true).unwrap();
    assert!(totals.iter().all(|row| row.defined_in.is_none()));
    assert!(sum > 0 && grown.iter().map(|row| row.self_weight).eq(totals.iter().map(|row| row.self_weight)));

    assert!(matches!(snapshot.published_rows::<NewEvent>(), Err(Error::NotRecorded { .. })));
    assert!(snapshot.not_recorded.columns.contains(&"totals.defined_in".to_owned()));
}

#[test]
fn a_pushed_run_opens_whole_and_can_be_pushed_on() {
    let cache = tempfile::tempdir().unwrap();
    let run = released_bucket(cache.path()).find("last").unwrap();
    assert_opens_whole(&run);

    let folder = tempfile::tempdir().unwrap();
    let other = bucket_in(folder.path());
    assert!(matches!(other.push(&run).unwrap(), Outcome::Uploaded(_)));
    assert_opens_whole(&other.results(cache.path(), CACHE_BYTES).find("last").unwrap());
}

#[test]
fn a_table_that_a_bucket_has_lost_is_damage() {
    let cache = tempfile::tempdir().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let bucket = bucket_in(folder.path());
    bucket.push(&released_bucket(cache.path()).find("last").unwrap()).unwrap();
    fs::remove_dir_all(folder.path().join("totals")).unwrap();
    let run = bucket.results(cache.path(), CACHE_BYTES).find("last").unwrap();
    assert!(matches!(run.totals(|_| true), Err(Error::Damaged { .. })));
}
