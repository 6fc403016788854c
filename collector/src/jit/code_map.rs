//! A process's generated code at one moment.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use fathom_schemas::stored::Frame;
use rustc_hash::FxHashMap;

/// Beyond this, new code only ends the names of what it replaces.
const MAX_METHODS: usize = 2_000_000;
const MAX_INLINE_DEPTH: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Method {
    pub range: Range<u64>,
    pub name: String,
    pub module: Option<String>,
    pub language: Option<&'static str>,
    pub file: Option<Rc<str>>,
    /// The file and line where it begins, if its runtime says so.
    pub definition: Option<(Rc<str>, Option<u32>)>,
    pub parameters: Option<String>,
    /// From each offset on, the line, and its file if that is not the method's. They are in order.
    pub lines: Vec<(u32, Option<u32>, Option<Rc<str>>)>,
    /// Empty if the runtime did not give it.
    pub code: Vec<u8>,
    /// Intel's method id, or 0.
    pub id: u32,
    /// The ELF object that it is from, or 0.
    pub object: u64,
    /// What the run adds to its addresses to keep them apart from earlier code's, once it has been sampled.
    pub shift: Cell<Option<u64>>,
}

impl Method {
    fn frame(&self, address: u64) -> Frame {
        let before =
            &self.lines[..self.lines.partition_point(|(offset, ..)| u64::from(*offset) <= address - self.range.start)];
        let (line, file) = before.last().map_or((None, None), |(_, line, file)| (*line, file.as_deref()));
        Frame {
            function: self.name.clone(),
            named: true,
            file: file.or(self.file.as_deref()).map(str::to_owned),
            line,
            language: self.language.map(str::to_owned),
            defined_in: self.definition.as_ref().map(|(file, _)| file.to_string()),
            defined_at: self.definition.as_ref().and_then(|(_, line)| *line),
            parameters: self.parameters.clone(),
            ..Frame::default()
        }
    }
}

#[derive(Debug)]
pub enum Change {
    Load(Method),
    Inline {
        parent: u32,
        method: Method,
    },
    /// The method there has new code.
    Update {
        range: Range<u64>,
        code: Vec<u8>,
    },
    Move {
        from: u64,
        to: u64,
    },
    Unload {
        id: u32,
    },
    Forget(Range<u64>),
    ObjectGone(u64),
    Stub,
}

#[derive(Clone, Default)]
pub struct CodeMap {
    /// By start. None overlaps another.
    methods: BTreeMap<u64, Rc<Method>>,
    /// The starts of each id's regions, the first first.
    regions: FxHashMap<u32, Vec<u64>>,
    /// By the id of what they are inlined into.
    inlines: FxHashMap<u32, Vec<Rc<Method>>>,
    stubs: u32,
}

impl CodeMap {
    pub fn find(&self, address: u64) -> Option<&Rc<Method>> {
        self.methods
            .range(..=address)
            .next_back()
            .map(|(_, method)| method)
            .filter(|method| method.range.contains(&address))
    }

    pub fn methods(&self) -> impl ExactSizeIterator<Item = &Rc<Method>> {
        self.methods.values()
    }

