//! Unwinds the frames of HotSpot's template interpreter.
//!
//! A complete frame has its method and its caller at fixed places below the frame pointer. The tables do not say when
//! a frame is complete, so the instructions that build it and tear it down are searched for, in each processor's file.

use fathom_unwind::{Cursor, Memory, Registers};

use super::arch::{BYTECODE_REGISTER, BYTECODE_SLOT, METHOD_REGISTER, SENDER_SP_REGISTER, Transitions};
use super::frame::{
    Caller, Failure, MAX_FRAME_BYTES, METHOD_SLOT, RawFrame, SENDER_SP_SLOT, WORD_BYTES, by_frame_pointer, slot, value,
};
use super::layout::InterpreterLayout;
use super::memory::VmMemory;
use crate::bytes::u32_at;

const MAX_INTERPRETER_BYTES: u32 = 4 << 20;

pub struct Interpreter(Transitions);

impl Interpreter {
    pub fn read(layout: &InterpreterLayout, memory: &VmMemory) -> Option<Interpreter> {
        let queue = memory.pointer(layout.queue, 0)?;
        let start = memory.pointer(queue, layout.buffer)?;
        let code = memory.bytes(start, memory.u32(queue, layout.queue_end)?.min(MAX_INTERPRETER_BYTES) as usize)?;
        let mut transitions = Transitions::default();
        let mut offset = 0;
        while let Some(size) = u32_at(&code, offset + layout.codelet_size).filter(|&size| size > 0) {
            let codelet = code.get(offset..offset + size as usize)?;
            transitions.add_codelet(codelet, start + offset as u64);
            offset += codelet.len();
        }
        // Without them, the slots cannot be trusted either.
        transitions.has_entries().then_some(Interpreter(transitions))
    }

    pub fn frame(&self, cursor: &Cursor, stack: &mut dyn Memory) -> Result<RawFrame, Failure> {
        self.0.frame(cursor, stack).map_or_else(|| linked_frame(&cursor.registers, stack), Ok)
    }
}

/// A frame whose frame pointer is set. A slot that is still below the stack pointer has its value in a register.
fn linked_frame(registers: &Registers, stack: &mut dyn Memory) -> Result<RawFrame, Failure> {
    let fp = registers.fp().ok_or(Failure::Lost)?;
    let pushed_bytes = fp.checked_sub(registers.sp()).filter(|&bytes| bytes < MAX_FRAME_BYTES).ok_or(Failure::Lost)?;
    let is_pushed = |index: i64| index.unsigned_abs() * WORD_BYTES <= pushed_bytes;
    let mut slot_or =
        |index, register| if is_pushed(index) { slot(stack, fp, index) } else { value(registers, register) };
    let method = slot_or(METHOD_SLOT, METHOD_REGISTER)?;
    let saved_bytecode = slot_or(BYTECODE_SLOT, BYTECODE_REGISTER).ok();
    let caller = slot_or(SENDER_SP_SLOT, SENDER_SP_REGISTER).and_then(|sender_sp| {
        let caller = by_frame_pointer(fp, stack)?;
        // On aarch64, a frame may lie within the room that an interpreted caller has kept for its operands.
        Ok(Caller { sp: sender_sp.max(caller.sp), ..caller })
    });
    // The register is saved in the frame only at calls.
    Ok(RawFrame { method: Some(method), bytecode: [registers.get(BYTECODE_REGISTER), saved_bytecode], caller })
}
