//! The entries of the log in the ITT agent's shared memory, and their encoding. They describe generated code and names.
//!
//! An entry is a head word, its time, three numbers, the 32-bit lengths of six byte strings, and then those strings,
//! padded to a multiple of 8 bytes. All is little-endian. The head has the entry's size in its low 32 bits, its kind in
//! the next 8, and its writer in the rest. The size is stored first, and the kind is 0 until the entry is whole.

const NUMBERS: usize = 3;
const STRINGS: usize = 6;
const FIXED_BYTES: usize = 8 + 8 + 8 * NUMBERS + 4 * STRINGS;
const KIND_SHIFT: u32 = 32;
const WRITER_SHIFT: u32 = 40;

mod kind {
    pub const UNFINISHED: u8 = 0;
    pub const STUB: u8 = 1;
    pub const LOAD: u8 = 2;
    pub const UPDATE: u8 = 3;
    pub const UNLOAD: u8 = 4;
    pub const FORGET: u8 = 5;
    pub const OBJECT: u8 = 6;
    pub const OBJECT_GONE: u8 = 7;
    pub const NAME: u8 = 8;
    pub const THREAD_NAME: u8 = 9;
}

/// A method that a JIT compiler has reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Method<'a> {
    pub id: u32,
    /// The method that it is inlined into; 0 for none.
    pub parent: u32,
    pub address: u64,
    pub size: u64,
    pub name: &'a [u8],
    pub class: &'a [u8],
    pub file: &'a [u8],
    pub module: &'a [u8],
    /// Pairs of 32-bit numbers: the offset at which a range of the code ends, and its line.
    pub lines: &'a [u8],
    /// Its machine code. Empty once the log is half full.
    pub code: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// A copy of Intel's static stub library has loaded the agent. Each copy counts method ids from 1.
    Stub,
    Load(Method<'a>),
    /// The code of a method has changed. Only its id, address, size and code are set.
    Update(Method<'a>),
    Unload {
        id: u32,
    },
    /// Code was loaded here and the log had no room to describe it, so earlier names for these addresses are wrong.
    Forget {
        address: u64,
        size: u64,
    },
    /// An ELF object. `sections` has pairs of 64-bit numbers: an offset in it, and where that section was loaded.
    Object {
        key: u64,
        sections: &'a [u8],
        elf: &'a [u8],
    },
    ObjectGone {
        key: u64,
    },
    /// The text that a key in events stands for.
    Name {
        key: u64,
        text: &'a [u8],
    },
    ThreadName {
        tid: u32,
        text: &'a [u8],
    },
}

/// The form that every kind of entry is stored in. What a kind does not use is 0 or empty.
struct RawEntry<'a> {
    kind: u8,
    numbers: [u64; NUMBERS],
    strings: [&'a [u8]; STRINGS],
}

impl<'a> RawEntry<'a> {
    fn new(kind: u8, numbers: [u64; NUMBERS]) -> RawEntry<'a> {
        RawEntry { kind, numbers, strings: [&[]; STRINGS] }
    }

    fn with_strings(self, first: &'a [u8], second: &'a [u8]) -> RawEntry<'a> {
        RawEntry { strings: [first, second, &[], &[], &[], &[]], ..self }
    }

    fn of_method(kind: u8, method: Method<'a>) -> RawEntry<'a> {
        let ids = (u64::from(method.parent) << 32) | u64::from(method.id);
        RawEntry {
            kind,
            numbers: [ids, method.address, method.size],
            strings: [method.name, method.class, method.file, method.module, method.lines, method.code],
        }
    }

    fn to_method(&self) -> Method<'a> {
        let [ids, address, size] = self.numbers;
        let [name, class, file, module, lines, code] = self.strings;
        Method { id: ids as u32, parent: (ids >> 32) as u32, address, size, name, class, file, module, lines, code }
    }
}

fn head_of(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.first_chunk()?))
}

fn kind_in(head: u64) -> u8 {
    (head >> KIND_SHIFT) as u8
}

/// Takes `N` bytes off the front.
fn take_bytes<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

