//! Stack unwinding: from registers and stack bytes to return addresses.
//!
//! It does no I/O. The caller supplies the code through [`Code`] and the stack through [`Memory`], and calls [`walk`].
//!
//! Start at `walk`, whose every step is in `caller`. A step applies a row of `cfi`, or else `return_paths` that were
//! read from the instructions. `splice` and `frame_pointer_search` go on where a walk has stopped early.

#![forbid(unsafe_code)]

mod caller;
mod cfi;
mod code;
mod cursor;
mod frame_pointer_search;
mod memory;
mod registers;
mod return_paths;
mod splice;
#[cfg(test)]
mod testing;
mod walk;
mod x86_64;

/// All that depends on the processor.
///
/// It is x86-64 on every host, since any machine can import what was recorded on one.
pub mod arch {
    pub use crate::x86_64::*;
}

pub use cfi::{Cfa, CfiRule, RegisterRule};
pub use code::{CallSite, Code, ReturnSite, UnwindRule};
pub use cursor::{Cursor, Frame, ManagedFrame, ManagedStep, WalkEnd};
pub use frame_pointer_search::search_frame_pointer;
pub use memory::{Memory, StackCopy};
pub use registers::Registers;
pub use return_paths::ReturnPaths;
pub use splice::{LiveMemory, Splicer, TruncatedStack};
pub use walk::{MAX_FRAMES, walk};
