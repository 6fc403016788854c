//! Deletes runs, and what interrupted pushes have left.

use std::collections::HashSet;

use chrono::{TimeDelta, Utc};
use fathom_schemas::pushed::Pushed;
use fathom_schemas::rows::Row;
use fathom_store::Result;
use futures::stream::{self, StreamExt};
use object_store::path::Path;

use crate::Bucket;
use crate::layout::{LOGS, Place, tables};

/// Younger objects without a record may be those of a push that is under way.
const LONGEST_PUSH: TimeDelta = TimeDelta::days(1);

impl Bucket {
    async fn delete(&self, keys: Vec<Path>) -> Result<()> {
        let mut outcomes = self.store.delete_stream(stream::iter(keys).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            if !matches!(outcome, Err(object_store::Error::NotFound { .. })) {
                outcome.map_err(self.failed("delete from"))?;
            }
        }
        Ok(())
    }

    pub(crate) async fn delete_run(&self, place: &Place) -> Result<()> {
        self.delete(vec![self.layout.record(place)]).await?;
        self.delete(self.layout.parts(place).into_iter().map(|(_, key)| key).collect()).await
    }

    /// Deletes the old objects that belong to no run, and returns how many there were.
    pub fn sweep(&self) -> Result<usize> {
        self.wait(async {
            let mut old = Vec::new();
            for table in Vec::from_iter(tables().chain([LOGS])) {
                let objects = self.list(table).await?;
                old.extend(objects.into_iter().filter(|(_, object)| Utc::now() - object.last_modified > LONGEST_PUSH));
            }
            let whole: HashSet<_> = self.list(Pushed::TABLE).await?.into_iter().map(|(place, _)| place).collect();
            old.retain(|(place, _)| !whole.contains(place));
            self.delete(old.iter().map(|(_, object)| object.location.clone()).collect()).await.map(|()| old.len())
        })
    }
}
