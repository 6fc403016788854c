//! A small LRU cache of costly values, each of which is computed only once, however many threads ask for it.

use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use lru::LruCache;

/// The first thread that needs the value computes it, while the others wait.
type Entry<V> = Arc<OnceLock<Arc<V>>>;

/// A key that is compared without being hashed, as keys are large and there are only a few.
#[derive(PartialEq, Eq)]
struct Unhashed<K>(K);

impl<K> Hash for Unhashed<K> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

pub struct Cache<K, V> {
    entries: Mutex<LruCache<Unhashed<K>, Entry<V>>>,
}

impl<K: Eq, V> Cache<K, V> {
    pub fn new(capacity: usize) -> Cache<K, V> {
        let capacity = NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN);
        Cache { entries: Mutex::new(LruCache::new(capacity)) }
    }

    pub fn get_or_compute(&self, key: K, compute: impl FnOnce() -> V) -> Arc<V> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = entries.get_or_insert(Unhashed(key), Entry::default).clone();
        drop(entries);
        entry.get_or_init(|| Arc::new(compute())).clone()
    }

    /// Returns the value if it is ready. This does not count as a use.
    pub fn peek(&self, key: K) -> Option<Arc<V>> {
        let entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.peek(&Unhashed(key))?.get().cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_unused_for_longest_is_forgotten() {
        let cache = Cache::new(2);
        let answers = [("a", 1), ("b", 2), ("a", 3), ("c", 4)].map(|(key, value)| *cache.get_or_compute(key, || value));
        assert_eq!(answers, [1, 2, 1, 4]);
        assert_eq!([cache.peek("a"), cache.peek("b")], [Some(Arc::new(1)), None]);
    }
}
