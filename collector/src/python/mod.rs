//! Reads the Python stack of a thread that stands still, from outside its process.

mod build;
pub mod interleave;
mod layout;
mod lines;
mod objects;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use build::Build;
pub use layout::Layout;
pub use objects::Function;

use crate::procfs;
use crate::sys::memory;
use crate::unwind::Memory;
use layout::{Pairing, Position, SHIM_OWNER, THREAD_BYTES};
use objects::{CodeObjects, field};

const MAX_FRAMES: usize = 10_000;
const MAX_THREADS: usize = 100_000;
/// Where glibc and musl keep a thread's id in its `pthread_t`.
const TID_IN_PTHREAD: [usize; 3] = [720, 48, 56];
/// In 3.11's `_PyCFrame`.
const PREVIOUS_CFRAME: u64 = 16;
/// After this many searches in vain for a thread's state, only one sample in this many has one.
const SEARCH_EVERY: u32 = 8;

#[derive(Debug)]
pub struct Frame {
    pub function: Rc<Function>,
    pub line: Option<u32>,
}

/// The frames that one native frame evaluates, innermost first.
#[derive(Debug, Default)]
pub struct Group {
    pub frames: Vec<Frame>,
    /// An address in that native frame, where the version gives one.
    pub anchor: Option<u64>,
}

/// The structures are not as this version has them.
#[derive(Debug)]
pub struct Damaged;

/// A thread's states, one for each interpreter that it has entered, each with its `pthread_t`.
type States = Vec<(u64, u64)>;

#[derive(Clone, Default)]
struct Known {
    states: States,
    misses: u32,
}

pub struct Interpreter {
    layout: Layout,
    /// The address of `_PyRuntime`.
    runtime: u64,
    threads: FxHashMap<u32, Known>,
    /// What the last search found for other threads.
    unclaimed: FxHashMap<u32, States>,
    code: CodeObjects,
}

impl Interpreter {
    pub fn new(layout: Layout, runtime: u64) -> Interpreter {
        Interpreter {
            layout,
            runtime,
            threads: FxHashMap::default(),
            unclaimed: FxHashMap::default(),
            code: CodeObjects::default(),
        }
    }

    pub fn for_child(&self) -> Interpreter {
        Interpreter::new(self.layout, self.runtime)
    }

    pub fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    pub fn evict_unused(&mut self) {
        self.code.evict_unused();
    }

    /// Every thread's states, by the id that it has in its own pid namespace.
    fn list_states(&self, tid: u32) -> Option<FxHashMap<u32, States>> {
        let layout = &self.layout;
        let mut found = FxHashMap::<u32, States>::default();
        let mut budget = 0..MAX_THREADS;
        let pointer = |address: u64, offset: u64| field(&memory::bytes(tid, address.wrapping_add(offset), 8), 0);
        let mut interpreter = pointer(self.runtime, layout.first_interpreter)?;
        while interpreter != 0 {
            let mut state = pointer(interpreter, layout.first_thread)?;
            while state != 0 && budget.next().is_some() {
                let bytes = memory::bytes(tid, state, THREAD_BYTES);
                let pthread = field(&bytes, layout.pthread)?;
                // The state's own copy of the id is stale after a fork in some versions, and older ones have none.
                let descriptor = memory::bytes(tid, pthread, TID_IN_PTHREAD[0] + 8);
                let ids = TID_IN_PTHREAD.iter().filter_map(|&at| field(&descriptor, at as u64));
                for id in ids.chain(layout.native_id.and_then(|at| field(&bytes, at))) {
                    let states = found.entry(id as u32).or_default();
                    if states.last() != Some(&(state, pthread)) {
                        states.push((state, pthread));
                    }
                }
                state = field(&bytes, layout.next_thread)?;
            }
            interpreter = budget.next().and(pointer(interpreter, layout.next_interpreter))?;
        }
        Some(found)
    }

    /// One pass over the interpreter's list serves the first search of each thread, so that hundreds of threads
    /// do not each stand still for a pass of their own.
    fn search(&mut self, tid: u32) -> Option<States> {
        let own_id = procfs::inner_id(tid)?;
        if !self.unclaimed.contains_key(&own_id) {
            self.unclaimed = self.list_states(tid)?;
        }
        Some(self.unclaimed.remove(&own_id).unwrap_or_default())
    }

