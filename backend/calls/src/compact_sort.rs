//! Stable sorting for code that goes into the wasm bundle, where each `sort_by` would add 2 kB to the download.

use std::cmp::Ordering;

/// The same order as `sort_by` and `sort_by_key` give. In wasm, all callers share one copy of the algorithm.
pub trait CompactSort<T> {
    fn compact_sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    fn compact_sort_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.compact_sort_by(|a, b| key(a).cmp(&key(b)));
    }
}

impl<T> CompactSort<T> for [T] {
    fn compact_sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        if cfg!(target_arch = "wasm32") { sort_through_indexes(self, compare) } else { self.sort_by(compare) }
    }
}

fn sort_through_indexes<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    // `sources[place]` is the index of the item that belongs at `place`.
    let mut sources = sorted_indexes(items.len(), &|a, b| compare(&items[a], &items[b]));
    // Follows each cycle of the permutation once.
    for start in 0..items.len() {
        let mut place = start;
        while sources[place] != start {
            let source = std::mem::replace(&mut sources[place], place);
            items.swap(place, source);
            place = source;
        }
        sources[place] = place;
    }
}

/// Not generic and never inlined, so that the bundle has it once.
#[inline(never)]
fn sorted_indexes(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut indexes = Vec::from_iter(0..count);
    indexes.sort_by(|&a, &b| compare(a, b));
    indexes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_list_comes_out_as_from_a_stable_sort() {
        for (length, digits) in (0..7).flat_map(|length| (0..4u32.pow(length)).map(move |digits| (length, digits))) {
            let mut items = Vec::from_iter((0..length).map(|place| (digits >> (2 * place) & 3, place)));
            let mut expected = items.clone();
            expected.sort_by_key(|item| item.0);
            sort_through_indexes(&mut items, |a, b| a.0.cmp(&b.0));
            assert_eq!(items, expected);
        }
    }
}
