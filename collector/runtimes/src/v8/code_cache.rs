//! Remembers what runs at each address of machine code and of bytecode, and notices when that changes.
//!
//! A sample is handled some milliseconds after it was taken. A frame's *closure*, the `JSFunction` that was called, has
//! often moved by then, while its code seldom has. So the code says what a frame is, and the closure is only a witness.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fathom_core::generated::Method;
use fathom_core::{FunctionNumber, MonotonicNs};
use rustc_hash::FxHashMap;

use super::code::{Body, CodeHeader, CodeKind};
use super::functions::{Function, Functions, bytecode_in};
use super::heap::{Heap, Tagged};
use super::layout::WORD;

pub const MODULE: &str = "[v8]";
/// For this long after a check, code that runs for the same closure is taken to be the same.
const TRUST_NS: i64 = 250_000_000;
/// Where a `FeedbackVector` has its `SharedFunctionInfo`.
const FEEDBACK_SHARED_INFO: u64 = 3 * WORD;

/// One function's bytecode, or one piece of machine code.
pub struct Unit {
    /// Unique in its process.
    pub id: u64,
    pub number: FunctionNumber,
    pub body: Body,
    /// None for bytecode.
    pub machine_code: Option<(CodeHeader, Rc<Method>)>,
    /// When it was last found at its address, and for which closure.
    checked: Cell<(MonotonicNs, Option<Tagged>)>,
    is_used: Cell<bool>,
}

impl Unit {
    fn has_run_for(&self, closure: Option<Tagged>) -> bool {
        closure.is_some() && self.checked.get().1 == closure
    }

    /// Whether a frame is known to be of this unit without a look at the heap.
    fn is_current(&self, witnesses: &Witnesses, clock: Clock) -> bool {
        let since_check_ns = clock.sampled - self.checked.get().0;
        since_check_ns <= 0 || (since_check_ns < TRUST_NS && self.has_run_for(witnesses.closure))
    }
}

/// What a frame holds that may lead to its function or regular expression. Any of it may be stale, or something else.
#[derive(Default)]
pub struct Witnesses {
    pub closure: Option<Tagged>,
    /// Before a frame is built, its closure is in a register.
    pub closure_in_register: Option<Tagged>,
    pub feedback_vectors: [Option<Tagged>; 2],
    pub regexp: Option<Tagged>,
}

impl Witnesses {
    /// What may be the function's `SharedFunctionInfo`. A closure that has moved still has it at its old place.
    fn shared_infos<'a>(&self, heap: &'a Heap) -> impl Iterator<Item = Tagged> + use<'a> {
        let layout = heap.layout();
        let closures = [self.closure, self.closure_in_register].into_iter().flatten();
        let vectors = self.feedback_vectors.into_iter().flatten();
        let of_vectors = vectors.filter_map(|vector| {
            heap.object_of_type(vector, layout.types.feedback_vector)?.field(FEEDBACK_SHARED_INFO)
        });
        closures.filter_map(|closure| heap.field(closure, layout.closure_shared_info)).chain(of_vectors)
    }

    fn names_other_than(&self, shared_info: Tagged, heap: &Heap) -> bool {
        let layout = heap.layout();
        let of_closure = self.closure.and_then(|closure| heap.field(closure, layout.closure_shared_info));
        of_closure
            .is_some_and(|other| other != shared_info && heap.object_of_type(other, layout.types.shared_info).is_some())
    }
}

#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub sampled: MonotonicNs,
    /// No read for the sample is older.
    pub now: MonotonicNs,
}

pub enum Found {
    Unit(Rc<Unit>),
    /// Code of V8's own.
    Stub,
    Nothing,
}

#[derive(Default)]
pub struct CodeCache {
    functions: Functions,
    by_id: FxHashMap<u64, Rc<Unit>>,
    by_bytecode: FxHashMap<Tagged, Rc<Unit>>,
    by_start: BTreeMap<u64, Rc<Unit>>,
    last_id: u64,
}

impl CodeCache {
    pub fn unit(&self, id: u64) -> Option<&Rc<Unit>> {
        self.by_id.get(&id).inspect(|unit| unit.is_used.set(true))
    }

    pub fn unit_count(&self) -> usize {
        self.by_id.len()
    }

    /// The unit of a frame that is known to be the interpreter's.
    pub fn interpreted(
        &mut self,
        bytecode: Tagged,
        witnesses: &Witnesses,
        clock: Clock,
        heap: &Heap,
    ) -> Option<Rc<Unit>> {
        let known = self.by_bytecode.get(&bytecode).cloned();
        if let Some(known) = known.as_ref().filter(|known| known.is_current(witnesses, clock)) {
            return Some(known.clone());
        }
        let known_owner = known.as_ref().and_then(|known| known.body.function()).map(|function| function.shared_info);
        let candidates = known_owner.into_iter().chain(witnesses.shared_infos(heap));
        self.read_bytecode(bytecode, candidates, witnesses, clock, heap)
            .or_else(|| known.filter(|known| known.has_run_for(witnesses.closure) || heap.is_gone()))
    }

    /// The unit of a frame that may only look like the interpreter's, if the frame's closure confirms it.
    pub fn confirmed(
        &mut self,
        bytecode: Tagged,
        witnesses: &Witnesses,
        clock: Clock,
        heap: &Heap,
    ) -> Option<Rc<Unit>> {
        let owner = heap.field(witnesses.closure?, heap.layout().closure_shared_info);
        self.read_bytecode(bytecode, owner.into_iter(), witnesses, clock, heap)
    }