    /// The frames at an address of `method`, innermost first.
    pub fn frames(&self, method: &Rc<Method>, address: u64) -> Vec<Frame> {
        let inner =
            |outer: &&Rc<Method>| self.inlines.get(&outer.id)?.iter().rfind(|inline| inline.range.contains(&address));
        let mut frames: Vec<Frame> = std::iter::successors(Some(method), inner)
            .take(MAX_INLINE_DEPTH)
            .map(|found| found.frame(address))
            .collect();
        frames.reverse();
        frames
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Load(method) => self.load(method),
            Change::Inline { parent, method } => self.inlines.entry(parent).or_default().push(Rc::new(method)),
            Change::Update { range, code } => {
                if let Some(old) = self.find(range.start).cloned() {
                    let mut patched = old.code.clone();
                    let at = (range.start - old.range.start) as usize;
                    match patched.get_mut(at..at + code.len()) {
                        Some(part) if !code.is_empty() => part.copy_from_slice(&code),
                        _ => patched.clear(),
                    }
                    self.methods.insert(
                        old.range.start,
                        Rc::new(Method { code: patched, shift: Cell::default(), ..Method::clone(&old) }),
                    );
                }
            }
            Change::Move { from, to } => {
                if let Some(old) = self.remove(from) {
                    let range = to..to.saturating_add(old.range.end - from);
                    self.load(Method { range, shift: Cell::default(), ..Method::clone(&old) });
                }
            }
            Change::Unload { id } => {
                let starts = self.regions.get(&id).cloned().unwrap_or_default();
                // With two stubs an id can mean two methods. Both then stay until other code takes their place.
                if starts.windows(2).all(|pair| self.methods[&pair[0]].name == self.methods[&pair[1]].name) {
                    starts.into_iter().for_each(|start| _ = self.remove(start));
                }
            }
            Change::Forget(range) => self.clear(&range),
            Change::ObjectGone(key) => self.methods.retain(|_, method| method.object != key),
            Change::Stub => self.stubs += 1,
        }
    }

    fn load(&mut self, mut method: Method) {
        // A snapshot repeats what has not changed.
        let is_known = |known: &Rc<Method>| {
            known.range == method.range
                && known.name == method.name
                && known.code == method.code
                && known.id == method.id
        };
        if method.range.is_empty() || self.methods.get(&method.range.start).is_some_and(is_known) {
            return;
        }
        self.clear(&method.range);
        if self.methods.len() >= MAX_METHODS {
            return;
        }
        if method.id != 0 {
            let starts = self.regions.entry(method.id).or_default();
            // A further region is of the same method, unless another stub may have counted to the same id.
            if let Some(first) =
                starts.first().map(|start| &self.methods[start]).filter(|_| self.stubs <= 1 || method.name.is_empty())
            {
                (method.name, method.module) = (first.name.clone(), first.module.clone());
                method.file = method.file.or_else(|| first.file.clone());
            }
            starts.push(method.range.start);
        }
        if method.name.is_empty() {
            method.name = format!("[method at {:#x}]", method.range.start);
        }
        self.methods.insert(method.range.start, Rc::new(method));
    }

    fn clear(&mut self, range: &Range<u64>) {
        let overlapping = self.methods.range(..range.end).rev().take_while(|(_, old)| old.range.end > range.start);
        overlapping.map(|(start, _)| *start).collect::<Vec<_>>().into_iter().for_each(|start| _ = self.remove(start));
    }

    /// What was inlined into it goes with it.
    fn remove(&mut self, start: u64) -> Option<Rc<Method>> {
        let method = self.methods.remove(&start)?;
        if let Some(starts) = self.regions.get_mut(&method.id) {
            starts.retain(|&other| other != start);
            if starts.is_empty() {
                self.regions.remove(&method.id);
            }
        }
        let mut parents = vec![method.id];
        while let Some(parent) = parents.pop() {
            let Some(mut inlines) = self.inlines.remove(&parent) else { continue };
            parents.extend(
                inlines.extract_if(.., |inline| method.range.contains(&inline.range.start)).map(|inline| inline.id),
            );
            self.inlines.extend((!inlines.is_empty()).then_some((parent, inlines)));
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
    fn one_id_is_one_method_unless_there_are_two_stubs() {
        for (stubs, second, after_unload) in [(1, "first", 0), (2, "second", 1)] {
            let mut map = CodeMap::default();
            (0..stubs).for_each(|_| map.apply(Change::Stub));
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
            (1..).zip(&ranges).for_each(|(id, range)| map.apply(Change::Load(method(id, &id.to_string(), range.clone()))));
            let lives = |index: &usize| ranges[index + 1..].iter().all(|later| later.end <= ranges[*index].start || later.start >= ranges[*index].end);
            let expected = ranges.iter().rposition(|range| range.contains(&address)).filter(lives);
            prop_assert_eq!(names(&map, address), Vec::from_iter(expected.map(|index| (index + 1).to_string())));
        }
    }
}
