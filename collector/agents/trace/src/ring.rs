//! Shared memory that the threads of a target and of its forked children append to without a lock, and that one
//! recorder empties.
//!
//! A record is a seal, its author, its time, two lengths and its body, then its text, registers and stack. The seal is
//! made from its position and stored last, so what an earlier lap has left there never passes for one. For the same
//! reason the next record can be found when a writer was killed in the middle of its own.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::record::{Author, Body, Record};
use crate::stack::{DWARF_NUMBERS, Stack};
use crate::{clock, shared};

const MAGIC: u64 = u64::from_le_bytes(*b"FATHOMT2");
/// Takes the place of `MAGIC` in the seal while only the author has been written.
const BEGUN: u64 = !MAGIC;
const DATA_START: usize = 4096;
const DATA_BYTES: usize = 8 << 20;
const FILE_BYTES: usize = DATA_START + DATA_BYTES;
/// The header's words, by offset. Each end writes to a cache line of its own.
const CREATED_NS: usize = 8;
const LAST_SERIAL: usize = 16;
const HEAD: usize = 64;
const DROPPED: usize = 72;
const TAIL: usize = 128;
const FIXED_WORDS: usize = 12;
const REGISTER_BYTES: usize = 8 * DWARF_NUMBERS.len();
/// Records with a stack leave this much for those without, whose loss would turn blocks into leaks.
const RESERVED_BYTES: usize = DATA_BYTES / 4;

/// The address of the mapping, which it owns.
#[derive(Debug)]
pub struct Ring(usize);

struct Header {
    author: Author,
    time_ns: i64,
    text_bytes: u64,
    stack_bytes: u64,
    body: Body,
}

/// A record that holds up those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfinished {
    pub position: u64,
    /// None if its writer did not get that far, or the record is damaged.
    pub author: Option<Author>,
}

impl Ring {
    /// The memfd's name.
    pub const NAME: &std::ffi::CStr = c"fathom-trace";

