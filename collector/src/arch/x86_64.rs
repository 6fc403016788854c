//! The registers and instructions of x86-64. Any machine needs them, to import what was recorded on one.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::Registers;

/// As `uname` and perf.data spell it.
pub const NAME: &str = "x86_64";
pub const REGISTER_COUNT: usize = 17;
pub const FP: u16 = 6;
pub const SP: u16 = 7;
/// DWARF's return address column doubles as the program counter.
pub const PC: u16 = 16;

/// perf's `sample_regs_user`: ax to ip, and r8 to r15.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;
/// The DWARF numbers of those, in the order that perf writes them.
pub const PERF_REGISTER_ORDER: [u16; REGISTER_COUNT] = [0, 3, 2, 1, 4, 5, FP, SP, PC, 8, 9, 10, 11, 12, 13, 14, 15];

pub const PLT_ENTRY_BYTES: usize = 16;
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

/// The registers of a sample whose event asked for those in `mask`. None without the two that unwinding starts from.
pub fn perf_registers(mask: u64, values: &[u64]) -> Option<Registers> {
    let bits = |mask: u64| (0..u64::BITS).filter(move |bit| mask >> bit & 1 == 1);
    let mut registers = Registers::default();
    for (bit, register) in bits(PERF_REGISTER_MASK).zip(PERF_REGISTER_ORDER).filter(|(bit, _)| mask >> bit & 1 == 1) {
        registers.set(register, values.get((mask & ((1 << bit) - 1)).count_ones() as usize).copied());
    }
    registers.get(PC).and(registers.get(SP)).map(|_| registers)
}

/// How much code before a system call is searched for its number.
pub const SYSCALL_PRELUDE_BYTES: u64 = 32;
/// The longest call instruction.
pub const CALL_BYTES: u64 = 7;

/// The first four arguments of the system call that a thread is in. None if it entered the kernel another way.
pub fn syscall_arguments(registers: &Registers) -> Option<[u64; 4]> {
    // `syscall` leaves its return address in rcx.
    (registers.get(2)? == registers.pc()).then_some(())?;
    Some([registers.get(5)?, registers.get(4)?, registers.get(1)?, registers.get(10)?])
}

/// The number of the system call that `code` ends with, if it is loaded there as a constant.
pub fn syscall_number(code: &[u8]) -> Option<i64> {
    let before = code.strip_suffix(&[0x0f, 0x05])?;
    let loaded = |instruction: &[u8]| match *instruction {
        [0xb8, low, high @ 0..=1, 0, 0] => Some(i64::from(u16::from_le_bytes([low, high]))),
        _ => None,
    };
    if before.ends_with(&[0x31, 0xc0]) { Some(libc::SYS_read) } else { before.windows(5).rev().find_map(loaded) }
}

/// How the code before a return address made its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSite {
    /// To the address that is this far from the return address.
    Direct(i32),
    Indirect,
}

/// None if `code` does not end with a call.
pub fn call_ending(code: &[u8]) -> Option<CallSite> {
    if let Some([0xe8, distance @ ..]) = code.last_chunk::<5>() {
        return Some(CallSite::Direct(i32::from_le_bytes(*distance)));
    }
    let is_call = |start: usize| {
        let found = Decoder::new(64, &code[start..], DecoderOptions::NONE).decode();
        found.is_call_near_indirect() && start + found.len() == code.len()
    };
    (0..code.len()).any(is_call).then_some(CallSite::Indirect)
}

/// The address that a 32-bit displacement reaches, when it follows `opcode` at the start of `code`.
fn relative_target(code: &[u8], address: u64, opcode: &[u8]) -> Option<u64> {
    let rest = code.strip_prefix(ENDBR64).unwrap_or(code);
    let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
    let (displacement, after) = rest.strip_prefix(opcode)?.split_first_chunk::<4>()?;
    let next = address.wrapping_add((code.len() - after.len()) as u64);
    Some(next.wrapping_add_signed(i32::from_le_bytes(*displacement).into()))
}

/// The table slot that the linkage stub at `address` jumps through.
pub fn plt_slot(code: &[u8], address: u64) -> Option<u64> {
    const JUMP_THROUGH: &[u8] = &[0xff, 0x25];
    // mold loads an index into r11 first.
    let after_index = || {
        let rest = code.strip_prefix(ENDBR64).unwrap_or(code).strip_prefix(&[0x41, 0xbb])?.get(4..)?;
        relative_target(rest, address + (code.len() - rest.len()) as u64, JUMP_THROUGH)
    };
    relative_target(code, address, JUMP_THROUGH).or_else(after_index)
}

/// The address and a number for the operation of each instruction, but for those that only pad or move.
pub fn operations(code: &[u8], address: u64) -> impl Iterator<Item = (u64, u32)> {
    let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let kept = decoded.filter(|found| !matches!(found.mnemonic(), Mnemonic::Nop | Mnemonic::Mov));
    kept.map(|found| (found.ip(), found.mnemonic() as u32))
}

/// Where a function goes that does nothing but jump.
pub fn jump_target(code: &[u8], address: u64) -> Option<u64> {
    relative_target(code, address, &[0xe9])
}
