//! The binaries that have been opened lately, so that one file is parsed once.

use std::sync::Arc;

use super::Binary;
use crate::Stamp;
use crate::sized_lru::SizedLru;

const BUDGET_BYTES: u64 = 64 << 20;
/// Bounds on what a binary counts for in the cache. Of a mapped file, only the pages that are touched take memory.
const MIN_CACHED_BYTES: u64 = 64 << 10;
const MAX_CACHED_BYTES: u64 = 2 << 20;

pub struct BinaryCache(SizedLru<Stamp, Binary>);

impl Default for BinaryCache {
    fn default() -> BinaryCache {
        BinaryCache(SizedLru::new(BUDGET_BYTES))
    }
}

impl BinaryCache {
    /// A binary that was opened earlier, and may have been deleted since.
    pub fn with_build_id(&self, id: &[u8]) -> Option<Arc<Binary>> {
        self.find(|binary| binary.build_id.as_deref() == Some(id))
    }

    /// The most recently used binary that matches, and whose file has not been overwritten.
    pub(crate) fn find(&self, is_wanted: impl Fn(&Binary) -> bool) -> Option<Arc<Binary>> {
        self.0.find(|binary| is_wanted(binary) && binary.is_intact())
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.bytes()
    }

    pub(super) fn get(&self, stamp: Stamp) -> Option<Arc<Binary>> {
        self.0.get(&stamp)
    }

    pub(super) fn insert(&self, stamp: Stamp, binary: Arc<Binary>) {
        self.0.insert(stamp, binary, stamp.size.clamp(MIN_CACHED_BYTES, MAX_CACHED_BYTES));
    }
}
