//! The keys of a bucket: `TABLE/date=DAY/run=UUID/0.parquet`, which query engines take as partitions.

use chrono::{DateTime, NaiveDate};
use fathom_schemas::pushed::Pushed;
use fathom_schemas::rows::Row;
use fathom_store::{LOG_PARTS, table_part};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const LOGS: &str = "logs";
/// An empty object for each of the last numbers that runs were given.
pub const NUMBERS: &str = "numbers";
const TABLE_FILE: &str = "0.parquet";

/// A run's partition.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    date: String,
    uuid: String,
}

impl Place {
    /// The day is that of its start in UTC. None if `uuid` is none.
    pub fn of(uuid: &str, started_unix_ns: i64) -> Option<Place> {
        let date = DateTime::from_timestamp_nanos(started_unix_ns).date_naive().to_string();
        Some(Place { date, uuid: Uuid::parse_str(uuid).ok()?.to_string() })
    }
}

pub fn tables() -> impl Iterator<Item = &'static str> {
    fathom_schemas::stored::all().into_iter().map(|(table, ..)| table)
}

/// With the prefix of every key.
#[derive(Clone, Debug)]
pub struct Layout(pub Path);

impl Layout {
    pub fn folder(&self, name: &str) -> Path {
        self.0.clone().join(name)
    }

    fn key(&self, table: &str, place: &Place, file: &str) -> Path {
        self.folder(table).join(format!("date={}", place.date)).join(format!("run={}", place.uuid)).join(file)
    }

    pub fn record(&self, place: &Place) -> Path {
        self.key(Pushed::TABLE, place, TABLE_FILE)
    }

    pub fn number(&self, number: u32) -> Path {
        self.folder(NUMBERS).join(format!("{number:010}"))
    }

    /// Each file of a run's folder that is an object of its own, with its key.
    pub fn parts(&self, place: &Place) -> Vec<(String, Path)> {
        let logs = LOG_PARTS.map(|part| (part.to_owned(), self.key(LOGS, place, part)));
        tables().map(|table| (table_part(table), self.key(table, place, TABLE_FILE))).chain(logs).collect()
    }

    /// None for a key that Fathom would not have written.
    pub fn place_of(&self, key: &Path) -> Option<Place> {
        let parts: Vec<_> = key.prefix_match(&self.0)?.collect();
        let [_, date, run, file] = &parts[..] else { return None };
        let date = date.as_ref().strip_prefix("date=")?.parse::<NaiveDate>().ok()?.to_string();
        let uuid = Uuid::parse_str(run.as_ref().strip_prefix("run=")?).ok()?.to_string();
        (file.as_ref() == TABLE_FILE || LOG_PARTS.contains(&file.as_ref())).then_some(Place { date, uuid })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_leads_back_to_its_run_and_a_strangers_to_none() {
        let (layout, uuid) = (Layout("team/ci".into()), Uuid::from_u128(7).to_string());
        let place = Place::of(&uuid, 86_400_000_000_000).unwrap();
        assert_eq!(layout.record(&place).as_ref(), format!("team/ci/runs/date=1970-01-02/run={uuid}/0.parquet"));
        assert!(layout.parts(&place).iter().all(|(_, key)| layout.place_of(key).as_ref() == Some(&place)));
        for stranger in ["team/ci/runs/notes.txt", "team/ci/runs/date=1970-01-02/run=7/0.parquet", "other/runs"] {
            assert_eq!(layout.place_of(&stranger.into()), None);
        }
        assert_eq!(Place::of("../..", 0), None);
    }
}
