//! Decodes the A64 instructions that branch, and those that build and tear down frames. Of any other, it tells only
//! which general registers it may write.

use super::{LR, SP};

pub const INSTRUCTION_BYTES: u64 = 4;

/// Registers are DWARF numbers, so 31 is always the stack pointer. Distances count from the instruction itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// `to = from + addend`, in 64 bits. That includes a `mov` between registers.
    Add {
        to: u16,
        from: u16,
        addend: i64,
    },
    /// `to = from ± other`, in 64 bits.
    AddRegister {
        to: u16,
        from: u16,
        other: u16,
        subtracts: bool,
    },
    /// `to` gets the lower 32 bits of `from`, with or without their sign.
    MoveHalf {
        to: u16,
        from: u16,
    },
    Constant {
        to: u16,
        value: i64,
    },
    /// `adr`.
    Address {
        to: u16,
        distance: i64,
    },
    /// `adrp`. The distance counts from the instruction's 4 KiB page.
    PageAddress {
        to: u16,
        distance: i64,
    },
    Load(Access),
    Store(Access),
    /// The distance is None for a call through a register.
    Call(Option<i64>),
    Jump(i64),
    ConditionalJump(i64),
    JumpToRegister(u16),
    Return(u16),
    SystemCall,
    /// An instruction that only raises a signal, or a word that is none.
    Trap,
    Nop,
    /// `bti c` and `paciasp`, with which functions begin.
    FunctionEntry,
    /// `written` has a bit for each register that it may change.
    Other {
        written: u32,
    },
}

/// A load or store of one register or a pair, at a constant distance from a base register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The general registers, in order of address. None for a vector register or the zero register.
    pub registers: [Option<u16>; 2],
    /// The size of each.
    pub bytes: u8,
    pub base: u16,
    pub offset: i64,
    /// What is added to the base register.
    pub base_change: i64,
}

/// The instructions of `code`, each with its address. `code` begins at `address`.
pub fn decode_all(code: &[u8], address: u64) -> impl DoubleEndedIterator<Item = (u64, Instruction)> {
    code.as_chunks().0.iter().enumerate().map(move |(index, bytes)| {
        (address.wrapping_add(index as u64 * INSTRUCTION_BYTES), Word(u32::from_le_bytes(*bytes)).decode())
    })
}

impl Instruction {
    /// The instruction that `code` begins with.
    pub fn decode(code: &[u8]) -> Option<Instruction> {
        Some(Word::first_of(code)?.decode())
    }

    /// Whether the next instruction always runs after it, and nothing in between.
    pub fn falls_through(self) -> bool {
        use Instruction::*;
        !matches!(self, Call(_) | Jump(_) | ConditionalJump(_) | JumpToRegister(_) | Return(_) | SystemCall | Trap)
    }

    /// A bit for each general register that it may change. A call's does not include what the callee changes.
    pub fn written(self) -> u32 {
        use Instruction::*;
        let base = |access: Access| u32::from(access.base_change != 0) << access.base;
        match self {
            Add { to, .. }
            | AddRegister { to, .. }
            | MoveHalf { to, .. }
            | Constant { to, .. }
            | Address { to, .. }
            | PageAddress { to, .. } => 1 << to,
            Load(access) => access.registers.iter().flatten().fold(base(access), |mask, register| mask | 1 << register),
            Store(access) => base(access),
            Call(_) => 1 << LR,
            SystemCall => 1,
            Other { written } => written,
            Jump(_) | ConditionalJump(_) | JumpToRegister(_) | Return(_) | Trap | Nop | FunctionEntry => 0,
        }
    }
}

/// An encoded instruction.
#[derive(Clone, Copy)]
pub(super) struct Word(pub u32);

// Where an instruction names its registers.
const RD: u32 = 0;
const RN: u32 = 5;
const RT2: u32 = 10;
const RM: u32 = 16;

impl Word {
    pub fn first_of(code: &[u8]) -> Option<Word> {
        Some(Word(u32::from_le_bytes(*code.first_chunk()?)))
    }

    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    fn bit(self, position: u32) -> bool {
        self.bits(position, 1) == 1
    }

    fn signed(self, lowest: u32, count: u32) -> i64 {
        i64::from((self.0 << (u32::BITS - lowest - count)) as i32 >> (u32::BITS - count))
    }

    /// A field in which 31 is the stack pointer.
    fn register(self, field: u32) -> u16 {
        self.bits(field, 5) as u16
    }

