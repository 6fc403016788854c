//! The journal that the agent keeps in each process, whether or not a profiler is there.
//!
//! It is a sparse memfd of three parts: a header, a log that is only appended to, and a ring of events. The log has
//! what an attach at any later time needs: code and names. The ring has what matters only for a while: tasks,
//! marks and counters. Times are `CLOCK_MONOTONIC`. A running program may be older than the Fathom that reads it,
//! so a change to this layout needs a new `VERSION`, and a reader for the old one.
//!
//! A forked child goes on writing to its parent's journal, since a seccomp filter may forbid the calls that make a new
//! one. So each entry and event has a *writer*: 0 for the process that made the journal, else the child's pid.

/// The memfd's name.
pub const NAME: &std::ffi::CStr = c"fathom-agent";
/// Names an abstract socket, to which the agent sends its descriptor. A process may end before it is noticed otherwise.
pub const SOCKET_VARIABLE: &std::ffi::CStr = c"FATHOM_AGENT_SOCKET";
pub const MAGIC: u64 = u64::from_le_bytes(*b"FATHOMAJ");
pub const VERSION: u64 = 1;

pub const LOG_START: usize = 4096;
pub const LOG_BYTES: usize = 64 << 20;
pub const RING_START: usize = LOG_START + LOG_BYTES;
pub const SLOT_WORDS: usize = 8;
/// The word of a slot that has the writer of its event.
pub const SLOT_WRITER: usize = 6;
pub const RING_SLOTS: usize = 1 << 17;
pub const FILE_BYTES: usize = RING_START + 8 * SLOT_WORDS * RING_SLOTS;

/// The header's words.
pub mod header {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    /// As the process itself sees it.
    pub const PID: usize = 2;
    pub const CREATED_NS: usize = 3;
    /// The bytes of the log that have been claimed.
    pub const LOG_END: usize = 4;
    /// Entries that the log had no room for.
    pub const DROPPED: usize = 5;
    /// 1 once a forked child has written something.
    pub const HAS_CHILD_WRITERS: usize = 6;
    /// The events so far. Each has the slot of its number, modulo their count.
    pub const EVENTS: usize = 8;
    pub const WORDS: usize = 9;
}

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
    /// Pairs of 32-bit numbers: the offset at which a range ends, and its line.
    pub lines: &'a [u8],
    /// Empty once the log is half full.
    pub code: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// A copy of Intel's stub has begun. Each counts method ids from 1.
    Stub,
    Load(Method<'a>),
    /// The code of a method has changed. Only its id, place and code count.
    Update(Method<'a>),
    Unload {
        id: u32,
    },
    /// Code was loaded here, and there was no room to say what.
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
    /// What a key in events stands for.
    Name {
        key: u64,
        text: &'a [u8],
    },
    ThreadName {
        tid: u32,
        text: &'a [u8],
    },
}

/// Every entry has this form: its length and kind, its time, these numbers, the parts' lengths, then the parts.
type Plain<'a> = (u32, [u64; 3], [&'a [u8]; 6]);

const FIXED_BYTES: usize = 8 + 8 + 3 * 8 + 6 * 4;
/// An entry's first word has its size in 32 bits, its kind in 8, and its writer in the rest. The size is stored first.
const WRITER_SHIFT: u32 = 40;

