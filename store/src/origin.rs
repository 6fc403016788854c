//! Where the runs are really kept, if a results folder is only a cache of them.

use std::fmt::Debug;

use crate::{Result, Run};

/// Every call may block.
pub trait Origin: Debug + Send + Sync {
    /// As the user wrote it.
    fn address(&self) -> &str;
    /// Gives the cache a folder, with a manifest and checksums, for each run and for no other.
    fn refresh(&self) -> Result<()>;
    /// Brings one of a run's files into its folder.
    fn fetch(&self, run: &Run, part: &str) -> Result<()>;
    fn size_bytes(&self, run: &Run) -> u64;
    fn remove(&self, run: &Run) -> Result<()>;
}
