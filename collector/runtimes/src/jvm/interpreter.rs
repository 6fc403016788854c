//! Unwinds the frames of HotSpot's template interpreter on x86-64.
//!
//! A complete frame has its method and its caller at fixed places below the frame pointer. The tables do not say when
//! a frame is complete, so the instructions that build it and tear it down are searched for.

use std::ops::Range;

use fathom_unwind::arch::FP;
use fathom_unwind::{Cursor, Memory, Registers};
use memchr::memmem;

use super::frame::{Caller, Failure, WORD_BYTES, slot};
use super::layout::InterpreterLayout;
use super::memory::VmMemory;
use crate::bytes::u32_at;

// The slots of a frame, in words from its frame pointer.
const RETURN_ADDRESS_SLOT: i64 = 1;
pub const SENDER_SP_SLOT: i64 = -1;
pub const METHOD_SLOT: i64 = -3;
pub const LOCALS_SLOT: i64 = -7;
pub const BYTECODE_SLOT: i64 = -8;

// DWARF's numbers of the registers.
pub const RAX: u16 = 0;
const RDX: u16 = 1;
const RBX: u16 = 3;
const RDI: u16 = 5;
const R11: u16 = 11;
/// It has the caller's stack pointer at a call, and then the address of the current bytecode.
pub const R13: u16 = 13;

/// `pop rax; lea r14, [rsp + rcx*8 - 8]`, which takes the return address away to make room for the locals.
const TAKE_RETURN_ADDRESS: &[u8] = b"\x58\x4c\x8d\x74\xcc\xf8";
/// `push rax; push rbp; mov rbp, rsp`.
const LINK_FRAME: &[u8] = b"\x50\x55\x48\x8b\xec";
const LEAVE: u8 = 0xc9;
/// A `leave` comes at most this far before an exit's pop, and its jump at most this far after.
const MAX_LEAVE_DISTANCE: usize = 12;
const MAX_JUMP_DISTANCE: usize = 192;
const MAX_INTERPRETER_BYTES: u32 = 4 << 20;
/// A frame pointer that is further than this above the stack pointer is none.
const MAX_FRAME_BYTES: u64 = 1 << 20;

/// The instructions after the `leave` of a return.
struct ExitSequence {
    /// Pops the return address, and moves the caller's stack pointer into place.
    pop_and_move: &'static [u8],
    jump: &'static [u8],
    return_register: u16,
    sp_register: u16,
}

const EXIT_SEQUENCES: [ExitSequence; 3] = [
    // pop r13; mov rsp, rbx; jmp r13
    ExitSequence {
        pop_and_move: b"\x41\x5d\x48\x8b\xe3",
        jump: b"\x41\xff\xe5",
        return_register: R13,
        sp_register: RBX,
    },
    // Of a method that throws: pop rdx; mov rsp, rbx. It pushes rdx again to look for the handler, and ends in jmp rbx.
    ExitSequence { pop_and_move: b"\x5a\x48\x8b\xe3", jump: b"\xff\xe3", return_register: RDX, sp_register: RBX },
    // Of a native method: pop rdi; mov rsp, r11; jmp rdi
    ExitSequence { pop_and_move: b"\x5f\x49\x8b\xe3", jump: b"\xff\xe7", return_register: RDI, sp_register: R11 },
];

/// The code that enters a method, up to where its frame pointer is set.
struct Entry {
    code: Range<u64>,
    take_return_address: u64,
}

/// The code that leaves a method, from where its frame has gone.
struct Exit {
    code: Range<u64>,
    pop: u64,
    sequence: &'static ExitSequence,
}

pub struct Interpreter {
    entries: Vec<Entry>,
    exits: Vec<Exit>,
}

/// A frame as the stack and the registers have it.
pub struct RawFrame {
    /// The address of its `Method`. None if it is returning, and has dropped that.
    pub method: Option<u64>,
    /// The first of these that points into the method is its current bytecode.
    pub bytecode: [Option<u64>; 2],
    pub caller: Result<Caller, Failure>,
}

impl Interpreter {
    pub fn read(layout: &InterpreterLayout, memory: &VmMemory) -> Option<Interpreter> {
        let queue = memory.pointer(layout.queue, 0)?;
        let start = memory.pointer(queue, layout.buffer)?;
        let code = memory.bytes(start, memory.u32(queue, layout.queue_end)?.min(MAX_INTERPRETER_BYTES) as usize)?;
        let mut interpreter = Interpreter { entries: Vec::new(), exits: Vec::new() };
        let mut offset = 0;
        while let Some(size) = u32_at(&code, offset + layout.codelet_size).filter(|&size| size > 0) {
            let codelet = code.get(offset..offset + size as usize)?;
            interpreter.add_codelet(codelet, start + offset as u64);
            offset += codelet.len();
        }
        // Without them, the slots cannot be trusted either.
        (!interpreter.entries.is_empty()).then_some(interpreter)
    }

    fn add_codelet(&mut self, code: &[u8], start: u64) {
        let address = |offset: usize| start + offset as u64;
        if let (Some(take), Some(link)) = (memmem::find(code, TAKE_RETURN_ADDRESS), memmem::find(code, LINK_FRAME)) {
            let code = start..address(link + LINK_FRAME.len());
            self.entries.push(Entry { code, take_return_address: address(take) });
        }
        for sequence in &EXIT_SEQUENCES {
            for pop in memmem::find_iter(code, sequence.pop_and_move) {
                let earliest = pop.saturating_sub(MAX_LEAVE_DISTANCE);
                let Some(leave) = memchr::memrchr(LEAVE, &code[earliest..pop]).map(|at| earliest + at) else {
                    continue;
                };
                let to_jump = memmem::find(&code[pop..code.len().min(pop + MAX_JUMP_DISTANCE)], sequence.jump);
                let last = pop + to_jump.unwrap_or(sequence.pop_and_move.len());
                self.exits.push(Exit { code: address(leave + 1)..address(last + 1), pop: address(pop), sequence });
            }
        }
    }

