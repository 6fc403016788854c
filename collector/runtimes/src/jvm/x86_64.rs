//! What HotSpot's frames have only on x86-64: its registers, and the instructions that enter and leave a method.

use std::ops::Range;

use fathom_unwind::{Cursor, Memory, Registers};
use memchr::memmem;

use super::frame::{
    Caller, Failure, MAX_FRAME_BYTES, MAX_STUB_FRAME_BYTES, RawFrame, WORD_BYTES, by_frame_pointer, slot, value,
};

// The slots of an interpreted frame, in words from its frame pointer.
pub const LOCALS_SLOT: i64 = -7;
pub const BYTECODE_SLOT: i64 = -8;

// DWARF's numbers of the registers.
const RAX: u16 = 0;
const RDX: u16 = 1;
const RBX: u16 = 3;
const RDI: u16 = 5;
const R11: u16 = 11;
/// It has the caller's stack pointer at a call, and then the address of the current bytecode.
const R13: u16 = 13;
pub const METHOD_REGISTER: u16 = RBX;
pub const BYTECODE_REGISTER: u16 = R13;
pub const SENDER_SP_REGISTER: u16 = R13;

/// `pop rax; lea r14, [rsp + rcx*8 - 8]`, which takes the return address away to make room for the locals.
const TAKE_RETURN_ADDRESS: &[u8] = b"\x58\x4c\x8d\x74\xcc\xf8";
/// `push rax; push rbp; mov rbp, rsp`.
const LINK_FRAME: &[u8] = b"\x50\x55\x48\x8b\xec";
const LEAVE: u8 = 0xc9;
/// A `leave` comes at most this far before an exit's pop, and its jump at most this far after.
const MAX_LEAVE_DISTANCE: usize = 12;
const MAX_JUMP_DISTANCE: usize = 192;
// How these instructions begin.
const POP_FP: u8 = 0x5d;
const JUMP: u8 = 0xe9;
const SUBTRACT_FROM_SP: [&[u8]; 2] = [b"\x48\x83\xec", b"\x48\x81\xec"];
/// An adapter's caller is found without its code.
pub const ADAPTER_BYTES: u64 = 0;
/// Generational ZGC keeps one of four bits from here up set, and the address above that bit.
const ZGC_REMAP_SHIFT: u32 = 12;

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

/// The parts of the interpreter in which a frame is not complete.
#[derive(Default)]
pub struct Transitions {
    entries: Vec<Entry>,
    exits: Vec<Exit>,
}

impl Transitions {
    pub fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    pub fn add_codelet(&mut self, code: &[u8], start: u64) {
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

    /// The frame at `cursor`, if that is entering or leaving its method.
    pub fn frame(&self, cursor: &Cursor, stack: &mut dyn Memory) -> Option<RawFrame> {
        let registers = &cursor.registers;
        let pc = registers.pc();
        if cursor.is_interrupted
            && let Some(entry) = self.entries.iter().find(|entry| entry.code.contains(&pc))
        {
            let caller = entry.caller(registers, stack);
            return Some(RawFrame { method: registers.get(RBX), bytecode: [None; 2], caller });
        }
        // Only the exit of a method that throws makes a call.
        let mut exits = self.exits.iter().filter(|exit| cursor.is_interrupted || exit.sequence.return_register == RDX);
        let exit = exits.find(|exit| exit.code.contains(&cursor.address()))?;
        Some(RawFrame { method: None, bytecode: [None; 2], caller: exit.caller(registers, stack) })
    }
}

impl Entry {
    fn caller(&self, registers: &Registers, stack: &mut dyn Memory) -> Result<Caller, Failure> {
        let (pc, sp) = (registers.pc(), registers.sp());
        let return_address = if pc <= self.take_return_address { slot(stack, sp, 0)? } else { value(registers, RAX)? };
        Ok(Caller { pc: return_address, sp: value(registers, R13)?, fp: registers.fp() })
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
        Ok(Caller { pc, sp, fp: registers.fp() })
    }
}

/// The caller of code that has pushed nothing.
pub fn caller_of_frameless(registers: &Registers, stack: &mut dyn Memory) -> Result<Caller, Failure> {
    let sp = registers.sp();
    Ok(Caller { pc: slot(stack, sp, 0)?, sp: sp.wrapping_add(WORD_BYTES), fp: registers.fp() })
}

/// A prologue may push the frame pointer and set it, and then subtracts the rest of the frame's size. `executed` is the
/// method's code up to the program counter.
pub fn caller_in_prologue(
    executed: &[u8],
    frame_bytes: u64,
    registers: &Registers,
    stack: &mut dyn Memory,
) -> Result<Caller, Failure> {
    let (sp, fp) = (registers.sp(), registers.fp());
    let has_subtracted = SUBTRACT_FROM_SP.iter().any(|opcode| memmem::find(executed, opcode).is_some());
    let is_fp_set = fp.is_some_and(|fp| fp.wrapping_sub(sp) < frame_bytes);
    let caller = if has_subtracted {
        Caller::above_frame(sp.wrapping_add(frame_bytes), stack)?
    } else if fp == Some(sp) || slot(stack, sp, 0).ok() == fp {
        by_frame_pointer(sp, stack)?
    } else {
        return caller_of_frameless(registers, stack);
    };
    // Its slot may not have been written yet.
    Ok(if is_fp_set && (has_subtracted || fp == Some(sp)) { caller } else { Caller { fp, ..caller } })
}

/// Whether `code` may be that of a method that drops its frame to throw, and then jumps to a stub.
pub fn may_throw(code: &[u8]) -> bool {
    matches!(code.first(), Some(&(POP_FP | JUMP)))
}

/// An adapter moves the return address by way of rax, and keeps the caller's stack pointer in r13.
pub fn adapter_callers(_executed: &[u8], registers: &Registers, stack: &mut dyn Memory) -> Vec<Caller> {
    let sp = registers.sp();
    let kept_sp = registers.get(R13).filter(|kept| kept.wrapping_sub(sp) < MAX_STUB_FRAME_BYTES);
    let fp = registers.fp();
    let on_stack =
        slot(stack, sp, 0).ok().map(|pc| Caller { pc, sp: kept_sp.unwrap_or(sp.wrapping_add(WORD_BYTES)), fp });
    let in_register = registers.get(RAX).map(|pc| Caller { pc, sp: kept_sp.unwrap_or(sp), fp });
    // While rax has it, the top of the stack may be an old return address.
    [in_register, on_stack].into_iter().flatten().collect()
}

/// The address in a reference of generational ZGC.
pub fn uncolored(pointer: u64) -> Option<u64> {
    pointer.checked_shr(ZGC_REMAP_SHIFT + (pointer >> ZGC_REMAP_SHIFT).trailing_zeros() + 1)
}

#[cfg(test)]
mod tests {
    use fathom_unwind::x86_64::{PC, SP};
    use fathom_unwind::{Processor, StackCopy};

    use super::*;

    const CODE: u64 = 0x1000;
    const STACK: u64 = 0x7000;

    /// The method and the caller at an offset of `code`. The top of the stack is 0x50, rbx points above it, and each
    /// other register is 0x100 plus its number.
    fn unwind(code: &[u8], offset: u64) -> (Option<u64>, u64, u64) {
        let mut interpreter = Transitions::default();
        interpreter.add_codelet(code, CODE);
        let mut registers = Registers::new(Processor::X86_64);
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
