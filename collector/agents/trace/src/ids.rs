//! The ids of the calling thread and process, in their own pid namespace, found without a system call.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::syscall_gate;

/// The pid, in a page that the kernel zeroes in every child. `fork` runs our handler, which fills it in again.
static PID: OnceLock<&'static AtomicU32> = OnceLock::new();

/// The calling thread's id. The C library caches it, and the id of the thread's CPU clock is made from it: `!tid << 3`,
/// and flags.
pub fn tid() -> u32 {
    let mut clock = 0;
    // SAFETY: the thread is the calling one, and the call writes one clock id.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    !(clock >> 3) as u32
}

/// This process's id. None before [`set_up`], and in a child of a bare `clone`, whose thread descriptor still has its
/// parent's id.
pub fn pid() -> Option<u32> {
    match PID.get()?.load(Relaxed) {
        0 => None,
        pid => Some(pid),
    }
}

/// Makes [`pid`] work. It makes system calls.
pub fn set_up() -> Option<()> {
    if PID.get().is_some() {
        return Some(());
    }
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel chooses the address, and the page is aligned, zeroed and never unmapped.
    let pid = unsafe {
        let page = libc::mmap(std::ptr::null_mut(), size_of::<u32>(), access, flags, -1, 0);
        if page == libc::MAP_FAILED {
            return None;
        }
        libc::madvise(page, size_of::<u32>(), libc::MADV_WIPEONFORK);
        AtomicU32::from_ptr(page.cast())
    };
    pid.store(std::process::id(), Relaxed);
    PID.get_or_init(|| pid);
    Some(())
}

/// Updates the pid in a forked child, from a fork handler. The child's only thread has the child's pid as its id.
pub fn after_fork() {
    syscall_gate::after_fork();
    if let Some(pid) = PID.get() {
        pid.store(tid(), Relaxed);
    }
}
