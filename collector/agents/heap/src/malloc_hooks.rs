//! Interposes the C allocator's functions. `reallocarray` and the C++ library's `new` call these, and need no hook.
//!
//! A hook must call the original from its own frame, and do its slow work in further ones. That is how the recorder
//! tells the allocator's CPU time from the sampler's.

use std::ffi::c_void;

use crate::original::call_original;
use crate::{early_heap, sampler};

type Block = *mut c_void;

/// Each line is `function = its symbol in original(its arguments) of the block's size`.
macro_rules! allocation_hooks {
    ($($name:ident = $symbol:ident($($argument:ident),*) of $size:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: usize),*) -> Block {
            let Some(block) = call_original!($symbol($($argument: usize),*) -> Block) else {
                return early_heap::allocate($size) as Block;
            };
            sampler::after_allocation(block as usize, $size);
            block
        }
    )*};
}
allocation_hooks! {
    malloc = MALLOC(size) of size;
    calloc = CALLOC(count, size) of count.saturating_mul(size);
    aligned_alloc = ALIGNED_ALLOC(alignment, size) of size;
    memalign = MEMALIGN(alignment, size) of size;
    valloc = VALLOC(size) of size;
    pvalloc = PVALLOC(size) of size;
}

#[unsafe(no_mangle)]
extern "C" fn free(block: Block) {
    let is_early = early_heap::readable_bytes(block as usize).is_some();
    if !is_early {
        sampler::before_free(block as usize);
        call_original!(FREE(block: Block) -> ());
    }
}

/// A `realloc` counts as freeing one block and allocating another.
#[unsafe(no_mangle)]
extern "C" fn realloc(old: Block, size: usize) -> Block {
    if let Some(readable_bytes) = early_heap::readable_bytes(old as usize) {
        let block = malloc(size);
        if !block.is_null() {
            // SAFETY: that many bytes of the early heap can be read, and the new block has `size`.
            unsafe { std::ptr::copy(old, block, size.min(readable_bytes)) };
        }
        return block;
    }
    sampler::before_free(old as usize);
    let Some(block) = call_original!(REALLOC(old: Block, size: usize) -> Block) else {
        return early_heap::allocate(size) as Block;
    };
    if !is_own_tls_vector(old) {
        sampler::after_allocation(block as usize, size);
    }
    block
}

/// Whether the block is glibc's table of this thread's thread-local storage, its DTV. Until the loader has installed
/// the larger one, no library's thread-local variable may be read, as sampling a block does with Python's.
#[inline(always)]
fn is_own_tls_vector(block: Block) -> bool {
    /// The thread points to the table's second entry.
    const ENTRY_BYTES: usize = 16;
    tls_vector().wrapping_sub(ENTRY_BYTES) == block as usize
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn tls_vector() -> usize {
    // SAFETY: a thread's descriptor has that pointer as its second word.
    unsafe { *(libc::pthread_self() as *const usize).add(1) }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn tls_vector() -> usize {
    let vector;
    // SAFETY: the thread pointer points to that pointer.
    unsafe { std::arch::asm!("mrs {0}, tpidr_el0", "ldr {0}, [{0}]", out(reg) vector, options(nostack, readonly)) };
    vector
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn tls_vector() -> usize {
    0
}

#[unsafe(no_mangle)]
extern "C" fn posix_memalign(out: *mut Block, alignment: usize, size: usize) -> i32 {
    let status =
        call_original!(POSIX_MEMALIGN(out: *mut Block, alignment: usize, size: usize) -> i32).unwrap_or(libc::ENOMEM);
    if status == 0 {
        // SAFETY: the allocator has just stored the block there.
        let block = unsafe { *out };
        sampler::after_allocation(block as usize, size);
    }
    status
}
