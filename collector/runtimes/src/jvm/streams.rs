//! HotSpot's compressed streams of numbers, in which it keeps line tables and the scopes of compiled code.

/// A byte below this is a number's last.
const LAST_BYTE_BELOW: u8 = 192;
const BITS_PER_BYTE: u32 = 6;
const MAX_NUMBER_BYTES: u32 = 5;
/// From this version on, no byte of a number is 0.
const FIRST_VERSION_WITHOUT_ZEROS: u32 = 20;

/// In a line table, these bytes end it, and begin an entry that does not fit one byte.
const END_OF_LINES: u8 = 0;
const LONG_ENTRY: u8 = 0xff;

/// What each byte of a number has had added.
#[derive(Clone, Copy)]
pub struct Encoding {
    bias: u8,
}

impl Encoding {
    pub fn of_version(major_version: u32) -> Encoding {
        Encoding { bias: u8::from(major_version >= FIRST_VERSION_WITHOUT_ZEROS) }
    }
}

pub struct Stream<'a> {
    pub bytes: &'a [u8],
    pub encoding: Encoding,
}

impl Stream<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for position in 0..MAX_NUMBER_BYTES {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.encoding.bias)?) << (BITS_PER_BYTE * position));
            if byte < LAST_BYTE_BELOW {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    fn signed(&mut self) -> Option<i32> {
        let number = self.unsigned()?;
        Some((number >> 1) as i32 ^ -((number & 1) as i32))
    }
}

/// The line at which each stretch of a method's bytecode begins.
#[derive(Debug, Default, PartialEq)]
pub struct LineTable {
    /// A bytecode index and a line, in order of index.
    starts: Vec<(u16, u16)>,
}

impl LineTable {
    pub fn decode(mut stream: Stream) -> Option<LineTable> {
        let mut starts = Vec::new();
        let (mut index, mut line) = (0_u16, 0_u16);
        loop {
            let (index_step, line_step) = match stream.byte()? {
                END_OF_LINES => break,
                LONG_ENTRY => (stream.signed()?, stream.signed()?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            index = index.wrapping_add(index_step as u16);
            line = line.wrapping_add(line_step as u16);
            starts.push((index, line));
        }
        starts.sort_by_key(|&(index, _)| index);
        Some(LineTable { starts })
    }

    pub fn line_at(&self, bytecode_index: u32) -> Option<u32> {
        let before = self.starts.partition_point(|&(start, _)| u32::from(start) <= bytecode_index);
        Some(self.starts[..before].last()?.1.into())
    }

    /// The line of a method that has only one.
    pub fn only_line(&self) -> Option<u32> {
        let (_, first) = *self.starts.first()?;
        self.starts.iter().all(|&(_, line)| line == first).then_some(first.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stream(bytes: &[u8], version: u32) -> Stream<'_> {
        Stream { bytes, encoding: Encoding::of_version(version) }
    }

    fn encode(mut number: u32, bias: u8) -> Vec<u8> {
        let low_values = u32::from(LAST_BYTE_BELOW - bias);
        let mut bytes = Vec::new();
        while number >= low_values && bytes.len() < 4 {
            number -= low_values;
            bytes.push(LAST_BYTE_BELOW + (number % 64) as u8);
            number /= 64;
        }
        bytes.push(number as u8 + bias);
        bytes
    }

    #[test]
    fn a_line_holds_up_to_the_next_entry_even_where_a_loop_goes_back() {
        // Line 100 at index 0, line 102 at 4, and line 101 at 40.
        let bytes = [LONG_ENTRY, 0, 200, 0, 4 << 3 | 2, LONG_ENTRY, 72, 1, END_OF_LINES];
        let table = LineTable::decode(stream(&bytes, 17)).unwrap();
        assert_eq!([0, 3, 4, 39, 40].map(|index| table.line_at(index).unwrap()), [100, 100, 102, 102, 101]);
        assert_eq!(table.only_line(), None);
        assert_eq!(LineTable::decode(stream(&bytes[..7], 17)), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(15),
            ..ProptestConfig::default()
        })]

        #[test]
        fn numbers_come_back_in_both_encodings(number in prop_oneof![0..20_000_u32, any::<u32>()]) {
            prop_assert_eq!(stream(&encode(number, 0), 17).unsigned(), Some(number));
            prop_assert_eq!(stream(&encode(number, 1), 25).unsigned(), Some(number));
        }

        #[test]
        fn any_bytes_give_no_more_lines_than_bytes(bytes in prop::collection::vec(any::<u8>(), 0..60)) {
            let table = LineTable::decode(stream(&bytes, 25)).unwrap_or_default();
            prop_assert!(table.starts.len() <= bytes.len());
        }
    }
}
