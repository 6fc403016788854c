//! What only a kernel on x86-64 offers.

use libc::user_regs_struct;

use super::{REGISTER_COUNT, Registers};

pub const CAN_SAMPLE: bool = true;
pub const GET_REGISTERS: libc::c_uint = libc::PTRACE_GETREGS;
pub const SET_REGISTERS: libc::c_uint = libc::PTRACE_SETREGS;
const USER_CODE_SEGMENT_64: u64 = 0x33;
/// The kernel's own "restart the call unless a handler runs", which user code never sees.
const ERESTARTNOHAND: i64 = 514;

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

/// The registers of a thread that ptrace has stopped.
pub struct StoppedRegisters(pub user_regs_struct);

impl StoppedRegisters {
    pub fn general(&self) -> Registers {
        let r = &self.0;
        let values = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
            r.r15, r.rip,
        ];
        Registers { values, known: (1 << REGISTER_COUNT) - 1 }
    }

    pub fn is_64_bit(&self) -> bool {
        self.0.cs == USER_CODE_SEGMENT_64
    }

    pub fn is_leaving_syscall(&self) -> bool {
        self.0.orig_rax as i64 >= 0
    }

    /// Turns an EINTR that only a tracer caused into a restart. A signal handler still gets its EINTR.
    /// Returns whether the registers changed.
    pub fn undo_eintr(&mut self) -> bool {
        // `close` has released its descriptor even when it fails, so it must not run twice.
        let is_repeatable = self.0.orig_rax as i64 != if self.is_64_bit() { libc::SYS_close } else { 6 };
        let was_broken_off = self.is_leaving_syscall() && self.0.rax as i64 == -i64::from(libc::EINTR) && is_repeatable;
        if was_broken_off {
            self.0.rax = (-ERESTARTNOHAND) as u64;
        }
        was_broken_off
    }
}
