//! The last few answers to a costly question.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// Filled by the first who needs it, while the others wait.
type Slot<V> = Arc<OnceLock<Arc<V>>>;

pub struct Recent<K, V> {
    capacity: usize,
    /// The most recently used first.
    slots: Mutex<Vec<(K, Slot<V>)>>,
}

impl<K: PartialEq, V> Recent<K, V> {
    pub fn new(capacity: usize) -> Recent<K, V> {
        Recent { capacity, slots: Mutex::default() }
    }

    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let slot = {
            let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
            let known = slots.extract_if(.., |(known, _)| *known == key).next();
            let slot = known.map_or_else(Slot::default, |(_, slot)| slot);
            slots.insert(0, (key, slot.clone()));
            slots.truncate(self.capacity);
            slot
        };
        slot.get_or_init(|| Arc::new(make())).clone()
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        let slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        slots.iter().find(|(known, _)| known == key)?.1.get().cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_unused_for_longest_is_forgotten() {
        let recent = Recent::new(2);
        let answers = [("a", 1), ("b", 2), ("a", 3), ("c", 4)].map(|(key, value)| *recent.get_or_make(key, || value));
        assert_eq!(answers, [1, 2, 1, 4]);
        assert_eq!([recent.get(&"a"), recent.get(&"b")], [Some(Arc::new(1)), None]);
    }
}