    /// A field in which 31 is the zero register, which gives None.
    fn register_or_zero(self, field: u32) -> Option<u16> {
        Some(self.register(field)).filter(|&register| register != SP)
    }

    fn writes(self, fields: &[u32]) -> Instruction {
        let registers = fields.iter().filter_map(|&field| self.register_or_zero(field));
        Instruction::Other { written: registers.fold(0, |mask, register| mask | 1 << register) }
    }

    fn writes_register_or_sp(self, field: u32) -> Instruction {
        Instruction::Other { written: 1 << self.register(field) }
    }

    /// Whether it may read or write a general register. It errs towards yes.
    pub fn may_use(self, register: u16) -> bool {
        let fields: &[u32] = match self.decode() {
            Instruction::Jump(_) | Instruction::Call(Some(_)) | Instruction::SystemCall | Instruction::Nop => &[],
            Instruction::ConditionalJump(_)
            | Instruction::Constant { .. }
            | Instruction::Address { .. }
            | Instruction::PageAddress { .. } => &[RD],
            _ if self.is_immediate_operation() || self.is(0x3b00_0000, 0x3900_0000) => &[RD, RN],
            Instruction::Load(_) | Instruction::Store(_) => &[RD, RN, RT2],
            _ => &[RD, RN, RT2, RM],
        };
        fields.iter().any(|&field| self.register(field) == register)
    }

    /// Data processing with an immediate operand, other than `extr`.
    fn is_immediate_operation(self) -> bool {
        self.is(0x1c00_0000, 0x1000_0000) && !self.is(0x1f80_0000, 0x1380_0000)
    }

    pub fn decode(self) -> Instruction {
        match self.bits(25, 4) {
            0b1000 | 0b1001 => self.with_immediate(),
            0b1010 | 0b1011 => self.branch_or_system(),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => self.load_or_store(),
            0b0101 | 0b1101 => self.with_registers(),
            0b0111 | 0b1111 => self.vector(),
            // Of SVE's instructions, `addvl` and `addpl` can move the stack pointer, and those that count elements
            // write a general register.
            0b0010 if self.is(0xffa0_f800, 0x0420_5000) => self.writes_register_or_sp(RD),
            0b0010 if self.is(0xff20_e000, 0x0420_e000) || self.is(0xffff_f800, 0x04bf_5000) => self.writes(&[RD]),
            0b0000 if !self.bit(31) => Instruction::Trap,
            0b0000 | 0b0010 => self.writes(&[]),
            _ => Instruction::Trap,
        }
    }

    fn with_immediate(self) -> Instruction {
        let sets_flags = self.bit(29);
        match (self.bits(23, 3), self.register_or_zero(RD)) {
            (0b000 | 0b001, Some(to)) => {
                let distance = self.signed(5, 19) << 2 | i64::from(self.bits(29, 2));
                if self.bit(31) {
                    Instruction::PageAddress { to, distance: distance << 12 }
                } else {
                    Instruction::Address { to, distance }
                }
            }
            (0b010, to) if self.bit(31) && (to.is_some() || !sets_flags) => {
                let amount = i64::from(self.bits(10, 12)) << (12 * self.bits(22, 1));
                let addend = if self.bit(30) { -amount } else { amount };
                Instruction::Add { to: self.register(RD), from: self.register(RN), addend }
            }
            // `and`, `orr` and `eor` can write the stack pointer, and `ands` cannot.
            (0b100, _) if self.bits(29, 2) != 0b11 => self.writes_register_or_sp(RD),
            // `movz`.
            (0b101, Some(to)) if self.bits(29, 2) == 0b10 => {
                Instruction::Constant { to, value: i64::from(self.bits(5, 16)) << (16 * self.bits(21, 2)) }
            }
            // `sxtw`.
            (0b110, Some(to)) if self.is(0xffff_fc00, 0x9340_7c00) => self.move_half(to, RN),
            _ => self.writes(&[RD]),
        }
    }

    fn move_half(self, to: u16, field: u32) -> Instruction {
        match self.register_or_zero(field) {
            Some(from) => Instruction::MoveHalf { to, from },
            None => Instruction::Constant { to, value: 0 },
        }
    }

