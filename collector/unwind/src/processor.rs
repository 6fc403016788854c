//! The processors whose stacks can be unwound, and their registers. `dispatch` has the methods that read their code.

/// Linux gives an aarch64 program addresses of at most this many bits, unless it asks for more.
const AARCH64_ADDRESS_BITS: u32 = 48;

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
        match self {
            Processor::X86_64 => 17,
            Processor::Aarch64 => 33,
        }
    }

    /// The DWARF number of the frame pointer.
    #[inline]
    pub const fn fp(self) -> u16 {
        match self {
            Processor::X86_64 => 6,
            Processor::Aarch64 => 29,
        }
    }

    #[inline]
    pub const fn sp(self) -> u16 {
        match self {
            Processor::X86_64 => 7,
            Processor::Aarch64 => 31,
        }
    }

    #[inline]
    pub const fn pc(self) -> u16 {
        match self {
            Processor::X86_64 => 16,
            Processor::Aarch64 => 32,
        }
    }

    /// The column of an unwind table that has the return address.
    #[inline]
    pub const fn return_address_column(self) -> u16 {
        match self {
            Processor::X86_64 => 16,
            Processor::Aarch64 => 30,
        }
    }

    /// The address in a saved return address, which pointer authentication may have signed.
    #[inline]
    pub fn code_address(self, return_address: u64) -> u64 {
        match self {
            Processor::X86_64 => return_address,
            Processor::Aarch64 => return_address & ((1 << AARCH64_ADDRESS_BITS) - 1),
        }
    }
}
