//! A processor on which Fathom counts, imports and serves, but refuses to sample. Nothing reaches what follows `CAN_SAMPLE`.

use super::Registers;

pub const CAN_SAMPLE: bool = false;
/// No kernel knows this request.
pub const GET_REGISTERS: libc::c_uint = libc::c_uint::MAX;
pub const SET_REGISTERS: libc::c_uint = GET_REGISTERS;

pub fn portable_syscall(number: i64) -> i64 {
    number
}

pub struct StoppedRegisters(pub ());

impl StoppedRegisters {
    pub fn general(&self) -> Registers {
        Registers::default()
    }

    pub fn is_64_bit(&self) -> bool {
        false
    }

    pub fn is_leaving_syscall(&self) -> bool {
        false
    }

    pub fn undo_eintr(&mut self) -> bool {
        false
    }
}
