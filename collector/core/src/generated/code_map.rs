//! A process's generated code at one moment.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use fathom_schemas::stored::Frame;
use rustc_hash::FxHashMap;

use super::Method;

/// The most methods that a map holds. Beyond this, new code only removes the methods that it overlaps.
const MAX_METHODS: usize = 2_000_000;
const MAX_INLINE_DEPTH: usize = 64;

#[derive(Debug)]
pub enum Change {
    /// New code. It replaces every method that it overlaps.
    Load(Method),
    /// A part of the method with the id `parent` is the inlined `method`.
    Inline {
        parent: u32,
        method: Method,
    },
    /// The method at `range` has been patched.
    Update {
        range: Range<u64>,
        code: Vec<u8>,
    },
    /// The method that started at `from` now starts at `to`.
    Move {
        from: u64,
        to: u64,
    },
    Unload {
        id: u32,
    },
    /// Every method that overlaps the range has gone.
    UnloadRange(Range<u64>),
    /// Every method of an object file has gone.
    UnloadObject(u64),
    /// One more part of the process has begun to give methods ids, from 1. With several, an id is ambiguous.
    NewIdCounter,
}

#[derive(Clone, Default)]
pub struct CodeMap {
    /// By start address. No two overlap.
    methods: BTreeMap<u64, Rc<Method>>,
    /// For each id the starts of its methods, in the order of their loading.
    starts_by_id: FxHashMap<u32, Vec<u64>>,
    /// By the id of what they are inlined into.
    inlined: FxHashMap<u32, Vec<Rc<Method>>>,
    id_counters: u32,
}

impl CodeMap {
    pub fn find(&self, address: u64) -> Option<&Rc<Method>> {
        let (_, method) = self.methods.range(..=address).next_back()?;
        method.range.contains(&address).then_some(method)
    }

    pub fn methods(&self) -> impl ExactSizeIterator<Item = &Rc<Method>> {
        self.methods.values()
    }

