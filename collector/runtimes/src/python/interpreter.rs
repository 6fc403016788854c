//! Reads the Python stack of a thread that stands still, from outside its process.

use std::rc::Rc;

use fathom_core::Tid;
use fathom_linux::memory;
use fathom_unwind::Memory;
use rustc_hash::FxHashMap;

use super::code_objects::{CodeObjects, Function};
use super::layout::{Grouping, InstructionForm, Layout, THREAD_STATE_BYTES};
use super::thread_states::{ThreadState, ThreadStateSearch};
use crate::bytes::u64_at;

const MAX_FRAMES: usize = 10_000;
/// The offset of `previous` in 3.11's `_PyCFrame`.
const PREVIOUS_CFRAME: u64 = 16;
/// A frame whose `owner` is at least this is a shim.
const FIRST_SHIM_OWNER: u8 = 3;
/// From 3.14 on, these bits of a frame's reference to its code are flags.
const REFERENCE_FLAGS: u64 = 3;
/// After this many searches in vain for a thread's state, only one sample in this many has one.
const SEARCH_EVERY: u32 = 8;

#[derive(Debug)]
pub struct Frame {
    pub function: Rc<Function>,
    pub line: Option<u32>,
}

/// The frames that one native frame evaluates, innermost first.
#[derive(Debug, Default)]
pub struct FrameGroup {
    pub frames: Vec<Frame>,
    /// A stack address inside that native frame, where the version gives one.
    pub anchor: Option<u64>,
}

/// The structures are not as this version has them.
#[derive(Debug)]
pub struct Unreadable;

#[derive(Default)]
struct KnownThread {
    states: Vec<ThreadState>,
    /// The samples in a row at which it may have been in Python, and no frame was found.
    misses: u32,
}

#[derive(Clone, Copy)]
struct InnermostFrame {
    address: u64,
    /// In 3.11, the `_PyCFrame` that points to it.
    cframe: u64,
}

/// A frame before its code object has been read.
struct RawFrame {
    code: u64,
    /// In the code's bytecode. None for a frame that has not started.
    bytecode_offset: Option<u32>,
    /// An index into the stack's groups.
    group: usize,
}

pub struct Interpreter {
    layout: Layout,
    /// The address of `_PyRuntime`.
    runtime: u64,
    threads: FxHashMap<Tid, KnownThread>,
    search: ThreadStateSearch,
    code_objects: CodeObjects,
}

impl Interpreter {
    pub fn new(layout: Layout, runtime: u64) -> Interpreter {
        Interpreter {
            layout,
            runtime,
            threads: FxHashMap::default(),
            search: ThreadStateSearch::default(),
            code_objects: CodeObjects::default(),
        }
    }

    pub fn for_child(&self) -> Interpreter {
        Interpreter::new(self.layout, self.runtime)
    }

