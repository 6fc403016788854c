//! From registers and stack bytes to return addresses. It does no I/O: the caller supplies code and memory.

mod cfi;
pub mod frame_search;
pub mod join;
mod rule;

use std::rc::Rc;

pub use cfi::Cfi;
use rule::Rule;

use crate::arch::{FP, PC, Registers, SP};

pub const MAX_FRAMES: usize = 65_536;
/// A frame pointer further than this above the stack pointer is taken for something else.
const MAX_GUESSED_FRAME_BYTES: u64 = 1 << 20;

/// How to get from a frame to its caller.
#[derive(Debug)]
pub enum Step {
    Cfi(Rule),
    /// The return address lies this far above the stack pointer.
    Fixed {
        frame_bytes: u32,
    },
    /// Go code whose caller is on another stack, which only its frame pointer reaches.
    SwitchesStack,
    /// The outermost frame of a thread.
    Root,
    /// Code without unwind information; its frame pointer is tried.
    Unknown,
}

pub trait Code {
    /// None if no code is mapped at `address`.
    fn step(&mut self, address: u64) -> Option<Rc<Step>>;
}

pub trait Memory {
    fn word(&mut self, address: u64) -> Option<u64>;
}

/// The top of a thread's stack, as it was at the sample.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(usize::try_from(address.checked_sub(self.start)?).ok()?..)?;
        Some(u64::from_ne_bytes(*rest.first_chunk()?))
    }
}

/// A frame, with what is needed to unwind further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub registers: Registers,
    /// True for the innermost frame and under a signal handler, where pc is no return address.
    pub is_interrupted: bool,
}

impl Cursor {
    /// An address inside the frame's current instruction. A return address may already be in the next function.
    pub fn address(&self) -> u64 {
        self.registers.pc().wrapping_sub(u64::from(!self.is_interrupted))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub address: u64,
    pub sp: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Root,
    /// The last frame's caller is in memory that was not supplied.
    NeedsMemory(Cursor),
    /// The last frame's caller is found through its frame pointer, which is not known.
    NeedsFramePointer(Cursor),
    /// The last frame's caller is on another stack.
    OtherStack,
    /// The last frame seems to return to this address, where no code is known.
    Unmapped(u64),
    Lost,
}

enum Failure {
    Unreadable,
    Invalid,
}

/// Appends the callers of the frame at `cursor`, innermost first.
pub fn walk(cursor: Cursor, code: &mut impl Code, memory: &mut impl Memory, frames: &mut Vec<Frame>) -> End {
    let known = frames.len();
    let end = follow(cursor, code, memory, frames);
    let lacks_unwind_entry = code.step(cursor.address()).is_some_and(|step| matches!(*step, Step::Unknown));
    if frames.len() > known || !cursor.is_interrupted || !lacks_unwind_entry {
        return end;
    }
    // Hand-written assembly often has no frame at all. That guess is kept only if it leads to the root.
    if let Ok(registers) = fixed_caller(&cursor.registers, 0, memory) {
        let caller = Cursor { registers, is_interrupted: false };
        frames.push(Frame { address: caller.address(), sp: registers.sp() });
        if follow(caller, code, memory, frames) == End::Root {
            return End::Root;
        }
        frames.truncate(known);
    }
    end
}

fn follow(mut cursor: Cursor, code: &mut impl Code, memory: &mut impl Memory, frames: &mut Vec<Frame>) -> End {
    let Some(mut step) = code.step(cursor.address()) else { return End::Unmapped(cursor.address()) };
    while frames.len() < MAX_FRAMES {
        let registers = &cursor.registers;
        let caller = match &*step {
            Step::Root => return End::Root,
            Step::Cfi(rule) => rule.apply(registers, memory),
            Step::Fixed { frame_bytes } => fixed_caller(registers, u64::from(*frame_bytes), memory),
            Step::SwitchesStack => match frame_pointer_caller(registers, memory) {
                Err(_) => return End::OtherStack,
                caller => caller,
            },
            Step::Unknown => frame_pointer_caller(registers, memory),
        };
        let is_signal_frame = matches!(&*step, Step::Cfi(rule) if rule.is_signal_frame);
        let caller = match caller {
            Ok(registers) => Cursor { registers, is_interrupted: is_signal_frame },
            Err(Failure::Unreadable) => return End::NeedsMemory(cursor),
            Err(Failure::Invalid) if matches!(*step, Step::Cfi(_)) && registers.get(FP).is_none() => {
                return End::NeedsFramePointer(cursor);
            }
            Err(Failure::Invalid) => return End::Lost,
        };
        if caller.registers.pc() == 0 {
            return if matches!(*step, Step::Unknown) { End::Lost } else { End::Root };
        }
        // Stacks grow down, except into a handler's own stack. `vfork` keeps its return address in a register.
        let (sp, caller_sp) = (registers.sp(), caller.registers.sp());
        if !(is_signal_frame || caller_sp > sp || (caller_sp == sp && cursor.is_interrupted)) {
            return End::Lost;
        }
        let Some(next) = code.step(caller.address()) else { return End::Unmapped(caller.address()) };
        frames.push(Frame { address: caller.address(), sp: caller_sp });
        (cursor, step) = (caller, next);
    }
    End::Lost
}

fn fixed_caller(registers: &Registers, frame_bytes: u64, memory: &mut impl Memory) -> Result<Registers, Failure> {
    let slot = registers.sp().wrapping_add(frame_bytes);
    let mut caller = *registers;
    caller.set(PC, Some(memory.word(slot).ok_or(Failure::Unreadable)?));
    caller.set(SP, Some(slot.wrapping_add(8)));
    if frame_bytes > 0 {
        caller.set(FP, memory.word(slot.wrapping_sub(8)));
    }
    Ok(caller)
}

fn frame_pointer_caller(registers: &Registers, memory: &mut impl Memory) -> Result<Registers, Failure> {
    let is_plausible = |fp: &u64| fp.is_multiple_of(8) && fp.wrapping_sub(registers.sp()) < MAX_GUESSED_FRAME_BYTES;
    let fp = registers.get(FP).filter(is_plausible).ok_or(Failure::Invalid)?;
    let mut caller = Registers::default();
    caller.set(PC, Some(memory.word(fp.wrapping_add(8)).ok_or(Failure::Unreadable)?));
    caller.set(FP, memory.word(fp));
    caller.set(SP, Some(fp.wrapping_add(16)));
    Ok(caller)
}

#[cfg(test)]
pub(crate) mod testing {
    use super::*;

