//! Symbolic execution of the x86-64 instructions that build and tear down frames.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::{FP, SP};
use crate::memory::WORD_BYTES;
use crate::return_paths::Value;

/// The most stores to memory that are remembered on one path.
const MAX_STORES: usize = 64;
/// The most nested loads in a tracked value. A realigned frame keeps the old stack pointer in a slot, and the saved
/// registers are behind that.
const MAX_LOAD_DEPTH: u8 = 3;
const GENERAL_REGISTERS: usize = 16;
/// The DWARF numbers of the registers, in the order of their encodings.
const DWARF_NUMBERS: [u16; GENERAL_REGISTERS] = [0, 2, 1, 3, SP, FP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

/// A register's DWARF number. None for all but the 64-bit general registers.
fn dwarf_number(register: Register) -> Option<u16> {
    register.is_gpr64().then(|| DWARF_NUMBERS[register.number()])
}

/// The registers and memory after some instructions, in terms of those before them.
#[derive(Clone)]
pub struct MachineState {
    /// By DWARF number.
    registers: [Value; GENERAL_REGISTERS],
    stores: Vec<Store>,
    /// How many opaque values there have been, which gives each its id.
    opaque_values: u32,
}

#[derive(Clone)]
struct Store {
    address: Value,
    value: Value,
}

impl MachineState {
    /// The state before any instruction.
    pub fn initial() -> MachineState {
        let registers = std::array::from_fn(|number| Value::register(number as u16));
        MachineState { registers, stores: Vec::new(), opaque_values: 0 }
    }

    pub fn register(&self, number: u16) -> &Value {
        &self.registers[usize::from(number)]
    }

    /// The registers that no longer have their initial values.
    pub fn changed_registers(&self) -> impl Iterator<Item = (u16, Value)> {
        (0..).zip(self.registers.iter().cloned()).filter(|(number, value)| *value != Value::register(*number))
    }

    /// The word that the stack pointer points to. None if it is not tracked.
    pub fn top_of_stack(&self) -> Option<Value> {
        self.load(self.register(SP).clone())
    }

    /// Executes an instruction that does not branch.
    pub fn execute(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let destination = match instruction.op0_kind() {
            OpKind::Register => dwarf_number(instruction.op0_register()),
            _ => None,
        };
        let immediate = instruction.try_immediate(1).ok().map(|immediate| immediate as i64);
        match (instruction.mnemonic(), destination, immediate) {
            (Mnemonic::Push, ..) => {
                let value = self.operand(instruction, 0);
                self.add(SP, instruction.stack_pointer_increment().into());
                self.store(self.register(SP).clone(), value);
            }
            (Mnemonic::Pop, Some(destination), _) => self.pop(destination),
            (Mnemonic::Pop | Mnemonic::Pushfq | Mnemonic::Popfq, ..) => {
                self.add(SP, instruction.stack_pointer_increment().into());
            }
            (Mnemonic::Leave, ..) => {
                self.set(SP, Some(self.register(FP).clone()));
                self.pop(FP);
            }
            (Mnemonic::Add, Some(destination), Some(addend)) => self.add(destination, addend),
            (Mnemonic::Sub, Some(destination), Some(subtrahend)) => self.add(destination, subtrahend.wrapping_neg()),
            (Mnemonic::Lea, Some(destination), _) => self.set(destination, self.memory_address(instruction)),
            (Mnemonic::Mov, Some(destination), _) => self.set(destination, self.operand(instruction, 1)),
            (Mnemonic::Mov, None, _) if instruction.op0_kind() == OpKind::Memory => {
                if let Some(address) = self.memory_address(instruction) {
                    self.store(address, self.operand(instruction, 1));
                }
            }
            _ => self.clobber_written_registers(instruction, info),
        }
    }

    fn clobber_written_registers(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        for used in info.info(instruction).used_registers() {
            let is_written = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
            if is_written && let Some(number) = dwarf_number(used.register().full_register()) {
                self.set(number, None);
            }
        }
    }

    fn known_or_opaque(&mut self, value: Option<Value>) -> Value {
        value.unwrap_or_else(|| {
            self.opaque_values += 1;
            Value::opaque(self.opaque_values)
        })
    }

    /// Sets a register. None stands for a value that is not tracked.
    fn set(&mut self, register: u16, value: Option<Value>) {
        self.registers[usize::from(register)] = self.known_or_opaque(value);
    }

    fn add(&mut self, register: u16, addend: i64) {
        self.set(register, Some(self.register(register).plus(addend)));
    }

    fn pop(&mut self, register: u16) {
        let value = self.top_of_stack();
        self.add(SP, WORD_BYTES as i64);
        self.set(register, value);
    }

    /// The word at `address`. None if it is not tracked.
    pub fn load(&self, address: Value) -> Option<Value> {
        if let Some(store) = self.stores.iter().rfind(|store| store.address == address) {
            return Some(store.value.clone());
        }
        (address.load_depth()? < MAX_LOAD_DEPTH).then(|| Value::word_at(address))
    }

    fn store(&mut self, address: Value, value: Option<Value>) {
        let value = self.known_or_opaque(value);
        self.stores.retain(|store| store.address != address);
        if self.stores.len() < MAX_STORES {
            self.stores.push(Store { address, value });
        }
    }

    /// The address of the memory operand, if it is a register plus a constant.
    fn memory_address(&self, instruction: &Instruction) -> Option<Value> {
        if instruction.memory_index() != Register::None || instruction.has_segment_prefix() {
            return None;
        }
        let base = dwarf_number(instruction.memory_base())?;
        Some(self.register(base).plus(instruction.memory_displacement64() as i64))
    }

    /// The value of a 64-bit register or memory operand.
    fn operand(&self, instruction: &Instruction, index: u32) -> Option<Value> {
        match instruction.op_kind(index) {
            OpKind::Register => Some(self.register(dwarf_number(instruction.op_register(index))?).clone()),
            OpKind::Memory => self.load(self.memory_address(instruction)?),
            _ => None,
        }
    }
}
