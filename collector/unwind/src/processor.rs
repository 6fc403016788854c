//! The processors whose stacks can be unwound. Each method leads to the function of its name in that one's folder.

use crate::memory::RuleError;
use crate::{CallSite, Memory, Registers, aarch64, x86_64};

/// It is chosen at run time, since any machine can import what was recorded on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    X86_64,
    Aarch64,
}

/// An instruction without its operands, for matching two compilations of the same source.
pub struct Operation {
    pub address: u64,
    /// Equal for instructions with the same mnemonic.
    pub mnemonic: u32,
}

/// A stub of the procedure linkage table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PltStub {
    /// The slot of the global offset table that it jumps through.
    pub slot: u64,
    pub bytes: u64,
}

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
    /// That of every live target.
    pub const HOST: Processor = if cfg!(target_arch = "aarch64") { Processor::Aarch64 } else { Processor::X86_64 };

    /// By the name that `uname` and perf.data give it.
    pub fn named(name: &str) -> Option<Processor> {
        match name {
            "x86_64" => Some(Processor::X86_64),
            "aarch64" | "arm64" => Some(Processor::Aarch64),
            _ => None,
        }
    }

    /// Unwinding tracks the registers with DWARF numbers below this.
    pub const fn register_count(self) -> usize {
        on!(self, arch => arch::REGISTER_COUNT)
    }

    /// The DWARF number of the frame pointer.
    #[inline]
    pub const fn fp(self) -> u16 {
        on!(self, arch => arch::FP)
    }

    #[inline]
    pub const fn sp(self) -> u16 {
        on!(self, arch => arch::SP)
    }

    #[inline]
    pub const fn pc(self) -> u16 {
        on!(self, arch => arch::PC)
    }

    /// The column of an unwind table that has the return address.
    #[inline]
    pub const fn return_address_column(self) -> u16 {
        on!(self, arch => arch::RETURN_ADDRESS)
    }

    /// The length of the longest call instruction.
    pub const fn max_call_bytes(self) -> u64 {
        on!(self, arch => arch::MAX_CALL_BYTES)
    }

    /// The address in a saved return address, which pointer authentication may have signed.
    #[inline]
    pub fn code_address(self, return_address: u64) -> u64 {
        match self {
            Processor::X86_64 => return_address,
            Processor::Aarch64 => aarch64::without_signature(return_address),
        }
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
