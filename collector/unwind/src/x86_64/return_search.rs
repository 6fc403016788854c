//! Follows the control flow of x86-64 code from a program counter to the returns of its function.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use rustc_hash::FxHashSet;

use super::SP;
use super::instructions::decoder;
use super::machine_state::MachineState;
use crate::ReturnPaths;
use crate::memory::WORD_BYTES;
use crate::return_paths::ReturnPath;

/// The most instructions that one search visits. The largest unrolled kernels of OpenBLAS have about half as many.
const MAX_INSTRUCTIONS: usize = 40_000;
/// How many paths are collected if none of them is certain.
const MAX_PATHS: usize = 3;
const FUNCTION_ALIGNMENT: u64 = 16;

/// Finds the paths from `pc` to a return, the most certain first. `code` begins at the address `start`.
pub fn find_return_paths(pc: u64, code: &[u8], start: u64, is_in_other_function: &dyn Fn(u64) -> bool) -> ReturnPaths {
    let mut search = Search {
        code,
        start,
        is_in_other_function,
        pending: PendingPaths::default(),
        visited: FxHashSet::default(),
        instruction_info: InstructionInfoFactory::new(),
        found: ReturnPaths { paths: Vec::new(), may_return: false },
    };
    search.pending.push(Path { pc, state: MachineState::initial(), certainty: Certainty::Certain });
    while let Some(path) = search.pending.pop() {
        let wanted_paths = if path.certainty == Certainty::Certain { 1 } else { MAX_PATHS };
        search.follow(path);
        if search.visited.len() >= MAX_INSTRUCTIONS {
            search.found.may_return = true;
            break;
        }
        if search.found.paths.len() >= wanted_paths {
            break;
        }
    }
    search.found
}

/// How sure it is that a path can be taken, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    Certain,
    /// The callee might not return.
    AfterCall,
    Guess,
}

/// A path through the code that has been followed as far as `pc`.
#[derive(Clone)]
struct Path {
    pc: u64,
    state: MachineState,
    certainty: Certainty,
}

/// The paths that are still to be followed: the most certain first, and of those the newest.
#[derive(Default)]
struct PendingPaths {
    certain: Vec<Path>,
    after_call: Vec<Path>,
    guesses: Vec<Path>,
}

impl PendingPaths {
    fn push(&mut self, path: Path) {
        match path.certainty {
            Certainty::Certain => self.certain.push(path),
            Certainty::AfterCall => self.after_call.push(path),
            Certainty::Guess => self.guesses.push(path),
        }
    }

    fn pop(&mut self) -> Option<Path> {
        self.certain.pop().or_else(|| self.after_call.pop()).or_else(|| self.guesses.pop())
    }
}

struct Search<'a> {
    code: &'a [u8],
    /// The address of `code`.
    start: u64,
    is_in_other_function: &'a dyn Fn(u64) -> bool,
    pending: PendingPaths,
    /// The addresses of the instructions that some path has reached.
    visited: FxHashSet<u64>,
    instruction_info: InstructionInfoFactory,
    found: ReturnPaths,
}

