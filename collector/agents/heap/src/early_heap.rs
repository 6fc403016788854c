//! Serves the few allocations that are made before the real allocator has been found.
//!
//! Before glibc 2.34, `dlsym` itself allocates. Its blocks come from a static array, and are never reused.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const WORD_BYTES: usize = size_of::<usize>();
const HEAP_WORDS: usize = 2048;
const HEAP_BYTES: usize = HEAP_WORDS * WORD_BYTES;
/// The alignment of every block, as `malloc` promises it.
const ALIGNMENT: usize = 16;

#[repr(align(16))]
struct Heap {
    words: [AtomicUsize; HEAP_WORDS],
}

static HEAP: Heap = Heap { words: [const { AtomicUsize::new(0) }; HEAP_WORDS] };
static USED_WORDS: AtomicUsize = AtomicUsize::new(0);

/// The address of a zeroed block, or 0 if there is no room.
pub fn allocate(size: usize) -> usize {
    // The extra bytes give an empty block an address of its own, and make one that is too large fail.
    let bytes = size.min(HEAP_BYTES).next_multiple_of(ALIGNMENT) + ALIGNMENT;
    let words = bytes / WORD_BYTES;
    let first = USED_WORDS.fetch_add(words, Relaxed);
    HEAP.words.get(first..first + words).map_or(0, |block| block.as_ptr() as usize)
}

/// How many bytes may be read from `address` on. None if the block is not from here.
#[inline(always)]
pub fn readable_bytes(address: usize) -> Option<usize> {
    let offset = address.wrapping_sub(HEAP.words.as_ptr() as usize);
    if offset < HEAP_BYTES { Some(HEAP_BYTES - offset) } else { None }
}
