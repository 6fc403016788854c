//! The registers, frames and instructions of x86-64. Another processor's folder provides the same names.

mod frame_layout;
mod frame_state;
mod instructions;
mod machine_state;
mod return_search;

pub(crate) use frame_layout::{caller_by_frame_pointer, caller_of_fixed_frame, frame_pointer_for, return_address_slot};
pub use frame_state::{CodeStyle, FrameState};
pub use instructions::{
    MAX_CALL_BYTES, Operation, PLT_ENTRY_BYTES, decode_call_at_end, jump_target, may_jump_out, operations, plt_slot,
};
pub(crate) use return_search::find_return_paths;

/// Unwinding tracks the registers with DWARF numbers below this.
pub const REGISTER_COUNT: usize = 17;
/// The DWARF number of the frame pointer, rbp.
pub const FP: u16 = 6;
/// The DWARF number of the stack pointer, rsp.
pub const SP: u16 = 7;
/// DWARF's return address column doubles as the program counter.
pub const PC: u16 = 16;
