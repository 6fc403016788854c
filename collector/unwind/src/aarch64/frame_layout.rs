//! The layout of aarch64 frames.
//!
//! The frame pointer points to a *frame record*: the caller's frame pointer, and then the return address. Compilers put
//! that anywhere in the frame, so it does not tell where the caller's stack pointer was.

use super::{FP, LR, PC, SP};
use crate::memory::{RuleError, WORD_BYTES};
use crate::{Cfa, CfiRule, Frame, Memory, Processor, RegisterRule, Registers, UnwindRule};

/// The sizes of addresses that a kernel can be built with, other than 48. A signature has all the bits above them.
const NARROWER_ADDRESS_BITS: [u32; 3] = [47, 42, 39];
/// The offset of `x0` in the kernel's `rt_sigframe`. The other registers follow in the order of their DWARF numbers.
pub const SIGNAL_FRAME_REGISTERS: u64 = 312;
/// Go makes this much room for the link register when it has a signal's handler inject a call.
const INJECTED_BYTES: i64 = 16;

/// What a signed return address may be, under the kernels that have a smaller address space.
pub fn narrower_addresses(return_address: u64) -> impl Iterator<Item = u64> {
    NARROWER_ADDRESS_BITS.into_iter().map(move |bits| return_address & ((1 << bits) - 1))
}

/// Where `callee` has saved its return address into `caller`. None if that is still in the link register.
pub fn return_address_slot(callee: &Frame, caller: &Frame, memory: &mut impl Memory) -> Option<u64> {
    let return_address = caller.address.wrapping_add(1);
    let is_saved = |word| {
        Processor::Aarch64.code_address(word) == return_address || narrower_addresses(word).any(|a| a == return_address)
    };
    let slots = (callee.sp..caller.sp).step_by(WORD_BYTES as usize);
    let mut words = slots.map_while(|slot| Some((slot, memory.word(slot)?)));
    words.find(|&(_, word)| is_saved(word)).map(|(slot, _)| slot)
}

/// The caller of a frame of known size. As in Go, one that is not empty has its return address at the stack pointer,
/// and its frame record begins a word below that.
pub fn caller_of_fixed_frame(
    callee: &Registers,
    frame_bytes: u64,
    memory: &mut impl Memory,
) -> Result<Registers, RuleError> {
    let mut caller = *callee;
    if frame_bytes == 0 {
        caller.return_to(callee.get(LR).ok_or(RuleError::Invalid)?);
        return Ok(caller);
    }
    let sp = callee.get(SP).or(callee.fp().map(|fp| fp.wrapping_add(WORD_BYTES))).ok_or(RuleError::Invalid)?;
    caller.return_to(memory.word(sp).ok_or(RuleError::Unreadable)?);
    caller.set_sp(sp.wrapping_add(frame_bytes));
    // perf copies nothing from below the stack pointer, so the innermost frame may leave this unknown.
    caller.set_fp(memory.word(sp.wrapping_sub(WORD_BYTES)));
    Ok(caller)
}

/// The caller of the frame whose record is at `fp`. Its other registers are not known.
pub fn caller_by_frame_pointer(fp: u64, memory: &mut (impl Memory + ?Sized)) -> Result<Registers, RuleError> {
    if !fp.is_multiple_of(WORD_BYTES) {
        return Err(RuleError::Invalid);
    }
    let mut caller = Registers::new(Processor::Aarch64);
    caller.return_to(memory.word(fp.wrapping_add(WORD_BYTES)).ok_or(RuleError::Unreadable)?);
    caller.set_fp(memory.word(fp));
    caller.set_least_sp(fp.wrapping_add(2 * WORD_BYTES));
    Ok(caller)
}

/// The rule for the code that a signal handler returns to. The kernel gives that no unwind table.
pub fn signal_frame_rule() -> UnwindRule {
    let saved_at = |register| (SIGNAL_FRAME_REGISTERS + WORD_BYTES * u64::from(register)) as i64;
    UnwindRule::Cfi(CfiRule {
        cfa: Cfa::RegisterAndOffset { register: SP, offset: 0 },
        registers: (0..=PC).map(|register| (register, RegisterRule::Offset(saved_at(register)))).collect(),
        is_signal_frame: true,
    })
}

