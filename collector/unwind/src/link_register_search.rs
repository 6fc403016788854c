//! Finds the link register of an aarch64 thread that sleeps in a function that has not saved it.
//!
//! The caller is then nowhere on the stack, but its own return address is, and the call before that names it. Each of
//! the caller's calls is tried as the link register. One counts only if the caller's unwind rule there leads to that
//! very return address, and on to the thread's root.

use crate::aarch64::{INSTRUCTION_BYTES, LR};
use crate::memory::WORD_BYTES;
use crate::{CallSite, Code, Cursor, Frame, Memory, WalkEnd, walk};

/// The caller's frame is taken to be no larger.
const MAX_SEARCHED_WORDS: u64 = 512;
const MAX_CALLER_INSTRUCTIONS: usize = 1024;
/// All of a function's calls mostly have the same frame, so more would add little.
const MAX_TRIED_CALLS: usize = 2;
const MAX_CANDIDATES: usize = 8;

/// The callers of the frame at `cursor`, whose function begins at `function_start`.
pub fn search_link_register(
    cursor: Cursor,
    function_start: Option<u64>,
    call_before: &impl Fn(u64) -> Option<CallSite>,
    code: &mut impl Code,
    memory: &mut impl Memory,
) -> Option<Vec<Frame>> {
    let mut candidates = 0;
    for index in 0..MAX_SEARCHED_WORDS {
        let slot = cursor.registers.sp().wrapping_add(WORD_BYTES * index);
        let return_address = cursor.registers.processor().code_address(memory.word(slot)?);
        let Some(target) = call_before(return_address).and_then(|call| call.target(return_address)) else { continue };
        let caller = code.plt_slot(target).and_then(|slot| memory.word(slot)).unwrap_or(target);
        for link in likely_links(caller, function_start, call_before, code).into_iter().take(MAX_TRIED_CALLS) {
            let mut guess = cursor;
            guess.registers.set(LR, Some(link));
            guess.registers.set_fp(Some(slot.wrapping_sub(WORD_BYTES)));
            let mut callers = Vec::new();
            let end = walk(guess, code, memory, &mut callers);
            let is_confirmed = |frame: &Frame| frame.address.wrapping_add(1) == return_address && frame.sp > slot;
            if end == WalkEnd::Root && callers.get(1).is_some_and(is_confirmed) {
                return Some(callers);
            }
        }
        candidates += 1;
        if candidates == MAX_CANDIDATES {
            break;
        }
    }
    None
}

/// The return addresses in the function at `caller` of the calls that may lead to `callee`. Those that name it come
/// first. Others go through a register or a stub, which no unwind entry begins at.
fn likely_links(
    caller: u64,
    callee: Option<u64>,
    call_before: &impl Fn(u64) -> Option<CallSite>,
    code: &mut impl Code,
) -> Vec<u64> {
    let mut naming = Vec::new();
    let mut others = Vec::new();
    for address in (caller..).step_by(INSTRUCTION_BYTES as usize).take(MAX_CALLER_INSTRUCTIONS) {
        let link = address.wrapping_add(INSTRUCTION_BYTES);
        let Some(call) = call_before(link) else { continue };
        if code.function_start(address) != Some(caller) {
            break;
        }
        match call.target(link) {
            Some(target) if Some(target) == callee => naming.push(link),
            Some(target) if code.function_start(target) == Some(target) => {}
            _ => others.push(link),
        }
    }
    naming.extend(others);
    naming
}