    pub const ROOT: u64 = 0x9000;

    /// Code from 0x1000 up in which every frame holds one word and a return address, and `ROOT` is outermost.
    pub struct SmallFrames;

    impl Code for SmallFrames {
        fn step(&mut self, address: u64) -> Option<Rc<Step>> {
            (0x1000..=ROOT)
                .contains(&address)
                .then(|| Rc::new(if address == ROOT { Step::Root } else { Step::Fixed { frame_bytes: 8 } }))
        }
    }

    /// A stack for `SmallFrames` whose frames all hold `local` and return into `callers`.
    pub fn stack(local: u64, callers: &[u64]) -> Vec<u8> {
        callers.iter().flat_map(|caller| [local, caller + 1]).flat_map(u64::to_ne_bytes).collect()
    }

    pub fn cursor(pc: u64, sp: u64) -> Cursor {
        let mut registers = Registers::default();
        registers.set(PC, Some(pc));
        registers.set(SP, Some(sp));
        Cursor { registers, is_interrupted: true }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::testing::*;
    use super::*;

    fn unwind(bytes: &[u8]) -> (Vec<u64>, End) {
        let mut frames = Vec::new();
        let end =
            walk(cursor(0x1000, 0x70_000), &mut SmallFrames, &mut StackCopy { start: 0x70_000, bytes }, &mut frames);
        (frames.iter().map(|frame| frame.address).collect(), end)
    }

    #[test]
    fn a_stack_is_whole_only_at_its_root() {
        let bytes = stack(0, &[0x2000, 0x3000, ROOT]);
        assert_eq!(unwind(&bytes), (vec![0x2000, 0x3000, ROOT], End::Root));
        assert!(
            matches!(unwind(&bytes[..32]), (frames, End::NeedsMemory(at)) if frames.len() == 2 && at.address() == 0x3000)
        );
        assert_eq!(unwind(&stack(0, &[0x2000, 0xdead_0000])), (vec![0x2000], End::Unmapped(0xdead_0000)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_stack_yields_only_mapped_frames(words in prop::collection::vec(prop_oneof![any::<u64>(), 0..0xa000u64], 0..64)) {
            let (frames, _) = unwind(&words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>());
            prop_assert!(frames.iter().all(|address| (0x1000..=ROOT).contains(address)));
        }
    }
}
