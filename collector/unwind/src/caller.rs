//! One step of a walk: finds a frame's caller by its unwind rule, else by its instructions, else by its frame pointer.

#![expect(clippy::result_large_err, reason = "the registers of a success are as large")]

use crate::memory::RuleError;
use crate::{Code, Cursor, Memory, Processor, Registers, ReturnSite, UnwindRule, WalkEnd};

/// A frame pointer register that points further than this above the stack pointer holds something else.
const MAX_GUESSED_FRAME_BYTES: u64 = 1 << 20;

/// The registers of a frame's caller, or why the walk ends with this frame.
type CallerOrEnd = Result<Registers, WalkEnd>;

pub fn find_caller(cursor: Cursor, rule: &UnwindRule, code: &mut impl Code, memory: &mut impl Memory) -> CallerOrEnd {
    let registers = &cursor.registers;
    let found = match rule {
        UnwindRule::Root | UnwindRule::FiberRoot => return Err(WalkEnd::Root),
        UnwindRule::Unknown => return caller_without_rule(cursor, code, memory),
        UnwindRule::Cfi(cfi) => cfi.apply(registers, memory),
        UnwindRule::FixedFrame { frame_bytes } => {
            registers.processor().caller_of_fixed_frame(registers, u64::from(*frame_bytes), memory)
        }
        UnwindRule::SwitchesStack => match registers.fp() {
            // On aarch64, Go saves it just below the stack pointer, where a copy of the stack begins.
            None if registers.processor() == Processor::Aarch64 => Err(RuleError::Unreadable),
            None | Some(0) => Err(RuleError::Invalid),
            Some(fp) => registers.processor().caller_by_frame_pointer(fp, memory),
        },
    };
    match found {
        Ok(caller) if caller.pc() == 0 => caller_despite_null_return_address(cursor, code, memory),
        Ok(caller) => Ok(caller),
        Err(RuleError::Unreadable) => Err(WalkEnd::NeedsMemory(cursor)),
        Err(RuleError::Invalid) if !matches!(rule, UnwindRule::SwitchesStack) && registers.fp().is_none() => {
            Err(WalkEnd::NeedsFramePointer(cursor))
        }
        Err(RuleError::Invalid) => Err(WalkEnd::Lost),
    }
}

/// Finds the caller of a frame whose rule gave a null return address. Some fibers begin with a return address of 0. A
/// table that is wrong for hand-written code yields zeros too.
fn caller_despite_null_return_address(cursor: Cursor, code: &mut impl Code, memory: &mut impl Memory) -> CallerOrEnd {
    if let Some(outcome) = caller_by_instructions(cursor, code, memory) {
        return outcome;
    }
    if code.return_paths(cursor.registers.pc()).may_return { Err(WalkEnd::Lost) } else { Err(WalkEnd::Root) }
}

fn caller_without_rule(cursor: Cursor, code: &mut impl Code, memory: &mut impl Memory) -> CallerOrEnd {
    if let Some(outcome) = caller_by_instructions(cursor, code, memory) {
        return outcome;
    }
    let registers = &cursor.registers;
    let Some(fp) = registers.fp() else { return Err(WalkEnd::Lost) };
    // The ABI marks a thread's first frame with a frame pointer of 0.
    if fp == 0 && !cursor.is_interrupted && !code.return_paths(registers.pc()).may_return {
        return Err(WalkEnd::Root);
    }
    if fp.wrapping_sub(registers.sp()) >= MAX_GUESSED_FRAME_BYTES {
        return Err(WalkEnd::Lost);
    }
    match registers.processor().caller_by_frame_pointer(fp, memory) {
        Ok(caller) if caller.pc() != 0 && is_plausible(caller.pc(), code) => Ok(caller),
        Err(RuleError::Unreadable) => Err(WalkEnd::NeedsMemory(cursor)),
        _ => Err(WalkEnd::Lost),
    }
}

/// Finds the caller by following the frame's instructions to a return. None if they do not tell.
fn caller_by_instructions(cursor: Cursor, code: &mut impl Code, memory: &mut impl Memory) -> Option<CallerOrEnd> {
    let found = code.return_paths(cursor.registers.pc());
    for path in &found.paths {
        let caller = match path.apply(&cursor.registers, memory) {
            Ok(caller) => caller,
            Err(RuleError::Unreadable) if !path.is_guess => return Some(Err(WalkEnd::NeedsMemory(cursor))),
            Err(_) => continue,
        };
        let return_address = caller.pc();
        if return_address == 0 {
            if !path.is_guess && found.paths.len() == 1 {
                return Some(Err(WalkEnd::Root));
            }
            continue;
        }
        if code.rule_for_caller(return_address).is_none() {
            continue;
        }
        // A guess needs confirmation, which generated code cannot give.
        if path.is_guess && code.return_site(return_address) == ReturnSite::Unknown {
            continue;
        }
        if is_plausible(return_address, code) {
            return Some(Ok(caller));
        }
    }
    None
}

/// Whether a return address that was found without an unwind table fits the code before it.
fn is_plausible(return_address: u64, code: &mut impl Code) -> bool {
    match code.return_site(return_address) {
        ReturnSite::AfterCall | ReturnSite::Unknown => true,
        ReturnSite::AfterCallOfOther => false,
        // The kernel and fiber libraries push return addresses without a call.
        ReturnSite::NotAfterCall => code
            .rule_for_caller(return_address)
            .is_some_and(|rule| rule.is_signal_frame() || matches!(*rule, UnwindRule::FiberRoot | UnwindRule::Root)),
    }
}
