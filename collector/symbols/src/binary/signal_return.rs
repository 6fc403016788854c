//! Recognizes the code that a signal handler returns to on aarch64, where it has no unwind entry.

use fathom_unwind::Processor;
use fathom_unwind::aarch64::{INSTRUCTION_BYTES, SIGNAL_RETURN_CODE};

use crate::{Binary, ModuleAddress};

impl Binary {
    pub(super) fn begins_signal_return(&self, address: ModuleAddress) -> bool {
        self.processor == Processor::Aarch64
            && self.bytes_from(address).is_some_and(|code| code.starts_with(&SIGNAL_RETURN_CODE))
    }

    /// Whether `address` is at either of its two instructions.
    pub(super) fn is_in_signal_return(&self, address: ModuleAddress) -> bool {
        (0..2).any(|instructions| self.begins_signal_return(address - instructions * INSTRUCTION_BYTES))
    }
}