impl<'a> Entry<'a> {
    fn plain(&self) -> Plain<'a> {
        let none: &[u8] = &[];
        let of_method = |kind, m: Method<'a>| {
            (
                kind,
                [u64::from(m.parent) << 32 | u64::from(m.id), m.address, m.size],
                [m.name, m.class, m.file, m.module, m.lines, m.code],
            )
        };
        let short = |kind, numbers, first, second| (kind, numbers, [first, second, none, none, none, none]);
        match *self {
            Entry::Stub => short(1, [0; 3], none, none),
            Entry::Load(method) => of_method(2, method),
            Entry::Update(method) => of_method(3, method),
            Entry::Unload { id } => short(4, [id.into(), 0, 0], none, none),
            Entry::Forget { address, size } => short(5, [0, address, size], none, none),
            Entry::Object { key, sections, elf } => short(6, [key, 0, 0], sections, elf),
            Entry::ObjectGone { key } => short(7, [key, 0, 0], none, none),
            Entry::Name { key, text } => short(8, [key, 0, 0], text, none),
            Entry::ThreadName { tid, text } => short(9, [tid.into(), 0, 0], text, none),
        }
    }

    fn of((kind, [key, address, size], [name, class, file, module, lines, code]): Plain<'a>) -> Option<Entry<'a>> {
        let method = Method {
            id: key as u32,
            parent: (key >> 32) as u32,
            address,
            size,
            name,
            class,
            file,
            module,
            lines,
            code,
        };
        Some(match kind {
            1 => Entry::Stub,
            2 => Entry::Load(method),
            3 => Entry::Update(method),
            4 => Entry::Unload { id: key as u32 },
            5 => Entry::Forget { address, size },
            6 => Entry::Object { key, sections: name, elf: class },
            7 => Entry::ObjectGone { key },
            8 => Entry::Name { key, text: name },
            9 => Entry::ThreadName { tid: key as u32, text: name },
            _ => return None,
        })
    }

    /// A multiple of 8.
    pub fn size(&self) -> usize {
        (FIXED_BYTES + self.plain().2.iter().map(|part| part.len()).sum::<usize>()).next_multiple_of(8)
    }

    /// Hands over all but its first word, in order, and returns that. Storing it last makes the entry count.
    pub fn write(&self, time_ns: i64, writer: u32, mut put: impl FnMut(&[u8])) -> u64 {
        let (kind, numbers, parts) = self.plain();
        put(&time_ns.to_le_bytes());
        numbers.iter().for_each(|number| put(&number.to_le_bytes()));
        parts.iter().for_each(|part| put(&(part.len() as u32).to_le_bytes()));
        parts.into_iter().for_each(put);
        u64::from(writer) << WRITER_SHIFT | u64::from(kind) << 32 | self.size() as u64
    }

    /// The size of the entry that `bytes` begin with. None if it is still being written, or is cut off.
    pub fn size_of(bytes: &[u8]) -> Option<usize> {
        let has_kind = bytes.get(4).is_some_and(|&kind| kind != 0);
        Self::claimed_size_of(bytes).filter(|_| has_kind)
    }

    pub fn writer_of(bytes: &[u8]) -> Option<u32> {
        Some((u64::from_le_bytes(*bytes.first_chunk()?) >> WRITER_SHIFT) as u32)
    }

    /// The same as `size_of`, but also for an entry that its writer has not finished.
    pub fn claimed_size_of(bytes: &[u8]) -> Option<usize> {
        Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize)
            .filter(|size| (FIXED_BYTES..=bytes.len()).contains(size))
    }

    /// `bytes` are one whole entry. None if it is damaged, or of a kind from a later version.
    pub fn read(mut bytes: &'a [u8]) -> Option<(i64, Entry<'a>)> {
        let (words, lengths) = bytes.split_off(..FIXED_BYTES)?.split_at(5 * 8);
        let [head, time_ns, a, b, c] = *words.as_chunks::<8>().0.first_chunk()?;
        let mut parts = [&bytes[..0]; 6];
        for (part, length) in parts.iter_mut().zip(lengths.as_chunks::<4>().0) {
            *part = bytes.split_off(..u32::from_le_bytes(*length) as usize)?;
        }
        let kind = u32::from((u64::from_le_bytes(head) >> 32) as u8);
        Some((i64::from_le_bytes(time_ns), Entry::of((kind, [a, b, c].map(u64::from_le_bytes), parts))?))
    }
}

