//! Gives sampled generated code its modules and locations in a run, and stores the machine code of what is hot.
//!
//! Different code can have the same address, so each sampled method *reserves* its addresses in a *generation*: a
//! number that goes into the top bits of its locations' addresses.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use fathom_schemas::stored::module_kind;
use fathom_symbols::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::generated::{GENERATION_SHIFT, Method};
use crate::{CodeQuery, Context, LocationId, Module, RunNs};

const MAX_GENERATION: u64 = u16::MAX as u64;

const DEFAULT_MODULE: &str = "[jit]";
/// A method's machine code is stored at this many samples.
const HOT_SAMPLES: u32 = 4;
const MAX_CODE_BYTES: u64 = 64 << 10;
/// Code without a name is stored in blocks of this size, at this many samples.
const BLOCK_BYTES: u64 = 256;
const HOT_BLOCK_SAMPLES: u32 = 16;

fn in_generation(address: u64, generation: u64) -> ModuleAddress {
    ModuleAddress(address | generation << GENERATION_SHIFT)
}

/// The addresses that a sampled method has in its generation.
struct Reservation {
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
    reservations: BTreeMap<ModuleAddress, Reservation>,
    /// The lowest sampled address in each block of unnamed code.
    lowest_in_block: FxHashMap<u64, u64>,
}

impl MethodLocations {
    /// The location of a sampled address in a method. None if no method is known at the address. `is_leaf` is whether
    /// that is the sample's innermost frame.
    pub fn locate(&mut self, query: &CodeQuery, is_leaf: bool, context: &mut Context) -> Option<LocationId> {
        let Context { tasks, modules, interner, system, .. } = context;
        let map = tasks.process(query.task).generated.map();
        let method = map.find(query.address)?;
        let generation = self.generation_of(method);

        let module_name = method.module.as_deref().unwrap_or(DEFAULT_MODULE);
        if !self.modules.contains_key(module_name) {
            self.modules.insert(module_name.to_owned(), modules.add_named(module_name, module_kind::JIT));
        }
        let module = &self.modules[module_name];
        let location = interner.location_without_frames(module, in_generation(query.address, generation));
        if location.is_new {
            interner.set_frames(location.id, map.frames(method, query.address));
        }

        let start = in_generation(method.range.start, generation);
        let size = method.range.end - method.range.start;
        if is_leaf && interner.count_sample(module, start) == HOT_SAMPLES && size <= MAX_CODE_BYTES {
            let code = match method.code.get(..size as usize) {
                Some(reported) => reported.to_vec(),
                None => system.read_memory(query.task.tid, method.range.start, size as usize),
            };
            interner.store_code(module, start, code);
        }
        Some(location.id)
    }

    /// The method's generation while it has a reservation, or else the lowest in which its addresses are free.
    fn generation_of(&mut self, method: &Rc<Method>) -> u64 {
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

    /// Counts a sample in code that has no name, and stores the hot parts so that their assembly can be shown.
    pub fn count_unnamed(&mut self, query: &CodeQuery, context: &mut Context) {
        let block = query.address / BLOCK_BYTES * BLOCK_BYTES;
        // Only a sampled address is known to begin an instruction.
        let lowest = self.lowest_in_block.entry(block).or_insert(query.address);
        *lowest = query.address.min(*lowest);
        let module = &context.modules.anonymous;
        if context.interner.count_sample(module, ModuleAddress(block)) == HOT_BLOCK_SAMPLES {
            let code = context.system.read_memory(query.task.tid, *lowest, (block + BLOCK_BYTES - *lowest) as usize);
            context.interner.store_code(module, ModuleAddress(*lowest), code);
        }
    }

    /// Frees the addresses of the methods that no segment from `kept_from` on has.
    pub fn begin_segment(&mut self, now: RunNs, kept_from: RunNs) {
        self.lowest_in_block.clear();
        self.modules.clear();
        self.reservations.retain(|_, reservation| *reservation.used_until.get_or_insert(now) >= kept_from);
    }
}

#[cfg(test)]
mod tests {
    use fathom_store::journal::Commit;

    use super::*;
    use crate::generated::Change;
    use crate::{MonotonicNs, Pid, Task, testing};

    struct Recording {
        locations: MethodLocations,
        context: Context,
    }

    impl Recording {
        fn load(&mut self, pid: u32, name: &str, start: u64) {
            let method = Method { name: name.into(), range: start..start + 8, ..Method::default() };
            self.context.tasks.process(Task::main_thread_of(Pid(pid))).generated.apply([Change::Load(method)]);
        }

        fn sample(&mut self, pid: u32, address: u64) {
            let query = CodeQuery { task: Task::main_thread_of(Pid(pid)), address, sampled: MonotonicNs(0) };
            self.locations.locate(&query, false, &mut self.context).unwrap();
        }

        /// Returns the functions that the segment has named. The kept window is two segments long.
        fn end_segment(&mut self) -> Vec<String> {
            let mut commit = Commit::default();
            self.context.interner.drain_into(&mut commit);
            self.context.interner.begin_segment();
            let now = RunNs(self.context.interner.segment().into());
            self.locations.begin_segment(now, now - 1);
            commit.frames.into_iter().map(|frame| frame.function).collect()
        }
    }

    #[test]
    fn ever_new_code_does_not_add_up_and_what_was_evicted_is_named_again() {
        let mut recording = Recording { locations: MethodLocations::default(), context: testing::context() };
        recording.load(1, "old", 0);
        recording.sample(1, 0);
        recording.end_segment();
        for round in 1..50 {
            recording.load(1, "new", round * 8);
            recording.sample(1, round * 8);
            recording.end_segment();
            assert_eq!(recording.locations.reservations.len(), 2);
        }
        // This one gets the generation that the old method had.
        recording.load(2, "successor", 0);
        recording.sample(2, 0);
        recording.sample(1, 0);
        assert_eq!(recording.end_segment(), ["successor", "old"]);
    }
}
