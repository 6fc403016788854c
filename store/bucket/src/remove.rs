//! Deletes runs, and what interrupted pushes have left.
//!
//! A run's *record* is its row of the bucket's `runs` table. Readers know a run only by that, so a push writes it last.

use std::collections::HashSet;

use chrono::{TimeDelta, Utc};
use fathom_schemas::pushed::Pushed;
use fathom_schemas::rows::Row;
use fathom_store::Result;
use futures::stream::{self, StreamExt};
use object_store::path::Path;

use crate::Bucket;
use crate::layout::{LOGS_FOLDER, Partition, tables};

/// How old an object without a record must be for `sweep` to delete it. A younger one's push may be under way.
const LONGEST_PUSH: TimeDelta = TimeDelta::days(1);

impl Bucket {
    async fn delete(&self, keys: Vec<Path>) -> Result<()> {
        let mut outcomes = self.store.delete_stream(stream::iter(keys).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            if !matches!(outcome, Err(object_store::Error::NotFound { .. })) {
                outcome.map_err(self.error_for("delete from"))?;
            }
        }
        Ok(())
    }

    /// Deletes a run's objects. The record goes first, so the run is whole or gone.
    pub(crate) async fn delete_run(&self, partition: &Partition) -> Result<()> {
        self.delete(vec![self.layout.record_key(partition)]).await?;
        self.delete(self.layout.objects(partition).into_iter().map(|object| object.key).collect()).await
    }

    /// Deletes the old objects that belong to no run, and returns how many there were.
    pub fn sweep(&self) -> Result<usize> {
        let folders: Vec<&str> = tables().chain([LOGS_FOLDER]).collect();
        self.block_on(async {
            let mut old = Vec::new();
            for folder in folders {
                let objects = self.list(folder).await?;
                old.extend(objects.into_iter().filter(|(_, object)| Utc::now() - object.last_modified > LONGEST_PUSH));
            }
            let records = self.list(Pushed::TABLE).await?;
            let with_record: HashSet<_> = records.into_iter().map(|(partition, _)| partition).collect();
            old.retain(|(partition, _)| !with_record.contains(partition));
            let count = old.len();
            self.delete(old.into_iter().map(|(_, object)| object.location).collect()).await?;
            Ok(count)
        })
    }
}
