//! What the daemon keeps between runs, within a memory bound, so that a program's second run is named at once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::binary::{Binary, Stamp};
use crate::symbols::{KernelSymbols, Symbols, SymbolsKey};

const BINARIES_BUDGET: u64 = 64 << 20;
const SYMBOLS_BUDGET: u64 = 192 << 20;

/// A panic in one run must not lock the others out.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A few hundred values at most, the least recently used first.
pub struct Recent<K, V> {
    entries: Mutex<Vec<(K, Arc<V>, u64)>>,
    budget: u64,
}

impl<K, V> Recent<K, V> {
    fn new(budget: u64) -> Self {
        Recent { entries: Mutex::default(), budget }
    }

    pub fn find(&self, is_wanted: impl Fn(&K, &V) -> bool) -> Option<Arc<V>> {
        let mut entries = lock(&self.entries);
        let index = entries.iter().rposition(|(key, value, _)| is_wanted(key, value))?;
        entries[index..].rotate_left(1);
        entries.last().map(|(_, value, _)| value.clone())
    }

    /// A value that is larger than the whole budget is not kept.
    pub fn insert(&self, key: K, value: Arc<V>, bytes: u64) {
        if bytes > self.budget {
            return;
        }
        let mut entries = lock(&self.entries);
        entries.push((key, value, bytes));
        while entries.iter().map(|(.., bytes)| bytes).sum::<u64>() > self.budget {
            entries.remove(0);
        }
    }

    fn bytes(&self) -> u64 {
        lock(&self.entries).iter().map(|(.., bytes)| bytes).sum()
    }
}

pub struct Cache {
    pub binaries: Recent<Stamp, Binary>,
    pub symbols: Recent<SymbolsKey, Symbols>,
    pub kernel: Mutex<Option<Arc<KernelSymbols>>>,
}

impl Default for Cache {
    fn default() -> Cache {
        Cache { binaries: Recent::new(BINARIES_BUDGET), symbols: Recent::new(SYMBOLS_BUDGET), kernel: Mutex::default() }
    }
}

impl Cache {
    /// An estimate.
    pub fn bytes(&self) -> u64 {
        self.binaries.bytes() + self.symbols.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_value_goes_first() {
        let recent = Recent::new(100);
        recent.insert('a', Arc::new(()), 40);
        recent.insert('b', Arc::new(()), 40);
        recent.find(|key, _| *key == 'a');
        recent.insert('c', Arc::new(()), 40);
        recent.insert('d', Arc::new(()), 101);
        assert_eq!(
            ['a', 'b', 'c', 'd'].map(|wanted| recent.find(|key, _| *key == wanted).is_some()),
            [true, false, true, false]
        );
    }
}
