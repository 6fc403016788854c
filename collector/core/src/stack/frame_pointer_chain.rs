//! Continues a stack beyond its copy by the frame-pointer chain that the kernel followed at the sample.
//!
//! That chain is trusted only in a binary whose compiler always keeps frame pointers. There it also leads from one
//! stack to another, where the program has switched stacks.

use fathom_unwind::{Code, Cursor, Frame, Memory, Processor, Registers, StackCopy, UnwindRule};

use crate::AddressSpace;

pub struct ChainCallers {
    pub frames: Vec<Frame>,
    /// The chain passes through C code that keeps no frame pointer, so it lacks that code's callers.
    pub has_gap: bool,
}

/// The callers of the frame at `cursor`. None unless the chain has passed through that frame and reaches the root.
/// `walked` are the sample's frames up to that one.
pub fn find(
    chain: &[u64],
    at_sample: &Registers,
    walked: &[Frame],
    cursor: Cursor,
    mut copy: StackCopy,
    space: &AddressSpace,
    code: &mut impl Code,
) -> Option<ChainCallers> {
    let binary = space.find(cursor.address())?.module.binary.as_ref()?;
    if !binary.always_keeps_frame_pointers() {
        return None;
    }
    let followed = std::iter::successors(at_sample.fp(), |&pointer| copy.word(pointer));
    let by_frame_pointer = followed.take(chain.len()).position(|pointer| Some(pointer) == cursor.registers.fp());
    let frames_passed = by_frame_pointer.or_else(|| position_by_return_address(chain, walked, cursor))?;

    let mut callers = ChainCallers { frames: Vec::new(), has_gap: false };
    // The chain begins with the program counter; the rest are return addresses.
    for &return_address in chain.get(1 + frames_passed..)? {
        let rule = code.rule_for_caller(return_address)?;
        callers.frames.push(Frame::native(return_address.wrapping_sub(1), cursor.registers.sp()));
        match &*rule {
            UnwindRule::Root => return Some(callers),
            UnwindRule::Cfi(rule) if !rule.uses_frame_pointer(at_sample.processor()) => callers.has_gap = true,
            _ => {}
        }
    }
    None
}

/// Where the chain has the return address into the frame at `cursor`. On aarch64, Go keeps the first link below the stack
/// pointer, so the chain cannot be followed in the copy.
fn position_by_return_address(chain: &[u64], walked: &[Frame], cursor: Cursor) -> Option<usize> {
    if cursor.registers.processor() != Processor::Aarch64 || cursor.is_interrupted {
        return None;
    }
    let recursions = walked.iter().skip(1).filter(|frame| frame.address == cursor.address()).count().checked_sub(1)?;
    (1..chain.len()).filter(|&index| chain[index] == cursor.registers.pc()).nth(recursions)
}
