//! The registers of a frame.

use crate::arch::{PC, REGISTER_COUNT, SP};

/// A thread's general registers by DWARF number. Unwinding may lose some, which then read as None.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    /// One bit for each register whose value is known.
    known: u64,
}

impl Registers {
    #[inline]
    pub fn get(&self, register: u16) -> Option<u64> {
        let value = *self.values.get(usize::from(register))?;
        let is_known = self.known & (1 << register) != 0;
        is_known.then_some(value)
    }

    /// Sets a register, or with None marks it as unknown. Those that unwinding does not track, such as vector
    /// registers, are ignored.
    #[inline]
    pub fn set(&mut self, register: u16, value: Option<u64>) {
        let Some(slot) = self.values.get_mut(usize::from(register)) else { return };
        *slot = value.unwrap_or(0);
        if value.is_some() {
            self.known |= 1 << register;
        } else {
            self.known &= !(1 << register);
        }
    }

    /// The program counter, or 0 if it is not known.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.values[usize::from(PC)]
    }

    /// The stack pointer, or 0 if it is not known.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }
}
