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
    /// What its runtime has read from it. None for a native frame.
    pub managed: Option<ManagedFrame>,
}

impl Frame {
    #[inline]
    pub fn native(address: u64, sp: u64) -> Frame {
        Frame { address, sp, managed: None }
    }
}

/// A frame that a language runtime has laid out. Its address may not say what runs in it, as all interpreted functions
/// share the interpreter's. Only that runtime knows what the two values mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ManagedFrame {
    pub function: u64,
    pub position: u64,
}

/// One step of a walk, as a language runtime takes it.
#[derive(Clone, Copy, Debug)]
pub struct ManagedStep {
    /// None if the frame could not be read.
    pub frame: Option<ManagedFrame>,
    /// The caller's registers, or why the walk ends with this frame.
    pub caller: Result<Registers, WalkEnd>,
}

/// Why a walk stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WalkEnd {
    /// The stack is whole.
    Root,
    /// The last frame's caller is in memory that was not supplied.
    NeedsMemory(Cursor),
    /// The last frame's caller is found through its frame pointer or link register, which is not known.
    NeedsFramePointer(Cursor),
    /// The last frame seems to return to this address, where no code is known.
    Unmapped(u64),
    /// No plausible caller was found.
    Lost,
}
