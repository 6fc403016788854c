//! Job control of the controlling terminal.

use std::os::fd::{AsFd, AsRawFd};

/// Whether `file` is this process's terminal, and another job has it. A read would then suspend this job.
pub fn is_in_background(file: impl AsFd) -> bool {
    // SAFETY: both calls take and return only numbers.
    let (foreground, own) = unsafe { (libc::tcgetpgrp(file.as_fd().as_raw_fd()), libc::getpgrp()) };
    foreground > 0 && foreground != own
}