    fn with_registers(self) -> Instruction {
        let (to, other) = (self.register_or_zero(RD), self.register_or_zero(RM));
        let subtracts = self.bit(30);
        match (to, other) {
            // `mov`, which is an `orr` with the zero register.
            (Some(to), Some(from)) if self.is(0xffe0_ffe0, 0xaa00_03e0) => Instruction::Add { to, from, addend: 0 },
            (Some(to), _) if self.is(0xffe0_ffe0, 0x2a00_03e0) => self.move_half(to, RM),
            // The extended form of `add` and `sub` is the one that can name the stack pointer.
            (_, Some(other)) if self.is(0xbfe0_fc00, 0x8b20_6000) => {
                Instruction::AddRegister { to: self.register(RD), from: self.register(RN), other, subtracts }
            }
            _ if self.is(0x3fe0_0000, 0x0b20_0000) => self.writes_register_or_sp(RD),
            // A conditional comparison has flags in that field.
            _ if self.is(0x1fe0_0000, 0x1a40_0000) => self.writes(&[]),
            // `pacia` and its kin sign or check an address, and leave it the same to an unwinder.
            _ if self.is(0xffff_8000, 0xdac1_0000) => self.writes(&[]),
            _ => self.writes(&[RD]),
        }
    }

    fn vector(self) -> Instruction {
        // `fmov`, and the conversions to an integer, but not those from one.
        let is_conversion = self.is(0x5f20_fc00, 0x1e20_0000) && !matches!(self.bits(16, 3), 0b010 | 0b011 | 0b111);
        // `smov` and `umov`.
        let is_element_move = self.is(0xbfe0_ec00, 0x0e00_2c00);
        self.writes(if is_conversion || is_element_move { &[RD] } else { &[] })
    }

    fn branch_or_system(self) -> Instruction {
        let distance = |lowest, count| self.signed(lowest, count) * INSTRUCTION_BYTES as i64;
        match self.0 {
            _ if self.is(0xfc00_0000, 0x1400_0000) => Instruction::Jump(distance(0, 26)),
            _ if self.is(0xfc00_0000, 0x9400_0000) => Instruction::Call(Some(distance(0, 26))),
            // `b.cond`, then `cbz` and `cbnz`, then `tbz` and `tbnz`.
            _ if self.is(0xff00_0000, 0x5400_0000) => Instruction::ConditionalJump(distance(5, 19)),
            _ if self.is(0x7e00_0000, 0x3400_0000) => Instruction::ConditionalJump(distance(5, 19)),
            _ if self.is(0x7e00_0000, 0x3600_0000) => Instruction::ConditionalJump(distance(5, 14)),
            // `retaa` and `retab`.
            0xd65f_0bff | 0xd65f_0fff => Instruction::Return(LR),
            _ if self.is(0xffff_fc1f, 0xd65f_0000) => Instruction::Return(self.register(RN)),
            // These include the forms that check a signature.
            _ if self.is(0xfeff_f000, 0xd61f_0000) => Instruction::JumpToRegister(self.register(RN)),
            _ if self.is(0xfeff_f000, 0xd63f_0000) => Instruction::Call(None),
            _ if self.is(0xffe0_001f, 0xd400_0001) => Instruction::SystemCall,
            0xd503_201f => Instruction::Nop,
            // `paciasp`, `pacibsp` and `bti c`.
            0xd503_233f | 0xd503_237f | 0xd503_245f => Instruction::FunctionEntry,
            // Of the system instructions, only those such as `mrs` write a register.
            _ if self.is(0xffc0_0000, 0xd500_0000) => self.writes(if self.bit(21) { &[RD] } else { &[] }),
            _ => Instruction::Trap,
        }
    }

    fn load_or_store(self) -> Instruction {
        let is_vector = self.bit(26);
        match self.bits(28, 2) {
            0b10 => self.pair(is_vector),
            0b11 => self.single(is_vector),
            // Vector structures, which may advance their base.
            0b00 if is_vector && self.bit(23) => self.writes_register_or_sp(RN),
            _ if is_vector => self.writes(&[]),
            // Exclusive and ordered accesses. A store writes its status.
            0b00 if self.bit(22) => self.writes(&[RD, RT2, RM]),
            0b00 => self.writes(&[RM]),
            _ => self.writes(&[RD]),
        }
    }

    fn pair(self, is_vector: bool) -> Instruction {
        let size = self.bits(30, 2);
        let bytes = if is_vector { 4 << size } else { 4 << (size >> 1) };
        let distance = self.signed(15, 7) * i64::from(bytes);
        let (offset, base_change) = match self.bits(23, 2) {
            0b01 => (0, distance),
            0b11 => (distance, distance),
            _ => (distance, 0),
        };
        let registers = [RD, RT2].map(|field| self.register_or_zero(field).filter(|_| !is_vector));
        let access = Access { registers, bytes, base: self.register(RN), offset, base_change };
        if self.bit(22) { Instruction::Load(access) } else { Instruction::Store(access) }
    }

