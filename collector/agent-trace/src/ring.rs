//! Shared memory that any thread of a target appends to without a lock, and that one recorder empties.
//!
//! A record is a seal, its time, its thread, three lengths and its body, then its text, registers and stack. The seal
//! is made from its position and stored last, so what an earlier lap has left there never passes for one.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::record::{Body, Record};
use crate::shared;
use crate::stack::{DWARF_NUMBERS, Stack};

const MAGIC: u64 = u64::from_le_bytes(*b"FATHOMT1");
const DATA_START: usize = 4096;
const DATA_BYTES: usize = 8 << 20;
const FILE_BYTES: usize = DATA_START + DATA_BYTES;
/// The header's words, by offset. Each end writes to a cache line of its own.
const CREATED_NS: usize = 8;
const HEAD: usize = 64;
const DROPPED: usize = 72;
const TAIL: usize = 128;
const FIXED_WORDS: usize = 11;
const REGISTER_BYTES: usize = 8 * DWARF_NUMBERS.len();
/// Records with a stack leave this much for those without, whose loss would turn blocks into leaks.
const RESERVED_BYTES: usize = DATA_BYTES / 4;

/// The address of the mapping, which it owns.
#[derive(Debug)]
pub struct Ring(pub(crate) usize);

impl Ring {
    /// With the descriptor that the recorder is to get.
    pub(crate) fn create() -> Option<(Ring, i32)> {
        let (base, fd) = shared::create(c"fathom-trace", FILE_BYTES)?;
        let ring = Ring(base);
        ring.word(CREATED_NS).store(shared::now_ns() as u64, Relaxed);
        ring.word(0).store(MAGIC, Release);
        Some((ring, fd))
    }

    /// None if the file is no ring, or could shrink under us.
    pub fn open(file: BorrowedFd) -> Option<Ring> {
        let fd = file.as_raw_fd();
        // SAFETY: the calls get an open descriptor and a zeroed local, and the kernel chooses the place.
        let base = unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            let is_sealed = libc::fcntl(fd, libc::F_GET_SEALS).max(0) & libc::F_SEAL_SHRINK != 0;
            (is_sealed && libc::fstat(fd, &mut status) == 0 && status.st_size == FILE_BYTES as i64).then_some(())?;
            libc::mmap(std::ptr::null_mut(), FILE_BYTES, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, fd, 0)
        };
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

    /// The records that there was no room for.
    pub fn dropped(&self) -> u64 {
        self.word(DROPPED).load(Relaxed)
    }

    /// In sixteenths.
    pub fn fullness(&self) -> u64 {
        let tail = self.word(TAIL).load(Acquire);
        self.word(HEAD).load(Relaxed).wrapping_sub(tail) / (DATA_BYTES as u64 / 16)
    }

    /// Returns whether there was room.
    pub(crate) fn append(&self, body: Body, text: &[u8], stack: Option<&Stack>) -> bool {
        let stack_bytes = stack.map_or(0, |stack| REGISTER_BYTES + stack.length);
        let size = (8 * FIXED_WORDS + text.len() + stack_bytes).next_multiple_of(8) as u64;
        let room = (DATA_BYTES - if stack.is_some() { RESERVED_BYTES } else { 0 }) as u64;
        let tail = self.word(TAIL).load(Acquire);
        let grown = |head: u64| Some(head.wrapping_add(size)).filter(|head| head.wrapping_sub(tail) <= room);
        let Ok(start) = self.word(HEAD).fetch_update(Relaxed, Relaxed, grown) else {
            self.word(DROPPED).fetch_add(1, Relaxed);
            return false;
        };
        let head = [shared::now_ns() as u64, shared::tid().into(), text.len() as u64, stack_bytes as u64];
        (1..).zip(head.into_iter().chain(body.words())).for_each(|(index, word)| {
            self.word_at(start + 8 * index).store(word, Relaxed);
        });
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

    /// Takes the next record, if it is whole and no later than `until_ns`. A damaged one stops the ring for good.
    pub fn take(&self, until_ns: i64) -> Option<Record> {
        let start = self.word(TAIL).load(Relaxed);
        let at = |bytes: usize| start.wrapping_add(bytes as u64);
        (self.word_at(start).load(Acquire) == start ^ MAGIC).then_some(())?;
        let [_, time_ns, tid, text_bytes, stack_bytes, body @ ..] =
            std::array::from_fn::<_, FIXED_WORDS, _>(|index| self.word_at(at(8 * index)).load(Relaxed));
        (time_ns as i64 <= until_ns && text_bytes.saturating_add(stack_bytes) <= DATA_BYTES as u64).then_some(())?;
        let (body, text_end) = (Body::of(body)?, 8 * FIXED_WORDS + text_bytes as usize);
        let stack = (stack_bytes as usize).checked_sub(REGISTER_BYTES).map(|length| {
            let registers = self.bytes(at(text_end), REGISTER_BYTES);
            let registers = std::array::from_fn(|index| u64::from_ne_bytes(registers.as_chunks().0[index]));
            (registers, self.bytes(at(text_end + REGISTER_BYTES), length))
        });
        let text = self.bytes(at(8 * FIXED_WORDS), text_bytes as usize);
        self.word(TAIL).store(at((text_end + stack_bytes as usize).next_multiple_of(8)), Release);
        Some(Record { time_ns: time_ns as i64, tid: tid as u32, body, text, stack })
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

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20, rng_seed: proptest::test_runner::RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn over_many_laps_each_record_comes_whole_and_in_order_or_is_counted(steps in prop::collection::vec((0..900_000usize, 0..3usize), 60)) {
            let (ring, mut waiting, mut refused) = (Ring::create().unwrap().0, std::collections::VecDeque::new(), 0);
            for (address, (length, reads)) in (0..).zip(steps) {
                let sent = (Body::Freed { address }, vec![address as u8; length]);
                if ring.append(sent.0, &sent.1, None) { waiting.push_back(sent) } else { refused += 1 }
                for _ in 0..reads {
                    prop_assert!(ring.take(0).is_none());
                    prop_assert!(ring.take(i64::MAX).map(|record| (record.body, record.text)) == waiting.pop_front());
                }
            }
            prop_assert_eq!(ring.dropped(), refused);
        }
    }
}
