//! Searches aarch64 code for the instructions that tell whether a frame is built.

use rustc_hash::FxHashSet;

use super::execution::MachineState;
use super::{FP, INSTRUCTION_BYTES, Instruction, LR, SP};
use crate::frame_state::{FrameSearch, MAX_INSTRUCTIONS, TABLE_JUMP_DISTANCE};
use crate::return_paths::Value;
use crate::{CodeStyle, FrameState};

pub fn find_frame_state(pc: u64, code: &[u8], start: u64, style: CodeStyle) -> FrameState {
    let pending = vec![Path { pc, state: MachineState::initial() }];
    Search { code, start, style, pending, after_tables: Vec::new(), visited: FxHashSet::default() }.run()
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
            let address = path.pc;
            let instruction =
                Instruction::decode(self.code.get(usize::try_from(address.checked_sub(self.start)?).ok()?..)?)?;
            path.pc = address.wrapping_add(INSTRUCTION_BYTES);
            let takes_address = matches!(instruction, Instruction::Address { .. });
            since_table_address = if takes_address { 0 } else { since_table_address.saturating_add(1) };
            match (instruction, self.style) {
                (Instruction::Add { to: SP, from: FP, .. }, _) => return Some(FrameState::Built),
                (Instruction::Load(access), _) if access.registers.contains(&Some(FP)) => {
                    return Some(FrameState::Built);
                }
                (Instruction::Add { to: FP, from: SP, .. }, _) => return without_frame(&path.state, LR),
                (Instruction::Return(register), _) => return without_frame(&path.state, register),
                (Instruction::Jump(distance), _) => path.pc = address.wrapping_add_signed(distance),
                (Instruction::ConditionalJump(distance), _) => {
                    self.pending.push(Path { pc: address.wrapping_add_signed(distance), ..path.clone() });
                }
                (Instruction::Call(_), CodeStyle::Functions) => return Some(FrameState::Built),
                (Instruction::JumpToRegister(_), CodeStyle::Stubs) if since_table_address <= TABLE_JUMP_DISTANCE => {
                    self.after_tables.push(path);
                    return None;
                }
                (Instruction::JumpToRegister(_), CodeStyle::Stubs) => return without_frame(&path.state, LR),
                (Instruction::JumpToRegister(_) | Instruction::Trap, _) => return None,
                _ => path.state.execute(instruction),
            }
        }
        None
    }
}

/// Where the return address was at the start, given that it is now in `register`.
fn without_frame(state: &MachineState, register: u16) -> Option<FrameState> {
    if *state.register(FP) != Value::register(FP) {
        return None;
    }
    FrameState::without_frame(state.register(register), SP)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aarch64::decoder::tests::assembled;

    const IN_LINK: FrameState = FrameState::ReturnInRegister(LR);
    const BUILT: FrameState = FrameState::Built;

    #[test]
    fn a_function_has_its_frame_only_between_its_prologue_and_its_epilogue() {
        // stp x29, x30, [sp, #-16]!; mov x29, sp; blr x3; mov sp, x29; ldp x29, x30, [sp], #16; ret
        let code = assembled(&[0xa9bf_7bfd, 0x9100_03fd, 0xd63f_0060, 0x9100_03bf, 0xa8c1_7bfd, 0xd65f_03c0]);
        let states = [0, 4, 8, 12, 16, 20].map(|pc| find_frame_state(pc, &code, 0, CodeStyle::Functions));
        assert_eq!(states, [IN_LINK, IN_LINK, BUILT, BUILT, BUILT, IN_LINK]);
    }

    #[test]
    fn a_stub_keeps_its_return_address_on_the_stack_during_a_call() {
        // str x30, [sp]; blr x3; ldr x30, [sp]; ret
        let code = assembled(&[0xf900_03fe, 0xd63f_0060, 0xf940_03fe, 0xd65f_03c0]);
        let states = [0, 8].map(|pc| find_frame_state(pc, &code, 0, CodeStyle::Stubs));
        assert_eq!(states, [IN_LINK, FrameState::Unbuilt { return_offset: 0 }]);
    }
}
