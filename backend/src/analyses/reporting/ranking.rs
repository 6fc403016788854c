//! Ranks groups by weight, in an order that does not depend on hashes.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

#[derive(Clone)]
pub struct WeightByKey<K>(FxHashMap<K, i64>);

impl<K> Default for WeightByKey<K> {
    fn default() -> WeightByKey<K> {
        WeightByKey(FxHashMap::default())
    }
}

impl<K: Hash + Ord + Clone> WeightByKey<K> {
    pub fn add(&mut self, key: K, weight: i64) {
        *self.0.entry(key).or_default() += weight;
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn heaviest(&self) -> Option<K> {
        self.0.iter().max_by_key(|(key, weight)| (**weight, *key)).map(|(key, _)| key.clone())
    }

    /// The keys with their weights, the heaviest first.
    pub fn into_ranked(self) -> Vec<(K, i64)> {
        ranked(self.0, |&weight| weight)
    }
}

/// Sorts groups by `weight`, the heaviest first, and then by key.
pub fn ranked<K: Ord + Clone, V, W: Ord>(
    groups: impl IntoIterator<Item = (K, V)>,
    weight: impl Fn(&V) -> W,
) -> Vec<(K, V)> {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(key, group)| (Reverse(weight(group)), key.clone()));
    groups
}
