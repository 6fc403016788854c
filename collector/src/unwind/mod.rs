//! From registers and stack bytes to return addresses. It does no I/O: the caller supplies code and memory.

mod cfi;
mod exits;
pub mod frame_search;
pub mod join;
mod rule;

use std::rc::Rc;

pub use cfi::Cfi;
pub use exits::{Exits, may_jump_out};
use rule::Rule;

use crate::arch::{FP, PC, Registers, SP};

pub const MAX_FRAMES: usize = 65_536;
/// A frame pointer further than this above the stack pointer is taken for something else.
const MAX_GUESSED_FRAME_BYTES: u64 = 1 << 20;
/// A walk that changes stacks more often than this is going round in a circle.
const MAX_STACK_SWITCHES: u32 = 256;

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
    /// The same for a fiber: no call has pushed this return address, and its code only ends the fiber.
    Planted,
    /// Code without unwind information. Its instructions are read, or else its frame pointer is tried.
    Unknown,
}

/// What the code before a return address says about a frame that was worked out without a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Call,
    /// It calls a function that has a table and jumps nowhere else, so a frame was passed over.
    CallOfAnother,
    NoCall,
    /// It is generated code.
    Unread,
}

pub trait Code {
    /// None if no code is mapped at `address`.
    fn step(&mut self, address: u64) -> Option<Rc<Step>>;

    /// The same for the frame that a return address leads back to.
    fn step_of_caller(&mut self, return_address: u64) -> Option<Rc<Step>> {
        self.step(return_address.wrapping_sub(1))
    }

    fn caller(&mut self, return_address: u64) -> Caller;

    fn function_start(&mut self, _address: u64) -> Option<u64> {
        None
    }

    /// Whether the call before `return_address` names another function than the one around `pc`.
    fn calls_another(&mut self, _return_address: u64, _pc: u64) -> bool {
        false
    }

