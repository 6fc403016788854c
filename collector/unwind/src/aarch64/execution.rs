//! Symbolic execution of the aarch64 instructions that build and tear down frames.

use super::{Access, Instruction, LR, PC};
use crate::memory::WORD_BYTES;
use crate::return_paths::Value;

/// `x0` to `x30`, and the stack pointer.
pub const GENERAL_REGISTERS: usize = PC as usize;
/// A callee may change `x0` to `x18`.
const CALLER_SAVED: u32 = (1 << 19) - 1;

pub type MachineState = crate::machine_state::MachineState<GENERAL_REGISTERS>;

impl MachineState {
    /// Executes an instruction, apart from any branch that it takes. A call counts with all that its callee may do.
    pub fn execute(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Add { to, from, addend } => self.set(to, Some(self.register(from).plus(addend))),
            // A large frame has its size in a register.
            Instruction::AddRegister { to, from, other, subtracts } => {
                let amount = self.register(other).as_constant();
                let addend = amount.map(|amount| if subtracts { amount.wrapping_neg() } else { amount });
                self.set(to, addend.map(|addend| self.register(from).plus(addend)));
            }
            Instruction::Constant { to, value } => self.set(to, Some(Value::constant(value))),
            Instruction::Load(access) => self.load_registers(access),
            Instruction::Store(access) => self.store_registers(access),
            Instruction::Call(_) => self.clobber(CALLER_SAVED | 1 << LR),
            other => self.clobber(other.written()),
        }
    }

    fn clobber(&mut self, mut registers: u32) {
        while registers != 0 {
            self.set(registers.trailing_zeros() as u16, None);
            registers &= registers - 1;
        }
    }

    /// The general registers of an access, each with its address.
    fn slots(&self, access: Access) -> impl Iterator<Item = (u16, Value)> + use<> {
        let first = self.register(access.base).plus(access.offset);
        let slot =
            move |(index, register): (i64, Option<u16>)| Some((register?, first.plus(index * i64::from(access.bytes))));
        (0..).zip(access.registers).filter_map(slot)
    }

    fn load_registers(&mut self, access: Access) {
        let slots = self.slots(access);
        self.add(access.base, access.base_change);
        for (register, address) in slots {
            let is_word = u64::from(access.bytes) == WORD_BYTES;
            self.set(register, if is_word { self.load(address) } else { None });
        }
    }

    fn store_registers(&mut self, access: Access) {
        // Only whole registers are saved, and data would crowd them out of the few stores that are remembered.
        if u64::from(access.bytes) == WORD_BYTES {
            for (register, address) in self.slots(access) {
                self.store(address, Some(self.register(register).clone()));
            }
        }
        self.add(access.base, access.base_change);
    }
}
