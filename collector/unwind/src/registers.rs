//! The registers of a frame.

use crate::Processor;

const MAX_REGISTERS: usize = Processor::Aarch64.register_count();

/// A thread's general registers by DWARF number. Unwinding may lose some, which then read as None.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    values: [u64; MAX_REGISTERS],
    /// One bit for each register whose value is known.
    known: u64,
    processor: Processor,
}

impl Registers {
    /// None of them is known yet.
    #[inline]
    pub fn new(processor: Processor) -> Registers {
        Registers { values: [0; MAX_REGISTERS], known: 0, processor }
    }

    /// Only the program counter and the stack pointer are known.
    pub fn at(processor: Processor, pc: u64, sp: u64) -> Registers {
        let mut registers = Registers::new(processor);
        registers.set_pc(pc);
        registers.set_sp(sp);
        registers
    }

    #[inline]
    pub fn processor(&self) -> Processor {
        self.processor
    }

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
        if usize::from(register) >= self.processor.register_count() {
            return;
        }
        self.values[usize::from(register)] = value.unwrap_or(0);
        if value.is_some() {
            self.known |= 1 << register;
        } else {
            self.known &= !(1 << register);
        }
    }

    /// The program counter, or 0 if it is not known.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.values[usize::from(self.processor.pc())]
    }

    /// The stack pointer, or the least that it can be. It is 0 if nothing is known of it.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.values[usize::from(self.processor.sp())]
    }

    #[inline]
    pub fn fp(&self) -> Option<u64> {
        self.get(self.processor.fp())
    }

    #[inline]
    pub fn set_pc(&mut self, pc: u64) {
        self.set(self.processor.pc(), Some(pc));
    }

    #[inline]
    pub fn set_sp(&mut self, sp: u64) {
        self.set(self.processor.sp(), Some(sp));
    }

    #[inline]
    pub fn set_fp(&mut self, fp: Option<u64>) {
        self.set(self.processor.fp(), fp);
    }

    /// Marks the stack pointer as unknown, except that it is `bound` or higher.
    pub(crate) fn set_least_sp(&mut self, bound: u64) {
        self.set(self.processor.sp(), None);
        self.values[usize::from(self.processor.sp())] = bound;
    }

    /// Makes these the registers of the caller that `return_address` leads back to.
    #[inline]
    pub fn return_to(&mut self, return_address: u64) {
        // The call has overwritten the caller's link register.
        self.set(self.processor.return_address_column(), None);
        self.set_pc(self.processor.code_address(return_address));
    }
}
