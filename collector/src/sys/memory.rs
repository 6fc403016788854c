//! Reads another process's memory without stopping it.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// Fills `buffer` from `address`, as far as the memory is mapped, and returns how many bytes that was.
pub fn read(tid: u32, address: u64, buffer: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: `local` is exactly `buffer`, which is borrowed mutably. The kernel checks `remote`.
    let result = super::check(unsafe { libc::process_vm_readv(tid as i32, &local, 1, &remote, 1, 0) } as i64);
    match result {
        Ok(count) => count as usize,
        // Some sandboxes refuse the call and allow the file.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => {
            File::open(format!("/proc/{tid}/mem")).and_then(|file| file.read_at(buffer, address)).unwrap_or(0)
        }
        Err(_) => 0,
    }
}
