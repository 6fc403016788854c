//! The registers, frames and instructions of aarch64. It mirrors `x86_64`.
//!
//! A call leaves its return address in the link register, and only a function that makes calls saves that. With pointer
//! authentication, the saved address has a signature in its upper bits.

mod decoder;
mod execution;
mod frame_layout;
mod frame_state;
mod instructions;
mod return_search;
mod syscall_site;

pub use decoder::{Access, INSTRUCTION_BYTES, Instruction, decode_all};
pub use frame_layout::{SIGNAL_FRAME_REGISTERS, injected_call_rule, signal_frame_rule};
pub(crate) use frame_layout::{
    caller_by_frame_pointer, caller_of_fixed_frame, narrower_addresses, return_address_slot,
};
pub(crate) use frame_state::find_frame_state;
pub use instructions::SIGNAL_RETURN_CODE;
pub(crate) use instructions::{
    MAX_CALL_BYTES, data_references, decode_call_at_end, jump_target, may_jump_out, operations, plt_stub,
};
pub(crate) use return_search::find_return_paths;
pub use syscall_site::{ArgumentCopy, copy_of_first_argument, is_scratch_register_free};

use crate::Processor;

/// Unwinding tracks the registers with DWARF numbers below this. `x0` to `x30` have their own numbers.
pub const REGISTER_COUNT: usize = Processor::Aarch64.register_count();
pub const FP: u16 = Processor::Aarch64.fp();
/// The link register.
pub const LR: u16 = Processor::Aarch64.return_address_column();
pub const SP: u16 = Processor::Aarch64.sp();
pub const PC: u16 = Processor::Aarch64.pc();
/// The two registers that a linker's stub may change between any call and its callee.
pub const IP0: u16 = 16;
pub const IP1: u16 = 17;
