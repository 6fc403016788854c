//! Remote storage of runs, such as a bucket. A results folder that has an origin is a cache of it.

use std::fmt::Debug;

use crate::{Result, Run};

/// The storage that a cache is filled from. Every call may block.
pub trait Origin: Debug + Send + Sync {
    /// Its URL, as the user wrote it.
    fn address(&self) -> &str;
    /// Gives the cache a folder, with a manifest and checksums, for each run and for no other.
    fn refresh(&self) -> Result<()>;
    /// Downloads one of a run's files into its folder. `file` is its path there.
    fn fetch(&self, run: &Run, file: &str) -> Result<()>;
    fn size_bytes(&self, run: &Run) -> u64;
    fn remove(&self, run: &Run) -> Result<()>;
}