impl Search<'_> {
    /// Follows `path` until it ends, loses certainty, or reaches code that was visited before.
    fn follow(&mut self, mut path: Path) {
        while self.visited.len() < MAX_INSTRUCTIONS && self.visited.insert(path.pc) {
            let Some(instruction) = self.decode(path.pc) else {
                self.note_possible_return(&path);
                return;
            };
            path.pc = instruction.next_ip();
            match instruction.flow_control() {
                _ if instruction.mnemonic() == Mnemonic::Hlt => return,
                _ if instruction.mnemonic() == Mnemonic::Syscall => {}
                FlowControl::Next | FlowControl::XbeginXabortXend => {
                    path.state.execute(&instruction, &mut self.instruction_info);
                }
                FlowControl::Return => return self.record_return(&path, instruction.stack_pointer_increment().into()),
                FlowControl::UnconditionalBranch => {
                    path.pc = instruction.near_branch_target();
                    if (self.is_in_other_function)(path.pc) {
                        return self.record_tail_call(&path);
                    }
                }
                FlowControl::ConditionalBranch => self.fork(&mut path, instruction.near_branch_target()),
                // A jump through the global offset table.
                FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                    return self.record_tail_call(&path);
                }
                // The cases of a jump table mostly follow its jump, with the same frame.
                FlowControl::IndirectBranch => {
                    self.note_possible_return(&path);
                    return self.continue_later(path, Certainty::Guess);
                }
                FlowControl::Call | FlowControl::IndirectCall => {
                    return self.continue_later(path, Certainty::AfterCall);
                }
                FlowControl::Interrupt | FlowControl::Exception => return,
            }
        }
    }

    fn decode(&self, address: u64) -> Option<Instruction> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        let instruction = decoder(self.code.get(offset..)?, address).decode();
        if instruction.is_invalid() { None } else { Some(instruction) }
    }

    fn note_possible_return(&mut self, path: &Path) {
        if path.certainty != Certainty::Guess {
            self.found.may_return = true;
        }
    }

    /// Takes the side of a conditional branch that leads further ahead, which is likelier to end soon.
    fn fork(&mut self, path: &mut Path, target: u64) {
        if (self.is_in_other_function)(target) {
            self.note_possible_return(path);
            return;
        }
        self.pending.push(Path { pc: target.min(path.pc), ..path.clone() });
        path.pc = target.max(path.pc);
    }

    /// Queues the code after a call or an indirect jump, unless that is another function.
    fn continue_later(&mut self, mut path: Path, certainty: Certainty) {
        let before_padding = path.pc;
        while let Some(padding) = self.decode(path.pc).filter(|next| next.mnemonic() == Mnemonic::Nop) {
            path.pc = padding.next_ip();
        }
        let is_branch_target = self.decode(path.pc).is_some_and(|next| next.mnemonic() == Mnemonic::Endbr64);
        let is_aligned_by_padding = path.pc != before_padding && path.pc.is_multiple_of(FUNCTION_ALIGNMENT);
        let may_start_function = is_branch_target || is_aligned_by_padding;
        path.certainty = if may_start_function { Certainty::Guess } else { path.certainty.max(certainty) };
        if !(self.is_in_other_function)(path.pc) {
            self.pending.push(path);
        }
    }

    /// Records a jump out of the function as a return. The function that is jumped to will pop the return address.
    fn record_tail_call(&mut self, path: &Path) {
        self.record_return(path, WORD_BYTES as i64);
    }

    fn record_return(&mut self, path: &Path, popped_bytes: i64) {
        self.note_possible_return(path);
        let Some(return_address) = path.state.top_of_stack() else { return };
        let stack_pointer = path.state.register(SP).plus(popped_bytes);
        let is_duplicate = self.found.paths.iter().any(|known| known.return_address == return_address);
        if is_duplicate || !return_address.can_be_evaluated() || !stack_pointer.can_be_evaluated() {
            return;
        }
        self.found.paths.push(ReturnPath {
            return_address,
            stack_pointer,
            changed_registers: path.state.changed_registers().filter(|(number, _)| *number != SP).collect(),
            is_guess: path.certainty == Certainty::Guess,
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::x86_64::{FP, PC};
    use crate::{Registers, StackCopy};

    const STACK: u64 = 0x7000;
    const RBX: u16 = 3;

    fn search(code: &[u8], pc: u64) -> ReturnPaths {
        ReturnPaths::find(pc, code, 0, |_| false)
    }

    /// The caller's pc, stack pointer and rbp. Each word of the stack holds its own address plus one.
    fn caller(code: &[u8], pc: u64, rbx: u64) -> [u64; 3] {
        let bytes: Vec<u8> = (0..0x400).flat_map(|index| (STACK + 8 * index + 1).to_ne_bytes()).collect();
        let mut registers = Registers::default();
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