/// `domain` and `name` are keys of `Entry::Name`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Happening {
    /// Tasks without an id nest within their thread. Those with one may overlap.
    TaskBegins {
        domain: u64,
        name: u64,
        id: Option<u64>,
    },
    TaskEnds {
        domain: u64,
        id: Option<u64>,
    },
    FrameBegins {
        domain: u64,
        id: u64,
    },
    FrameEnds {
        domain: u64,
        id: u64,
    },
    Mark {
        name: u64,
    },
    Counter {
        name: u64,
        value: f64,
    },
    Pause,
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub time_ns: i64,
    /// As the process itself sees it.
    pub tid: u32,
    pub what: Happening,
}

impl Event {
    /// A slot's words after the first, which is the event's number plus one, and 0 while the slot is being written.
    pub fn words(&self) -> [u64; 5] {
        let (kind, a, b, c) = match self.what {
            Happening::TaskBegins { domain, name, id } => (1 + u64::from(id.is_some()), domain, name, id.unwrap_or(0)),
            Happening::TaskEnds { domain, id } => (3 + u64::from(id.is_some()), domain, 0, id.unwrap_or(0)),
            Happening::FrameBegins { domain, id } => (5, domain, 0, id),
            Happening::FrameEnds { domain, id } => (6, domain, 0, id),
            Happening::Mark { name } => (7, 0, name, 0),
            Happening::Counter { name, value } => (8, 0, name, value.to_bits()),
            Happening::Pause => (9, 0, 0, 0),
            Happening::Resume => (10, 0, 0, 0),
        };
        [self.time_ns as u64, kind << 32 | u64::from(self.tid), a, b, c]
    }

    pub fn from_words([time_ns, head, domain, name, id]: [u64; 5]) -> Option<Event> {
        let what = match head >> 32 {
            kind @ 1..=2 => Happening::TaskBegins { domain, name, id: (kind == 2).then_some(id) },
            kind @ 3..=4 => Happening::TaskEnds { domain, id: (kind == 4).then_some(id) },
            5 => Happening::FrameBegins { domain, id },
            6 => Happening::FrameEnds { domain, id },
            7 => Happening::Mark { name },
            8 => Happening::Counter { name, value: f64::from_bits(id) },
            9 => Happening::Pause,
            10 => Happening::Resume,
            _ => return None,
        };
        Some(Event { time_ns: time_ns as i64, tid: head as u32, what })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_entry_reads_back_whole_and_never_in_part(id: u32, parent: u32, address: u64, name: Vec<u8>, code: Vec<u8>, cut: prop::sample::Index) {
            let entry = Entry::Load(Method { id, parent, address, name: &name, code: &code, ..Method::default() });
            let mut bytes = vec![0; 8];
            let head = entry.write(5, 4_000_000, |part| bytes.extend(part));
            bytes.resize(entry.size(), 0);
            bytes[..4].copy_from_slice(&head.to_le_bytes()[..4]);
            prop_assert_eq!((Entry::size_of(&bytes), Entry::claimed_size_of(&bytes)), (None, Some(bytes.len())));
            bytes[..8].copy_from_slice(&head.to_le_bytes());
            prop_assert_eq!((Entry::size_of(&bytes), Entry::read(&bytes)), (Some(bytes.len()), Some((5, entry))));
            prop_assert_eq!(Entry::writer_of(&bytes), Some(4_000_000));
            prop_assert_eq!(Entry::size_of(&bytes[..cut.index(bytes.len())]), None);
        }

        #[test]
        fn every_event_that_can_be_read_is_written_the_same(kind in 0..12u64, tid: u32, numbers: [u32; 3]) {
            let [a, b, c] = numbers.map(u64::from);
            let event = Event::from_words([9, kind << 32 | u64::from(tid), a, b, c]);
            prop_assert_eq!(event.is_some(), (1..=10).contains(&kind));
            prop_assert_eq!(event.and_then(|event| Event::from_words(event.words())), event);
        }
    }
}
