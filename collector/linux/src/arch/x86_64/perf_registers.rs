//! The user registers of a perf sample on x86-64.

use fathom_unwind::Registers;
use fathom_unwind::arch::{FP, PC, REGISTER_COUNT, SP};

/// perf's `sample_regs_user`: ax to ip, and r8 to r15.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;
/// The DWARF numbers of those registers, in the order that perf writes them.
const DWARF_NUMBERS: [u16; REGISTER_COUNT] = [0, 3, 2, 1, 4, 5, FP, SP, PC, 8, 9, 10, 11, 12, 13, 14, 15];

/// The registers of a sample whose event asked for those in `mask`. None without the two that unwinding starts from.
pub fn perf_registers(mask: u64, values: &[u64]) -> Option<Registers> {
    let mut registers = Registers::default();
    let wanted_bits = (0..u64::BITS).filter(|bit| PERF_REGISTER_MASK >> bit & 1 == 1);
    for (bit, register) in wanted_bits.zip(DWARF_NUMBERS) {
        if mask >> bit & 1 == 1 {
            // There is one value for each bit of the mask, the lowest first.
            let index = (mask & ((1 << bit) - 1)).count_ones() as usize;
            registers.set(register, values.get(index).copied());
        }
    }
    let can_unwind = registers.get(PC).is_some() && registers.get(SP).is_some();
    can_unwind.then_some(registers)
}
