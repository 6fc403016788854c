//! Recovers the system call that a thread is in from its registers and its code.

use fathom_unwind::Registers;

use crate::arch::BlockedCall;

/// How much code before a system call is searched for its number.
pub const SYSCALL_PRELUDE_BYTES: u64 = 32;

// DWARF's numbers for the registers.
const RDX: u16 = 1;
const RCX: u16 = 2;
const RSI: u16 = 4;
const RDI: u16 = 5;
const R10: u16 = 10;

const SYSCALL: &[u8] = &[0x0f, 0x05];
const XOR_EAX_EAX: &[u8] = &[0x31, 0xc0];
/// The opcode of `mov eax, imm32`.
const MOV_EAX: u8 = 0xb8;

/// The call that a thread is blocked in. `prelude` is the code before its program counter. None if it entered the kernel
/// another way.
pub fn syscall_at(registers: &Registers, prelude: Option<&[u8]>) -> Option<BlockedCall> {
    // `syscall` leaves its return address in rcx.
    if registers.get(RCX)? != registers.pc() {
        return None;
    }
    let arguments = [registers.get(RDI)?, registers.get(RSI)?, registers.get(RDX)?, registers.get(R10)?];
    // The kernel has overwritten the call's number, but the code before the call may still show it.
    Some(BlockedCall { number: prelude.and_then(syscall_number), arguments })
}

/// The number of the system call that `code` ends with, if it is loaded there as a constant.
fn syscall_number(code: &[u8]) -> Option<i64> {
    let prelude = code.strip_suffix(SYSCALL)?;
    if prelude.ends_with(XOR_EAX_EAX) {
        return Some(libc::SYS_read);
    }
    prelude.windows(5).rev().find_map(|instruction| match *instruction {
        [MOV_EAX, low, high @ 0..=1, 0, 0] => Some(i64::from(u16::from_le_bytes([low, high]))),
        _ => None,
    })
}
