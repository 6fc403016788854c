//! The functions that stand before the allocator's. `reallocarray` and the C++ library's `new` call those.

use std::ffi::c_void;

use crate::next::{self, forward};
use crate::sampler;

type Block = *mut c_void;

macro_rules! allocators {
    ($($name:ident = $symbol:ident($($argument:ident),*) of $size:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: usize),*) -> Block {
            let Some(block) = forward!($symbol($($argument: usize),*) -> Block) else { return next::early($size) as Block };
            sampler::allocated(block as usize, $size);
            block
        }
    )*};
}
allocators! {
    malloc = MALLOC(size) of size;
    calloc = CALLOC(count, size) of count.saturating_mul(size);
    aligned_alloc = ALIGNED_ALLOC(alignment, size) of size;
    memalign = MEMALIGN(alignment, size) of size;
    valloc = VALLOC(size) of size;
    pvalloc = PVALLOC(size) of size;
}

#[unsafe(no_mangle)]
extern "C" fn free(block: Block) {
    if next::early_room(block as usize).is_none() {
        sampler::freeing(block as usize);
        forward!(FREE(block: Block) -> ());
    }
}

/// It counts as the end of one block and the allocation of another.
#[unsafe(no_mangle)]
extern "C" fn realloc(old: Block, size: usize) -> Block {
    if let Some(room) = next::early_room(old as usize) {
        let block = malloc(size);
        // SAFETY: `room` bytes of the early blocks can be read, and a block that is not null has `size`.
        (!block.is_null()).then(|| unsafe { std::ptr::copy(old, block, size.min(room)) });
        return block;
    }
    sampler::freeing(old as usize);
    let Some(block) = forward!(REALLOC(old: Block, size: usize) -> Block) else { return next::early(size) as Block };
    sampler::allocated(block as usize, size);
    block
}

#[unsafe(no_mangle)]
extern "C" fn posix_memalign(place: *mut Block, alignment: usize, size: usize) -> i32 {
    let status =
        forward!(POSIX_MEMALIGN(place: *mut Block, alignment: usize, size: usize) -> i32).unwrap_or(libc::ENOMEM);
    if status == 0 {
        // SAFETY: the allocator has just stored the block there.
        sampler::allocated(unsafe { *place } as usize, size);
    }
    status
}
