//! Recovers the system call that a thread is in from its registers and its code.

use fathom_unwind::Registers;
use fathom_unwind::aarch64::{INSTRUCTION_BYTES, Instruction};

use crate::arch::BlockedCall;

/// How much code before the program counter `syscall_at` needs.
pub const SYSCALL_PRELUDE_BYTES: u64 = INSTRUCTION_BYTES;
/// The register with a call's number. The arguments are in `x0` and up.
pub const NUMBER: u16 = 8;

/// The call that a thread is blocked in. `prelude` is the code before its program counter. None if it entered the kernel
/// another way.
pub fn syscall_at(registers: &Registers, prelude: Option<&[u8]>) -> Option<BlockedCall> {
    if Instruction::decode(prelude?)? != Instruction::SystemCall {
        return None;
    }
    let arguments = [registers.get(0)?, registers.get(1)?, registers.get(2)?, registers.get(3)?];
    Some(BlockedCall { number: Some(i64::from(registers.get(NUMBER)? as i32)), arguments })
}
