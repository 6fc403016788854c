//! A team's runs, in an S3 bucket or a shared folder. They are downloaded on demand into a cache that has the
//! layout of a results folder.
//!
//! A run's *record* is its row of the `runs` table, which holds its manifest and checksums.
//!
//! Every call blocks, and may be made from any thread.
//!
//! Start at `push` for writing and `cache` for reading. `layout` has the keys that both use.

mod cache;
mod connect;
mod errors;
mod layout;
mod push;
mod record;
mod remove;

use std::sync::Arc;

use fathom_store::{Error, Result};
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore};

pub use connect::is_address;
use layout::{Layout, Partition};
pub use push::Outcome;

/// How many requests are under way at once.
const CONCURRENT_REQUESTS: usize = 16;

#[derive(Clone, Debug)]
pub struct Bucket {
    address: String,
    /// Tells apart buckets of one name on different servers.
    endpoint: String,
    store: Arc<dyn ObjectStore>,
    layout: Layout,
    runtime: tokio::runtime::Handle,
}

impl Bucket {
    /// Runs `work` on a thread of its own, as the caller's may belong to another runtime.
    fn block_on<T: Send>(&self, work: impl Future<Output = Result<T>> + Send) -> Result<T> {
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, || self.runtime.block_on(work));
            let thread = thread.map_err(|cause| Error::Origin(format!("cannot start a thread: {cause}")))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// For `map_err`. `action` completes "cannot ... the bucket".
    fn error_for(&self, action: &'static str) -> impl Fn(object_store::Error) -> Error {
        move |error| Error::Origin(format!("cannot {action} {}: {}", self.address, errors::explain(&error)))
    }

    /// The objects of one table, or of the logs. Objects that Fathom did not write are skipped.
    async fn list(&self, table: &str) -> Result<Vec<(Partition, ObjectMeta)>> {
        let objects = self.list_folder(table).await?.into_iter();
        Ok(objects.filter_map(|object| Some((self.layout.partition_of(&object.location)?, object))).collect())
    }

    async fn list_folder(&self, name: &str) -> Result<Vec<ObjectMeta>> {
        self.store.list(Some(&self.layout.folder(name))).try_collect().await.map_err(self.error_for("list"))
    }
}
