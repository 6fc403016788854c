//! Finds a program's own spin loops in its machine code, whatever they are called.
//!
//! A short loop spins if it has a `pause`, or if it only reads or swaps one place in memory until that changes.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

const MAX_PAUSING_INSTRUCTIONS: usize = 16;
const MAX_PLAIN_INSTRUCTIONS: usize = 8;

fn is_jump(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::NearBranch64 && instruction.mnemonic() != Mnemonic::Call
}

fn uses_memory(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory) && instruction.mnemonic() != Mnemonic::Nop
}

/// The number of a general register, whichever part of it is named.
fn register_number(register: Register) -> Option<u32> {
    let groups = [
        (Register::AL, Register::BL, 0),
        (Register::AH, Register::BH, 0),
        (Register::SPL, Register::R15L, 4),
        (Register::AX, Register::R15W, 0),
        (Register::EAX, Register::R15D, 0),
        (Register::RAX, Register::R15, 0),
    ];
    let (first, _, number) = groups.into_iter().find(|(first, last, _)| (*first..=*last).contains(&register))?;
    Some(register as u32 - first as u32 + number)
}

/// Whether every iteration of the loop does the same as the last, unless another thread writes.
fn only_polls(body: &[Instruction]) -> bool {
    let mut written = Vec::new();
    for instruction in body {
        let is_clearing =
            instruction.op1_kind() == OpKind::Register && instruction.op0_register() == instruction.op1_register();
        match instruction.mnemonic() {
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt | Mnemonic::Nop => {}
            Mnemonic::Mov
            | Mnemonic::Movzx
            | Mnemonic::Movsx
            | Mnemonic::Movsxd
            | Mnemonic::Sete
            | Mnemonic::Setne
            | Mnemonic::And
                if instruction.op0_kind() == OpKind::Register =>
            {
                written.push(instruction.op0_register());
            }
            Mnemonic::Xor if is_clearing => written.push(instruction.op0_register()),
            Mnemonic::Xchg => written.extend([instruction.op0_register(), instruction.op1_register()]),
            Mnemonic::Cmpxchg | Mnemonic::Bts => written.push(Register::RAX),
            _ if is_jump(instruction) => {}
            _ => return false,
        }
    }
    let is_written = |register| {
        register_number(register)
            .is_some_and(|number| written.iter().any(|&other| register_number(other) == Some(number)))
    };
    let mut reads = body.iter().filter(|instruction| uses_memory(instruction)).peekable();
    reads.peek().is_some() && reads.all(|read| !is_written(read.memory_base()) && !is_written(read.memory_index()))
}

/// The spin loops of the function whose `bytes` begin at `address`.
pub fn find(address: u64, bytes: &[u8]) -> Vec<Range<u64>> {
    let instructions: Vec<Instruction> =
        Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().collect();
    let spin_ending_at = |(last, jump): (usize, &Instruction)| {
        let first = instructions[..=last].binary_search_by_key(&jump.near_branch_target(), Instruction::ip).ok()?;
        let body = &instructions[first..=last];
        let is_straight =
            body.iter().all(|instruction| !matches!(instruction.mnemonic(), Mnemonic::Ret | Mnemonic::Call));
        let pauses = body.len() <= MAX_PAUSING_INSTRUCTIONS
            && body.iter().any(|instruction| instruction.mnemonic() == Mnemonic::Pause);
        let polls = body.len() <= MAX_PLAIN_INSTRUCTIONS && only_polls(body);
        (is_straight && (pauses || polls)).then(|| body[0].ip()..jump.next_ip())
    };
    instructions.iter().enumerate().filter(|(_, instruction)| is_jump(instruction)).filter_map(spin_ending_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_spins_only_if_it_gets_nowhere() {
        for (what, code, spins) in [
            ("pause", &[0xf3, 0x90, 0x83, 0xe8, 0x01, 0x75, 0xf9][..], true),
            ("while (*flag)", &[0x8b, 0x07, 0x85, 0xc0, 0x75, 0xfa], true),
            ("while (exchange(flag, 1))", &[0x89, 0xd0, 0x86, 0x07, 0x84, 0xc0, 0x75, 0xf8], true),
            ("while (node) node = node->next", &[0x48, 0x8b, 0x3f, 0x48, 0x85, 0xff, 0x75, 0xf8], false),
            ("while (index) index = next[index]", &[0x8b, 0x04, 0x87, 0x85, 0xc0, 0x75, 0xf9], false),
            ("while (*++text)", &[0x48, 0xff, 0xc7, 0x80, 0x3f, 0x00, 0x75, 0xf8], false),
        ] {
            assert_eq!(
                find(0x1000, code),
                Vec::from_iter(spins.then_some(0x1000..0x1000 + code.len() as u64)),
                "{what}"
            );
        }
    }
}