    /// With the descriptor that the recorder is to get.
    pub(crate) fn create() -> Option<(Ring, OwnedFd)> {
        let (base, fd) = shared::create(Self::NAME, FILE_BYTES)?;
        let ring = Ring(base);
        ring.word(CREATED_NS).store(clock::now_ns() as u64, Relaxed);
        ring.word(0).store(MAGIC, Release);
        // SAFETY: the descriptor was just made, and nothing else has it.
        Some((ring, unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Whether the file is a memfd of a ring's size, which cannot shrink under us.
    pub fn is_in(file: BorrowedFd) -> bool {
        let fd = file.as_raw_fd();
        // SAFETY: the calls get an open descriptor and a zeroed local.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            let is_sealed = libc::fcntl(fd, libc::F_GET_SEALS).max(0) & libc::F_SEAL_SHRINK != 0;
            is_sealed && libc::fstat(fd, &mut status) == 0 && status.st_size == FILE_BYTES as i64
        }
    }

    /// None if the file is no ring.
    pub fn open(file: BorrowedFd) -> Option<Ring> {
        Self::is_in(file).then_some(())?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the descriptor is open, and the kernel chooses the place.
        let base =
            unsafe { libc::mmap(std::ptr::null_mut(), FILE_BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        (base != libc::MAP_FAILED).then(|| Ring(base as usize)).filter(|ring| ring.word(0).load(Acquire) == MAGIC)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass a multiple of 8 inside the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr((self.0 + offset) as *mut u64) }
    }

    fn word_at(&self, position: u64) -> &AtomicU64 {
        self.word(DATA_START + ((position as usize % DATA_BYTES) & !7))
    }

    /// The address of a position, and how many of `length` bytes come before the ring wraps.
    fn place(&self, position: u64, length: usize) -> (*mut u8, usize) {
        let offset = position as usize % DATA_BYTES;
        ((self.0 + DATA_START + offset) as *mut u8, length.min(DATA_BYTES - offset))
    }

    pub fn created_ns(&self) -> i64 {
        self.word(CREATED_NS).load(Relaxed) as i64
    }

    pub(crate) fn next_serial(&self) -> u32 {
        self.word(LAST_SERIAL).fetch_add(1, Relaxed).wrapping_add(1) as u32
    }

    pub fn is_empty(&self) -> bool {
        self.word(HEAD).load(Relaxed) == self.word(TAIL).load(Relaxed)
    }

    /// The records that there was no room for.
    pub fn dropped(&self) -> u64 {
        self.word(DROPPED).load(Relaxed)
    }

    /// In sixteenths.
    pub fn fullness(&self) -> u64 {
        let tail = self.word(TAIL).load(Acquire);
        self.word(HEAD).load(Relaxed).wrapping_sub(tail) / (DATA_BYTES as u64 / 16)
    }

    /// Claims room for a record, and returns its position.
    fn begin(&self, author: Author, size: u64, room: u64) -> Option<u64> {
        let tail = self.word(TAIL).load(Acquire);
        let grown = |head: u64| Some(head.wrapping_add(size)).filter(|head| head.wrapping_sub(tail) <= room);
        let Ok(start) = self.word(HEAD).fetch_update(Relaxed, Relaxed, grown) else {
            self.word(DROPPED).fetch_add(1, Relaxed);
            return None;
        };
        for (index, word) in (1..).zip(author.words()) {
            self.word_at(start + 8 * index).store(word, Relaxed);
        }
        self.word_at(start).store(start ^ BEGUN, Release);
        Some(start)
    }

    /// Returns whether there was room.
    pub(crate) fn append(&self, author: Author, body: Body, text: &[u8], stack: Option<&Stack>) -> bool {
        let stack_bytes = stack.map_or(0, |stack| REGISTER_BYTES + stack.length);
        let size = (8 * FIXED_WORDS + text.len() + stack_bytes).next_multiple_of(8) as u64;
        let room = (DATA_BYTES - if stack.is_some() { RESERVED_BYTES } else { 0 }) as u64;
        let Some(start) = self.begin(author, size, room) else { return false };
        let head = [clock::now_ns() as u64, text.len() as u64, stack_bytes as u64];
        for (index, word) in (3..).zip(head.into_iter().chain(body.words())) {
            self.word_at(start + 8 * index).store(word, Relaxed);
        }
        let mut position = start + 8 * FIXED_WORDS as u64;
        let mut put = |from: *const u8, length: usize| {
            let (to, first) = self.place(position, length);
            // SAFETY: the parts add up to at most the room that this call has claimed, and each can be read whole.
            unsafe {
                std::ptr::copy_nonoverlapping(from, to, first);
                std::ptr::copy_nonoverlapping(from.add(first), self.place(0, 0).0, length - first);
            }
            position += length as u64;
        };
        put(text.as_ptr(), text.len());
        if let Some(stack) = stack {
            put(stack.registers.as_ptr().cast(), REGISTER_BYTES);
            put(stack.pointer() as *const u8, stack.length);
        }
        self.word_at(start).store(start ^ MAGIC, Release);
        true
    }

    fn bytes(&self, position: u64, length: usize) -> Vec<u8> {
        let ((from, first), mut bytes) = (self.place(position, length), vec![0; length]);
        // SAFETY: `length` is at most the ring's, so both parts lie in it. A target that scribbles there meanwhile
        // changes only the bytes that are copied.
        unsafe {
            std::ptr::copy_nonoverlapping(from, bytes.as_mut_ptr(), first);
            std::ptr::copy_nonoverlapping(self.place(0, 0).0, bytes.as_mut_ptr().add(first), length - first);
        }
        bytes
    }

    /// None unless a whole and sound record begins there.
    fn header_at(&self, start: u64) -> Option<Header> {
        (self.word_at(start).load(Acquire) == start ^ MAGIC).then_some(())?;
        let [_, serials, ids, time_ns, text_bytes, stack_bytes, body @ ..] =
            std::array::from_fn::<_, FIXED_WORDS, _>(|index| {
                self.word_at(start.wrapping_add(8 * index as u64)).load(Relaxed)
            });
        (text_bytes.saturating_add(stack_bytes) <= DATA_BYTES as u64).then_some(())?;
        let author = Author::of([serials, ids]);
        Some(Header { author, time_ns: time_ns as i64, text_bytes, stack_bytes, body: Body::of(body)? })
    }

    /// The next record, if it is still being written or is damaged.
    pub fn unfinished(&self) -> Option<Unfinished> {
        let position = self.word(TAIL).load(Relaxed);
        if self.is_empty() || self.header_at(position).is_some() {
            return None;
        }
        let has_author = self.word_at(position).load(Acquire) == position ^ BEGUN;
        let author = Author::of([8, 16].map(|offset| self.word_at(position.wrapping_add(offset)).load(Relaxed)));
        Some(Unfinished { position, author: has_author.then_some(author) })
    }

    /// Gives up on the next record. Should its writer go on after all, it can spoil later records, and nothing else.
    pub fn skip(&self) {
        let (tail, head) = (self.word(TAIL).load(Relaxed), self.word(HEAD).load(Relaxed));
        let claimed = head.wrapping_sub(tail).min(DATA_BYTES as u64);
        let is_sealed = |&position: &u64| matches!(self.word_at(position).load(Acquire) ^ position, MAGIC | BEGUN);
        let next = (8..claimed).step_by(8).map(|offset| tail.wrapping_add(offset)).find(is_sealed);
        self.word(TAIL).store(next.unwrap_or(head), Release);
    }

    /// Takes the next record, if it is whole and no later than `until_ns`.
    pub fn take(&self, until_ns: i64) -> Option<Record> {
        let start = self.word(TAIL).load(Relaxed);
        let at = |bytes: usize| start.wrapping_add(bytes as u64);
        let Header { author, time_ns, text_bytes, stack_bytes, body } =
            self.header_at(start).filter(|header| header.time_ns <= until_ns)?;
        let text_end = 8 * FIXED_WORDS + text_bytes as usize;
        let stack = (stack_bytes as usize).checked_sub(REGISTER_BYTES).map(|length| {
            let registers = self.bytes(at(text_end), REGISTER_BYTES);
            let registers = std::array::from_fn(|index| u64::from_ne_bytes(registers.as_chunks().0[index]));
            (registers, self.bytes(at(text_end + REGISTER_BYTES), length))
        });
        let text = self.bytes(at(8 * FIXED_WORDS), text_bytes as usize);
        self.word(TAIL).store(at((text_end + stack_bytes as usize).next_multiple_of(8)), Release);
        Some(Record { time_ns, author, body, text, stack })
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.0 as *mut libc::c_void, FILE_BYTES) };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_records_after_one_whose_writer_was_killed_are_found() {
        let (ring, _file) = Ring::create().unwrap();
        let [killed, survivor] = [1, 2].map(|serial| Author { serial, parent_serial: 0, pid: 70 + serial, tid: 80 });
        let position = ring.begin(killed, 4000, DATA_BYTES as u64).unwrap();
        ring.append(survivor, Body::Freed { address: 7 }, &[], None);
        assert_eq!(
            (ring.take(i64::MAX), ring.unfinished()),
            (None, Some(Unfinished { position, author: Some(killed) }))
        );
        ring.skip();
        assert_eq!(ring.unfinished(), None);
        assert_eq!(ring.take(i64::MAX).unwrap().author, survivor);
        assert!(ring.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20, rng_seed: proptest::test_runner::RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn over_many_laps_each_record_comes_whole_and_in_order_or_is_counted(steps in prop::collection::vec((0..900_000usize, 0..3usize), 60)) {
            let (ring, mut waiting, mut refused) = (Ring::create().unwrap().0, std::collections::VecDeque::new(), 0);
            for (address, (length, reads)) in (0..).zip(steps) {
                let sent = (Body::Freed { address }, vec![address as u8; length]);
                if ring.append(Author::default(), sent.0, &sent.1, None) { waiting.push_back(sent) } else { refused += 1 }
                for _ in 0..reads {
                    prop_assert!(ring.take(0).is_none());
                    prop_assert!(ring.take(i64::MAX).map(|record| (record.body, record.text)) == waiting.pop_front());
                }
            }
            prop_assert_eq!(ring.dropped(), refused);
        }
    }
}
