//! Names the working folder and the descriptors that a program starts with, from `/proc`. A short program may be gone
//! before the recorder could.

use std::ffi::{CStr, c_int};

use fathom_agent_trace::io::{FileId, Naming};

use crate::{descriptors, naming};

/// The offsets of `d_reclen` and `d_name` in a `linux_dirent64`.
const LENGTH_OFFSET: usize = 16;
const NAME_OFFSET: usize = 19;

fn name_by_link(descriptor: c_int, folder: c_int, link: &CStr) {
    let mut buffer = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the link is a C string, and the call stays within the buffer.
    let length = unsafe { libc::readlinkat(folder, link.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) };
    let Some(name) = usize::try_from(length).ok().and_then(|length| buffer.get(..length)) else { return };
    // The link does not have a socket's addresses, so that is left to the recorder.
    if !name.starts_with(b"socket:") {
        descriptors::set(descriptor, naming::announce(Naming::Plain, FileId::NONE, name, false));
    }
}

/// It makes system calls.
pub fn name_all() {
    name_by_link(libc::AT_FDCWD, libc::AT_FDCWD, c"/proc/self/cwd");
    // SAFETY: the path is a C string.
    let folder = unsafe { libc::open(c"/proc/self/fd".as_ptr(), libc::O_RDONLY | libc::O_DIRECTORY | libc::O_CLOEXEC) };
    if folder < 0 {
        return;
    }
    let mut buffer = [0u8; 2048];
    loop {
        // SAFETY: the call stays within the buffer.
        let length = unsafe { libc::syscall(libc::SYS_getdents64, folder, buffer.as_mut_ptr(), buffer.len()) };
        if length <= 0 {
            break;
        }
        let mut entries = buffer.get(..length as usize).unwrap_or_default();
        while let Some(&[low, high]) = entries.get(LENGTH_OFFSET..LENGTH_OFFSET + 2)
            && let Some((entry, rest)) = entries.split_at_checked(u16::from_ne_bytes([low, high]).into())
            && let Some(Ok(name)) = entry.get(NAME_OFFSET..).map(CStr::from_bytes_until_nul)
        {
            let descriptor = name.to_str().ok().and_then(|digits| digits.parse().ok());
            if let Some(descriptor) = descriptor.filter(|&descriptor| descriptor != folder) {
                name_by_link(descriptor, folder, name);
            }
            entries = rest;
        }
    }
    // SAFETY: the descriptor is this function's own.
    unsafe { libc::close(folder) };
}
