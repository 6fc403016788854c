//! Follows the control flow of aarch64 code from a program counter to the returns of its function.

use super::execution::GENERAL_REGISTERS;
use super::{INSTRUCTION_BYTES, IP0, IP1, Instruction, LR, SP};
use crate::ReturnPaths;
use crate::path_search::{self, Certainty, PathSearch};

type Search<'a> = PathSearch<'a, GENERAL_REGISTERS>;
type Path = path_search::Path<GENERAL_REGISTERS>;

/// Finds the paths from `pc` to a return, the most certain first. `code` begins at the address `start`.
pub fn find_return_paths(pc: u64, code: &[u8], start: u64, is_in_other_function: &dyn Fn(u64) -> bool) -> ReturnPaths {
    Search::new(code, start, is_in_other_function).run(pc, follow)
}

fn decode(search: &Search, address: u64) -> Option<Instruction> {
    Instruction::decode(search.code_from(address)?)
}

fn follow(search: &mut Search, mut path: Path) {
    while search.visit(path.pc) {
        let address = path.pc;
        let Some(instruction) = decode(search, address) else { return search.note_possible_return(&path) };
        path.pc = address.wrapping_add(INSTRUCTION_BYTES);
        path.state.execute(instruction);
        match instruction {
            Instruction::Return(register) => return record_return(search, &path, register),
            Instruction::Jump(distance) => {
                path.pc = address.wrapping_add_signed(distance);
                if (search.is_in_other_function)(path.pc) {
                    return record_return(search, &path, LR);
                }
            }
            Instruction::ConditionalJump(distance) => search.fork(&mut path, address.wrapping_add_signed(distance)),
            // Only through these may a tail call reach a function whose entry is guarded.
            Instruction::JumpToRegister(IP0 | IP1) => return record_return(search, &path, LR),
            // The cases of a jump table mostly follow its jump, with the same frame.
            Instruction::JumpToRegister(_) => {
                search.note_possible_return(&path);
                return continue_later(search, path, Certainty::Guess);
            }
            Instruction::Call(_) => return continue_later(search, path, Certainty::AfterCall),
            Instruction::Trap => return,
            _ => {}
        }
    }
}

/// Queues the code after a call or an indirect jump, unless that is another function.
fn continue_later(search: &mut Search, mut path: Path, certainty: Certainty) {
    while decode(search, path.pc) == Some(Instruction::Nop) {
        path.pc = path.pc.wrapping_add(INSTRUCTION_BYTES);
    }
    path.certainty = path.certainty.max(certainty);
    if decode(search, path.pc) != Some(Instruction::FunctionEntry) && !(search.is_in_other_function)(path.pc) {
        search.queue(path);
    }
}

/// A path that has run from a call that never returns into another function has lost the link register, and so gives
/// no caller.
fn record_return(search: &mut Search, path: &Path, register: u16) {
    search.record_return(path, Some(path.state.register(register).clone()), SP, 0);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::aarch64::decoder::tests::assembled;
    use crate::path_search::MAX_PATHS;
    use crate::{Processor, Registers, StackCopy};

    const STACK: u64 = 0x7000;
    const LINK: u64 = 0x500;

    fn search(code: &[u32], pc: u64) -> ReturnPaths {
        ReturnPaths::find(Processor::Aarch64, pc, &assembled(code), 0, |_| false)
    }

    /// The caller's pc, stack pointer and frame pointer. Each word of the stack holds its own address.
    fn caller(code: &[u32], instruction: u64) -> [u64; 3] {
        let bytes: Vec<u8> = (0..0x1000).flat_map(|index| (STACK + 8 * index).to_ne_bytes()).collect();
        let mut registers = Registers::at(Processor::Aarch64, 4 * instruction, STACK);
        registers.set(LR, Some(LINK));
        registers.set_fp(Some(STACK + 0x100));
        let stack = &mut StackCopy { start: STACK, bytes: &bytes };
        let found = search(code, 4 * instruction).certain_callers(&registers, stack)[0];
        [found.pc(), found.sp(), found.fp().unwrap()]
    }

    #[test]
    fn a_frame_is_right_in_its_prologue_after_a_call_and_in_its_epilogue() {
        // paciasp; stp x29, x30, [sp, #-64]!; mov x29, sp; blr x3; b.ne .-4; ldp x29, x30, [sp], #64; retaa
        let code = [0xd503_233f, 0xa9bc_7bfd, 0x9100_03fd, 0xd63f_0060, 0x54ff_ffe1, 0xa8c4_7bfd, 0xd65f_0bff];
        for outside in [0, 1, 6] {
            assert_eq!(caller(&code, outside), [LINK, STACK, STACK + 0x100]);
        }
        for inside in 2..=5 {
            assert_eq!(caller(&code, inside), [STACK + 8, STACK + 64, STACK]);
        }
    }

    #[test]
    fn a_large_frame_is_left_through_a_constant_and_a_realigned_one_through_the_frame_pointer() {
        // mov x12, #0x2000; add sp, sp, x12; ret
        assert_eq!(caller(&[0xd284_000c, 0x8b2c_63ff, 0xd65f_03c0], 0)[..2], [LINK, STACK + 0x2000]);
        // and sp, x9, #-16; mov sp, x29; ldp x29, x30, [sp], #64; ret
        let code = [0x927c_ed3f, 0x9100_03bf, 0xa8c4_7bfd, 0xd65f_03c0];
        assert_eq!(caller(&code, 0), [STACK + 0x108, STACK + 0x140, STACK + 0x100]);
    }

    #[test]
    fn the_function_after_a_call_that_never_returns_gives_no_caller() {
        // blr x3; stp x29, x30, [sp, #-64]!; ldp x29, x30, [sp], #64; ret
        assert!(search(&[0xd63f_0060, 0xa9bc_7bfd, 0xa8c4_7bfd, 0xd65f_03c0], 0).paths.is_empty());
        // blr x3; brk #1000
        assert!(!search(&[0xd63f_0060, 0xd420_7d00], 0).may_return);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(11),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_words_give_at_most_a_few_paths(code in prop::collection::vec(any::<u32>(), 0..100)) {
            for (index, _) in (0..).zip(&code) {
                prop_assert!(search(&code, 4 * index).paths.len() <= MAX_PATHS);
            }
        }
    }
}
