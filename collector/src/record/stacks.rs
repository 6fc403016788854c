//! Unwinds a sample in its process, from the kernel's copy or from the target's memory.

use std::rc::Rc;

use fathom_schemas::stored::StackState;
use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use crate::arch::{self, Registers, trampoline};
use crate::engine::UserStack;
use crate::sys;
use crate::unwind::join::{Joiner, Live, Unfinished};
use crate::unwind::{Code, Cursor, End, Frame, Memory, StackCopy, Step, frame_search, walk};

/// A later read than this says too little about a sample. It also sheds work when the recorder falls behind.
const MAX_JOIN_AGE_NS: i64 = 50_000_000;
const STACK_CHUNK_BYTES: usize = 16 << 10;
const PAGE_BYTES: usize = 4096;

type Steps = FxHashMap<(u64, u64), Rc<Step>>;

struct ProcessCode<'a> {
    space: &'a AddressSpace,
    steps: &'a mut Steps,
}

impl Code for ProcessCode<'_> {
    fn step(&mut self, address: u64) -> Option<Rc<Step>> {
        let region = self.space.find(address)?;
        let Some(binary) = &region.module.binary else { return Some(Rc::new(Step::Unknown)) };
        let address = region.module_address(address);
        Some(self.steps.entry((region.module.key, address)).or_insert_with(|| Rc::new(binary.step(address))).clone())
    }
}

/// A thread's memory, read in chunks on demand.
#[derive(Default)]
pub struct Remote {
    tid: u32,
    chunk_bytes: usize,
    time_ns: i64,
    chunks: Vec<(u64, Vec<u8>)>,
}

impl Remote {
    fn of(tid: u32) -> Remote {
        Remote { tid, chunk_bytes: STACK_CHUNK_BYTES, time_ns: sys::now_ns(), chunks: Vec::new() }
    }

    /// For what lies scattered on a heap. What was read so far still serves.
    pub fn by_pages(&mut self, tid: u32) -> &mut Remote {
        (self.tid, self.chunk_bytes) = (tid, PAGE_BYTES);
        self
    }
}

impl Memory for Remote {
    fn word(&mut self, address: u64) -> Option<u64> {
        let in_chunk = |(start, bytes): &(u64, Vec<u8>)| StackCopy { start: *start, bytes }.word(address);
        self.chunks.iter().rev().find_map(in_chunk).or_else(|| {
            let start = address & !(PAGE_BYTES as u64 - 1);
            let chunk =
                (start, sys::memory::bytes(self.tid, start, self.chunk_bytes.max((address - start) as usize + 8)));
            in_chunk(&chunk).inspect(|_| self.chunks.push(chunk))
        })
    }
}

impl Live for Remote {
    fn time_ns(&self) -> i64 {
        self.time_ns
    }
}

pub struct Unwound {
    pub state: StackState,
    /// The walk met an address outside every known mapping.
    pub met_unmapped: bool,
    /// The stack was deeper than its copy.
    pub was_deep: bool,
}

#[derive(Default)]
pub struct Unwinder {
    /// The last sample's frames, innermost first.
    pub frames: Vec<Frame>,
    /// What was read of the last thread that stood still.
    pub still: Remote,
    steps: Steps,
    joiner: Joiner,
    /// The last read for a join. It serves every sample of that thread from before it.
    remote: Remote,
}

impl Unwinder {
    /// Leaves only the innermost frame.
    pub fn keep_leaf(&mut self, registers: &Registers) {
        self.frames.clear();
        self.frames.push(Frame { address: registers.pc(), sp: registers.sp() });
        self.still.chunks.clear();
    }

