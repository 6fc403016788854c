//! Finds a frame pointer that is known to no one but the kernel.
//!
//! `/proc` gives a sleeper's program counter and stack pointer only. A function that keeps a frame pointer has it
//! just below its return address, so that is searched for. Dead frames leave return addresses behind too, so a
//! candidate must lead to the thread's root, and one that follows a call of this very function is preferred.

use super::{Code, Cursor, End, Frame, Memory, walk};
use crate::arch::{CallSite, FP};

const MAX_WORDS: u64 = 16 << 10;
/// Each caller up to the root is a candidate too, so the search need not go far past the first.
const MAX_CANDIDATES: usize = 8;

/// Appends the callers of the frame at `cursor`, and returns whether they were found. `function` is where the
/// frame's function begins, and `call_before` reads the code before a return address.
pub fn complete(
    cursor: Cursor,
    function: Option<u64>,
    call_before: impl Fn(u64) -> Option<CallSite>,
    code: &mut impl Code,
    memory: &mut impl Memory,
    frames: &mut Vec<Frame>,
) -> bool {
    let mut candidates = Vec::new();
    for slot in (1..MAX_WORDS).map(|index| cursor.registers.sp().wrapping_add(8 * index)) {
        let Some(word) = memory.word(slot).filter(|_| candidates.len() < MAX_CANDIDATES) else { break };
        let Some(call) = call_before(word) else { continue };
        let (mut guess, mut callers) = (cursor, Vec::new());
        guess.registers.set(FP, Some(slot.wrapping_sub(8)));
        if walk(guess, code, memory, &mut callers) == End::Root {
            if matches!(call, CallSite::Direct(distance) if Some(word.wrapping_add_signed(distance.into())) == function)
            {
                candidates = vec![callers];
                break;
            }
            candidates.push(callers);
        }
    }
    candidates.into_iter().next().map(|callers| frames.extend(callers)).is_some()
}