    fn exits(&mut self, pc: u64) -> Rc<Exits>;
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
    if frames.len() > known || !cursor.is_interrupted || !lacks_unwind_entry || end == End::Root {
        return end;
    }
    // Code that cannot be read may have no frame at all. That guess is kept only if it leads to the root.
    if let Ok(registers) = fixed_caller(&cursor.registers, 0, memory)
        && matches!(code.caller(registers.pc()), Caller::Call | Caller::Unread)
    {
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
    let Some(mut step) = step_at(cursor, code) else { return End::Unmapped(cursor.address()) };
    let mut switches = 0;
    while frames.len() < MAX_FRAMES && switches < MAX_STACK_SWITCHES {
        let is_signal_frame = matches!(&*step, Step::Cfi(rule) if rule.is_signal_frame);
        let caller = match caller_of(cursor, &step, code, memory) {
            Ok(registers) => Cursor { registers, is_interrupted: is_signal_frame },
            Err(end) => return end,
        };
        // Stacks grow down, except into a handler's own stack. `vfork` keeps its return address in a register.
        let (sp, caller_sp) = (cursor.registers.sp(), caller.registers.sp());
        if is_signal_frame || matches!(*step, Step::SwitchesStack) {
            switches += 1;
        } else if caller_sp < sp || (caller_sp == sp && !cursor.is_interrupted) {
            return End::Lost;
        }
        let Some(next) = step_at(caller, code) else { return End::Unmapped(caller.address()) };
        let address = if matches!(*next, Step::Planted) { caller.registers.pc() } else { caller.address() };
        frames.push(Frame { address, sp: caller_sp });
        (cursor, step) = (caller, next);
    }
    End::Lost
}

fn step_at(cursor: Cursor, code: &mut impl Code) -> Option<Rc<Step>> {
    let pc = cursor.registers.pc();
    if cursor.is_interrupted { code.step(pc) } else { code.step_of_caller(pc) }
}

/// The registers of the frame's caller, or why the walk ends with this frame.
#[expect(clippy::result_large_err, reason = "the registers of a success are as large")]
fn caller_of(cursor: Cursor, step: &Step, code: &mut impl Code, memory: &mut impl Memory) -> Result<Registers, End> {
    let registers = &cursor.registers;
    let found = match step {
        Step::Root | Step::Planted => return Err(End::Root),
        Step::Unknown => return caller_without_table(cursor, code, memory),
        Step::Cfi(rule) => rule.apply(registers, memory),
        Step::Fixed { frame_bytes } => fixed_caller(registers, u64::from(*frame_bytes), memory),
        Step::SwitchesStack => frame_pointer_caller(registers.get(FP).filter(|&fp| fp != 0), memory),
    };
    match found {
        // Some fibers begin with a return address of 0. A table that is wrong for hand-written code reads zeros too.
        Ok(caller) if caller.pc() == 0 => match caller_by_code(cursor, code, memory) {
            Some(outcome) => outcome,
            None if !code.exits(registers.pc()).may_return => Err(End::Root),
            None => Err(End::Lost),
        },
        Ok(caller) => Ok(caller),
        Err(Failure::Unreadable) => Err(End::NeedsMemory(cursor)),
        Err(Failure::Invalid) if matches!(step, Step::Cfi(_)) && registers.get(FP).is_none() => {
            Err(End::NeedsFramePointer(cursor))
        }
        Err(Failure::Invalid) => Err(End::Lost),
    }
}

/// Whether a return address that no table vouches for fits the code before it.
fn is_believable(return_address: u64, is_guess: bool, code: &mut impl Code) -> bool {
    match code.caller(return_address) {
        Caller::Call => true,
        Caller::CallOfAnother => false,
        Caller::Unread => !is_guess,
        Caller::NoCall => code.step_of_caller(return_address).is_some_and(|step| match &*step {
            Step::Cfi(rule) => rule.is_signal_frame,
            other => matches!(other, Step::Planted | Step::Root),
        }),
    }
}

/// None if the frame's instructions do not tell.
fn caller_by_code(cursor: Cursor, code: &mut impl Code, memory: &mut impl Memory) -> Option<Result<Registers, End>> {
    let exits = code.exits(cursor.registers.pc());
    exits.recipes.iter().find_map(|recipe| match recipe.apply(&cursor.registers, memory) {
        Ok(caller) if caller.pc() == 0 => (!recipe.is_guess && exits.recipes.len() == 1).then_some(Err(End::Root)),
        Ok(caller) if code.step_of_caller(caller.pc()).is_none() => None,
        Ok(caller) => is_believable(caller.pc(), recipe.is_guess, code).then_some(Ok(caller)),
        Err(Failure::Unreadable) if !recipe.is_guess => Some(Err(End::NeedsMemory(cursor))),
        Err(_) => None,
    })
}

#[expect(clippy::result_large_err, reason = "the registers of a success are as large")]
fn caller_without_table(cursor: Cursor, code: &mut impl Code, memory: &mut impl Memory) -> Result<Registers, End> {
    if let Some(outcome) = caller_by_code(cursor, code, memory) {
        return outcome;
    }
    let registers = &cursor.registers;
    // The ABI marks a thread's first frame with a frame pointer of 0.
    if registers.get(FP) == Some(0) && !cursor.is_interrupted && !code.exits(registers.pc()).may_return {
        return Err(End::Root);
    }
    let is_near = |fp: &u64| fp.wrapping_sub(registers.sp()) < MAX_GUESSED_FRAME_BYTES;
    match frame_pointer_caller(registers.get(FP).filter(is_near), memory) {
        Ok(caller) if caller.pc() != 0 && is_believable(caller.pc(), false, code) => Ok(caller),
        Err(Failure::Unreadable) => Err(End::NeedsMemory(cursor)),
        _ => Err(End::Lost),
    }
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

fn frame_pointer_caller(fp: Option<u64>, memory: &mut impl Memory) -> Result<Registers, Failure> {
    let fp = fp.filter(|fp| fp.is_multiple_of(8)).ok_or(Failure::Invalid)?;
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

        fn caller(&mut self, _: u64) -> Caller {
            Caller::Call
        }

        fn exits(&mut self, _: u64) -> Rc<Exits> {
            Rc::new(Exits::UNKNOWN)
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
