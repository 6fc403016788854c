//! A team's runs, in an S3 bucket or a shared folder. They are read through a cache that is a results folder.
//!
//! Every call blocks, and may be made from any thread.

mod cache;
mod connect;
mod layout;
mod push;
mod record;
mod remove;

use std::sync::Arc;

use fathom_store::{Error, Result};
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore};

pub use connect::is_address;
use layout::{Layout, Place};
pub use push::Outcome;

/// How many requests are under way at once.
const REQUESTS: usize = 16;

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
    /// On a thread of its own, as the caller's may belong to another runtime.
    fn wait<T: Send>(&self, work: impl Future<Output = Result<T>> + Send) -> Result<T> {
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, || self.runtime.block_on(work));
            let thread = thread.map_err(|cause| Error::Origin(format!("cannot start a thread: {cause}")))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn failed(&self, action: &'static str) -> impl Fn(object_store::Error) -> Error {
        move |error| Error::Origin(format!("cannot {action} {}: {}", self.address, connect::explain(&error)))
    }

    /// The objects of one table, or of the logs. Others' objects under the same prefix are passed over.
    async fn list(&self, table: &str) -> Result<Vec<(Place, ObjectMeta)>> {
        let objects: Vec<_> =
            self.store.list(Some(&self.layout.folder(table))).try_collect().await.map_err(self.failed("list"))?;
        Ok(objects.into_iter().filter_map(|object| Some((self.layout.place_of(&object.location)?, object))).collect())
    }
}
