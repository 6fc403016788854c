//! What the code around an `svc` tells about the registers of its system call.

use rustc_hash::FxHashSet;

use super::decoder::Word;
use super::{INSTRUCTION_BYTES, IP1, Instruction, decode_all};

const MAX_FOLLOWED_INSTRUCTIONS: usize = 256;

/// Where the first argument still is, after the call's result has replaced it in `x0`. Only its lower 32 bits are sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgumentCopy {
    Register(u16),
    Memory { base: u16, offset: i64 },
}

/// `prelude` is the code that leads up to the `svc`. None if it does not show a copy.
pub fn copy_of_first_argument(prelude: &[u8]) -> Option<ArgumentCopy> {
    const X0: u32 = 1;
    let mut changed = X0;
    for (_, instruction) in decode_all(prelude, 0).rev().take_while(|(_, instruction)| instruction.falls_through()) {
        changed |= instruction.written();
        if instruction.written() & X0 == 0 {
            continue;
        }
        let (source, copy) = match instruction {
            Instruction::Add { from, addend: 0, .. } | Instruction::MoveHalf { from, .. } => {
                (from, ArgumentCopy::Register(from))
            }
            Instruction::Load(access) if access.bytes >= 4 => {
                let index = access.registers.iter().position(|register| *register == Some(0))? as i64;
                let offset = access.offset + index * i64::from(access.bytes);
                (access.base, ArgumentCopy::Memory { base: access.base, offset })
            }
            _ => return None,
        };
        return (changed >> source & 1 == 0).then_some(copy);
    }
    None
}

/// Whether `x17` surely holds nothing at `pc`: no instruction uses it on any path up to a call or a return, where the
/// ABI lets it be lost. `read` gives the instruction at an address.
pub fn is_scratch_register_free(pc: u64, mut read: impl FnMut(u64) -> Option<u32>) -> bool {
    let mut visited = FxHashSet::default();
    let mut pending = vec![pc];
    while let Some(address) = pending.pop() {
        if !visited.insert(address) {
            continue;
        }
        let Some(word) = read(address).map(Word) else { return false };
        if word.may_use(IP1) || visited.len() > MAX_FOLLOWED_INSTRUCTIONS {
            return false;
        }
        let next = address.wrapping_add(INSTRUCTION_BYTES);
        match word.decode() {
            Instruction::Call(_) | Instruction::Return(_) | Instruction::Trap => {}
            Instruction::JumpToRegister(_) => return false,
            Instruction::Jump(distance) => pending.push(address.wrapping_add_signed(distance)),
            Instruction::ConditionalJump(distance) => pending.extend([next, address.wrapping_add_signed(distance)]),
            _ => pending.push(next),
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aarch64::SP;
    use crate::aarch64::decoder::tests::assembled;

    const MOV_X0_X21: u32 = 0xaa15_03e0;
    const MOV_X8_22: u32 = 0xd280_02c8;
    const RET: u32 = 0xd65f_03c0;

    #[test]
    fn a_copy_counts_only_if_nothing_has_changed_it_since() {
        let copy = |words: &[u32]| copy_of_first_argument(&assembled(words));
        assert_eq!(copy(&[MOV_X0_X21, MOV_X8_22]), Some(ArgumentCopy::Register(21)));
        // ldr x0, [sp, #16]
        assert_eq!(copy(&[0xf940_0be0, MOV_X8_22]), Some(ArgumentCopy::Memory { base: SP, offset: 16 }));
        // mov x0, x1; mov x1, x2
        assert_eq!(copy(&[0xaa01_03e0, 0xaa02_03e1]), None);
        assert_eq!(copy(&[MOV_X0_X21, RET, MOV_X8_22]), None);
    }

    #[test]
    fn the_scratch_register_is_free_only_if_no_path_uses_it() {
        let is_free = |words: &[u32]| is_scratch_register_free(0, |address| words.get(address as usize / 4).copied());
        // b.hi .+8
        let branch = 0x5400_0048;
        assert!(is_free(&[branch, RET, MOV_X0_X21, RET]));
        // mov x0, x17
        assert!(!is_free(&[branch, RET, 0xaa11_03e0, RET]));
        assert!(!is_free(&[branch, RET]));
    }
}
