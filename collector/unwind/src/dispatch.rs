//! The methods that differ by processor. Each leads to the function of its name in that one's folder.

use crate::memory::RuleError;
use crate::{
    CallSite, CodeStyle, FrameState, Memory, Operation, PltStub, Processor, Registers, ReturnPaths, aarch64, x86_64,
};

/// Evaluates an expression in which `$arch` is the processor's module.
macro_rules! on {
    ($processor:expr, $arch:ident => $expression:expr) => {
        match $processor {
            Processor::X86_64 => {
                use x86_64 as $arch;
                $expression
            }
            Processor::Aarch64 => {
                use aarch64 as $arch;
                $expression
            }
        }
    };
}

impl Processor {
    /// The length of the longest call instruction.
    pub const fn max_call_bytes(self) -> u64 {
        on!(self, arch => arch::MAX_CALL_BYTES)
    }

    /// The call that `code` ends with, if any.
    pub fn decode_call_at_end(self, code: &[u8]) -> Option<CallSite> {
        on!(self, arch => arch::decode_call_at_end(code))
    }

    /// Where the function at `address` goes, if it does nothing but jump.
    pub fn jump_target(self, code: &[u8], address: u64) -> Option<u64> {
        on!(self, arch => arch::jump_target(code, address))
    }

    /// The PLT stub that `code`, at `address`, begins with.
    pub fn plt_stub(self, code: &[u8], address: u64) -> Option<PltStub> {
        on!(self, arch => arch::plt_stub(code, address))
    }

    /// Whether the function whose whole `code` begins at `start` may make a tail call.
    pub fn may_jump_out(self, code: &[u8], start: u64) -> bool {
        on!(self, arch => arch::may_jump_out(code, start))
    }

    /// The instructions of `code`, which begins at `address`, except those that only pad or move.
    pub fn operations(self, code: &[u8], address: u64) -> Vec<Operation> {
        on!(self, arch => arch::operations(code, address).collect())
    }

    /// The addresses of the data that `code`, which begins at `address`, refers to. A few may be spurious.
    pub fn data_references(self, code: &[u8], address: u64) -> Vec<u64> {
        on!(self, arch => arch::data_references(code, address))
    }

    /// The caller of a frame of known size, as in Go.
    pub(crate) fn caller_of_fixed_frame(
        self,
        callee: &Registers,
        frame_bytes: u64,
        memory: &mut impl Memory,
    ) -> Result<Registers, RuleError> {
        on!(self, arch => arch::caller_of_fixed_frame(callee, frame_bytes, memory))
    }

    /// The caller of the frame that `fp` points into. Its other registers are not known.
    pub(crate) fn caller_by_frame_pointer(
        self,
        fp: u64,
        memory: &mut (impl Memory + ?Sized),
    ) -> Result<Registers, RuleError> {
        on!(self, arch => arch::caller_by_frame_pointer(fp, memory))
    }
}

impl ReturnPaths {
    /// Finds the paths from `pc` to a return. `code` begins at the address `start`, and holds `pc`.
    pub fn find(
        processor: Processor,
        pc: u64,
        code: &[u8],
        start: u64,
        is_in_other_function: impl Fn(u64) -> bool,
    ) -> ReturnPaths {
        on!(processor, arch => arch::find_return_paths(pc, code, start, &is_in_other_function))
    }
}

impl FrameState {
    /// The state at `pc`. `code` begins at the address `start`. It is `Built` where the instructions do not tell.
    pub fn find(processor: Processor, pc: u64, code: &[u8], start: u64, style: CodeStyle) -> FrameState {
        on!(processor, arch => arch::find_frame_state(pc, code, start, style))
    }
}
