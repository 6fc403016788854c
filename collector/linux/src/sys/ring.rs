//! The ring buffer that the kernel writes a perf event's records into.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::perf_event::PerfEvent;

const HEADER_BYTES: usize = 8;
/// While it drains the ring, the reader gives room back to the kernel after this many bytes.
const RELEASE_EVERY_BYTES: u64 = 128 << 10;

#[derive(Debug)]
pub struct RingBuffer {
    /// One page of control words, then the data.
    mapping: MmapRaw,
    data_bytes: usize,
}

impl RingBuffer {
    /// Maps an event's ring. `data_bytes` is a power of two, and at least a page.
    pub fn map(event: &PerfEvent, data_bytes: usize) -> io::Result<RingBuffer> {
        let mapping =
            MmapOptions::new().len(rustix::param::page_size() + data_bytes).map_raw(event.as_fd().as_raw_fd())?;
        Ok(RingBuffer { mapping, data_bytes })
    }

    fn control_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass the offset of a u64 in the control page, which is aligned and lives as long as
        // `self`. The kernel reads and writes these words whole.
        unsafe { AtomicU64::from_ptr(self.mapping.as_mut_ptr().add(offset).cast()) }
    }

    /// Passes on each waiting record, header included, and frees it. Returns how full the ring was, from 0 to 1.
    pub fn drain(&mut self, mut on_record: impl FnMut(&[u8])) -> f64 {
        // Acquire pairs with the kernel's barrier: every byte before the head has been written.
        let head = self.control_word(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let tail_word = self.control_word(offset_of!(perf_event_mmap_page, data_tail));
        let mut tail = tail_word.load(Ordering::Relaxed);
        let waiting = (head.wrapping_sub(tail) as usize).min(self.data_bytes);
        let mut left = waiting;
        while left >= HEADER_BYTES {
            // Records are aligned to 8 bytes, so a header never wraps.
            let (header, _) = self.written(tail, HEADER_BYTES);
            // The last field of a header is the size of its record.
            let size = header.last_chunk().map_or(0, |size| usize::from(u16::from_ne_bytes(*size)));
            if !(HEADER_BYTES..=left).contains(&size) {
                break;
            }
            match self.written(tail, size) {
                (whole, []) => on_record(whole),
                (start, rest) => on_record(&[start, rest].concat()),
            }
            tail += size as u64;
            left -= size;
            // Room is freed along the way, in case this thread is preempted before the end.
            if tail % RELEASE_EVERY_BYTES < size as u64 {
                tail_word.store(tail, Ordering::Release);
            }
        }
        // Release keeps the reads above from moving past the point where the kernel may write again.
        tail_word.store(head, Ordering::Release);
        waiting as f64 / self.data_bytes as f64
    }

    /// The `length` bytes at `position`, which lie between tail and head, in two parts where they wrap.
    fn written(&self, position: u64, length: usize) -> (&[u8], &[u8]) {
        let start = position as usize & (self.data_bytes - 1);
        let first = length.min(self.data_bytes - start);
        // SAFETY: `length` is at most `data_bytes`, so both parts lie in the data pages. The kernel does not
        // write between tail and head, and `drain` moves the tail only after it has dropped these slices.
        unsafe {
            let data = self.mapping.as_ptr().add(self.mapping.len() - self.data_bytes);
            (std::slice::from_raw_parts(data.add(start), first), std::slice::from_raw_parts(data, length - first))
        }
    }
}