    fn single(self, is_vector: bool) -> Instruction {
        let (size, operation) = (self.bits(30, 2), self.bits(22, 2));
        let is_prefetch = !is_vector && size == 3 && operation >= 2;
        let is_load = if is_vector { operation & 1 == 1 } else { operation != 0 };
        let bytes: u8 = if is_vector && operation >= 2 { 16 } else { 1 << size };
        let distance = self.signed(12, 9);
        let (offset, base_change) = match self.bits(10, 2) {
            _ if self.bit(24) => (i64::from(self.bits(10, 12)) * i64::from(bytes), 0),
            // The offset is in a register.
            0b10 if self.bit(21) => {
                return self.writes(if is_load && !is_vector && !is_prefetch { &[RD] } else { &[] });
            }
            // Atomic operations, and loads that check a signature.
            _ if self.bit(21) => return self.writes(&[RD]),
            0b01 => (0, distance),
            0b11 => (distance, distance),
            _ => (distance, 0),
        };
        let register = self.register_or_zero(RD).filter(|_| !is_vector && !is_prefetch);
        let access = Access { registers: [register, None], bytes, base: self.register(RN), offset, base_change };
        if is_load { Instruction::Load(access) } else { Instruction::Store(access) }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::Instruction::*;
    use super::*;

    pub fn assembled(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn access(registers: [Option<u16>; 2], bytes: u8, base: u16, offset: i64, base_change: i64) -> Access {
        Access { registers, bytes, base, offset, base_change }
    }

    /// The encodings are those of GNU `as`.
    #[test]
    fn the_instructions_of_frames_and_branches_are_decoded() {
        for (text, word, expected) in [
            ("stp x29, x30, [sp, #-64]!", 0xa9bc_7bfd, Store(access([Some(29), Some(30)], 8, SP, -64, -64))),
            ("ldp x29, x30, [sp], #64", 0xa8c4_7bfd, Load(access([Some(29), Some(30)], 8, SP, 0, 64))),
            ("ldp d8, d9, [sp], #32", 0x6cc2_27e8, Load(access([None, None], 8, SP, 0, 32))),
            ("str q0, [sp, #-16]!", 0x3c9f_0fe0, Store(access([None, None], 16, SP, -16, -16))),
            ("ldr x23, [sp, #48]", 0xf940_1bf7, Load(access([Some(23), None], 8, SP, 48, 0))),
            ("ldur x20, [x29, #-8]", 0xf85f_83b4, Load(access([Some(20), None], 8, 29, -8, 0))),
            ("mov x29, sp", 0x9100_03fd, Add { to: 29, from: SP, addend: 0 }),
            ("sub sp, sp, #1, lsl #12", 0xd140_07ff, Add { to: SP, from: SP, addend: -4096 }),
            ("mov x0, x21", 0xaa15_03e0, Add { to: 0, from: 21, addend: 0 }),
            ("sxtw x0, w19", 0x9340_7e60, MoveHalf { to: 0, from: 19 }),
            ("add sp, sp, x12", 0x8b2c_63ff, AddRegister { to: SP, from: SP, other: 12, subtracts: false }),
            ("mov x8, #139", 0xd280_1168, Constant { to: 8, value: 139 }),
            ("and sp, x9, #-16", 0x927c_ed3f, Other { written: 1 << SP }),
            ("addvl sp, sp, #-2", 0x043f_57df, Other { written: 1 << SP }),
            ("cmp sp, x8", 0xeb28_63ff, Other { written: 0 }),
            ("cmn x0, #4095", 0xb13f_fc1f, Other { written: 0 }),
            ("fmla v30.4s, v1.4s, v2.4s", 0x4e22_cc3e, Other { written: 0 }),
            ("autiasp", 0xd503_23bf, Other { written: 0 }),
            ("bl .-8", 0x97ff_fffe, Call(Some(-8))),
            ("blr x3", 0xd63f_0060, Call(None)),
            ("b.ne .-4", 0x54ff_ffe1, ConditionalJump(-4)),
            ("tbnz x0, #63, .+44", 0xb7f8_0160, ConditionalJump(44)),
            ("br x17", 0xd61f_0220, JumpToRegister(17)),
            ("retaa", 0xd65f_0bff, Return(LR)),
            ("svc #0", 0xd400_0001, SystemCall),
            ("brk #1000", 0xd420_7d00, Trap),
        ] {
            assert_eq!(Word(word).decode(), expected, "{text}");
        }
    }
}