    fn read_bytecode(
        &mut self,
        bytecode: Tagged,
        candidates: impl Iterator<Item = Tagged>,
        witnesses: &Witnesses,
        clock: Clock,
        heap: &Heap,
    ) -> Option<Rc<Unit>> {
        let function = self.functions.owning(bytecode, candidates, heap)?;
        let is_same = |known: &&Rc<Unit>| known.body.function().is_some_and(|known| Rc::ptr_eq(known, &function));
        let unit = match self.by_bytecode.get(&bytecode).filter(is_same) {
            Some(known) => known.clone(),
            None => {
                let unit = self.add(Body::bytecode(function, bytecode, &self.functions, heap)?, None);
                self.by_bytecode.insert(bytecode, unit.clone());
                unit
            }
        };
        unit.checked.set((clock.now, witnesses.closure));
        Some(unit)
    }

    /// What the machine code at `address` is.
    pub fn compiled(&mut self, address: u64, witnesses: &Witnesses, clock: Clock, heap: &Heap) -> Found {
        let has_address =
            |unit: &Rc<Unit>| unit.machine_code.as_ref().is_some_and(|(at, _)| at.range.contains(&address));
        let known = self.by_start.range(..=address).next_back().map(|(_, unit)| unit.clone()).filter(has_address);
        if let Some(known) = known.as_ref().filter(|known| known.is_current(witnesses, clock)) {
            return Found::Unit(known.clone());
        }
        let known_stream = known.as_ref().and_then(|known| known.machine_code.as_ref()).map(|(at, _)| at.stream);
        let header = known_stream.and_then(|stream| CodeHeader::of_stream(stream, address, heap));
        let read = match header.or_else(|| CodeHeader::around(address, heap)) {
            Some(header) if header.kind == CodeKind::Other && witnesses.regexp.is_none() => return Found::Stub,
            Some(header) => self.read_compiled(header, known.as_ref(), witnesses, heap),
            None => None,
        };
        if let Some(unit) = read {
            unit.checked.set((clock.now, witnesses.closure));
            return Found::Unit(unit);
        }
        // The code has moved or died since the sample, or the process has ended.
        known.filter(|known| known.has_run_for(witnesses.closure) || heap.is_gone()).map_or(Found::Nothing, Found::Unit)
    }

    fn read_compiled(
        &mut self,
        header: CodeHeader,
        known: Option<&Rc<Unit>>,
        witnesses: &Witnesses,
        heap: &Heap,
    ) -> Option<Rc<Unit>> {
        let known = known.filter(|known| known.machine_code.as_ref().is_some_and(|(known, _)| *known == header));
        let known_function = known.and_then(|known| known.body.function());
        let is_known = |function: &Rc<Function>| known_function.is_some_and(|known| Rc::ptr_eq(known, function));
        let body = match header.kind {
            CodeKind::Baseline => {
                let bytecode = bytecode_in(header.data, heap)?;
                let earlier = known_function.or_else(|| self.by_bytecode.get(&bytecode)?.body.function());
                let candidates = earlier.map(|function| function.shared_info).into_iter();
                let function = self.functions.owning(bytecode, candidates.chain(witnesses.shared_infos(heap)), heap)?;
                if is_known(&function) {
                    return known.cloned();
                }
                if witnesses.names_other_than(function.shared_info, heap) {
                    return None;
                }
                Body::baseline(function, &header, bytecode, &self.functions, heap)?
            }
            CodeKind::Optimized => {
                let function = self.functions.at(header.shared_info(heap)?, heap)?;
                if is_known(&function) {
                    return known.cloned();
                }
                // Other code may have taken the sampled code's place since the sample.
                if witnesses.names_other_than(function.shared_info, heap) {
                    return None;
                }
                Body::optimized(function, &header, &mut self.functions, heap)?
            }
            CodeKind::Other => match (header.pattern_of(witnesses.regexp?, heap), known.map(|known| &known.body)) {
                (Some(pattern), Some(Body::RegExp(before))) if pattern == *before => return known.cloned(),
                (Some(pattern), _) => Body::RegExp(pattern),
                (None, _) => return known.cloned(),
            },
        };
        // Whatever began inside this code has gone.
        while let Some((&start, _)) = self.by_start.range(header.range.clone()).next() {
            self.by_start.remove(&start);
        }
        let start = header.range.start;
        let method = Method { range: header.range.clone(), module: Some(MODULE.to_owned()), ..Method::default() };
        let unit = self.add(body, Some((header, Rc::new(method))));
        self.by_start.insert(start, unit.clone());
        Some(unit)
    }

    fn add(&mut self, body: Body, machine_code: Option<(CodeHeader, Rc<Method>)>) -> Rc<Unit> {
        self.last_id += 1;
        let number = FunctionNumber::fresh();
        let checked = Cell::default();
        let unit = Rc::new(Unit { id: self.last_id, number, body, machine_code, checked, is_used: Cell::new(true) });
        self.by_id.insert(unit.id, unit.clone());
        unit
    }

    /// Forgets what no stack has had since the last call.
    pub fn evict_unused(&mut self) {
        self.by_bytecode.retain(|_, unit| unit.is_used.get());
        self.by_start.retain(|_, unit| unit.is_used.get());
        self.by_id.retain(|_, unit| unit.is_used.take());
        self.functions.evict_unused();
    }
}
