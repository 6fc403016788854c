//! The seam for processors: all that depends on one is behind these names.

#[cfg_attr(target_arch = "x86_64", path = "host_x86_64.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "host_other.rs")]
mod host;
mod system_call;
#[path = "trampoline_x86_64.rs"]
pub mod trampoline;
mod x86_64;

pub use host::*;
pub use system_call::*;
pub use x86_64::*;

/// A thread's general registers by DWARF number. Unwinding may lose some, which then read as None.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u64,
}

impl Registers {
    pub fn get(&self, register: u16) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known >> register & 1 == 1)
    }

    pub fn set(&mut self, register: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }

    pub fn pc(&self) -> u64 {
        self.values[usize::from(PC)]
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }
}
