//! Gives sampled generated code its modules and locations in a run, and stores the machine code of what is hot.

use std::rc::Rc;

use fathom_schemas::stored::Frame;
use fathom_symbols::ModuleAddress;

use crate::generated::Method;
use crate::method_locations::in_generation;
use crate::{CodeQuery, Context, LocationId, SourcePlace};

/// Interpreted locations are numbered from here up. That is above x86-64's user-mode addresses, and in the middle of
/// aarch64's, far from where the kernel maps anything.
const FIRST_INTERPRETED_ADDRESS: u64 = 1 << 47;

const DEFAULT_MODULE: &str = "[jit]";
/// A method's machine code is stored at this many samples.
const HOT_SAMPLES: u32 = 4;
const MAX_CODE_BYTES: u64 = 64 << 10;
/// Code without a name is stored in blocks of this size, at this many samples.
const BLOCK_BYTES: u64 = 256;
const HOT_BLOCK_SAMPLES: u32 = 16;

impl Context {
    /// The location of an address in a method of the process's `generated`. None if no method is known there.
    pub(crate) fn locate_reported(&mut self, query: &CodeQuery) -> Option<LocationId> {
        let map = self.tasks.process(query.task).generated.shared_map();
        let method = map.find(query.address)?;
        Some(self.locate_compiled(query, method, || map.frames(method, query.address)))
    }

    /// The location of a sampled address in a method's machine code. `frames` is called if the location is new, and
    /// gives the innermost first. The caller keeps one `Rc` for as long as the same code is at those addresses.
    pub fn locate_compiled(
        &mut self,
        query: &CodeQuery,
        method: &Rc<Method>,
        frames: impl FnOnce() -> Vec<Frame>,
    ) -> LocationId {
        let Context { methods, modules, interner, system, .. } = self;
        let generation = methods.generation_of(method);
        let module = methods.module(method.module.as_deref().unwrap_or(DEFAULT_MODULE), modules);
        let location = interner.location_without_frames(module, in_generation(query.address, generation));
        if location.is_new {
            interner.set_frames(location.id, frames());
        }

        let start = in_generation(method.range.start, generation);
        let size = method.range.end - method.range.start;
        if query.is_leaf && interner.count_sample(module, start) == HOT_SAMPLES && size <= MAX_CODE_BYTES {
            let code = match method.code.get(..size as usize) {
                Some(reported) => reported.to_vec(),
                None => system.read_memory(query.task.tid, method.range.start, size as usize),
            };
            interner.store_code(module, start, code);
        }
        location.id
    }

    /// The location of a place that has no machine code of its own, such as a line of an interpreted function.
    /// `frames` is called if the location is new.
    pub fn locate_interpreted(
        &mut self,
        module: &str,
        place: SourcePlace,
        frames: impl FnOnce() -> Vec<Frame>,
    ) -> LocationId {
        let Context { methods, modules, interner, .. } = self;
        if let Some(&known) = methods.interpreted.get(&place) {
            return known;
        }
        methods.interpreted_count += 1;
        let address = ModuleAddress(FIRST_INTERPRETED_ADDRESS + methods.interpreted_count);
        let location = interner.location_without_frames(methods.module(module, modules), address);
        interner.set_frames(location.id, frames());
        methods.interpreted.insert(place, location.id);
        location.id
    }

    /// Counts a sample in code that has no name, and stores the hot parts so that their assembly can be shown.
    pub(crate) fn count_unnamed(&mut self, query: &CodeQuery) {
        let block = query.address / BLOCK_BYTES * BLOCK_BYTES;
        // Only a sampled address is known to begin an instruction.
        let lowest = self.methods.lowest_in_block.entry(block).or_insert(query.address);
        *lowest = query.address.min(*lowest);
        let module = &self.modules.anonymous;
        if self.interner.count_sample(module, ModuleAddress(block)) == HOT_BLOCK_SAMPLES {
            let code = self.system.read_memory(query.task.tid, *lowest, (block + BLOCK_BYTES - *lowest) as usize);
            self.interner.store_code(module, ModuleAddress(*lowest), code);
        }
    }
}

#[cfg(test)]
mod tests {
    use fathom_store::journal::Commit;

    use super::*;
    use crate::generated::Change;
    use crate::{MonotonicNs, Pid, RunNs, Task, testing};

    struct Recording {
        context: Context,
    }

    impl Recording {
        fn load(&mut self, pid: u32, name: &str, start: u64) {
            let method = Method { name: name.into(), range: start..start + 8, ..Method::default() };
            self.context.tasks.process(Task::main_thread_of(Pid(pid))).generated.apply([Change::Load(method)]);
        }

        fn sample(&mut self, pid: u32, address: u64) {
            let query =
                CodeQuery { task: Task::main_thread_of(Pid(pid)), address, sampled: MonotonicNs(0), is_leaf: false };
            self.context.locate_reported(&query).unwrap();
        }

        /// Returns the functions that the segment has named. The kept window is two segments long.
        fn end_segment(&mut self) -> Vec<String> {
            let mut commit = Commit::default();
            self.context.interner.drain_into(&mut commit);
            self.context.interner.begin_segment();
            let now = RunNs(self.context.interner.segment().into());
            self.context.methods.begin_segment(now, now - 1);
            commit.frames.into_iter().map(|frame| frame.function).collect()
        }
    }

    #[test]
    fn ever_new_code_does_not_add_up_and_what_was_evicted_is_named_again() {
        let mut recording = Recording { context: testing::context() };
        recording.load(1, "old", 0);
        recording.sample(1, 0);
        recording.end_segment();
        for round in 1..50 {
            recording.load(1, "new", round * 8);
            recording.sample(1, round * 8);
            recording.end_segment();
            assert_eq!(recording.context.methods.reservations.len(), 2);
        }
        // This one gets the generation that the old method had.
        recording.load(2, "successor", 0);
        recording.sample(2, 0);
        recording.sample(1, 0);
        assert_eq!(recording.end_segment(), ["successor", "old"]);
    }
}
