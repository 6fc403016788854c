//! The keys of a bucket: `TABLE/date=DAY/run=UUID/0.parquet`, which query engines take as partitions.
//!
//! A run's *record* is its row of the `runs` table. A run exists exactly if its record does.

use chrono::{DateTime, NaiveDate};
use fathom_schemas::pushed::Pushed;
use fathom_schemas::rows::Row;
use fathom_store::{LOG_AND_OUTPUT_FILES, table_file};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const LOGS_FOLDER: &str = "logs";
/// The folder that has an empty object for each of the last numbers that runs were given.
pub const NUMBERS_FOLDER: &str = "numbers";
const TABLE_FILE: &str = "0.parquet";

/// The `date=DAY/run=UUID` part of a run's keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partition {
    date: String,
    uuid: String,
}

impl Partition {
    /// The partition of a run, dated by its start in UTC. None if `uuid` is not a UUID.
    pub fn of(uuid: &str, started_unix_ns: i64) -> Option<Partition> {
        let date = DateTime::from_timestamp_nanos(started_unix_ns).date_naive().to_string();
        Some(Partition { date, uuid: Uuid::parse_str(uuid).ok()?.to_string() })
    }
}

pub fn tables() -> impl Iterator<Item = &'static str> {
    fathom_schemas::stored::TABLES.iter().map(|table| table.name)
}

/// A file of a run's folder that is an object of its own.
pub struct RunObject {
    /// Its path within the run's folder.
    pub file: String,
    pub key: Path,
}

#[derive(Clone, Debug)]
pub struct Layout {
    /// The beginning of every key.
    pub prefix: Path,
}

impl Layout {
    pub fn folder(&self, name: &str) -> Path {
        self.prefix.clone().join(name)
    }

    fn key(&self, table: &str, partition: &Partition, file: &str) -> Path {
        self.folder(table).join(format!("date={}", partition.date)).join(format!("run={}", partition.uuid)).join(file)
    }

    pub fn record_key(&self, partition: &Partition) -> Path {
        self.key(Pushed::TABLE, partition, TABLE_FILE)
    }

    pub fn number_key(&self, number: u32) -> Path {
        self.folder(NUMBERS_FOLDER).join(format!("{number:010}"))
    }

    /// Every object that a run may have beside its record. One of an earlier format version lacks the later tables.
    pub fn objects(&self, partition: &Partition) -> Vec<RunObject> {
        let mut objects = Vec::new();
        for table in tables() {
            objects.push(RunObject { file: table_file(table), key: self.key(table, partition, TABLE_FILE) });
        }
        for file in LOG_AND_OUTPUT_FILES {
            objects.push(RunObject { file: file.to_owned(), key: self.key(LOGS_FOLDER, partition, file) });
        }
        objects
    }

    /// The partition that a key is in. None for a key that Fathom would not have written.
    pub fn partition_of(&self, key: &Path) -> Option<Partition> {
        let segments: Vec<_> = key.prefix_match(&self.prefix)?.collect();
        let [_table, date, run, file] = &segments[..] else { return None };
        let date = date.as_ref().strip_prefix("date=")?.parse::<NaiveDate>().ok()?.to_string();
        let uuid = Uuid::parse_str(run.as_ref().strip_prefix("run=")?).ok()?.to_string();
        let is_known_file = file.as_ref() == TABLE_FILE || LOG_AND_OUTPUT_FILES.contains(&file.as_ref());
        is_known_file.then_some(Partition { date, uuid })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_leads_back_to_its_run_and_a_strangers_to_none() {
        let layout = Layout { prefix: "team/ci".into() };
        let uuid = Uuid::from_u128(7).to_string();
        let partition = Partition::of(&uuid, 86_400_000_000_000).unwrap();
        assert_eq!(
            layout.record_key(&partition).as_ref(),
            format!("team/ci/runs/date=1970-01-02/run={uuid}/0.parquet")
        );
        assert!(
            layout
                .objects(&partition)
                .iter()
                .all(|object| layout.partition_of(&object.key).as_ref() == Some(&partition))
        );
        for stranger in ["team/ci/runs/notes.txt", "team/ci/runs/date=1970-01-02/run=7/0.parquet", "other/runs"] {
            assert_eq!(layout.partition_of(&stranger.into()), None);
        }
        assert_eq!(Partition::of("../..", 0), None);
    }
}