    /// The thread's innermost frame, and the `_PyCFrame` or thread state that points to it. None if it runs no Python.
    fn top(&self, tid: u32, known: &Known, memory: &mut impl Memory) -> Option<(u64, u64)> {
        known.states.iter().find_map(|&(state, pthread)| {
            let bytes = Some(memory::bytes(tid, state, THREAD_BYTES))
                .filter(|bytes| field(bytes, self.layout.pthread) == Some(pthread))?;
            let pointer = field(&bytes, self.layout.frame)?;
            let frame = self
                .layout
                .frame_in_cframe
                .map_or(Some(pointer), |offset| memory.word(pointer.wrapping_add(offset)))?;
            (frame != 0).then_some((frame, pointer))
        })
    }

    /// The thread's groups of frames, innermost first. `is_in_python` says that its native stack has the interpreter on it.
    pub fn stack(&mut self, tid: u32, is_in_python: bool, memory: &mut impl Memory) -> Result<Vec<Group>, Damaged> {
        let mut known = self.threads.remove(&tid).unwrap_or_default();
        let mut top = self.top(tid, &known, memory);
        let mut outcome = top.map(|top| self.walk(tid, top, memory));
        // A state may have been freed, and another made.
        let is_due = known.misses < SEARCH_EVERY || known.misses.is_multiple_of(SEARCH_EVERY);
        if !matches!(outcome, Some(Ok(_))) && is_in_python && is_due {
            known.states = self.search(tid).ok_or(Damaged)?;
            top = self.top(tid, &known, memory);
            outcome = top.map(|top| self.walk(tid, top, memory));
        }
        known.misses = if top.is_some() { 0 } else { known.misses + u32::from(is_in_python) };
        self.threads.insert(tid, known);
        outcome.unwrap_or(Ok(Vec::new()))
    }

    fn walk(
        &mut self,
        tid: u32,
        (mut frame, mut cframe): (u64, u64),
        memory: &mut impl Memory,
    ) -> Result<Vec<Group>, Damaged> {
        let layout = self.layout;
        let mut word = |address: u64, offset: u64| memory.word(address.wrapping_add(offset)).ok_or(Damaged);
        // Each frame's code object, position and group, and each group's anchor.
        let (mut found, mut anchors) = (Vec::new(), Vec::new());
        for _ in 0..MAX_FRAMES {
            if frame == 0 {
                break;
            }
            let is_shim = matches!(layout.pairing, Pairing::Shim(owner) if word(frame, owner)? as u8 >= SHIM_OWNER);
            if !is_shim {
                // From 3.14 on, the low bits of a reference are flags.
                found.push((word(frame, layout.code)? & !3, word(frame, layout.position.0)?, anchors.len()));
            }
            match layout.pairing {
                Pairing::OneToOne => anchors.push(None),
                Pairing::EntryFlag(flag) if word(frame, flag)? as u8 != 0 => {
                    anchors.push(Some(cframe));
                    cframe = word(cframe, PREVIOUS_CFRAME).unwrap_or(cframe);
                }
                _ => anchors.extend(is_shim.then_some(Some(frame))),
            }
            frame = word(frame, layout.previous)?;
        }
        let addresses: Vec<u64> = found.iter().map(|(code, ..)| *code).collect();
        let functions = self.code.functions(tid, &addresses, &layout).ok_or(Damaged)?;
        // What lies past the last anchor was cut off by the limit.
        let mut groups: Vec<Group> =
            anchors.into_iter().chain([Some(u64::MAX)]).map(|anchor| Group { frames: Vec::new(), anchor }).collect();
        for ((code, position, group), function) in found.into_iter().zip(functions) {
            let function = function.ok_or(Damaged)?;
            let offset = match layout.position.1 {
                Position::Index { unit } => u64::try_from(position as i32).ok().map(|index| index * unit),
                Position::Pointer { bytecode } => position.checked_sub(code.wrapping_add(bytecode)),
            };
            let line = offset
                .and_then(|offset| lines::line_at(&function.lines, offset.try_into().ok()?))
                .or(Some(function.first_line));
            // 3.13 runs a constructor under a frame of its own making.
            if function.name != function.file {
                groups[group].frames.push(Frame { function, line });
            }
        }
        groups.retain(|group| !group.frames.is_empty());
        Ok(groups)
    }
}
