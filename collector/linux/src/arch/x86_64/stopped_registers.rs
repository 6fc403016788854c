//! The registers of a thread that ptrace has stopped, and the changes to them that repair a system call.
//!
//! The trampoline is Fathom's code in the target, with which a thread finishes a call that a stop has cut short.

use std::io;

use fathom_core::Tid;
use fathom_unwind::{Processor, Registers};
use libc::user_regs_struct;

use super::trampoline::{self, ProgramState};
use crate::arch::{Continuation, ReturningCall, SystemCall};
use crate::sys::ptrace;

const USER_CODE_SEGMENT_64: u64 = 0x33;
/// The kernel's own "restart the call unless a handler runs", which user code never sees.
const ERESTARTNOHAND: i64 = 514;

#[derive(Clone, Copy)]
pub struct StoppedRegisters {
    tid: Tid,
    raw: user_regs_struct,
}

impl StoppedRegisters {
    pub fn read(tid: Tid) -> io::Result<StoppedRegisters> {
        Ok(StoppedRegisters { tid, raw: ptrace::registers(tid)? })
    }

    pub fn write(&self) -> io::Result<()> {
        ptrace::set_registers(self.tid, &self.raw)
    }

    pub fn general(&self) -> Registers {
        let user_regs_struct {
            rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip, ..
        } = self.raw;
        let by_dwarf_number = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip];
        let mut registers = Registers::new(Processor::X86_64);
        for (number, value) in (0..).zip(by_dwarf_number) {
            registers.set(number, Some(value));
        }
        registers
    }

    pub fn is_64_bit(&self) -> bool {
        self.raw.cs == USER_CODE_SEGMENT_64
    }

    fn arguments(&self) -> [u64; 5] {
        [self.raw.rdi, self.raw.rsi, self.raw.rdx, self.raw.r10, self.raw.r8]
    }

    fn set_arguments(&mut self, arguments: [u64; 5]) {
        [self.raw.rdi, self.raw.rsi, self.raw.rdx, self.raw.r10, self.raw.r8] = arguments;
    }

    /// The call that the thread is returning from. None if it was stopped outside a system call.
    pub fn returning_call(&self) -> Option<ReturningCall> {
        let number = self.raw.orig_rax as i64;
        if number < 0 {
            return None;
        }
        Some(ReturningCall { call: SystemCall { number, arguments: self.arguments() }, result: self.raw.rax as i64 })
    }

    /// Whether the call was made with `syscall`. `int 0x80` has other numbers and registers.
    pub fn is_native_call(&self) -> bool {
        self.is_64_bit() && self.raw.rcx == self.raw.rip
    }

    /// Never, as `restart_call` leaves that decision to the kernel.
    pub fn was_ended_by_signal(&self, _signal: i32) -> bool {
        false
    }

    /// Has the kernel make the call again. If a signal handler runs first, the call fails with EINTR, as it should.
    /// That is always possible.
    pub fn restart_call(&mut self) -> bool {
        self.raw.rax = -ERESTARTNOHAND as u64;
        true
    }

    /// Sends the thread to the trampoline at `address`. Returns the words that must lie at its new stack pointer.
    pub fn enter_trampoline(&mut self, address: u64, continuation: &Continuation) -> Option<Vec<u64>> {
        let program =
            ProgramState { arguments: self.arguments(), flags: self.raw.eflags, return_address: self.raw.rip };
        let frame = trampoline::frame(continuation, program);
        self.set_arguments(continuation.first.arguments);
        self.raw.orig_rax = continuation.first.number as u64;
        self.raw.rsp -= trampoline::FRAME_BYTES;
        self.raw.rip = address + trampoline::AFTER_CALL;
        self.raw.rcx = self.raw.rip;
        self.restart_call();
        Some(frame)
    }

    /// Undoes `enter_trampoline` after its call has returned a count: the thread then returns from the program's own
    /// call, with the total so far.
    pub fn leave_trampoline(&mut self, frame: [u64; trampoline::SAVED_WORDS]) {
        let [result_so_far, .., rdi, rsi, rdx, r10, r8, flags, return_address] = frame;
        self.set_arguments([rdi, rsi, rdx, r10, r8]);
        self.raw.eflags = flags;
        self.raw.rip = return_address;
        self.raw.rax = self.raw.rax.wrapping_add(result_so_far);
        // As `syscall` leaves them.
        self.raw.rcx = return_address;
        self.raw.r11 = flags;
        self.raw.rsp += trampoline::FRAME_BYTES;
    }
}
