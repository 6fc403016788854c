//! The `host` module for a processor where Fathom counts, imports and serves, but refuses to sample.
//!
//! `CAN_SAMPLE` is checked before an engine starts, so the ptrace requests and `StoppedRegisters` are never used.

use fathom_unwind::Registers;

use super::{Continuation, ReturningCall, trampoline};

pub const CAN_SAMPLE: bool = false;
/// A placeholder for the ptrace request, which no kernel knows.
pub const GET_REGISTERS: libc::c_uint = libc::c_uint::MAX;
pub const SET_REGISTERS: libc::c_uint = GET_REGISTERS;

pub fn portable_syscall(number: i64) -> i64 {
    number
}

#[derive(Clone, Copy)]
pub struct StoppedRegisters(pub ());

impl StoppedRegisters {
    pub fn general(&self) -> Registers {
        Registers::default()
    }

    pub fn is_64_bit(&self) -> bool {
        false
    }

    pub fn returning_call(&self) -> Option<ReturningCall> {
        None
    }

    pub fn is_native_call(&self) -> bool {
        false
    }

    pub fn restart_call(&mut self) {}

    pub fn enter_trampoline(&mut self, _address: u64, continuation: &Continuation) -> Vec<u64> {
        trampoline::frame(continuation, trampoline::ProgramState::default())
    }

    pub fn leave_trampoline(&mut self, _frame: [u64; trampoline::SAVED_WORDS]) {}
}
