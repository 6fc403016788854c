//! What HotSpot's frames have only on aarch64: its registers, and the instructions that enter and leave a method.

use std::ops::Range;

use fathom_unwind::aarch64::{Access, FP, INSTRUCTION_BYTES, Instruction, LR, SP, decode_all};
use fathom_unwind::{Cursor, Memory, Registers};

use super::frame::{
    Caller, Failure, MAX_STUB_FRAME_BYTES, RawFrame, SENDER_SP_SLOT, WORD_BYTES, by_frame_pointer, slot, value,
};

// The slots of an interpreted frame, in words from its frame pointer.
pub const LOCALS_SLOT: i64 = -8;
pub const BYTECODE_SLOT: i64 = -9;

pub const METHOD_REGISTER: u16 = 12;
pub const BYTECODE_REGISTER: u16 = 22;
/// It has the caller's stack pointer at a call, since JDK 20. Before, `x13` had.
pub const SENDER_SP_REGISTER: u16 = 19;
const OLD_SENDER_SP_REGISTER: u16 = 13;

/// How much of an adapter's code is searched for where it has kept the caller's stack pointer.
pub const ADAPTER_BYTES: u64 = 256;
/// An interpreted frame's fixed part reaches this far below its frame pointer.
const FIXED_FRAME_BYTES: i64 = 10 * WORD_BYTES as i64;
/// A method loads its caller's stack pointer at most this many instructions before it drops its frame.
const MAX_LOAD_DISTANCE: usize = 48;
const STACK_ALIGNMENT: u64 = 16;
/// Generational ZGC keeps an object's address above this many bits.
const ZGC_ADDRESS_SHIFT: u32 = 16;

/// The code that enters a method, until its frame has the caller's stack pointer.
struct Entry {
    code: Range<u64>,
    /// From here on, the frame pointer is the method's own.
    linked: u64,
    sp_register: u16,
}

/// The code that leaves a method, from the instruction that pops the frame record to the next branch.
struct Exit {
    code: Range<u64>,
    sp_register: u16,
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
        let instructions = Vec::from_iter(decode_all(code, start));
        for (index, &(address, instruction)) in instructions.iter().enumerate() {
            let (before, after) = (&instructions[..index], &instructions[index + 1..]);
            match instruction {
                Instruction::Add { to: FP, from: SP, addend: FIXED_FRAME_BYTES } => {
                    self.entries.extend(Entry::of(start, address, after));
                }
                Instruction::Add { to: SP, from: FP, addend: 0 } => self.exits.extend(Exit::of(before, after)),
                _ => {}
            }
        }
    }

    /// The frame at `cursor`, if that is entering or leaving its method.
    pub fn frame(&self, cursor: &Cursor, stack: &mut dyn Memory) -> Option<RawFrame> {
        let registers = &cursor.registers;
        let pc = Some(registers.pc()).filter(|_| cursor.is_interrupted)?;
        if let Some(entry) = self.entries.iter().find(|entry| entry.code.contains(&pc)) {
            let caller = entry.caller(registers, stack);
            return Some(RawFrame { method: registers.get(METHOD_REGISTER), bytecode: [None; 2], caller });
        }
        let exit = self.exits.iter().find(|exit| exit.code.contains(&pc))?;
        Some(RawFrame { method: None, bytecode: [None; 2], caller: exit.caller(registers, stack) })
    }
}

impl Entry {
    /// `link` is the address of the instruction that sets the frame pointer, and `after` are those that follow.
    fn of(start: u64, link: u64, after: &[(u64, Instruction)]) -> Option<Entry> {
        // The caller's stack pointer is the second of a pair.
        let pair_offset = FIXED_FRAME_BYTES + (SENDER_SP_SLOT - 1) * WORD_BYTES as i64;
        let mut straight = after.iter().take_while(|(_, instruction)| instruction.falls_through());
        straight.find_map(|&(address, instruction)| match instruction {
            Instruction::Store(Access { registers: [None, Some(sp_register)], base: SP, offset, .. })
                if offset == pair_offset =>
            {
                Some(Entry { code: start..address + INSTRUCTION_BYTES, linked: link + INSTRUCTION_BYTES, sp_register })
            }
            _ => None,
        })
    }

    fn caller(&self, registers: &Registers, stack: &mut dyn Memory) -> Result<Caller, Failure> {
        let mut caller = caller_of_frameless(registers, stack)?;
        if registers.pc() >= self.linked {
            caller.fp = Some(slot(stack, value(registers, FP)?, 0)?);
        }
        caller.sp = caller.sp.max(value(registers, self.sp_register)?);
        Ok(caller)
    }
}

impl Exit {
    /// `before` and `after` are the instructions around a `mov sp, x29`.
    fn of(before: &[(u64, Instruction)], after: &[(u64, Instruction)]) -> Option<Exit> {
        let sp_register =
            before.iter().rev().take(MAX_LOAD_DISTANCE).find_map(|(_, instruction)| match *instruction {
                Instruction::Load(Access { registers: [register, None], base: FP, offset, .. })
                    if offset == SENDER_SP_SLOT * WORD_BYTES as i64 =>
                {
                    register
                }
                _ => None,
            })?;
        let &(pop, Instruction::Load(Access { registers: [Some(FP), Some(LR)], .. })) = after.first()? else {
            return None;
        };
        let (branch, _) = after.iter().find(|(_, instruction)| !instruction.falls_through())?;
        Some(Exit { code: pop..branch + INSTRUCTION_BYTES, sp_register })
    }

