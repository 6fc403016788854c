//! What only a kernel on x86-64 offers: its system call numbers, and the registers of a stopped thread.
//!
//! The trampoline is Fathom's code in the target, with which a thread finishes a call that a stop has cut short.

use fathom_unwind::Registers;
use libc::user_regs_struct;

use super::trampoline::{self, ProgramState};
use super::{Continuation, ReturningCall, SystemCall};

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
        let user_regs_struct {
            rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip, ..
        } = self.0;
        let by_dwarf_number = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip];
        let mut registers = Registers::default();
        for (number, value) in (0..).zip(by_dwarf_number) {
            registers.set(number, Some(value));
        }
        registers
    }

    pub fn is_64_bit(&self) -> bool {
        self.0.cs == USER_CODE_SEGMENT_64
    }

    fn arguments(&self) -> [u64; 5] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8]
    }

    fn set_arguments(&mut self, arguments: [u64; 5]) {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8] = arguments;
    }

    /// The call that the thread is returning from. None if it was stopped outside a system call.
    pub fn returning_call(&self) -> Option<ReturningCall> {
        let number = self.0.orig_rax as i64;
        if number < 0 {
            return None;
        }
        Some(ReturningCall { call: SystemCall { number, arguments: self.arguments() }, result: self.0.rax as i64 })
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
        let program = ProgramState { arguments: self.arguments(), flags: self.0.eflags, return_address: self.0.rip };
        let frame = trampoline::frame(continuation, program);
        self.set_arguments(continuation.first.arguments);
        self.0.orig_rax = continuation.first.number as u64;
        self.0.rsp -= trampoline::FRAME_BYTES;
        self.0.rip = address + trampoline::AFTER_CALL;
        self.0.rcx = self.0.rip;
        self.restart_call();
        frame
    }

    /// Undoes `enter_trampoline` after its call has returned a count: the thread then returns from the program's own
    /// call, with the total so far.
    pub fn leave_trampoline(&mut self, frame: [u64; trampoline::SAVED_WORDS]) {
        let [result_so_far, .., rdi, rsi, rdx, r10, r8, flags, return_address] = frame;
        self.set_arguments([rdi, rsi, rdx, r10, r8]);
        self.0.eflags = flags;
        self.0.rip = return_address;
        self.0.rax = self.0.rax.wrapping_add(result_so_far);
        // As `syscall` leaves them.
        self.0.rcx = return_address;
        self.0.r11 = flags;
        self.0.rsp += trampoline::FRAME_BYTES;
    }
}
