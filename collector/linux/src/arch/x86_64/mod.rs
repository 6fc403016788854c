//! What only a kernel on x86-64 offers: its system calls, and the registers of a stopped thread.

mod stopped_registers;
mod syscall_site;
pub mod trampoline;

pub use stopped_registers::StoppedRegisters;
pub use syscall_site::{SYSCALL_PRELUDE_BYTES, syscall_at};

pub const CAN_SAMPLE: bool = true;

/// For a system call that other processors lack or name differently, one of theirs that blocks in the same way.
pub fn portable_syscall(number: i64) -> i64 {
    match number {
        libc::SYS_pause => libc::SYS_rt_sigsuspend,
        libc::SYS_vfork => libc::SYS_wait4,
        libc::SYS_select => libc::SYS_pselect6,
        libc::SYS_poll => libc::SYS_ppoll,
        libc::SYS_epoll_wait => libc::SYS_epoll_pwait,
        libc::SYS_open => libc::SYS_openat,
        libc::SYS_rename => libc::SYS_renameat2,
        libc::SYS_unlink => libc::SYS_unlinkat,
        libc::SYS_sync_file_range => libc::SYS_fdatasync,
        _ => number,
    }
}
