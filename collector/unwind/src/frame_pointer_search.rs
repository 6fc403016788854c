//! Finds the frame pointer of a sleeping thread, of which only the program counter and stack pointer are known.
//!
//! A function that keeps a frame pointer has it next to its return address, so the stack is searched for that address.
//! Dead frames leave return addresses behind too. So a candidate must lead to the thread's root, and one that follows
//! a call of this very function is preferred.

use crate::link_register_search::search_link_register;
use crate::memory::WORD_BYTES;
use crate::{CallSite, Code, Cursor, Frame, Memory, Processor, WalkEnd, walk};

const MAX_SEARCHED_WORDS: u64 = 16 << 10;
/// The search ends after this many candidates. Each caller up to the root is one too, so more would add little.
const MAX_CANDIDATES: usize = 8;

/// Appends the callers of the frame at `cursor`, and returns whether they were found.
///
/// `function_start` is where the frame's function begins. `call_before` decodes the call before a return address.
pub fn search_frame_pointer(
    cursor: Cursor,
    function_start: Option<u64>,
    call_before: impl Fn(u64) -> Option<CallSite>,
    code: &mut impl Code,
    memory: &mut impl Memory,
    frames: &mut Vec<Frame>,
) -> bool {
    let processor = cursor.registers.processor();
    // Only the innermost frame can lack a saved link register.
    if processor == Processor::Aarch64
        && cursor.is_interrupted
        && let Some(callers) = search_link_register(cursor, function_start, &call_before, code, memory)
    {
        frames.extend(callers);
        return true;
    }
    let mut best = None;
    let mut candidates = 0;
    for index in 1..MAX_SEARCHED_WORDS {
        let slot = cursor.registers.sp().wrapping_add(WORD_BYTES * index);
        let Some(word) = memory.word(slot) else { break };
        let return_address = processor.code_address(word);
        let Some(call) = call_before(return_address) else { continue };

        let mut guess = cursor;
        guess.registers.set_fp(Some(slot.wrapping_sub(WORD_BYTES)));
        let mut callers = Vec::new();
        match walk(guess, code, memory, &mut callers) {
            WalkEnd::Root => {}
            // It is the link register that is missing.
            WalkEnd::Lost if callers.is_empty() && processor == Processor::Aarch64 => break,
            _ => continue,
        }
        if function_start.is_some() && call.target(return_address) == function_start {
            best = Some(callers);
            break;
        }
        best.get_or_insert(callers);
        candidates += 1;
        if candidates == MAX_CANDIDATES {
            break;
        }
    }
    let Some(callers) = best else { return false };
    frames.extend(callers);
    true
}
