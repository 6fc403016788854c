//! What the unwinder needs to know about the target's machine code.

use std::rc::Rc;

use crate::{CfiRule, Cursor, ManagedStep, Memory, ReturnPaths};

/// The code of one process. An implementation should cache its answers, as each sample asks for the same ones.
pub trait Code {
    /// The rule for the instruction at `address`. None if no code is mapped there.
    fn rule_at(&mut self, address: u64) -> Option<Rc<UnwindRule>>;

    /// The rule for the frame that a return address leads back to. The address itself may be in the next function.
    fn rule_for_caller(&mut self, return_address: u64) -> Option<Rc<UnwindRule>> {
        self.rule_at(return_address.wrapping_sub(1))
    }

    fn return_site(&mut self, return_address: u64) -> ReturnSite;

    fn function_start(&mut self, _address: u64) -> Option<u64> {
        None
    }

    /// The slot of the global offset table that the code at `address` jumps through, if that is a PLT stub.
    fn plt_slot(&mut self, _address: u64) -> Option<u64> {
        None
    }

    /// Whether the call before `return_address` names another function than the one around `pc`.
    fn calls_other_function(&mut self, _return_address: u64, _pc: u64) -> bool {
        false
    }

    fn return_paths(&mut self, pc: u64) -> Rc<ReturnPaths>;

    /// The step from the frame at `cursor`, if that belongs to a language runtime. It comes before any rule.
    fn managed_step(&mut self, _cursor: &Cursor, _stack: &mut dyn Memory) -> Option<ManagedStep> {
        None
    }
}

/// How to get from a frame to its caller.
#[derive(Debug)]
pub enum UnwindRule {
    Cfi(CfiRule),
    /// A frame as Go lays it out. An empty one is that of any function at its entry.
    FixedFrame {
        frame_bytes: u32,
    },
    /// Go code whose caller is on another stack, which only its frame pointer reaches.
    SwitchesStack,
    /// The outermost frame of a thread.
    Root,
    /// The outermost frame of a fiber. No call pushed its return address, and its code only ends the fiber.
    FiberRoot,
    /// Code without unwind information. Its instructions are read, or else its frame pointer is tried.
    Unknown,
}

impl UnwindRule {
    /// Whether the frame is the kernel's, between a signal handler and the code that the signal interrupted.
    #[inline]
    pub(crate) fn is_signal_frame(&self) -> bool {
        matches!(self, UnwindRule::Cfi(rule) if rule.is_signal_frame)
    }
}

/// What comes before a supposed return address. It serves to check frames that were found without an unwind table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnSite {
    AfterCall,
    /// A call of a function that has an unwind table and makes no tail call, so a frame was skipped.
    AfterCallOfOther,
    NotAfterCall,
    /// Generated code, which is not read.
    Unknown,
}

/// The kind of a call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSite {
    /// To the address that is this far from the return address.
    Direct(i32),
    Indirect,
}

impl CallSite {
    /// The address that was called, if the instruction names it.
    pub fn target(self, return_address: u64) -> Option<u64> {
        match self {
            CallSite::Direct(distance) => Some(return_address.wrapping_add_signed(distance.into())),
            CallSite::Indirect => None,
        }
    }
}
