//! `errno`, the environment and files, reached through the C library without allocating.

use std::ffi::CStr;

/// Runs `act` and restores `errno`, which the target may be about to read.
pub fn keeping_errno<T>(act: impl FnOnce() -> T) -> T {
    // SAFETY: the call cannot fail.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: the location is this thread's own, and lives as long as the thread.
    let before = unsafe { *errno };
    let outcome = act();
    // SAFETY: as above.
    unsafe { *errno = before };
    outcome
}

/// Copies without `memcpy`. A sanitizer checks that, and ends the program for the red zones in a copy of its stack.
///
/// # Safety
///
/// As for `copy_nonoverlapping`.
pub(crate) unsafe fn copy_unchecked(from: *const u8, to: *mut u8, length: usize) {
    if length == 0 {
        return;
    }
    // SAFETY: the caller vouches for both ranges, and the registers that change are declared.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") length => _,
            options(nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "b 3f",
            "2:", "ldp {a}, {b}, [{from}], #16", "stp {a}, {b}, [{to}], #16",
            "3:", "subs {length}, {length}, #16", "b.hs 2b",
            "adds {length}, {length}, #16", "b.eq 5f",
            "4:", "ldrb {a:w}, [{from}], #1", "strb {a:w}, [{to}], #1", "subs {length}, {length}, #1", "b.ne 4b",
            "5:",
            from = inout(reg) from => _, to = inout(reg) to => _, length = inout(reg) length => _,
            a = out(reg) _, b = out(reg) _, options(nostack),
        );
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        std::ptr::copy_nonoverlapping(from, to, length);
    }
}

/// Reads an environment variable without copying it. Use it only before the program can change its environment.
pub(crate) fn environment_variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: the name is a C string.
    let value = unsafe { libc::getenv(name.as_ptr()) };
    if value.is_null() {
        return None;
    }
    // SAFETY: `getenv` gives null or a C string.
    Some(unsafe { CStr::from_ptr(value) }.to_bytes())
}

/// Reads the start of a file. It uses only the calls and flags with which the loader reads a library, so a seccomp
/// filter that let the agent be loaded allows it.
pub(crate) fn read_file<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the path is a C string, the read stays within the buffer, and the descriptor is this function's own.
    let length = unsafe {
        let fd = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        if fd < 0 {
            return None;
        }
        let length = libc::read(fd, buffer.as_mut_ptr().cast(), buffer.len());
        libc::close(fd);
        length
    };
    buffer.get(..usize::try_from(length).ok()?)
}
