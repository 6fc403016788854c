//! What only a kernel on aarch64 offers: its system calls, and the registers of a stopped thread.

mod interrupted_call;
mod stopped_registers;
mod syscall_site;
pub mod trampoline;

pub use stopped_registers::StoppedRegisters;
pub use syscall_site::{SYSCALL_PRELUDE_BYTES, syscall_at};

pub const CAN_SAMPLE: bool = true;

/// For a system call that other processors lack or name differently, one of theirs that blocks in the same way.
pub fn portable_syscall(number: i64) -> i64 {
    const RENAMEAT: i64 = 38;
    const SYNC_FILE_RANGE: i64 = 84;
    match number {
        RENAMEAT => libc::SYS_renameat2,
        SYNC_FILE_RANGE => libc::SYS_fdatasync,
        // It blocks only as `vfork`.
        libc::SYS_clone => libc::SYS_wait4,
        _ => number,
    }
}
