//! A ring buffer in shared memory. The threads of a target and of its forked children append to it without a lock, and
//! one recorder empties it.
//!
//! A position counts the bytes that have been claimed since the ring was made, so it does not wrap. A record has the
//! words of [`field`], then its text, registers, stack and runtime frames. Its first word is a marker that is made from
//! its position and is stored last, so what an earlier lap has left there never passes for a record. For the same
//! reason the next record can be found when a writer was killed in the middle of its own.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::python::ThreadFrames;
use crate::record::{AUTHOR_WORDS, Author, BODY_WORDS, Body, Record};
use crate::stack::{DWARF_NUMBERS, Stack};
use crate::{clock, memfd, sys};

const MAGIC: u64 = u64::from_le_bytes(*b"FATHOMT3");
/// The marker of a whole record is its position XOR this.
const COMMITTED: u64 = MAGIC;
/// The same for a record of which only the author has been written.
const BEGUN: u64 = !MAGIC;

const WORD_BYTES: usize = 8;
const DATA_START: usize = 4096;
const DATA_BYTES: usize = 8 << 20;
const FILE_BYTES: usize = DATA_START + DATA_BYTES;
const REGISTER_BYTES: usize = WORD_BYTES * DWARF_NUMBERS.len();
/// How much of the ring is kept for records without a stack, since a lost `Freed` would turn its block into a leak.
const RESERVED_BYTES: usize = DATA_BYTES / 4;

/// The byte offsets of the words in the file's header. The writers and the reader each have a cache line.
mod header {
    pub const MAGIC: usize = 0;
    pub const CREATED_NS: usize = 8;
    pub const LAST_SERIAL: usize = 16;
    /// The position that the next record gets.
    pub const HEAD: usize = 64;
    pub const DROPPED: usize = 72;
    /// The position of the next record to read.
    pub const TAIL: usize = 128;
}

/// The indexes of the words that every record begins with.
mod field {
    pub const MARKER: usize = 0;
    pub const AUTHOR: usize = 1;
    pub const TIME_NS: usize = AUTHOR + super::AUTHOR_WORDS;
    pub const TEXT_BYTES: usize = TIME_NS + 1;
    /// Includes the registers. It is 0 without a stack.
    pub const STACK_BYTES: usize = TEXT_BYTES + 1;
    pub const FRAMES_BYTES: usize = STACK_BYTES + 1;
    pub const BODY: usize = FRAMES_BYTES + 1;
}
const RECORD_HEADER_BYTES: usize = WORD_BYTES * (field::BODY + BODY_WORDS);

/// One end of the ring. It owns its mapping.
#[derive(Debug)]
pub struct Ring {
    address: usize,
}

struct RecordHeader {
    author: Author,
    time_ns: i64,
    text_bytes: usize,
    stack_bytes: usize,
    frames_bytes: usize,
    body: Body,
}

