//! Recognizes the code that signal handlers and fibers return to on aarch64, where no unwind entry marks it.

use fathom_unwind::Processor;
use fathom_unwind::aarch64::{INSTRUCTION_BYTES, Instruction, SIGNAL_RETURN_CODE, decode_all};

use crate::{Binary, ModuleAddress};

impl Binary {
    /// Whether it is glibc's `__startcontext`, which begins with `mov x0, x19`. No function that is called reads that
    /// register at its entry.
    pub(super) fn begins_fiber_return(&self, address: ModuleAddress) -> bool {
        let Some(code) = self.bytes_from(address).filter(|_| self.processor == Processor::Aarch64) else {
            return false;
        };
        let mut instructions = decode_all(&code, address.0).map(|(_, instruction)| instruction);
        let first =
            instructions.find(|instruction| !matches!(instruction, Instruction::Nop | Instruction::FunctionEntry));
        first == Some(Instruction::Add { to: 0, from: 19, addend: 0 })
            && self.function_around(address).is_some_and(|function| function.start == address)
    }

    pub(super) fn begins_signal_return(&self, address: ModuleAddress) -> bool {
        self.processor == Processor::Aarch64
            && self.bytes_from(address).is_some_and(|code| code.starts_with(&SIGNAL_RETURN_CODE))
    }

    /// Whether `address` is at either of its two instructions.
    pub(super) fn is_in_signal_return(&self, address: ModuleAddress) -> bool {
        (0..2).any(|instructions| self.begins_signal_return(address - instructions * INSTRUCTION_BYTES))
    }
}
