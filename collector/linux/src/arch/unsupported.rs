//! The `host` module for a processor where Fathom counts, imports and serves, but refuses to sample.
//!
//! `CAN_SAMPLE` is checked before an engine starts, so no thread is ever stopped, and nothing is repaired.

use std::io;

use fathom_core::Tid;
use fathom_unwind::Registers;

use super::{BlockedCall, Continuation, ReturningCall};

pub const CAN_SAMPLE: bool = false;
pub const SYSCALL_PRELUDE_BYTES: u64 = 0;

#[path = "x86_64/trampoline.rs"]
#[expect(dead_code, reason = "only its constants are used")]
pub mod trampoline;

pub fn portable_syscall(number: i64) -> i64 {
    number
}

pub fn syscall_at(_: &Registers, _prelude: Option<&[u8]>) -> Option<BlockedCall> {
    None
}

#[derive(Clone, Copy)]
pub enum StoppedRegisters {}

impl StoppedRegisters {
    pub fn read(_: Tid) -> io::Result<StoppedRegisters> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn write(&self) -> io::Result<()> {
        match *self {}
    }

    pub fn general(&self) -> Registers {
        match *self {}
    }

    pub fn is_64_bit(&self) -> bool {
        match *self {}
    }

    pub fn returning_call(&self) -> Option<ReturningCall> {
        match *self {}
    }

    pub fn is_native_call(&self) -> bool {
        match *self {}
    }

    pub fn was_ended_by_signal(&self, _signal: i32) -> bool {
        match *self {}
    }

    pub fn restart_call(&mut self) -> bool {
        match *self {}
    }

    pub fn enter_trampoline(&mut self, _address: u64, _: &Continuation) -> Option<Vec<u64>> {
        match *self {}
    }

    pub fn leave_trampoline(&mut self, _frame: [u64; trampoline::SAVED_WORDS]) {
        match *self {}
    }
}
