//! Decodes V8's tables from an offset in bytecode or machine code to a position in the source.

/// The offset of a function's entry, which comes before its first bytecode.
pub const ENTRY_OFFSET: i64 = -1;
/// The first bytecodes are prefixes that widen the next one's operands, in turn to the second and the third width.
const PREFIX_BYTECODES: u8 = 4;
const OPERAND_WIDTHS: usize = 3;

/// How an entry of a table holds its offset and its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Up to V8 13: the sign is the only flag.
    Signed,
    /// The two lowest bits are flags.
    Shifted,
}

impl Encoding {
    /// No constant tells, but a table of bytecode always begins with the function's entry.
    pub fn of_bytecode_table(table: &[u8]) -> Option<Encoding> {
        match table.first()? {
            1 => Some(Encoding::Signed),
            2 => Some(Encoding::Shifted),
            _ => None,
        }
    }
}

/// A place in a script, and the inlined call that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub u64);

impl Position {
    /// In UTF-16 code units from the script's start. None if it is unknown, or in V8's own source.
    pub fn script_offset(self) -> Option<u32> {
        let is_external = self.0 & 1 == 1;
        if is_external { None } else { ((self.0 >> 1) as u32 & 0x3fff_ffff).checked_sub(1) }
    }

    /// None in the function that was compiled.
    pub fn inlined_call(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

#[derive(Default)]
pub struct PositionTable {
    pub bytes: Vec<u8>,
    pub encoding: Option<Encoding>,
}

impl PositionTable {
    /// The position of the last entry at or before `offset`.
    pub fn at(&self, offset: i64) -> Option<Position> {
        let encoding = self.encoding?;
        let mut rest = self.bytes.as_slice();
        let mut entry_offset = ENTRY_OFFSET;
        let mut position = 0u64;
        let mut found = None;
        while let (Some(flagged), Some(position_step)) = (take_number(&mut rest), take_number(&mut rest)) {
            let offset_step = match encoding {
                Encoding::Signed => flagged >> 1,
                Encoding::Shifted => flagged >> 2,
            };
            entry_offset = entry_offset.checked_add_unsigned(offset_step)?;
            if entry_offset > offset {
                break;
            }
            position = position.wrapping_add_signed(from_zigzag(position_step));
            found = Some(Position(position));
        }
        found
    }
}

/// Baseline code's way back to its bytecode.
pub struct BaselineTable {
    /// The length of the prologue, and then of each bytecode's machine code.
    pub lengths: Vec<u8>,
    pub bytecode: Vec<u8>,
}

impl BaselineTable {
    /// The bytecode that the machine code at `offset` was made from. `sizes` is `Build::bytecode_sizes`.
    pub fn bytecode_offset(&self, offset: u64, sizes: &[u8]) -> Option<i64> {
        let mut rest = self.lengths.as_slice();
        let mut code_end = take_number(&mut rest)?;
        if offset < code_end {
            return Some(ENTRY_OFFSET);
        }
        let mut bytecode_offset = 0;
        loop {
            code_end = code_end.checked_add(take_number(&mut rest)?)?;
            if offset < code_end {
                return Some(bytecode_offset as i64);
            }
            bytecode_offset += first_bytecode_size(self.bytecode.get(bytecode_offset..)?, sizes)?;
        }
    }
}

fn first_bytecode_size(bytecode: &[u8], sizes: &[u8]) -> Option<usize> {
    let (width, opcode, prefix_bytes) = match *bytecode {
        [prefix, opcode, ..] if prefix < PREFIX_BYTECODES => (1 + usize::from(prefix % 2), opcode, 1),
        [opcode, ..] => (0, opcode, 0),
        [] => return None,
    };
    let sizes_at_width = sizes.chunks((sizes.len() / OPERAND_WIDTHS).max(1)).nth(width)?;
    Some(prefix_bytes + usize::from(*sizes_at_width.get(usize::from(opcode))?))
}

/// Takes a LEB128 number off the front of `bytes`.
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn from_zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn both_encodings_of_one_function_give_the_same_positions() {
        let of_node_20 = [0x01, 0xb8, 0x07, 0x03, 0x00, 0x12, 0x2c, 0x0a, 0x1c];
        let of_node_26 = [0x02, 0xb8, 0x07, 0x06, 0x00, 0x27, 0x2c, 0x17, 0x1c];
        for bytes in [of_node_20, of_node_26] {
            let table = PositionTable { encoding: Encoding::of_bytecode_table(&bytes), bytes: bytes.to_vec() };
            let found = [-1, 8, 9, 13, 14, 99].map(|offset| table.at(offset).unwrap().script_offset().unwrap());
            assert_eq!(found, [237, 237, 248, 248, 255, 255]);
        }
    }

    #[test]
    fn baseline_code_leads_back_to_bytecodes_of_any_width() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let table = BaselineTable { lengths: vec![20, 4, 4, 4], bytecode: vec![4, 0, 0, 4, 0, 0, 4, 0] };
        let found = [19, 20, 24, 28, 32].map(|offset| table.bytecode_offset(offset, &sizes));
        assert_eq!(found, [Some(-1), Some(0), Some(2), Some(6), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..ProptestConfig::default() })]

        #[test]
        fn any_tables_give_an_offset_inside_the_bytecode_or_none(
            lengths: Vec<u8>, bytecode: Vec<u8>, sizes: Vec<u8>, offset in 0..4000u64,
        ) {
            let positions = PositionTable { bytes: lengths.clone(), encoding: Some(Encoding::Signed) };
            prop_assert_eq!(positions.at(ENTRY_OFFSET - 1), None);
            positions.at(i64::MAX);
            let limit = bytecode.len() as i64 + 256;
            let found = BaselineTable { lengths, bytecode }.bytecode_offset(offset, &sizes);
            prop_assert!(found.is_none_or(|found| found <= limit));
        }
    }
}