    pub fn unwind(
        &mut self,
        tid: u32,
        time_ns: i64,
        registers: Registers,
        stack: &UserStack,
        space: &AddressSpace,
    ) -> Unwound {
        let copy_start = registers.sp();
        let registers = outside_trampoline(tid, registers, stack, space).unwrap_or(registers);
        self.keep_leaf(&registers);
        let (mut code, frames) = (ProcessCode { space, steps: &mut self.steps }, &mut self.frames);
        let cursor = Cursor { registers, is_interrupted: true };
        let (mut is_joined, mut was_deep) = (false, false);
        let end = match stack {
            UserStack::Unsupported { .. } => End::Lost,
            UserStack::Stopped { .. } => {
                self.still = Remote::of(tid);
                walk(cursor, &mut code, &mut self.still, frames)
            }
            UserStack::Asleep { .. } => {
                self.still = Remote::of(tid);
                let end = walk(cursor, &mut code, &mut self.still, frames);
                if let End::NeedsFramePointer(cursor) = end {
                    let call_before = |address| arch::call_ending(&space.code_before(address, arch::CALL_BYTES)?);
                    let function = space.function_start(cursor.address());
                    is_joined =
                        frame_search::complete(cursor, function, call_before, &mut code, &mut self.still, frames);
                }
                end
            }
            UserStack::Copied { bytes, frame_pointer_chain } => {
                let mut copy = StackCopy { start: copy_start, bytes };
                let end = walk(cursor, &mut code, &mut copy, frames);
                if matches!(end, End::OtherStack | End::NeedsMemory(_))
                    && follow_go_chain(frame_pointer_chain, space, &mut code, frames)
                {
                    End::Root
                } else {
                    if let End::NeedsMemory(cursor) = end {
                        was_deep = !bytes.is_empty();
                        if was_deep && sys::now_ns() - time_ns < MAX_JOIN_AGE_NS {
                            if self.remote.tid != tid || self.remote.time_ns < time_ns {
                                self.remote = Remote::of(tid);
                            }
                            let sample = Unfinished { thread: tid, time_ns, copy, cursor };
                            is_joined = self.joiner.complete(sample, &mut code, &mut self.remote, frames);
                        }
                    }
                    end
                }
            }
        };
        let state = match end {
            End::Root => StackState::Whole,
            _ if is_joined => StackState::Joined,
            _ => StackState::Cut,
        };
        Unwound { state, met_unmapped: matches!(end, End::Unmapped(_)), was_deep }
    }

    /// Unwinds from a copy alone, for a process that is long gone.
    pub fn unwind_copy(&mut self, registers: Registers, bytes: &[u8], space: &AddressSpace) -> StackState {
        self.keep_leaf(&registers);
        let (mut code, mut copy) =
            (ProcessCode { space, steps: &mut self.steps }, StackCopy { start: registers.sp(), bytes });
        let end = walk(Cursor { registers, is_interrupted: true }, &mut code, &mut copy, &mut self.frames);
        if end == End::Root { StackState::Whole } else { StackState::Cut }
    }

    /// Forgets the unwind rules, which otherwise grow with every address seen.
    pub fn forget(&mut self) {
        self.steps = Steps::default();
    }
}

/// For a thread that is finishing a system call in our trampoline, its registers at its own call.
fn outside_trampoline(
    tid: u32,
    mut registers: Registers,
    stack: &UserStack,
    space: &AddressSpace,
) -> Option<Registers> {
    let file = &space.find(registers.pc())?.file;
    if file.end - registers.pc() != trampoline::CODE_FROM_VDSO_END - trampoline::AFTER_CALL
        || file.path.as_os_str() != "[vdso]"
    {
        return None;
    }
    let slot = registers.sp() + trampoline::RETURN_ADDRESS_OFFSET;
    let return_address = match stack {
        UserStack::Copied { bytes, .. } => StackCopy { start: registers.sp(), bytes }.word(slot)?,
        _ => Remote::of(tid).word(slot)?,
    };
    registers.set(arch::PC, Some(return_address));
    registers.set(arch::SP, Some(registers.sp() + trampoline::FRAME_BYTES));
    Some(registers)
}

/// Go always keeps frame pointers, and they cross from its system stack to the goroutine's. The kernel followed
/// them at the sample, so its chain continues exactly from the last frame that was unwound.
fn follow_go_chain(chain: &[u64], space: &AddressSpace, code: &mut impl Code, frames: &mut Vec<Frame>) -> bool {
    let Some(&last) = frames.last() else { return false };
    let is_go = space
        .find(last.address)
        .and_then(|region| region.module.binary.as_ref())
        .is_some_and(|binary| binary.go().is_some());
    // The chain begins with the program counter; the rest are return addresses.
    let addresses = || chain.iter().enumerate().map(|(index, address)| address.wrapping_sub(u64::from(index > 0)));
    let repeats = frames.iter().filter(|frame| frame.address == last.address).count();
    let Some((joint, _)) =
        addresses().enumerate().filter(|(_, address)| is_go && *address == last.address).nth(repeats - 1)
    else {
        return false;
    };
    let known = frames.len();
    for address in addresses().skip(joint + 1) {
        let Some(step) = code.step(address) else { break };
        frames.push(Frame { address, sp: last.sp });
        if matches!(*step, Step::Root) {
            return true;
        }
    }
    frames.truncate(known);
    false
}
