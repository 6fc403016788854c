//! Tells whether code that keeps frame pointers has built its frame at some instruction.
//!
//! In a prologue, an epilogue or a stub without a frame, the frame pointer is still the caller's, and following it would
//! skip that caller. The instructions ahead decide: code that goes on to tear a frame down has one, and code that goes
//! on to build one or to leave has none. The search itself is in each processor's folder.

use crate::memory::{RuleError, WORD_BYTES};
use crate::return_paths::Value;
use crate::{Cursor, Memory, Processor, Registers, WalkEnd};

/// The most instructions that one search visits.
pub(crate) const MAX_INSTRUCTIONS: usize = 2000;
/// A jump through a table comes at most this many instructions after the table's address is taken.
pub(crate) const TABLE_JUMP_DISTANCE: u32 = 4;

/// Where a function's return address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameState {
    /// Next to where the frame pointer points.
    Built,
    /// This many bytes above the stack pointer. The frame pointer is the caller's.
    Unbuilt { return_offset: u64 },
    /// In this register. The frame pointer is the caller's.
    ReturnInRegister(u16),
}

/// What the code at hand may do without a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeStyle {
    /// Compiled functions: nothing but begin and return.
    Functions,
    /// A runtime's stubs: also make calls, and leave by an indirect jump.
    Stubs,
}

/// A search for the instructions that tell.
pub(crate) trait FrameSearch {
    type Path;

    /// Without `may_guess`, it leaves out the code that merely follows a jump through a table.
    fn next_path(&mut self, may_guess: bool) -> Option<Self::Path>;

    /// Follows a path to the first instruction that tells. None if it reaches none.
    fn follow(&mut self, path: Self::Path) -> Option<FrameState>;

    fn run(&mut self) -> FrameState {
        // A path past a call that never returns may seem to lack a frame, so any path that has one overrules it.
        let mut unbuilt = None;
        while let Some(path) = self.next_path(unbuilt.is_none()) {
            match self.follow(path) {
                Some(FrameState::Built) => return FrameState::Built,
                found => unbuilt = unbuilt.or(found),
            }
        }
        unbuilt.unwrap_or(FrameState::Built)
    }
}

impl FrameState {
    /// The state of code without a frame that has this return address. `sp` is the stack pointer's number.
    pub(crate) fn without_frame(return_address: &Value, sp: u16) -> Option<FrameState> {
        if let Some(register) = return_address.as_register() {
            return Some(FrameState::ReturnInRegister(register));
        }
        Some(FrameState::Unbuilt { return_offset: u64::try_from(return_address.as_word_above(sp)?).ok()? })
    }

    /// The registers of the caller of the frame at `cursor`, or why the walk ends with it.
    #[expect(clippy::result_large_err, reason = "the registers of a success are as large")]
    pub fn caller(self, cursor: &Cursor, stack: &mut dyn Memory) -> Result<Registers, WalkEnd> {
        let mut caller = cursor.registers;
        let sp = caller.sp();
        match self {
            FrameState::Built => {
                let fp = caller.fp().filter(|&fp| fp >= sp).ok_or(WalkEnd::Lost)?;
                return caller.processor().caller_by_frame_pointer(fp, stack).map_err(|error| match error {
                    RuleError::Unreadable => WalkEnd::NeedsMemory(*cursor),
                    RuleError::Invalid => WalkEnd::Lost,
                });
            }
            FrameState::Unbuilt { return_offset } => {
                let slot = sp.wrapping_add(return_offset);
                caller.return_to(stack.word(slot).ok_or(WalkEnd::NeedsMemory(*cursor))?);
                caller.set_sp(slot.wrapping_add(WORD_BYTES));
            }
            FrameState::ReturnInRegister(register) => caller.return_to(caller.get(register).ok_or(WalkEnd::Lost)?),
        }
        if caller.processor() == Processor::Aarch64 {
            // The return address does not mark where the caller's frame begins.
            caller.set_least_sp(caller.sp());
        }
        Ok(caller)
    }
}