    fn caller(&self, registers: &Registers, stack: &mut dyn Memory) -> Result<Caller, Failure> {
        let is_at_pop = registers.pc() == self.code.start;
        let caller =
            if is_at_pop { by_frame_pointer(registers.sp(), stack)? } else { caller_of_frameless(registers, stack)? };
        let sender_sp = value(registers, self.sp_register)? & !(STACK_ALIGNMENT - 1);
        Ok(Caller { sp: caller.sp.max(sender_sp), ..caller })
    }
}

/// The caller of code that has built no frame.
pub fn caller_of_frameless(registers: &Registers, _: &mut dyn Memory) -> Result<Caller, Failure> {
    let pc = registers.processor().code_address(value(registers, LR)?);
    Ok(Caller { pc, sp: registers.sp(), fp: registers.fp() })
}

/// A prologue lowers the stack pointer in one or two steps, and saves the frame record at the top of the frame.
/// `executed` is the method's code up to the program counter.
pub fn caller_in_prologue(
    executed: &[u8],
    frame_bytes: u64,
    registers: &Registers,
    stack: &mut dyn Memory,
) -> Result<Caller, Failure> {
    let mut lowered_bytes = 0;
    let mut has_saved_record = false;
    for (_, instruction) in decode_all(executed, 0) {
        match instruction {
            Instruction::Add { to: SP, from: SP, addend } => lowered_bytes -= addend,
            // Only the last step of a very large frame has its size in a register.
            Instruction::AddRegister { to: SP, .. } => lowered_bytes = frame_bytes as i64,
            Instruction::Store(Access { registers: [Some(FP), Some(LR)], base_change, .. }) => {
                lowered_bytes -= base_change;
                has_saved_record = true;
            }
            _ => {}
        }
    }
    let sp = registers.sp().wrapping_add_signed(lowered_bytes);
    if has_saved_record {
        Caller::above_frame(sp, stack)
    } else {
        Ok(Caller { sp, ..caller_of_frameless(registers, stack)? })
    }
}

/// Whether `code` may be that of a method that has dropped its frame to throw, and now jumps to a stub.
pub fn may_throw(code: &[u8]) -> bool {
    matches!(Instruction::decode(code), Some(Instruction::Jump(_)))
}

/// An adapter leaves the link register alone. Before it moves the stack pointer, it keeps the caller's in a register.
/// `executed` is the code before the program counter.
pub fn adapter_callers(executed: &[u8], registers: &Registers, stack: &mut dyn Memory) -> Vec<Caller> {
    let Ok(caller) = caller_of_frameless(registers, stack) else { return Vec::new() };
    let mut straight = decode_all(executed, 0).rev().take_while(|(_, instruction)| instruction.falls_through());
    let kept_sp = straight.find_map(|(_, instruction)| match instruction {
        Instruction::Add { to: to @ (SENDER_SP_REGISTER | OLD_SENDER_SP_REGISTER), from: SP, addend: 0 } => {
            registers.get(to)
        }
        _ => None,
    });
    let sp = kept_sp.filter(|kept| kept.wrapping_sub(caller.sp) < MAX_STUB_FRAME_BYTES).unwrap_or(caller.sp);
    vec![Caller { sp, ..caller }]
}

/// The address in a reference of generational ZGC.
pub fn uncolored(pointer: u64) -> Option<u64> {
    Some(pointer >> ZGC_ADDRESS_SHIFT)
}

#[cfg(test)]
mod tests {
    use fathom_unwind::{Processor, StackCopy};

    use super::*;

    const CODE: u64 = 0x1000;
    const STACK: u64 = 0x7000;

    /// The caller at an instruction of `words`. The stack has 0x50 and 0x58, the frame pointer points at those, and
    /// each other register is 0x8000 plus 16 times its number.
    fn caller(words: &[u32], index: u64) -> Option<(u64, u64, u64)> {
        let mut transitions = Transitions::default();
        transitions.add_codelet(&Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())), CODE);
        let mut registers = Registers::at(Processor::Aarch64, CODE + 4 * index, STACK);
        for register in 0..SP {
            registers.set(register, Some(0x8000 + 16 * u64::from(register)));
        }
        registers.set_fp(Some(STACK));
        let mut stack = StackCopy { start: STACK, bytes: &[0x50_u64.to_le_bytes(), 0x58_u64.to_le_bytes()].concat() };
        let caller = transitions.frame(&Cursor { registers, is_interrupted: true }, &mut stack)?.caller.unwrap();
        Some((caller.pc, caller.sp, caller.fp.unwrap()))
    }

    #[test]
    fn the_callers_stack_pointer_is_in_whichever_register_the_code_names() {
        // stp x29, x30, [sp, #80]; add x29, sp, #80; stp xzr, x13, [sp, #64]; nop
        let entry = [0xa905_7bfd, 0x9101_43fd, 0xa904_37ff, 0xd503_201f];
        let found = [1, 2, 3].map(|index| caller(&entry, index));
        assert_eq!(found, [Some((0x81e0, 0x80d0, STACK)), Some((0x81e0, 0x80d0, 0x50)), None]);
        // ldur x20, [x29, #-8]; mov sp, x29; ldp x29, x30, [sp], #16; ret
        let exit = [0xf85f_83b4, 0x9100_03bf, 0xa8c1_7bfd, 0xd65f_03c0];
        let found = [1, 2, 3].map(|index| caller(&exit, index));
        assert_eq!(found, [None, Some((0x58, 0x8140, 0x50)), Some((0x81e0, 0x8140, STACK))]);
    }
}
