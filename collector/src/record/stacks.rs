//! Unwinds a sample in its process, from the kernel's copy or from the target's memory.

use fathom_schemas::stored::StackState;

use super::address_space::AddressSpace;
use super::process_code::{KnownCode, ProcessCode};
use crate::arch::{self, Registers, trampoline};
use crate::engine::UserStack;
use crate::sys;
use crate::unwind::join::{Joiner, Live, Unfinished};
use crate::unwind::{Code, Cursor, End, Frame, Memory, StackCopy, Step, frame_search, walk};

/// A later read than this says too little about a sample. It also sheds work when the recorder falls behind.
const MAX_JOIN_AGE_NS: i64 = 50_000_000;
const STACK_CHUNK_BYTES: usize = 16 << 10;
const MAX_SKIDDED_CALLS: usize = 3;
const PAGE_BYTES: usize = 4096;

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
    known: KnownCode,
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
        let (precise_pc, registers) = match outside_trampoline(tid, registers, stack, space) {
            Some(at_call) => (at_call.pc(), at_call),
            None => (registers.pc(), at_interrupt(registers, stack)),
        };
        self.keep_leaf(&registers);
        let (mut code, frames) = (ProcessCode::new(space, &mut self.known, Some(tid)), &mut self.frames);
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
                let mut end = walk(cursor, &mut code, &mut copy, frames);
                if let End::NeedsMemory(cursor) = end {
                    let rest = go_callers(frame_pointer_chain, &registers, cursor, copy, space, &mut code);
                    if rest.as_ref().is_some_and(|rest| !rest.has_gap) {
                        end = End::Root;
                    } else {
                        was_deep = !bytes.is_empty();
                        let is_recent = sys::now_ns() - time_ns < MAX_JOIN_AGE_NS;
                        if is_recent && (self.remote.tid != tid || self.remote.time_ns < time_ns) {
                            self.remote = Remote::of(tid);
                        }
                        let sample = Unfinished { thread: tid, time_ns, copy, cursor };
                        let live = is_recent.then_some(&mut self.remote);
                        is_joined = was_deep && self.joiner.complete(sample, &mut code, live, frames);
                    }
                    if let Some(rest) = rest.filter(|_| !is_joined) {
                        frames.extend(rest.frames);
                    }
                }
                end
            }
        };
        if precise_pc != registers.pc() {
            move_leaf(frames, precise_pc, space);
        }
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
            (ProcessCode::new(space, &mut self.known, None), StackCopy { start: registers.sp(), bytes });
        let end = walk(Cursor { registers, is_interrupted: true }, &mut code, &mut copy, &mut self.frames);
        if end == End::Root { StackState::Whole } else { StackState::Cut }
    }

    /// Forgets the unwind rules, which otherwise grow with every address seen.
    pub fn forget(&mut self) {
        self.known = KnownCode::default();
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

/// A precise event has the address of the instruction that it is about, but the other registers of the later
/// interrupt. The kernel's chain begins with the address that goes with those.
fn at_interrupt(mut registers: Registers, stack: &UserStack) -> Registers {
    if let UserStack::Copied { frame_pointer_chain, .. } = stack
        && let Some(&pc) = frame_pointer_chain.first()
    {
        registers.set(arch::PC, Some(pc));
    }
    registers
}

/// Makes `pc` the innermost frame. Between it and the interrupt, the thread may have made a call or returned.
fn move_leaf(frames: &mut Vec<Frame>, pc: u64, space: &AddressSpace) {
    let function = space.function_start(pc);
    match frames.iter().take(MAX_SKIDDED_CALLS).position(|frame| space.function_start(frame.address) == function) {
        Some(index) => {
            frames.drain(..index);
            frames[0].address = pc;
        }
        None => frames.insert(0, Frame { address: pc, sp: frames.first().map_or(0, |frame| frame.sp) }),
    }
}

struct GoCallers {
    frames: Vec<Frame>,
    /// The chain passes through C code that keeps no frame pointer, so it lacks that code's callers.
    has_gap: bool,
}

/// Go always keeps frame pointers, and they cross between its system stack and the goroutine's. The kernel followed
/// them at the sample, so its chain goes on exactly from the frame at `cursor`, if it has passed that.
fn go_callers(
    chain: &[u64],
    at_sample: &Registers,
    cursor: Cursor,
    mut copy: StackCopy,
    space: &AddressSpace,
    code: &mut impl Code,
) -> Option<GoCallers> {
    space.find(cursor.address())?.module.binary.as_ref()?.go()?;
    let wanted = cursor.registers.get(arch::FP)?;
    let followed = std::iter::successors(at_sample.get(arch::FP), |&fp| copy.word(fp));
    let passed = followed.take(chain.len()).position(|fp| fp == wanted)?;
    let mut callers = GoCallers { frames: Vec::new(), has_gap: false };
    // The chain begins with the program counter; the rest are return addresses.
    for &return_address in chain.get(1 + passed..)? {
        let step = code.step_of_caller(return_address)?;
        callers.frames.push(Frame { address: return_address.wrapping_sub(1), sp: cursor.registers.sp() });
        match &*step {
            Step::Root => return Some(callers),
            Step::Cfi(rule) => callers.has_gap |= !rule.uses_frame_pointer(),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_precise_sample_is_unwound_from_the_interrupt_and_keeps_its_own_address() {
        let mut registers = Registers::default();
        registers.set(arch::PC, Some(0x1000));
        registers.set(arch::SP, Some(0x7000));
        let stack = UserStack::Copied { bytes: Vec::new(), frame_pointer_chain: vec![0x1008] };
        assert_eq!(at_interrupt(registers, &stack).pc(), 0x1008);
        let mut unwinder = Unwinder::default();
        unwinder.unwind(0, 0, registers, &stack, &AddressSpace::default());
        assert_eq!(unwinder.frames, [Frame { address: 0x1000, sp: 0x7000 }]);
    }
}
