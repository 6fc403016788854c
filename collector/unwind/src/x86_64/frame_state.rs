//! Searches x86-64 code for the instructions that tell whether a frame is built.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

use super::execution::MachineState;
use super::instructions::decoder;
use super::{FP, SP};
use crate::frame_state::{FrameSearch, MAX_INSTRUCTIONS, TABLE_JUMP_DISTANCE};
use crate::memory::WORD_BYTES;
use crate::return_paths::Value;
use crate::{CodeStyle, FrameState};

pub fn find_frame_state(pc: u64, code: &[u8], start: u64, style: CodeStyle) -> FrameState {
    let mut search = Search {
        code,
        start,
        style,
        pending: vec![Path { pc, state: MachineState::initial() }],
        after_tables: Vec::new(),
        visited: FxHashSet::default(),
        instruction_info: InstructionInfoFactory::new(),
    };
    search.run()
}

#[derive(Clone)]
struct Path {
    pc: u64,
    state: MachineState,
}

struct Search<'a> {
    code: &'a [u8],
    start: u64,
    style: CodeStyle,
    pending: Vec<Path>,
    /// The code that follows jumps through tables, which is most often one of their cases.
    after_tables: Vec<Path>,
    visited: FxHashSet<u64>,
    instruction_info: InstructionInfoFactory,
}

impl FrameSearch for Search<'_> {
    type Path = Path;

    fn next_path(&mut self, may_guess: bool) -> Option<Path> {
        match self.pending.pop() {
            None if may_guess => self.after_tables.pop(),
            next => next,
        }
    }

    fn follow(&mut self, mut path: Path) -> Option<FrameState> {
        let mut since_table_address = u32::MAX;
        while self.visited.len() < MAX_INSTRUCTIONS && self.visited.insert(path.pc) {
            let offset = usize::try_from(path.pc.checked_sub(self.start)?).ok()?;
            let instruction = decoder(self.code.get(offset..)?, path.pc).decode();
            path.pc = instruction.next_ip();
            if tears_frame_down(&instruction) {
                return Some(FrameState::Built);
            }
            if is_move(&instruction, Register::RBP, Register::RSP) {
                // The caller's frame pointer has just been pushed.
                return without_frame(&path.state, WORD_BYTES as i64);
            }
            let takes_address = instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand();
            since_table_address = if takes_address { 0 } else { since_table_address.saturating_add(1) };
            match (instruction.flow_control(), self.style) {
                (FlowControl::Next, _) => path.state.execute(&instruction, &mut self.instruction_info),
                (FlowControl::Return, _) => return without_frame(&path.state, 0),
                (FlowControl::UnconditionalBranch, _) => path.pc = instruction.near_branch_target(),
                (FlowControl::ConditionalBranch, _) => {
                    self.pending.push(Path { pc: instruction.near_branch_target(), ..path.clone() });
                }
                (FlowControl::Call | FlowControl::IndirectCall, CodeStyle::Functions) => {
                    return Some(FrameState::Built);
                }
                (FlowControl::Call | FlowControl::IndirectCall, CodeStyle::Stubs) => {}
                (FlowControl::IndirectBranch, CodeStyle::Stubs) if since_table_address <= TABLE_JUMP_DISTANCE => {
                    self.after_tables.push(path);
                    return None;
                }
                (FlowControl::IndirectBranch, CodeStyle::Stubs) => return without_frame(&path.state, 0),
                _ => return None,
            }
        }
        None
    }
}

fn is_move(instruction: &Instruction, to: Register, from: Register) -> bool {
    let is_between_registers = instruction.op0_kind() == OpKind::Register && instruction.op1_kind() == OpKind::Register;
    instruction.mnemonic() == Mnemonic::Mov
        && is_between_registers
        && (instruction.op0_register(), instruction.op1_register()) == (to, from)
}

fn tears_frame_down(instruction: &Instruction) -> bool {
    let pops_frame_pointer = instruction.mnemonic() == Mnemonic::Pop && instruction.op0_register() == Register::RBP;
    pops_frame_pointer
        || instruction.mnemonic() == Mnemonic::Leave
        || is_move(instruction, Register::RSP, Register::RBP)
}

/// Where the return address was at the start, given that it is now `offset` bytes above the stack pointer.
fn without_frame(state: &MachineState, offset: i64) -> Option<FrameState> {
    if *state.register(FP) != Value::register(FP) {
        return None;
    }
    FrameState::without_frame(&state.load(state.register(SP).plus(offset))?, SP)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn unbuilt(return_offset: u64) -> FrameState {
        FrameState::Unbuilt { return_offset }
    }

    #[test]
    fn a_function_has_its_frame_only_between_its_prologue_and_its_epilogue() {
        // push rbp; mov rbp, rsp; push rsi; mov rsp, rbp; pop rbp; pop r10; lea rsp, [rsp+rcx*8]; push r10; ret
        let code = b"\x55\x48\x89\xe5\x56\x48\x89\xec\x5d\x41\x5a\x48\x8d\x24\xcc\x41\x52\xc3";
        let states = [0, 1, 4, 5, 8, 9, 11, 17].map(|pc| find_frame_state(pc, code, 0, CodeStyle::Functions));
        let built = FrameState::Built;
        let in_r10 = FrameState::ReturnInRegister(10);
        assert_eq!(states, [unbuilt(0), unbuilt(8), built, built, built, unbuilt(0), in_r10, unbuilt(0)]);
    }

    #[test]
    fn only_a_stub_calls_and_jumps_away_without_a_frame() {
        // call next; pop rax; jmp rcx
        let code = b"\xe8\0\0\0\0\x58\xff\xe1";
        assert_eq!(find_frame_state(0, code, 0, CodeStyle::Stubs), unbuilt(8));
        assert_eq!(find_frame_state(0, code, 0, CodeStyle::Functions), FrameState::Built);
    }

    #[test]
    fn a_jump_through_a_table_does_not_leave_the_function() {
        // lea r10, [rip]; jmp [r10+rax*8]; leave; ret
        let code = b"\x4c\x8d\x15\0\0\0\0\x41\xff\x24\xc2\xc9\xc3";
        assert_eq!(find_frame_state(0, code, 0, CodeStyle::Stubs), FrameState::Built);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(12),
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_bytes_put_the_return_address_below_the_stack_pointer(code in prop::collection::vec(any::<u8>(), 0..400)) {
            if let FrameState::Unbuilt { return_offset } = find_frame_state(0, &code, 0, CodeStyle::Stubs) {
                prop_assert!(i64::try_from(return_offset).is_ok());
            }
        }
    }
}
