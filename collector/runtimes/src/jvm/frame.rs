//! What the unwinding of a JVM's frame leaves for its naming, and the caller that it finds.

use fathom_unwind::{ManagedFrame, Memory, Processor, Registers};

pub const WORD_BYTES: u64 = 8;
// The slots of an interpreted frame that every processor has alike, in words from its frame pointer.
pub const SENDER_SP_SLOT: i64 = -1;
pub const METHOD_SLOT: i64 = -3;
/// A frame pointer that is further than this above the stack pointer is none.
pub const MAX_FRAME_BYTES: u64 = 1 << 20;
/// A stub's frame, or the arguments that an adapter copies, take less than this.
pub const MAX_STUB_FRAME_BYTES: u64 = 4096;

/// The kind is in these bits of `ManagedFrame::position`, which no address has.
const KIND_SHIFT: u32 = 62;
const INTERPRETED: u64 = 0;
const COMPILED: u64 = 1;
const ENTERING_OR_LEAVING: u64 = 2;
const STUB: u64 = 3;

/// `method` is the address of a `Method`, and `blob` the start of a blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JavaFrame {
    Interpreted {
        method: u64,
        bytecode_index: u32,
    },
    /// `address` is in the current instruction.
    Compiled {
        blob: u64,
        address: u64,
    },
    /// In a compiled method's prologue or epilogue, where nothing is inlined.
    EnteringOrLeaving {
        blob: u64,
        address: u64,
    },
    /// Code of the JVM's own, whose time goes to its caller.
    Stub {
        blob: u64,
    },
}

impl From<JavaFrame> for ManagedFrame {
    fn from(frame: JavaFrame) -> ManagedFrame {
        let (kind, function, position) = match frame {
            JavaFrame::Interpreted { method, bytecode_index } => (INTERPRETED, method, bytecode_index.into()),
            JavaFrame::Compiled { blob, address } => (COMPILED, blob, address),
            JavaFrame::EnteringOrLeaving { blob, address } => (ENTERING_OR_LEAVING, blob, address),
            JavaFrame::Stub { blob } => (STUB, blob, 0),
        };
        ManagedFrame { function, position: kind << KIND_SHIFT | position }
    }
}

impl From<ManagedFrame> for JavaFrame {
    fn from(ManagedFrame { function, position }: ManagedFrame) -> JavaFrame {
        let address = position & ((1 << KIND_SHIFT) - 1);
        match position >> KIND_SHIFT {
            INTERPRETED => JavaFrame::Interpreted { method: function, bytecode_index: address as u32 },
            COMPILED => JavaFrame::Compiled { blob: function, address },
            ENTERING_OR_LEAVING => JavaFrame::EnteringOrLeaving { blob: function, address },
            _ => JavaFrame::Stub { blob: function },
        }
    }
}

/// Why a frame or its caller was not found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It is beyond the copy of the stack.
    NeedsMemory,
    Lost,
}

/// An interpreted frame as the stack and the registers have it.
pub struct RawFrame {
    /// The address of its `Method`. None if it is returning, and has dropped that.
    pub method: Option<u64>,
    /// The first of these that points into the method is its current bytecode.
    pub bytecode: [Option<u64>; 2],
    pub caller: Result<Caller, Failure>,
}

/// A frame's caller. Java code saves no register but the frame pointer for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub pc: u64,
    pub sp: u64,
    pub fp: Option<u64>,
}

impl Caller {
    /// The caller whose stack pointer is `sp`, with its return address and its frame pointer saved just below that.
    pub fn above_frame(sp: u64, stack: &mut dyn Memory) -> Result<Caller, Failure> {
        Ok(Caller { pc: Processor::HOST.code_address(slot(stack, sp, -1)?), sp, fp: Some(slot(stack, sp, -2)?) })
    }

    pub fn registers(self) -> Registers {
        let mut registers = Registers::at(Processor::HOST, self.pc, self.sp);
        registers.set_fp(self.fp);
        registers
    }
}

pub fn by_frame_pointer(fp: u64, stack: &mut dyn Memory) -> Result<Caller, Failure> {
    Caller::above_frame(fp.wrapping_add(2 * WORD_BYTES), stack)
}

pub fn value(registers: &Registers, register: u16) -> Result<u64, Failure> {
    registers.get(register).ok_or(Failure::Lost)
}

/// The word that is `index` words from `base`.
pub fn slot(stack: &mut dyn Memory, base: u64, index: i64) -> Result<u64, Failure> {
    stack.word(base.wrapping_add_signed(index * WORD_BYTES as i64)).ok_or(Failure::NeedsMemory)
}
