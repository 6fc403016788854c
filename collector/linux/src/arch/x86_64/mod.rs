//! Linux on x86-64. `host.rs` is not a module of this one, as it builds only on that processor.

mod perf_registers;
mod syscall_site;
pub mod trampoline;

pub use perf_registers::{PERF_REGISTER_MASK, perf_registers};
pub use syscall_site::{SYSCALL_PRELUDE_BYTES, syscall_arguments, syscall_number};

/// As `uname` and perf.data spell it.
pub const NAME: &str = "x86_64";
