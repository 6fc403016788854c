//! Recognizes calls, jumps, PLT stubs and references to data in aarch64 machine code.

use super::decoder::Word;
use super::{INSTRUCTION_BYTES, IP0, IP1, Instruction, REGISTER_COUNT, decode_all};
use crate::{CallSite, Operation, PltStub};

pub const MAX_CALL_BYTES: u64 = INSTRUCTION_BYTES;
/// `mov x8, #139; svc #0`, which is `rt_sigreturn`.
pub const SIGNAL_RETURN_CODE: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
/// A stub has four, and two more if it checks branch targets and signatures.
const MAX_PLT_INSTRUCTIONS: usize = 6;
/// The bits below these are all operands.
const OPCODE_SHIFT: u32 = 24;

fn page_of(address: u64) -> u64 {
    address & !0xfff
}

pub fn decode_call_at_end(code: &[u8]) -> Option<CallSite> {
    match Instruction::decode(code.last_chunk::<4>()?)? {
        Instruction::Call(Some(distance)) => Some(CallSite::Direct((distance - INSTRUCTION_BYTES as i64) as i32)),
        Instruction::Call(None) => Some(CallSite::Indirect),
        _ => None,
    }
}

/// The instructions of the function or stub at `address`, after any that marks its entry.
fn after_entry(code: &[u8], address: u64) -> impl Iterator<Item = (u64, Instruction)> {
    decode_all(code, address).skip_while(|(_, instruction)| *instruction == Instruction::FunctionEntry)
}

pub fn jump_target(code: &[u8], address: u64) -> Option<u64> {
    match after_entry(code, address).next()? {
        (at, Instruction::Jump(distance)) => Some(at.wrapping_add_signed(distance)),
        _ => None,
    }
}

/// A stub is `adrp x16, PAGE; ldr x17, [x16, OFFSET]`, and soon after that `br x17`.
pub fn plt_stub(code: &[u8], address: u64) -> Option<PltStub> {
    let mut instructions = after_entry(code, address).take(MAX_PLT_INSTRUCTIONS);
    let (at, Instruction::PageAddress { to: IP0, distance }) = instructions.next()? else { return None };
    let (_, Instruction::Load(access)) = instructions.next()? else { return None };
    let (jump, _) = instructions.find(|(_, instruction)| *instruction == Instruction::JumpToRegister(IP1))?;
    let slot = page_of(at).wrapping_add_signed(distance + access.offset);
    Some(PltStub { slot, bytes: jump.wrapping_sub(address) + INSTRUCTION_BYTES })
}

pub fn may_jump_out(code: &[u8], start: u64) -> bool {
    let function = start..start + code.len() as u64;
    decode_all(code, start).any(|(address, instruction)| match instruction {
        Instruction::Jump(distance) | Instruction::ConditionalJump(distance) => {
            !function.contains(&address.wrapping_add_signed(distance))
        }
        other => matches!(other, Instruction::JumpToRegister(_)),
    })
}

pub fn operations(code: &[u8], address: u64) -> impl Iterator<Item = Operation> {
    let words = code.as_chunks::<4>().0.iter().filter_map(|bytes| Word::first_of(bytes));
    let kept = decode_all(code, address).zip(words).filter(|((_, instruction), _)| {
        !matches!(instruction, Instruction::Nop | Instruction::Add { addend: 0, .. } | Instruction::MoveHalf { .. })
    });
    kept.map(|((address, _), word)| Operation { address, mnemonic: word.0 >> OPCODE_SHIFT })
}

/// An address is made by `adrp`, and then an `add` or the offset of a load or store.
pub fn data_references(code: &[u8], address: u64) -> Vec<u64> {
    let mut references = Vec::new();
    let mut known: [Option<u64>; REGISTER_COUNT] = [None; REGISTER_COUNT];
    for (at, instruction) in decode_all(code, address) {
        let plus = |register: u16, offset| Some(known[usize::from(register)]?.wrapping_add_signed(offset));
        let mut result = None;
        match instruction {
            Instruction::PageAddress { distance, .. } => result = Some(page_of(at).wrapping_add_signed(distance)),
            Instruction::Add { from, addend, .. } => {
                result = plus(from, addend);
                references.extend(result);
            }
            Instruction::Load(access) | Instruction::Store(access) => {
                references.extend(plus(access.base, access.offset));
                if access.registers[1].is_some() {
                    references.extend(plus(access.base, access.offset + i64::from(access.bytes)));
                }
            }
            _ => {}
        }
        for register in (0..u32::BITS).filter(|register| instruction.written() >> register & 1 == 1) {
            known[register as usize] = result;
        }
    }
    references
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aarch64::decoder::tests::assembled;

    #[test]
    fn a_plt_stub_is_found_with_and_without_its_landing_pad() {
        // bti c; adrp x16, .+0x1f000; ldr x17, [x16, #24]; add x16, x16, #24; br x17
        let code = assembled(&[0xd503_245f, 0xf000_00f0, 0xf940_0e11, 0x9100_6210, 0xd61f_0220]);
        assert_eq!(plt_stub(&code, 0x1660), Some(PltStub { slot: 0x2_0018, bytes: 20 }));
        assert_eq!(plt_stub(&code[4..], 0x1664), Some(PltStub { slot: 0x2_0018, bytes: 16 }));
        assert_eq!(plt_stub(&code[8..], 0x1668), None);
        assert_eq!(data_references(&code, 0x1660), [0x2_0018, 0x2_0018]);
    }

    #[test]
    fn a_calls_target_counts_from_its_return_address() {
        // bl .-8
        assert_eq!(decode_call_at_end(&assembled(&[0x97ff_fffe])).unwrap().target(0x104), Some(0xf8));
    }
}