/// The rule for a Go function that a signal's handler has called on behalf of the interrupted code.
pub fn injected_call_rule(frame_bytes: u32) -> UnwindRule {
    let size = i64::from(frame_bytes) + INJECTED_BYTES;
    let mut registers = vec![(LR, RegisterRule::Offset(-INJECTED_BYTES))];
    if frame_bytes == 0 {
        registers.push((PC, RegisterRule::Register(LR)));
    } else {
        registers.push((PC, RegisterRule::Offset(-size)));
        registers.push((FP, RegisterRule::ValOffset(-(WORD_BYTES as i64))));
    }
    UnwindRule::Cfi(CfiRule {
        cfa: Cfa::RegisterAndOffset { register: SP, offset: size },
        registers,
        is_signal_frame: true,
    })
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::{Code, Cursor, ReturnPaths, ReturnSite, StackCopy, WalkEnd, walk};

    const STACK: u64 = 0x7000;
    const LEAF: u64 = 0x1000;
    /// It has 32 bytes of frame, with its record at the bottom.
    const WITH_TABLE: u64 = 0x2000;
    const WITHOUT_TABLE: u64 = 0x3000;
    const SIGNAL_RETURN: u64 = 0x4000;
    const ROOT: u64 = 0x5000;

    struct Functions;

    impl Code for Functions {
        fn rule_at(&mut self, address: u64) -> Option<Rc<UnwindRule>> {
            let table = |offset, registers| {
                let cfa = Cfa::RegisterAndOffset { register: SP, offset };
                UnwindRule::Cfi(CfiRule { cfa, registers, is_signal_frame: false })
            };
            Some(Rc::new(match address & !0xfff {
                LEAF => table(0, vec![]),
                WITH_TABLE => table(32, vec![(FP, RegisterRule::Offset(-32)), (LR, RegisterRule::Offset(-24))]),
                WITHOUT_TABLE => UnwindRule::Unknown,
                SIGNAL_RETURN => signal_frame_rule(),
                ROOT => UnwindRule::Root,
                _ => return None,
            }))
        }

        fn return_site(&mut self, _: u64) -> ReturnSite {
            ReturnSite::AfterCall
        }

        fn return_paths(&mut self, _: u64) -> Rc<ReturnPaths> {
            Rc::new(ReturnPaths::UNKNOWN)
        }
    }

    /// The functions of the callers, if they reach the root.
    fn callers(pc: u64, link: u64, fp: u64, stack: &[u64]) -> Option<Vec<u64>> {
        let mut registers = Registers::at(Processor::Aarch64, pc, STACK);
        registers.set(LR, Some(link));
        registers.set_fp(Some(fp));
        let bytes = &Vec::from_iter(stack.iter().flat_map(|word| word.to_le_bytes()));
        let mut frames = Vec::new();
        let cursor = Cursor { registers, is_interrupted: true };
        let end = walk(cursor, &mut Functions, &mut StackCopy { start: STACK, bytes }, &mut frames);
        (end == WalkEnd::Root).then(|| frames.iter().map(|frame| frame.address & !0xfff).collect())
    }

    #[test]
    fn only_the_innermost_frame_can_return_through_the_link_register() {
        assert_eq!(callers(LEAF, WITH_TABLE + 8, STACK, &[0, ROOT + 8]), Some(vec![WITH_TABLE, ROOT]));
        assert_eq!(callers(WITH_TABLE, ROOT + 8, STACK, &[0, LEAF + 8, 0, 0]), None);
    }

    #[test]
    fn signatures_are_removed_whatever_the_size_of_the_address_space() {
        for signature in [0x5a << 48, 0x5a5b << 39, 0x16b << 42] {
            let found = callers(LEAF, (WITH_TABLE + 8) | signature, STACK, &[0, (ROOT + 8) | signature]);
            assert_eq!(found, Some(vec![WITH_TABLE, ROOT]));
        }
    }

    #[test]
    fn a_table_applies_after_a_frame_of_unknown_size() {
        let stack = [STACK + 48, WITH_TABLE + 8, 1, 2, 3, 4, 0, WITH_TABLE + 8, 0, 0, 0, ROOT + 8];
        assert_eq!(callers(WITHOUT_TABLE, 0, STACK, &stack), Some(vec![WITH_TABLE, WITH_TABLE, ROOT]));
    }

    #[test]
    fn a_signal_frame_gives_the_interrupted_leaf_its_link_register() {
        let mut stack = [0; 80];
        let saved = &mut stack[SIGNAL_FRAME_REGISTERS as usize / 8..];
        saved[usize::from(LR)..=usize::from(PC)].copy_from_slice(&[ROOT + 8, STACK + 4096, LEAF]);
        assert_eq!(callers(LEAF, SIGNAL_RETURN + 4, 0, &stack), Some(vec![SIGNAL_RETURN, LEAF, ROOT]));
    }
}
