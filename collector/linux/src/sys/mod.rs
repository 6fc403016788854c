//! Every `unsafe` block of this crate. Each module is a thin and safe wrapper of a few system calls.

pub mod alarm;
pub mod allocator;
pub mod clock;
pub mod environment;
pub mod fork;
pub mod memory;
pub mod perf_event;
pub mod ptrace;
pub mod ring;
pub mod scheduling;
pub mod signals;
pub mod terminal;
pub mod tracefs;

use std::io;

/// Turns a negative result into the error in errno.
fn check<T: Into<i64> + Copy>(result: T) -> io::Result<T> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The resources of the children that this process has waited for.
pub fn children_usage() -> libc::rusage {
    // SAFETY: zeros are a valid `rusage`, and the call writes one.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    }
}
