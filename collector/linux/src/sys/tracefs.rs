//! Reads the kernel's description of a tracepoint, even where nobody has mounted tracefs.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use super::check;

const FSCONFIG_CMD_CREATE: libc::c_uint = 6;
/// `FSOPEN_CLOEXEC` and `FSMOUNT_CLOEXEC`.
const CLOSE_ON_EXEC: libc::c_uint = 1;

/// A mount that is attached nowhere, so that no other process sees it and it ends with its descriptor.
fn private_mount() -> io::Result<File> {
    // SAFETY: the only pointers are a C string and nulls, and each descriptor is new and has no other owner.
    unsafe {
        let context = check(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOSE_ON_EXEC))?;
        let context = File::from_raw_fd(context as i32);
        check(libc::syscall(libc::SYS_fsconfig, context.as_raw_fd(), FSCONFIG_CMD_CREATE, 0usize, 0usize, 0))?;
        let mount = check(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), CLOSE_ON_EXEC, 0))?;
        Ok(File::from_raw_fd(mount as i32))
    }
}

/// The `format` file of an event such as `sched/sched_waking`.
pub fn format_of(event: &str) -> io::Result<String> {
    let read_under = |root: &str| fs::read_to_string(format!("{root}/events/{event}/format"));
    if let Ok(format) = read_under("/sys/kernel/tracing") {
        return Ok(format);
    }
    let mount = private_mount()?;
    read_under(&format!("/proc/self/fd/{}", mount.as_raw_fd()))
}

/// The tracepoint's id, from its `format` file.
pub fn id_in(format: &str) -> Option<u64> {
    format.lines().find_map(|line| line.strip_prefix("ID: "))?.parse().ok()
}

/// The offset of a field in the tracepoint's records.
pub fn offset_in(format: &str, field: &str) -> Option<usize> {
    let (_, rest) = format.split_once(&format!(" {field};\toffset:"))?;
    let (offset, _) = rest.split_once(';')?;
    offset.parse().ok()
}
