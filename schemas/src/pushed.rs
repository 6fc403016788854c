//! The `runs` table of an S3 bucket, which has a row for each run that `fathom push` has uploaded. Like the tables of
//! `stored`, it may gain columns and never loses one.

use crate::rows::tables;

tables! {
    /// One row. It is written last and deleted first, so a run is whole exactly if it is here.
    Pushed in "runs" {
        /// The run's id in the bucket, such as `r000hs`.
        id: String,
        /// The `--name` given.
        name: Option<String>,
        /// Such as `hotspots`.
        analysis: String,
        /// When it began, in nanoseconds since 1970.
        started_unix_ns: Option<i64>,
        /// How many times the target was launched.
        iterations: u32,
        /// The commit that was checked out where it was recorded.
        git_commit: Option<String>,
        /// Its labels, as a JSON object.
        labels: String,
        /// The default event, as in `samples.event`.
        event: u8,
        /// That event's name, such as `cpu_time`.
        event_name: String,
        /// The size of all its files.
        size_bytes: i64,
        /// The text of `manifest.json`.
        manifest: String,
        /// The text of `checksums.json`.
        checksums: String,
    }
}
