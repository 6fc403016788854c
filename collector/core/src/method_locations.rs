//! Keeps the locations of generated code apart.
//!
//! Different code can have the same address, so each sampled method *reserves* its addresses in a *generation*: a
//! number that goes into the top bits of its locations' addresses.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fathom_schemas::stored::module_kind;
use fathom_symbols::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::generated::{GENERATION_SHIFT, Method};
use crate::{LocationId, Module, Modules, RunNs};

const MAX_GENERATION: u64 = u16::MAX as u64;

pub fn in_generation(address: u64, generation: u64) -> ModuleAddress {
    ModuleAddress(address | generation << GENERATION_SHIFT)
}

/// The addresses that a sampled method has in its generation.
pub struct Reservation {
    end: ModuleAddress,
    method: Weak<Method>,
    /// When the last segment with a sample of it ended. None if that is the current one.
    used_until: Option<RunNs>,
}

#[derive(Default)]
pub struct MethodLocations {
    /// By name.
    modules: FxHashMap<String, Arc<Module>>,
    /// By start.
    pub reservations: BTreeMap<ModuleAddress, Reservation>,
    /// The lowest sampled address in each block of unnamed code.
    pub lowest_in_block: FxHashMap<u64, u64>,
    pub interpreted: FxHashMap<SourcePlace, LocationId>,
    /// It never goes back, so the segments of a run agree on what an address means.
    pub interpreted_count: u64,
}

/// A place in a function, which has the same frames whenever it is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourcePlace {
    pub function: FunctionNumber,
    pub position: u32,
}

/// Tells a function that a runtime has read from every other, in any process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionNumber(u64);

impl FunctionNumber {
    pub fn fresh() -> FunctionNumber {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        FunctionNumber(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl MethodLocations {
    pub fn module(&mut self, name: &str, modules: &mut Modules) -> &Arc<Module> {
        if !self.modules.contains_key(name) {
            self.modules.insert(name.to_owned(), modules.add_named(name, module_kind::JIT));
        }
        &self.modules[name]
    }

    /// The method's generation while it has a reservation, or else the lowest in which its addresses are free.
    pub fn generation_of(&mut self, method: &Rc<Method>) -> u64 {
        let start_in = |generation| in_generation(method.range.start, generation);
        let end_in = |generation| in_generation(method.range.end, generation);
        if let Some(generation) = method.generation.get()
            && let Some(reservation) = self.reservations.get_mut(&start_in(generation))
            && reservation.method.as_ptr() == Rc::as_ptr(method)
        {
            reservation.used_until = None;
            return generation;
        }
        let is_free = |&generation: &u64| match self.reservations.range(..end_in(generation)).next_back() {
            Some((_, below)) => below.end <= start_in(generation),
            None => true,
        };
        let generation = (0..=MAX_GENERATION).find(is_free).unwrap_or(0);
        let reservation = Reservation { end: end_in(generation), method: Rc::downgrade(method), used_until: None };
        self.reservations.insert(start_in(generation), reservation);
        method.generation.set(Some(generation));
        generation
    }

    /// Frees the addresses of the methods that no segment from `kept_from` on has.
    pub fn begin_segment(&mut self, now: RunNs, kept_from: RunNs) {
        self.lowest_in_block.clear();
        self.interpreted.clear();
        self.modules.clear();
        self.reservations.retain(|_, reservation| *reservation.used_until.get_or_insert(now) >= kept_from);
    }
}