    /// The frames at an address of `method`, innermost first.
    pub fn frames(&self, method: &Method, address: u64) -> Vec<Frame> {
        let mut frames = vec![method.frame_at(address)];
        let mut outer_id = method.id;
        while frames.len() < MAX_INLINE_DEPTH {
            let mut candidates = self.inlined.get(&outer_id).into_iter().flatten();
            let Some(inner) = candidates.rfind(|inner| inner.range.contains(&address)) else { break };
            frames.push(inner.frame_at(address));
            outer_id = inner.id;
        }
        frames.reverse();
        frames
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Load(method) => self.load(method),
            Change::Inline { parent, method } => self.inlined.entry(parent).or_default().push(Rc::new(method)),
            Change::Update { range, code } => self.patch(range.start, &code),
            Change::Move { from, to } => {
                if let Some(old) = self.remove(from) {
                    let range = to..to.saturating_add(old.range.end - from);
                    self.load(Method { range, generation: Cell::default(), ..Method::clone(&old) });
                }
            }
            Change::Unload { id } => self.unload(id),
            Change::UnloadRange(range) => self.remove_overlapping(&range),
            Change::UnloadObject(object) => self.methods.retain(|_, method| method.object != object),
            Change::NewIdCounter => self.id_counters += 1,
        }
    }

    fn load(&mut self, mut method: Method) {
        // A snapshot repeats what has not changed.
        let is_repeat = self.methods.get(&method.range.start).is_some_and(|known| {
            known.range == method.range
                && known.name == method.name
                && known.code == method.code
                && known.id == method.id
        });
        if method.range.is_empty() || is_repeat {
            return;
        }
        self.remove_overlapping(&method.range);
        if self.methods.len() >= MAX_METHODS {
            return;
        }
        if method.id != 0 {
            let starts = self.starts_by_id.entry(method.id).or_default();
            // A known id means a further part of the same method, unless the id is ambiguous and it has its own name.
            let is_further_part = self.id_counters <= 1 || method.name.is_empty();
            if is_further_part && let Some(first) = starts.first().map(|start| &self.methods[start]) {
                method.name = first.name.clone();
                method.module = first.module.clone();
                method.file = method.file.or_else(|| first.file.clone());
            }
            starts.push(method.range.start);
        }
        if method.name.is_empty() {
            method.name = format!("[method at {:#x}]", method.range.start);
        }
        self.methods.insert(method.range.start, Rc::new(method));
    }

    /// Overwrites a part of a method's machine code. Without the new bytes, or if they do not fit, the method's machine
    /// code is no longer known.
    fn patch(&mut self, address: u64, new_bytes: &[u8]) {
        let Some(old) = self.find(address) else { return };
        let mut method = Method { generation: Cell::default(), ..Method::clone(old) };
        let offset = (address - method.range.start) as usize;
        match method.code.get_mut(offset..offset + new_bytes.len()) {
            Some(part) if !new_bytes.is_empty() => part.copy_from_slice(new_bytes),
            _ => method.code.clear(),
        }
        self.methods.insert(method.range.start, Rc::new(method));
    }

    fn unload(&mut self, id: u32) {
        let starts = self.starts_by_id.get(&id).cloned().unwrap_or_default();
        // An ambiguous id can mean two methods. Both then stay until other code takes their place.
        let is_one_method = starts.iter().all(|start| self.methods[start].name == self.methods[&starts[0]].name);
        if is_one_method {
            for start in starts {
                self.remove(start);
            }
        }
    }

    fn remove_overlapping(&mut self, range: &Range<u64>) {
        let overlapping = self.methods.range(..range.end).rev().take_while(|(_, old)| old.range.end > range.start);
        let starts: Vec<u64> = overlapping.map(|(start, _)| *start).collect();
        for start in starts {
            self.remove(start);
        }
    }

    /// Removes the method at `start`, and what was inlined into it.
    fn remove(&mut self, start: u64) -> Option<Rc<Method>> {
        let method = self.methods.remove(&start)?;
        if let Some(starts) = self.starts_by_id.get_mut(&method.id) {
            starts.retain(|&other| other != start);
            if starts.is_empty() {
                self.starts_by_id.remove(&method.id);
            }
        }
        let mut parents = vec![method.id];
        while let Some(parent) = parents.pop() {
            let Some(mut inlined) = self.inlined.remove(&parent) else { continue };
            for removed in inlined.extract_if(.., |inner| method.range.contains(&inner.range.start)) {
                parents.push(removed.id);
            }
            if !inlined.is_empty() {
                self.inlined.insert(parent, inlined);
            }
        }
        Some(method)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn method(id: u32, name: &str, range: Range<u64>) -> Method {
        Method { id, name: name.to_owned(), range, ..Method::default() }
    }

    fn names(map: &CodeMap, address: u64) -> Vec<String> {
        map.find(address).into_iter().flat_map(|found| map.frames(found, address)).map(|frame| frame.function).collect()
    }

    #[test]
    fn inlines_nest_in_any_order_and_end_with_their_method() {
        let mut map = CodeMap::default();
        map.apply(Change::Inline { parent: 2, method: method(3, "innermost", 14..16) });
        map.apply(Change::Load(method(1, "outer", 10..30)));
        map.apply(Change::Inline { parent: 1, method: method(2, "inner", 12..20) });
        assert_eq!(names(&map, 15), ["innermost", "inner", "outer"]);
        map.apply(Change::Load(method(1, "again", 10..20)));
        assert_eq!(names(&map, 15), ["again"]);
    }

    #[test]
    fn one_id_is_one_method_unless_there_are_two_id_counters() {
        for (counters, second, after_unload) in [(1, "first", 0), (2, "second", 1)] {
            let mut map = CodeMap::default();
            for _ in 0..counters {
                map.apply(Change::NewIdCounter);
            }
            map.apply(Change::Load(method(1, "first", 10..20)));
            map.apply(Change::Load(method(1, "second", 30..40)));
            assert_eq!(names(&map, 35), [second]);
            map.apply(Change::Unload { id: 1 });
            assert_eq!(names(&map, 15).len(), after_unload);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_address_has_the_last_method_that_nothing_has_overlapped_since(loads in prop::collection::vec((0..60u64, 1..20u64), 1..12), address in 0..80u64) {
            let ranges: Vec<_> = loads.iter().map(|(start, size)| *start..start + size).collect();
            let mut map = CodeMap::default();
            for (id, range) in (1..).zip(&ranges) {
                map.apply(Change::Load(method(id, &id.to_string(), range.clone())));
            }
            let lives = |index: &usize| ranges[index + 1..].iter().all(|later| later.end <= ranges[*index].start || later.start >= ranges[*index].end);
            let expected = ranges.iter().rposition(|range| range.contains(&address)).filter(lives);
            prop_assert_eq!(names(&map, address), Vec::from_iter(expected.map(|index| (index + 1).to_string())));
        }
    }
}
