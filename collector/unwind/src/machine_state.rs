//! The state of a symbolic execution. What each instruction does to it is in the processors' folders.

use crate::return_paths::Value;

/// The most stores to memory that are remembered on one path.
const MAX_STORES: usize = 64;
/// The most nested loads in a tracked value. A realigned frame keeps the old stack pointer in a slot, and the saved
/// registers are behind that.
const MAX_LOAD_DEPTH: u8 = 3;

/// The registers and memory after some instructions, in terms of those before them.
#[derive(Clone)]
pub struct MachineState<const REGISTERS: usize> {
    /// By DWARF number.
    registers: [Value; REGISTERS],
    stores: Vec<Store>,
    /// How many opaque values there have been, which gives each its id.
    opaque_values: u32,
}

#[derive(Clone)]
struct Store {
    address: Value,
    value: Value,
}

impl<const REGISTERS: usize> MachineState<REGISTERS> {
    /// The state before any instruction.
    pub fn initial() -> Self {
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

    fn known_or_opaque(&mut self, value: Option<Value>) -> Value {
        value.unwrap_or_else(|| {
            self.opaque_values += 1;
            Value::opaque(self.opaque_values)
        })
    }

    /// Sets a register. None stands for a value that is not tracked.
    pub fn set(&mut self, register: u16, value: Option<Value>) {
        self.registers[usize::from(register)] = self.known_or_opaque(value);
    }

    pub fn add(&mut self, register: u16, addend: i64) {
        self.set(register, Some(self.register(register).plus(addend)));
    }

    /// The word at `address`. None if it is not tracked.
    pub fn load(&self, address: Value) -> Option<Value> {
        if let Some(store) = self.stores.iter().rfind(|store| store.address == address) {
            return Some(store.value.clone());
        }
        (address.load_depth()? < MAX_LOAD_DEPTH).then(|| Value::word_at(address))
    }

    pub fn store(&mut self, address: Value, value: Option<Value>) {
        let value = self.known_or_opaque(value);
        self.stores.retain(|store| store.address != address);
        if self.stores.len() < MAX_STORES {
            self.stores.push(Store { address, value });
        }
    }
}