impl<'a> Entry<'a> {
    fn to_raw(self) -> RawEntry<'a> {
        match self {
            Entry::Stub => RawEntry::new(kind::STUB, [0, 0, 0]),
            Entry::Load(method) => RawEntry::of_method(kind::LOAD, method),
            Entry::Update(method) => RawEntry::of_method(kind::UPDATE, method),
            Entry::Unload { id } => RawEntry::new(kind::UNLOAD, [id.into(), 0, 0]),
            Entry::Forget { address, size } => RawEntry::new(kind::FORGET, [0, address, size]),
            Entry::Object { key, sections, elf } => {
                RawEntry::new(kind::OBJECT, [key, 0, 0]).with_strings(sections, elf)
            }
            Entry::ObjectGone { key } => RawEntry::new(kind::OBJECT_GONE, [key, 0, 0]),
            Entry::Name { key, text } => RawEntry::new(kind::NAME, [key, 0, 0]).with_strings(text, &[]),
            Entry::ThreadName { tid, text } => {
                RawEntry::new(kind::THREAD_NAME, [tid.into(), 0, 0]).with_strings(text, &[])
            }
        }
    }

    fn from_raw(raw: RawEntry<'a>) -> Option<Entry<'a>> {
        let [key, address, size] = raw.numbers;
        let [first, second, ..] = raw.strings;
        Some(match raw.kind {
            kind::STUB => Entry::Stub,
            kind::LOAD => Entry::Load(raw.to_method()),
            kind::UPDATE => Entry::Update(raw.to_method()),
            kind::UNLOAD => Entry::Unload { id: key as u32 },
            kind::FORGET => Entry::Forget { address, size },
            kind::OBJECT => Entry::Object { key, sections: first, elf: second },
            kind::OBJECT_GONE => Entry::ObjectGone { key },
            kind::NAME => Entry::Name { key, text: first },
            kind::THREAD_NAME => Entry::ThreadName { tid: key as u32, text: first },
            _ => return None,
        })
    }

    /// The bytes that it takes in the log, a multiple of 8.
    pub fn size(&self) -> usize {
        let string_bytes: usize = self.to_raw().strings.iter().map(|string| string.len()).sum();
        (FIXED_BYTES + string_bytes).next_multiple_of(8)
    }

    /// Passes the bytes after the head to `put`, in order, and returns the head. The caller stores that last.
    pub fn write(&self, time_ns: i64, writer: u32, mut put: impl FnMut(&[u8])) -> u64 {
        let raw = self.to_raw();
        put(&time_ns.to_le_bytes());
        for number in raw.numbers {
            put(&number.to_le_bytes());
        }
        for string in raw.strings {
            put(&(string.len() as u32).to_le_bytes());
        }
        for string in raw.strings {
            put(string);
        }
        (u64::from(writer) << WRITER_SHIFT) | (u64::from(raw.kind) << KIND_SHIFT) | self.size() as u64
    }

    /// The size of the entry that `bytes` begin with. None if it is still being written, or is cut off.
    pub fn size_of(bytes: &[u8]) -> Option<usize> {
        if kind_in(head_of(bytes)?) == kind::UNFINISHED {
            return None;
        }
        Self::claimed_size_of(bytes)
    }

    /// Like `size_of`, but also for an entry that its writer has not finished.
    pub fn claimed_size_of(bytes: &[u8]) -> Option<usize> {
        let size = head_of(bytes)? as u32 as usize;
        if (FIXED_BYTES..=bytes.len()).contains(&size) { Some(size) } else { None }
    }

    /// The writer of the entry that `bytes` begin with: 0 for the process that made the journal, else a child's pid.
    pub fn writer_of(bytes: &[u8]) -> Option<u32> {
        Some((head_of(bytes)? >> WRITER_SHIFT) as u32)
    }

    /// Decodes one whole entry and its time. None if it is damaged, or of a kind from a later version.
    pub fn read(mut bytes: &'a [u8]) -> Option<(i64, Entry<'a>)> {
        let mut fixed = bytes.split_off(..FIXED_BYTES)?;
        let head = u64::from_le_bytes(take_bytes(&mut fixed)?);
        let time_ns = i64::from_le_bytes(take_bytes(&mut fixed)?);
        let mut raw = RawEntry::new(kind_in(head), [0; NUMBERS]);
        for number in &mut raw.numbers {
            *number = u64::from_le_bytes(take_bytes(&mut fixed)?);
        }
        for string in &mut raw.strings {
            let length = u32::from_le_bytes(take_bytes(&mut fixed)?);
            *string = bytes.split_off(..length as usize)?;
        }
        Some((time_ns, Entry::from_raw(raw)?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Programs that are running with an older agent have these bytes.
    #[test]
    fn the_layout_is_that_of_version_1() {
        let entry = Entry::Object { key: 7, sections: b"ab", elf: b"cde" };
        let mut bytes: Vec<u8> = Vec::new();
        assert_eq!(entry.write(5, 3, |part| bytes.extend(part)), 0x0306_0000_0048);
        let words = [5, 7, 0, 0].map(u64::to_le_bytes);
        let lengths = [2, 3, 0, 0, 0, 0].map(u32::to_le_bytes);
        assert_eq!(bytes, [words.as_flattened(), lengths.as_flattened(), b"abcde"].concat());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn an_entry_reads_back_whole_and_never_in_part(
            id: u32, parent: u32, address: u64, name: Vec<u8>, code: Vec<u8>, cut: Index,
        ) {
            let entry = Entry::Load(Method { id, parent, address, name: &name, code: &code, ..Method::default() });
            let mut bytes = vec![0; 8];
            let head = entry.write(5, 4_000_000, |part| bytes.extend(part));
            bytes.resize(entry.size(), 0);

            bytes[..4].copy_from_slice(&head.to_le_bytes()[..4]);
            prop_assert_eq!(Entry::size_of(&bytes), None);
            prop_assert_eq!(Entry::claimed_size_of(&bytes), Some(bytes.len()));

            bytes[..8].copy_from_slice(&head.to_le_bytes());
            prop_assert_eq!(Entry::size_of(&bytes), Some(bytes.len()));
            prop_assert_eq!(Entry::read(&bytes), Some((5, entry)));
            prop_assert_eq!(Entry::writer_of(&bytes), Some(4_000_000));
            prop_assert_eq!(Entry::size_of(&bytes[..cut.index(bytes.len())]), None);
        }
    }
}