    pub fn frame(&self, cursor: &Cursor, stack: &mut dyn Memory) -> Result<RawFrame, Failure> {
        let registers = &cursor.registers;
        let pc = registers.pc();
        if cursor.is_interrupted
            && let Some(entry) = self.entries.iter().find(|entry| entry.code.contains(&pc))
        {
            let caller = entry.caller(registers, stack);
            return Ok(RawFrame { method: registers.get(RBX), bytecode: [None; 2], caller });
        }
        // Only the exit of a method that throws makes a call.
        let mut exits = self.exits.iter().filter(|exit| cursor.is_interrupted || exit.sequence.return_register == RDX);
        if let Some(exit) = exits.find(|exit| exit.code.contains(&cursor.address())) {
            return Ok(RawFrame { method: None, bytecode: [None; 2], caller: exit.caller(registers, stack) });
        }
        linked_frame(registers, stack)
    }
}

impl Entry {
    fn caller(&self, registers: &Registers, stack: &mut dyn Memory) -> Result<Caller, Failure> {
        let (pc, sp) = (registers.pc(), registers.sp());
        let return_address = if pc <= self.take_return_address { slot(stack, sp, 0)? } else { value(registers, RAX)? };
        Ok(Caller { pc: return_address, sp: value(registers, R13)?, fp: registers.get(FP) })
    }
}

impl Exit {
    fn caller(&self, registers: &Registers, stack: &mut dyn Memory) -> Result<Caller, Failure> {
        let sp = value(registers, self.sequence.sp_register)?;
        let pushed_bytes =
            sp.checked_sub(registers.sp()).filter(|&bytes| bytes < MAX_FRAME_BYTES).ok_or(Failure::Lost)?;
        let has_moved = registers.pc() >= self.pop + self.sequence.pop_and_move.len() as u64;
        let pc = if registers.pc() <= self.pop {
            slot(stack, registers.sp(), 0)?
        } else if has_moved && pushed_bytes >= 2 * WORD_BYTES {
            // It is below the exception.
            slot(stack, sp, -2)?
        } else {
            value(registers, self.sequence.return_register)?
        };
        Ok(Caller { pc, sp, fp: registers.get(FP) })
    }
}

/// A frame whose frame pointer is set. A slot that is still below the stack pointer has its value in a register.
fn linked_frame(registers: &Registers, stack: &mut dyn Memory) -> Result<RawFrame, Failure> {
    let fp = value(registers, FP)?;
    let pushed_bytes = fp.checked_sub(registers.sp()).filter(|&bytes| bytes < MAX_FRAME_BYTES).ok_or(Failure::Lost)?;
    let is_pushed = |index: i64| index.unsigned_abs() * WORD_BYTES <= pushed_bytes;
    let mut slot_or =
        |index, register| if is_pushed(index) { slot(stack, fp, index) } else { value(registers, register) };
    let method = slot_or(METHOD_SLOT, RBX)?;
    let saved_bytecode = slot_or(BYTECODE_SLOT, R13).ok();
    let caller = slot_or(SENDER_SP_SLOT, R13)
        .and_then(|sp| Ok(Caller { pc: slot(stack, fp, RETURN_ADDRESS_SLOT)?, sp, fp: Some(slot(stack, fp, 0)?) }));
    // The register is saved in the frame only at calls.
    Ok(RawFrame { method: Some(method), bytecode: [registers.get(R13), saved_bytecode], caller })
}

fn value(registers: &Registers, register: u16) -> Result<u64, Failure> {
    registers.get(register).ok_or(Failure::Lost)
}

#[cfg(test)]
mod tests {
    use fathom_unwind::StackCopy;
    use fathom_unwind::arch::{PC, SP};

    use super::*;

    const CODE: u64 = 0x1000;
    const STACK: u64 = 0x7000;

    /// The method and the caller at an offset of `code`. The top of the stack is 0x50, rbx points above it, and each
    /// other register is 0x100 plus its number.
    fn unwind(code: &[u8], offset: u64) -> (Option<u64>, u64, u64) {
        let mut interpreter = Interpreter { entries: Vec::new(), exits: Vec::new() };
        interpreter.add_codelet(code, CODE);
        let mut registers = Registers::default();
        for register in 0..PC {
            registers.set(register, Some(0x100 + u64::from(register)));
        }
        registers.set(PC, Some(CODE + offset));
        registers.set(SP, Some(STACK));
        registers.set(RBX, Some(STACK + 8));
        let mut stack = StackCopy { start: STACK, bytes: &0x50_u64.to_le_bytes() };
        let frame = interpreter.frame(&Cursor { registers, is_interrupted: true }, &mut stack).unwrap();
        let caller = frame.caller.unwrap();
        (frame.method, caller.pc, caller.sp)
    }

    #[test]
    fn the_return_address_is_followed_from_the_stack_into_its_register() {
        let entry = [TAKE_RETURN_ADDRESS, LINK_FRAME].concat();
        assert_eq!(unwind(&entry, 0), (Some(STACK + 8), 0x50, 0x10d));
        assert_eq!(unwind(&entry, 8), (Some(STACK + 8), 0x100, 0x10d));
        let exit = b"\xc9\x41\x5d\x48\x8b\xe3\x90\x41\xff\xe5";
        assert_eq!(unwind(exit, 1), (None, 0x50, STACK + 8));
        assert_eq!(unwind(exit, 7), (None, 0x10d, STACK + 8));
    }
}
