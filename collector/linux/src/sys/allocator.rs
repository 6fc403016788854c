//! Keeps glibc's allocator from holding on to free memory.

/// Fixes the thresholds for mapping and for trimming. Left alone, glibc raises them whenever a large block is freed.
/// Each of its arenas then keeps megabytes that `malloc_trim` does not reach, and a daemon grows from run to run.
pub fn keep_lean() {
    // SAFETY: `mallopt` has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}

/// Gives the allocator's free pages back, so that an idle daemon is small.
pub fn release_free_memory() {
    // SAFETY: `malloc_trim` has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
