//! All that Linux does differently on each kind of processor.
//!
//! The layout of perf's registers builds on any machine, which can so import what was recorded on another. Only `host`
//! uses the running kernel's own structures.

mod system_call;
mod x86_64;

#[cfg_attr(target_arch = "x86_64", path = "x86_64/host.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "unsupported.rs")]
mod host;

pub use host::portable_syscall;
pub(crate) use host::{CAN_SAMPLE, GET_REGISTERS, SET_REGISTERS, StoppedRegisters};
pub(crate) use system_call::{Continuation, ReturningCall, SecondCall, SystemCall};
pub use x86_64::{NAME, SYSCALL_PRELUDE_BYTES, perf_registers, syscall_arguments, syscall_number};
pub(crate) use x86_64::{PERF_REGISTER_MASK, trampoline};
