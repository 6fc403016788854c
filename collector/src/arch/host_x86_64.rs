//! What only a kernel on x86-64 offers.

use libc::user_regs_struct;

use super::{Continuation, REGISTER_COUNT, Registers, SystemCall, trampoline};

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
#[derive(Clone, Copy)]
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

    /// The system call that the thread is returning from, with its result.
    pub fn returning_call(&self) -> Option<(SystemCall, i64)> {
        let r = &self.0;
        let call = SystemCall { number: r.orig_rax as i64, arguments: [r.rdi, r.rsi, r.rdx, r.r10, r.r8] };
        (call.number >= 0).then_some((call, r.rax as i64))
    }

    /// Whether the call was made with `syscall`. `int 0x80` has other numbers and registers.
    pub fn is_native_call(&self) -> bool {
        self.is_64_bit() && self.0.rcx == self.0.rip
    }

    /// Has the kernel make the call again. If a signal handler runs first, the call fails with EINTR, as it should.
    pub fn restart_call(&mut self) {
        self.0.rax = -ERESTARTNOHAND as u64;
    }

    /// Sends the thread to the trampoline at `address`. Returns the words that must lie at its new stack pointer.
    pub fn enter_trampoline(&mut self, address: u64, continuation: &Continuation) -> Vec<u64> {
        let r = &mut self.0;
        let SystemCall { number, arguments } = continuation.first;
        let frame = trampoline::frame(continuation, [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.eflags, r.rip]);
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8] = arguments;
        r.orig_rax = number as u64;
        r.rsp -= trampoline::FRAME_BYTES;
        r.rip = address + trampoline::AFTER_CALL;
        r.rcx = r.rip;
        self.restart_call();
        frame
    }

    /// The reverse, once the trampoline's call has returned a count: the program's own call, with the total so far.
    pub fn leave_trampoline(&mut self, frame: [u64; trampoline::SAVED_WORDS]) {
        let r = &mut self.0;
        let done;
        [done, _, _, _, _, r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.eflags, r.rip] = frame;
        r.rax = r.rax.wrapping_add(done);
        r.rcx = r.rip;
        r.r11 = r.eflags;
        r.rsp += trampoline::FRAME_BYTES;
    }
}