fn record_size(text_bytes: usize, stack_bytes: usize, frames_bytes: usize) -> u64 {
    (RECORD_HEADER_BYTES + text_bytes + stack_bytes + frames_bytes).next_multiple_of(WORD_BYTES) as u64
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

    /// Returns the ring, and the descriptor that the recorder is to get.
    pub(crate) fn create() -> Option<(Ring, OwnedFd)> {
        let memfd = memfd::create(Self::NAME, FILE_BYTES)?;
        let ring = Ring { address: memfd.address };
        ring.word(header::CREATED_NS).store(clock::now_ns() as u64, Relaxed);
        ring.word(header::MAGIC).store(MAGIC, Release);
        // SAFETY: the descriptor was just made, and nothing else has it.
        Some((ring, unsafe { OwnedFd::from_raw_fd(memfd.fd) }))
    }

    /// Whether the file is a memfd of a ring's size that cannot shrink, and so is safe to map.
    pub fn is_in(file: BorrowedFd) -> bool {
        let fd = file.as_raw_fd();
        // SAFETY: the calls get an open descriptor and a zeroed local.
        unsafe {
            let seals = libc::fcntl(fd, libc::F_GET_SEALS);
            if seals < 0 || seals & libc::F_SEAL_SHRINK == 0 {
                return false;
            }
            let mut status: libc::stat = std::mem::zeroed();
            libc::fstat(fd, &mut status) == 0 && status.st_size == FILE_BYTES as i64
        }
    }

    /// Maps a ring that a target has sent. None if the file is no ring.
    pub fn open(file: BorrowedFd) -> Option<Ring> {
        if !Self::is_in(file) {
            return None;
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the descriptor is open, and the kernel chooses the address.
        let base =
            unsafe { libc::mmap(std::ptr::null_mut(), FILE_BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if base == libc::MAP_FAILED {
            return None;
        }
        let ring = Ring { address: base as usize };
        if ring.word(header::MAGIC).load(Acquire) == MAGIC { Some(ring) } else { None }
    }

    /// The word at a byte offset in the file.
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass a multiple of 8 inside the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr((self.address + offset) as *mut u64) }
    }

    /// One of the words of [`field`], of the record at position `start`.
    fn field(&self, start: u64, index: usize) -> &AtomicU64 {
        let position = start.wrapping_add((WORD_BYTES * index) as u64);
        // The target can scribble on the head and the tail, so a position may be unaligned.
        let offset = (position as usize % DATA_BYTES) & !(WORD_BYTES - 1);
        self.word(DATA_START + offset)
    }

    fn load_fields<const N: usize>(&self, start: u64, first: usize) -> [u64; N] {
        std::array::from_fn(|index| self.field(start, first + index).load(Relaxed))
    }

    fn store_fields(&self, start: u64, first: usize, words: &[u64]) {
        for (index, &word) in words.iter().enumerate() {
            self.field(start, first + index).store(word, Relaxed);
        }
    }

    /// Decodes the marker at this position: `COMMITTED` or `BEGUN` if a record begins there.
    fn state_at(&self, start: u64) -> u64 {
        self.field(start, field::MARKER).load(Acquire) ^ start
    }

    fn publish_state(&self, start: u64, state: u64) {
        self.field(start, field::MARKER).store(start ^ state, Release);
    }

    /// Copies `length` bytes into the ring, and returns the position after them.
    ///
    /// # Safety
    ///
    /// The bytes must be readable, and the caller must have claimed the room for them.
    unsafe fn copy_in(&self, position: u64, from: *const u8, length: usize) -> u64 {
        let data = (self.address + DATA_START) as *mut u8;
        let offset = position as usize % DATA_BYTES;
        let before_wrap = length.min(DATA_BYTES - offset);
        // SAFETY: claimed room is at most the ring's size, so both parts lie in it.
        unsafe {
            sys::copy_unchecked(from, data.add(offset), before_wrap);
            sys::copy_unchecked(from.add(before_wrap), data, length - before_wrap);
        }
        position.wrapping_add(length as u64)
    }

    /// Copies `length` bytes out of the ring. `length` is at most the ring's size.
    fn copy_out(&self, position: u64, length: usize) -> Vec<u8> {
        let data = (self.address + DATA_START) as *const u8;
        let offset = position as usize % DATA_BYTES;
        let before_wrap = length.min(DATA_BYTES - offset);
        let mut bytes = vec![0; length];
        // SAFETY: both parts lie in the ring. A target that scribbles there meanwhile changes only the copied bytes.
        unsafe {
            std::ptr::copy_nonoverlapping(data.add(offset), bytes.as_mut_ptr(), before_wrap);
            std::ptr::copy_nonoverlapping(data, bytes.as_mut_ptr().add(before_wrap), length - before_wrap);
        }
        bytes
    }

    pub fn created_ns(&self) -> i64 {
        self.word(header::CREATED_NS).load(Relaxed) as i64
    }

    /// A new value for `Author::serial`.
    pub(crate) fn next_serial(&self) -> u32 {
        self.word(header::LAST_SERIAL).fetch_add(1, Relaxed).wrapping_add(1) as u32
    }

    pub fn is_empty(&self) -> bool {
        self.word(header::HEAD).load(Relaxed) == self.word(header::TAIL).load(Relaxed)
    }

    /// How many records there was no room for.
    pub fn dropped(&self) -> u64 {
        self.word(header::DROPPED).load(Relaxed)
    }

    /// How many sixteenths of the ring are in use.
    pub fn fullness(&self) -> u64 {
        let tail = self.word(header::TAIL).load(Acquire);
        let used_bytes = self.word(header::HEAD).load(Relaxed).wrapping_sub(tail);
        used_bytes / (DATA_BYTES as u64 / 16)
    }

    /// Claims `size` bytes and writes the author there, unless more than `capacity` would then be in use. Returns the
    /// record's position.
    fn begin(&self, author: Author, size: u64, capacity: usize) -> Option<u64> {
        let tail = self.word(header::TAIL).load(Acquire);
        let claimed = self.word(header::HEAD).fetch_update(Relaxed, Relaxed, |head| {
            let new_head = head.wrapping_add(size);
            if new_head.wrapping_sub(tail) <= capacity as u64 { Some(new_head) } else { None }
        });
        let Ok(start) = claimed else {
            self.word(header::DROPPED).fetch_add(1, Relaxed);
            return None;
        };
        self.store_fields(start, field::AUTHOR, &author.to_words());
        self.publish_state(start, BEGUN);
        Some(start)
    }

    /// Appends a record, and returns whether there was room. Without a `time_ns`, it reads the clock.
    pub(crate) fn append(
        &self,
        author: Author,
        time_ns: Option<i64>,
        body: Body,
        text: &[u8],
        stack: Option<&Stack>,
        frames: Option<&ThreadFrames>,
    ) -> bool {
        let stack_bytes = stack.map_or(0, |stack| REGISTER_BYTES + stack.length);
        let frames_bytes = frames.map_or(0, |frames| frames.length);
        let capacity = if stack.is_some() { DATA_BYTES - RESERVED_BYTES } else { DATA_BYTES };
        let Some(start) = self.begin(author, record_size(text.len(), stack_bytes, frames_bytes), capacity) else {
            return false;
        };
        self.field(start, field::TIME_NS).store(time_ns.unwrap_or_else(clock::now_ns) as u64, Relaxed);
        self.field(start, field::TEXT_BYTES).store(text.len() as u64, Relaxed);
        self.field(start, field::STACK_BYTES).store(stack_bytes as u64, Relaxed);
        self.field(start, field::FRAMES_BYTES).store(frames_bytes as u64, Relaxed);
        self.store_fields(start, field::BODY, &body.to_words());
        let text_start = start.wrapping_add(RECORD_HEADER_BYTES as u64);
        // SAFETY: the parts add up to at most the room that this call has claimed, and each can be read whole.
        unsafe {
            let registers_start = self.copy_in(text_start, text.as_ptr(), text.len());
            if let Some(stack) = stack {
                let stack_start = self.copy_in(registers_start, stack.registers.as_ptr().cast(), REGISTER_BYTES);
                self.copy_in(stack_start, stack.pointer() as *const u8, stack.length);
            }
        }
        if let Some(frames) = frames {
            let frames_start = text_start.wrapping_add((text.len() + stack_bytes) as u64);
            let mut written = 0;
            frames.write(&mut |part| {
                let length = part.len().min(frames_bytes - written);
                // SAFETY: the parts are cut to the room that was claimed for them.
                unsafe { self.copy_in(frames_start.wrapping_add(written as u64), part.as_ptr(), length) };
                written += length;
            });
        }
        self.publish_state(start, COMMITTED);
        true
    }

    /// The header of the record at position `start`. None unless a whole and valid record begins there.
    fn record_header_at(&self, start: u64) -> Option<RecordHeader> {
        if self.state_at(start) != COMMITTED {
            return None;
        }
        let text_bytes = self.field(start, field::TEXT_BYTES).load(Relaxed) as usize;
        let stack_bytes = self.field(start, field::STACK_BYTES).load(Relaxed) as usize;
        let frames_bytes = self.field(start, field::FRAMES_BYTES).load(Relaxed) as usize;
        if text_bytes.saturating_add(stack_bytes).saturating_add(frames_bytes) > DATA_BYTES {
            return None;
        }
        Some(RecordHeader {
            author: Author::from_words(self.load_fields(start, field::AUTHOR)),
            time_ns: self.field(start, field::TIME_NS).load(Relaxed) as i64,
            text_bytes,
            stack_bytes,
            frames_bytes,
            body: Body::from_words(self.load_fields(start, field::BODY))?,
        })
    }

    /// The next record, if it is still being written or is damaged.
    pub fn unfinished(&self) -> Option<Unfinished> {
        let position = self.word(header::TAIL).load(Relaxed);
        if self.is_empty() || self.record_header_at(position).is_some() {
            return None;
        }
        let mut author = None;
        if self.state_at(position) == BEGUN {
            author = Some(Author::from_words(self.load_fields(position, field::AUTHOR)));
        }
        Some(Unfinished { position, author })
    }

    /// Gives up on the next record. Should its writer go on after all, it can spoil later records, and nothing else.
    pub fn skip(&self) {
        let tail = self.word(header::TAIL).load(Relaxed);
        let head = self.word(header::HEAD).load(Relaxed);
        let claimed_bytes = head.wrapping_sub(tail).min(DATA_BYTES as u64);
        let mut positions =
            (WORD_BYTES as u64..claimed_bytes).step_by(WORD_BYTES).map(|offset| tail.wrapping_add(offset));
        let next_record = positions.find(|&position| matches!(self.state_at(position), COMMITTED | BEGUN));
        self.word(header::TAIL).store(next_record.unwrap_or(head), Release);
    }

    /// Takes the next record, if it is whole and no later than `until_ns`.
    pub fn take(&self, until_ns: i64) -> Option<Record> {
        let start = self.word(header::TAIL).load(Relaxed);
        let RecordHeader { author, time_ns, text_bytes, stack_bytes, frames_bytes, body } =
            self.record_header_at(start)?;
        if time_ns > until_ns {
            return None;
        }
        let text_start = start.wrapping_add(RECORD_HEADER_BYTES as u64);
        let text = self.copy_out(text_start, text_bytes);
        let mut stack = None;
        if stack_bytes >= REGISTER_BYTES {
            let registers_start = text_start.wrapping_add(text_bytes as u64);
            let register_bytes = self.copy_out(registers_start, REGISTER_BYTES);
            let (words, _) = register_bytes.as_chunks();
            let registers = std::array::from_fn(|index| u64::from_ne_bytes(words[index]));
            let stack_start = registers_start.wrapping_add(REGISTER_BYTES as u64);
            stack = Some((registers, self.copy_out(stack_start, stack_bytes - REGISTER_BYTES)));
        }
        let runtime_frames = self.copy_out(text_start.wrapping_add((text_bytes + stack_bytes) as u64), frames_bytes);
        self.word(header::TAIL).store(start.wrapping_add(record_size(text_bytes, stack_bytes, frames_bytes)), Release);
        Some(Record { time_ns, author, body, text, stack, runtime_frames })
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.address as *mut libc::c_void, FILE_BYTES) };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::io::{Call, FileId, IoCall, Naming};

    #[test]
    fn the_records_after_one_whose_writer_was_killed_are_found() {
        let (ring, _file) = Ring::create().unwrap();
        let [killed, survivor] = [1, 2].map(|serial| Author { serial, parent_serial: 0, pid: 70 + serial, tid: 80 });
        let position = ring.begin(killed, 4000, DATA_BYTES).unwrap();
        ring.append(survivor, None, Body::Freed { address: 7 }, &[], None, None);
        assert_eq!(ring.take(i64::MAX), None);
        assert_eq!(ring.unfinished(), Some(Unfinished { position, author: Some(killed) }));
        ring.skip();
        assert_eq!(ring.unfinished(), None);
        assert_eq!(ring.take(i64::MAX).unwrap().author, survivor);
        assert!(ring.is_empty());
    }

    #[test]
    fn every_kind_of_body_comes_with_its_text_registers_and_stack() {
        let (ring, _file) = Ring::create().unwrap();
        let memory = [5u8; 21];
        let stack = Stack { registers: [memory.as_ptr() as u64, 1, 2, 3, 4, 5, 6, 7], length: memory.len() };
        let author = Author { serial: 1, parent_serial: 2, pid: 3, tid: 4 };
        for body in [
            Body::Allocated { address: 1, size: 2, thinning: 3 },
            Body::Freed { address: 1 },
            Body::QueueMade { queue: 1 },
            Body::Enqueued { id: 1, queue: 2, operation: crate::Operation::Map, size: 4, called_ns: 5 },
            Body::Completed { id: 1, stamps: Some([2, 3, 4]) },
            Body::Completed { id: 1, stamps: None },
            Body::HostCall { is_build: true, called_ns: 2 },
            Body::Program,
            Body::LeftOut { is_filtered: true },
            Body::FileNamed { file: FileId(4), naming: Naming::Bound, base: FileId(8) },
            Body::Io(IoCall {
                call: Call::Dup2,
                descriptor: -1,
                file: FileId(4),
                result: -2,
                asked_bytes: u32::MAX,
                duration_ns: 5,
                site: 6,
                thinning: 1024,
                is_sample: true,
            }),
        ] {
            assert!(ring.append(author, None, body, b"odd", Some(&stack), None));
            let record = ring.take(i64::MAX).unwrap();
            let stack = Some((stack.registers, memory.to_vec()));
            assert_eq!(
                record,
                Record {
                    time_ns: record.time_ns,
                    author,
                    body,
                    text: b"odd".to_vec(),
                    stack,
                    runtime_frames: Vec::new()
                }
            );
        }
        assert!(ring.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn over_many_laps_each_record_comes_whole_and_in_order_or_is_counted(
            steps in prop::collection::vec((0..900_000usize, 0..3usize), 60),
        ) {
            let (ring, _file) = Ring::create().unwrap();
            let mut unread = VecDeque::new();
            let mut refused = 0;
            for (address, (text_bytes, reads)) in (0..).zip(steps) {
                let body = Body::Freed { address };
                let text = vec![address as u8; text_bytes];
                if ring.append(Author::default(), None, body, &text, None, None) {
                    unread.push_back((body, text));
                } else {
                    refused += 1;
                }
                for _ in 0..reads {
                    prop_assert!(ring.take(0).is_none());
                    prop_assert!(ring.take(i64::MAX).map(|record| (record.body, record.text)) == unread.pop_front());
                }
            }
            prop_assert_eq!(ring.dropped(), refused);
        }
    }
}