    pub fn forget_thread(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    pub fn evict_unused(&mut self) {
        self.code_objects.evict_unused();
    }

    /// The thread's groups of frames, innermost first. Its state is searched for only if it `may_be_in_python`.
    pub fn stack(
        &mut self,
        tid: Tid,
        may_be_in_python: bool,
        memory: &mut impl Memory,
    ) -> Result<Vec<FrameGroup>, Unreadable> {
        let mut thread = self.threads.remove(&tid).unwrap_or_default();
        let mut walked = self.walk_from_states(tid, &thread.states, memory);
        // Its state may have been freed, and another made.
        let is_search_due = thread.misses < SEARCH_EVERY || thread.misses.is_multiple_of(SEARCH_EVERY);
        if !matches!(walked, Some(Ok(_))) && may_be_in_python && is_search_due {
            thread.states = self.search.find(tid, self.runtime, &self.layout).ok_or(Unreadable)?;
            walked = self.walk_from_states(tid, &thread.states, memory);
        }
        if walked.is_some() {
            thread.misses = 0;
        } else if may_be_in_python {
            thread.misses += 1;
        }
        self.threads.insert(tid, thread);
        walked.unwrap_or(Ok(Vec::new()))
    }

    /// None if no state has a frame.
    fn walk_from_states(
        &mut self,
        tid: Tid,
        states: &[ThreadState],
        memory: &mut impl Memory,
    ) -> Option<Result<Vec<FrameGroup>, Unreadable>> {
        let innermost = states.iter().find_map(|&state| self.innermost_frame(tid, state, memory))?;
        Some(self.walk(tid, innermost, memory).ok_or(Unreadable))
    }

    fn innermost_frame(&self, tid: Tid, state: ThreadState, memory: &mut impl Memory) -> Option<InnermostFrame> {
        let layout = &self.layout.thread;
        let bytes = memory::bytes(tid, state.address, THREAD_STATE_BYTES);
        if u64_at(&bytes, layout.pthread as usize)? != state.pthread {
            return None;
        }
        let pointer = u64_at(&bytes, layout.frame as usize)?;
        let address = match layout.frame_in_cframe {
            Some(offset) => memory.word(pointer.wrapping_add(offset))?,
            None => pointer,
        };
        (address != 0).then_some(InnermostFrame { address, cframe: pointer })
    }

    fn walk(&mut self, tid: Tid, innermost: InnermostFrame, memory: &mut impl Memory) -> Option<Vec<FrameGroup>> {
        let (raw_frames, mut groups) = self.follow_chain(innermost, memory)?;
        let addresses: Vec<u64> = raw_frames.iter().map(|frame| frame.code).collect();
        let functions = self.code_objects.functions(tid, &addresses, &self.layout)?;
        for (raw, function) in raw_frames.iter().zip(functions) {
            // 3.13 runs a constructor under a frame of its own making, whose file is its name.
            if function.name == function.file {
                continue;
            }
            let line = raw.bytecode_offset.and_then(|offset| function.lines.line_at(offset));
            let line = line.or(Some(function.first_line));
            groups[raw.group].frames.push(Frame { function, line });
        }
        groups.retain(|group| !group.frames.is_empty());
        Some(groups)
    }

    /// Follows the frames' links to their callers. The groups are still empty.
    fn follow_chain(
        &self,
        innermost: InnermostFrame,
        memory: &mut impl Memory,
    ) -> Option<(Vec<RawFrame>, Vec<FrameGroup>)> {
        let layout = &self.layout.frame;
        let mut field = |structure: u64, offset: u64| memory.word(structure.wrapping_add(offset));
        let group_at = |anchor| FrameGroup { frames: Vec::new(), anchor };
        let mut frames = Vec::new();
        let mut groups = Vec::new();
        let InnermostFrame { mut address, mut cframe } = innermost;
        for _ in 0..MAX_FRAMES {
            if address == 0 {
                break;
            }
            let is_shim = match layout.grouping {
                Grouping::ShimFrame { owner } => field(address, owner)? as u8 >= FIRST_SHIM_OWNER,
                _ => false,
            };
            if !is_shim {
                let code = field(address, layout.code)? & !REFERENCE_FLAGS;
                let instruction = field(address, layout.instruction)?;
                let bytecode_offset = self.bytecode_offset(address, code, instruction, &mut field);
                frames.push(RawFrame { code, bytecode_offset, group: groups.len() });
            }
            // A group is added once its outermost frame has been reached.
            match layout.grouping {
                Grouping::OneToOne => groups.push(group_at(None)),
                Grouping::EntryFlag { is_entry } if field(address, is_entry)? as u8 != 0 => {
                    groups.push(group_at(Some(cframe)));
                    cframe = field(cframe, PREVIOUS_CFRAME).unwrap_or(cframe);
                }
                Grouping::ShimFrame { .. } if is_shim => groups.push(group_at(Some(address))),
                _ => {}
            }
            address = field(address, layout.previous)?;
        }
        // For the frames whose group `MAX_FRAMES` has cut off.
        groups.push(group_at(Some(u64::MAX)));
        Some((frames, groups))
    }

    /// `instruction` is that field of the frame. `field` reads the word at an offset of a structure.
    fn bytecode_offset(
        &self,
        frame: u64,
        code: u64,
        instruction: u64,
        field: &mut impl FnMut(u64, u64) -> Option<u64>,
    ) -> Option<u32> {
        let offset = match self.layout.frame.instruction_form {
            InstructionForm::Index { unit_bytes } => u64::try_from(instruction as i32).ok()? * unit_bytes,
            InstructionForm::Pointer { bytecode, thread_local } => {
                let mut start = code.wrapping_add(bytecode);
                if let Some(copies) = thread_local {
                    let index = u64::from(field(frame, copies.index_in_frame)? as u32);
                    if index > 0 {
                        let array = field(code, copies.array_in_code)?;
                        start = field(array, 8 * (1 + index))?;
                    }
                }
                instruction.checked_sub(start)?
            }
        };
        offset.try_into().ok()
    }
}
