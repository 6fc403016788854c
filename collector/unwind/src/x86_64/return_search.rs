//! Follows the control flow of x86-64 code from a program counter to the returns of its function.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic};

use super::SP;
use super::execution::GENERAL_REGISTERS;
use super::instructions::decoder;
use crate::ReturnPaths;
use crate::memory::WORD_BYTES;
use crate::path_search::{self, Certainty, PathSearch};

const FUNCTION_ALIGNMENT: u64 = 16;

type Search<'a> = PathSearch<'a, GENERAL_REGISTERS>;
type Path = path_search::Path<GENERAL_REGISTERS>;

/// Finds the paths from `pc` to a return, the most certain first. `code` begins at the address `start`.
pub fn find_return_paths(pc: u64, code: &[u8], start: u64, is_in_other_function: &dyn Fn(u64) -> bool) -> ReturnPaths {
    let mut info = InstructionInfoFactory::new();
    Search::new(code, start, is_in_other_function).run(pc, |search, path| follow(search, path, &mut info))
}

fn decode(search: &Search, address: u64) -> Option<Instruction> {
    let instruction = decoder(search.code_from(address)?, address).decode();
    if instruction.is_invalid() { None } else { Some(instruction) }
}

fn follow(search: &mut Search, mut path: Path, info: &mut InstructionInfoFactory) {
    while search.visit(path.pc) {
        let Some(instruction) = decode(search, path.pc) else { return search.note_possible_return(&path) };
        path.pc = instruction.next_ip();
        match instruction.flow_control() {
            _ if instruction.mnemonic() == Mnemonic::Hlt => return,
            _ if instruction.mnemonic() == Mnemonic::Syscall => {}
            FlowControl::Next | FlowControl::XbeginXabortXend => path.state.execute(&instruction, info),
            FlowControl::Return => return record_return(search, &path, instruction.stack_pointer_increment().into()),
            FlowControl::UnconditionalBranch => {
                path.pc = instruction.near_branch_target();
                if (search.is_in_other_function)(path.pc) {
                    return record_tail_call(search, &path);
                }
            }
            FlowControl::ConditionalBranch => search.fork(&mut path, instruction.near_branch_target()),
            // A jump through the global offset table.
            FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                return record_tail_call(search, &path);
            }
            // The cases of a jump table mostly follow its jump, with the same frame.
            FlowControl::IndirectBranch => {
                search.note_possible_return(&path);
                return continue_later(search, path, Certainty::Guess);
            }
            FlowControl::Call | FlowControl::IndirectCall => return continue_later(search, path, Certainty::AfterCall),
            FlowControl::Interrupt | FlowControl::Exception => return,
        }
    }
}

/// Queues the code after a call or an indirect jump, unless that is another function.
fn continue_later(search: &mut Search, mut path: Path, certainty: Certainty) {
    let before_padding = path.pc;
    while let Some(padding) = decode(search, path.pc).filter(|next| next.mnemonic() == Mnemonic::Nop) {
        path.pc = padding.next_ip();
    }
    let is_branch_target = decode(search, path.pc).is_some_and(|next| next.mnemonic() == Mnemonic::Endbr64);
    let is_aligned_by_padding = path.pc != before_padding && path.pc.is_multiple_of(FUNCTION_ALIGNMENT);
    let may_start_function = is_branch_target || is_aligned_by_padding;
    path.certainty = if may_start_function { Certainty::Guess } else { path.certainty.max(certainty) };
    if !(search.is_in_other_function)(path.pc) {
        search.queue(path);
    }
}

/// Records a jump out of the function as a return. The function that is jumped to will pop the return address.
fn record_tail_call(search: &mut Search, path: &Path) {
    record_return(search, path, WORD_BYTES as i64);
}

fn record_return(search: &mut Search, path: &Path, popped_bytes: i64) {
    search.record_return(path, path.state.top_of_stack(), SP, popped_bytes);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::path_search::MAX_PATHS;
    use crate::x86_64::{FP, PC};
    use crate::{Processor, Registers, StackCopy};

    const STACK: u64 = 0x7000;
    const RBX: u16 = 3;

    fn search(code: &[u8], pc: u64) -> ReturnPaths {
        ReturnPaths::find(Processor::X86_64, pc, code, 0, |_| false)
    }

    /// The caller's pc, stack pointer and rbp. Each word of the stack holds its own address plus one.
    fn caller(code: &[u8], pc: u64, rbx: u64) -> [u64; 3] {
        let bytes: Vec<u8> = (0..0x400).flat_map(|index| (STACK + 8 * index + 1).to_ne_bytes()).collect();
        let mut registers = Registers::new(Processor::X86_64);
        for (register, value) in [(PC, pc), (SP, STACK), (FP, 5), (RBX, rbx)] {
            registers.set(register, Some(value));
        }
        let found = search(code, pc).paths[0].apply(&registers, &mut StackCopy { start: STACK, bytes: &bytes });
        let found = found.ok().unwrap();
        [found.pc() - 1, found.sp(), found.get(FP).unwrap()]
    }

    #[test]
    fn a_frame_is_right_in_its_prologue_its_loop_and_its_epilogue() {
        // push rbp; sub rsp, 40; mov rbp, rdi; again: dec rbp; jnz again; add rsp, 40; pop rbp; ret
        let code = b"\x55\x48\x83\xec\x28\x48\x89\xfd\x48\xff\xcd\x75\xfb\x48\x83\xc4\x28\x5d\xc3";
        assert_eq!(caller(code, 0, 0), [STACK, STACK + 8, 5]);
        assert_eq!(caller(code, 1, 0), [STACK + 8, STACK + 16, STACK + 1]);
        assert_eq!(caller(code, 8, 0), [STACK + 48, STACK + 56, STACK + 41]);
        assert_eq!(caller(code, 18, 0), [STACK, STACK + 8, 5]);
    }

    #[test]
    fn a_realigned_stack_is_left_through_the_register_that_keeps_the_old_one() {
        // mov rbx, rsp; and rsp, -4096; nop; mov rsp, rbx; add rsp, 16; ret
        let code = b"\x48\x89\xe3\x48\x81\xe4\x00\xf0\xff\xff\x90\x48\x89\xdc\x48\x83\xc4\x10\xc3";
        assert_eq!(caller(code, 0, 0)[0], STACK + 16);
        assert_eq!(caller(code, 10, STACK + 0x1000)[0], STACK + 0x1010);
    }

    #[test]
    fn only_code_whose_every_path_is_a_dead_end_never_returns() {
        // call next; hlt. Then the same with `jmp rax`.
        assert!(!search(b"\xe8\0\0\0\0\xf4", 0).may_return);
        assert!(search(b"\xe8\0\0\0\0\xff\xe0\xf4", 0).may_return);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(11),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_give_at_most_a_few_paths(code in prop::collection::vec(any::<u8>(), 0..400)) {
            prop_assert!(search(&code, 0).paths.len() <= MAX_PATHS);
        }
    }
}
