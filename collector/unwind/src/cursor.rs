//! A position in a walk up a stack, the frames that the walk gives, and the ways in which it ends.

use crate::Registers;

/// A frame, with what is needed to unwind further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub registers: Registers,
    /// True for the innermost frame and under a signal handler, where pc is no return address.
    pub is_interrupted: bool,
}

impl Cursor {
    /// An address inside the frame's current instruction. A return address may already be in the next function.
    #[inline]
    pub fn address(&self) -> u64 {
        let pc = self.registers.pc();
        if self.is_interrupted { pc } else { pc.wrapping_sub(1) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// An address inside the frame's current instruction.
    pub address: u64,
    pub sp: u64,
}

/// Why a walk stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WalkEnd {
    /// The stack is whole.
    Root,
    /// The last frame's caller is in memory that was not supplied.
    NeedsMemory(Cursor),
    /// The last frame's caller is found through its frame pointer, which is not known.
    NeedsFramePointer(Cursor),
    /// The last frame seems to return to this address, where no code is known.
    Unmapped(u64),
    /// No plausible caller was found.
    Lost,
}
