//! The layout of an x86-64 frame: a call pushes the return address, and a prologue then pushes the frame pointer.

use super::{FP, PC, SP};
use crate::memory::{RuleError, WORD_BYTES};
use crate::{Memory, Processor, Registers};

/// Where the return address into a caller is stored, given that caller's stack pointer.
#[inline]
pub fn return_address_slot(caller_sp: u64) -> u64 {
    caller_sp.wrapping_sub(WORD_BYTES)
}

/// The caller of a frame of known size. A frame that is not empty begins with the saved frame pointer, as in Go.
pub fn caller_of_fixed_frame(
    callee: &Registers,
    frame_bytes: u64,
    memory: &mut impl Memory,
) -> Result<Registers, RuleError> {
    let slot = callee.sp().wrapping_add(frame_bytes);
    let return_address = memory.word(slot).ok_or(RuleError::Unreadable)?;
    let mut caller = *callee;
    caller.set(PC, Some(return_address));
    caller.set(SP, Some(slot.wrapping_add(WORD_BYTES)));
    if frame_bytes > 0 {
        caller.set(FP, memory.word(slot.wrapping_sub(WORD_BYTES)));
    }
    Ok(caller)
}

/// The caller of the frame that `fp` points into. Its other registers are not known.
pub fn caller_by_frame_pointer(fp: u64, memory: &mut (impl Memory + ?Sized)) -> Result<Registers, RuleError> {
    if !fp.is_multiple_of(WORD_BYTES) {
        return Err(RuleError::Invalid);
    }
    let slot = fp.wrapping_add(WORD_BYTES);
    let return_address = memory.word(slot).ok_or(RuleError::Unreadable)?;
    let mut caller = Registers::new(Processor::X86_64);
    caller.set(PC, Some(return_address));
    caller.set(FP, memory.word(fp));
    caller.set(SP, Some(slot.wrapping_add(WORD_BYTES)));
    Ok(caller)
}
