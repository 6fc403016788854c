//! Walks a stack from one frame to its root, and says why it stopped.

use std::rc::Rc;

use crate::caller::find_caller;
use crate::{Code, Cursor, Frame, Memory, Processor, ReturnSite, UnwindRule, WalkEnd, aarch64};

pub const MAX_FRAMES: usize = 65_536;
/// A walk that changes stacks more often than this is in a cycle.
const MAX_STACK_SWITCHES: u32 = 256;

/// Appends the callers of the frame at `cursor`, innermost first. That frame is the last of `frames`.
pub fn walk(cursor: Cursor, code: &mut impl Code, memory: &mut impl Memory, frames: &mut Vec<Frame>) -> WalkEnd {
    let known_frames = frames.len();
    let end = append_callers(cursor, code, memory, frames);
    let is_stuck_at_leaf = cursor.is_interrupted && frames.len() == known_frames && end != WalkEnd::Root;
    let is_native = frames.last().is_none_or(|leaf| leaf.managed.is_none());
    if is_stuck_at_leaf && is_native && walk_from_frameless_leaf(cursor, code, memory, frames) {
        return WalkEnd::Root;
    }
    end
}

/// Walks on as if the leaf had no frame, as code without unwind information may. Returns whether that has led to the
/// root, and otherwise leaves `frames` as it is.
fn walk_from_frameless_leaf(
    leaf: Cursor,
    code: &mut impl Code,
    memory: &mut impl Memory,
    frames: &mut Vec<Frame>,
) -> bool {
    if !matches!(code.rule_at(leaf.address()).as_deref(), Some(UnwindRule::Unknown)) {
        return false;
    }
    let frame_bytes = 0;
    let Ok(registers) = leaf.registers.processor().caller_of_fixed_frame(&leaf.registers, frame_bytes, memory) else {
        return false;
    };
    if !matches!(code.return_site(registers.pc()), ReturnSite::AfterCall | ReturnSite::Unknown) {
        return false;
    }
    let known_frames = frames.len();
    let caller = Cursor { registers, is_interrupted: false };
    frames.push(Frame::native(caller.address(), registers.sp()));
    if append_callers(caller, code, memory, frames) == WalkEnd::Root {
        return true;
    }
    frames.truncate(known_frames);
    false
}

fn append_callers(
    mut cursor: Cursor,
    code: &mut impl Code,
    memory: &mut impl Memory,
    frames: &mut Vec<Frame>,
) -> WalkEnd {
    let Some(mut rule) = rule_for(&cursor, code) else { return WalkEnd::Unmapped(cursor.address()) };
    let mut stack_switches = 0;
    while frames.len() < MAX_FRAMES && stack_switches < MAX_STACK_SWITCHES {
        let is_signal_frame = rule.is_signal_frame();
        let found = match code.managed_step(&cursor, memory) {
            Some(step) => {
                if let Some(frame) = frames.last_mut() {
                    frame.managed = step.frame;
                }
                step.caller
            }
            None => find_caller(cursor, &rule, code, memory),
        };
        let mut caller = match found {
            Ok(registers) => Cursor { registers, is_interrupted: is_signal_frame },
            Err(end) => return end,
        };
        // A signal handler may have a stack of its own.
        if is_signal_frame || matches!(*rule, UnwindRule::SwitchesStack) {
            stack_switches += 1;
        } else if !is_further_up_the_stack(&caller, &cursor) {
            return WalkEnd::Lost;
        }
        let Some(caller_rule) = rule_for(&caller, code).or_else(|| rule_in_narrower_space(&mut caller, code)) else {
            return WalkEnd::Unmapped(caller.address());
        };
        // No call precedes a fiber's first return address, so the byte before it is another function's.
        let is_fiber_root = matches!(*caller_rule, UnwindRule::FiberRoot);
        let address = if is_fiber_root { caller.registers.pc() } else { caller.address() };
        frames.push(Frame::native(address, caller.registers.sp()));
        cursor = caller;
        rule = caller_rule;
    }
    WalkEnd::Lost
}

/// Whether the caller's frame lies above the callee's. An interrupted frame may be empty, with its return address
/// in a register.
#[inline]
fn is_further_up_the_stack(caller: &Cursor, callee: &Cursor) -> bool {
    let caller_sp = caller.registers.sp();
    let callee_sp = callee.registers.sp();
    caller_sp > callee_sp || (caller_sp == callee_sp && callee.is_interrupted)
}

fn rule_for(cursor: &Cursor, code: &mut impl Code) -> Option<Rc<UnwindRule>> {
    let pc = cursor.registers.pc();
    if cursor.is_interrupted { code.rule_at(pc) } else { code.rule_for_caller(pc) }
}

/// Removes the longer signature that a return address has under a kernel with a smaller address space, if that leads
/// to code. A recording does not say what size its kernel had.
#[cold]
fn rule_in_narrower_space(caller: &mut Cursor, code: &mut impl Code) -> Option<Rc<UnwindRule>> {
    if caller.registers.processor() != Processor::Aarch64 || caller.is_interrupted {
        return None;
    }
    let mut addresses = aarch64::narrower_addresses(caller.registers.pc());
    let (address, rule) = addresses.find_map(|address| Some((address, code.rule_for_caller(address)?)))?;
    caller.registers.set_pc(address);
    Some(rule)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::StackCopy;
    use crate::testing::*;

    fn unwind(bytes: &[u8]) -> (Vec<u64>, WalkEnd) {
        let mut frames = Vec::new();
        let end =
            walk(cursor(0x1000, 0x70_000), &mut SmallFrames, &mut StackCopy { start: 0x70_000, bytes }, &mut frames);
        (frames.iter().map(|frame| frame.address).collect(), end)
    }

    #[test]
    fn a_stack_is_whole_only_at_its_root() {
        let bytes = stack(0, &[0x2000, 0x3000, ROOT]);
        assert_eq!(unwind(&bytes), (vec![0x2000, 0x3000, ROOT], WalkEnd::Root));
        let (frames, end) = unwind(&bytes[..32]);
        assert_eq!(frames.len(), 2);
        assert!(matches!(end, WalkEnd::NeedsMemory(cursor) if cursor.address() == 0x3000));
        assert_eq!(unwind(&stack(0, &[0x2000, 0xdead_0000])), (vec![0x2000], WalkEnd::Unmapped(0xdead_0000)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_stack_yields_only_mapped_frames(
            words in prop::collection::vec(prop_oneof![any::<u64>(), 0..0xa000u64], 0..64),
        ) {
            let (frames, _) = unwind(&words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>());
            prop_assert!(frames.iter().all(|address| (0x1000..=ROOT).contains(address)));
        }
    }
}
