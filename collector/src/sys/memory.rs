//! Reads another process's memory without stopping it.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// The most parts that the kernel takes in one call.
const MAX_PARTS: usize = 1024;

/// Reads `N` bytes at each address with few calls. It ends at the first that cannot be read.
pub fn read_each<const N: usize>(tid: u32, addresses: &[u64]) -> Vec<[u8; N]> {
    let mut parts = vec![[0; N]; addresses.len()];
    for (first, addresses) in (0..).step_by(MAX_PARTS).zip(addresses.chunks(MAX_PARTS)) {
        let buffer = parts[first..first + addresses.len()].as_flattened_mut();
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote: Vec<_> =
            addresses.iter().map(|&at| libc::iovec { iov_base: at as *mut libc::c_void, iov_len: N }).collect();
        // SAFETY: `local` is exactly `buffer`, which is borrowed mutably. The kernel checks `remote`.
        let count = unsafe { libc::process_vm_readv(tid as i32, &local, 1, remote.as_ptr(), remote.len() as _, 0) };
        let mut rest = first + count.max(0) as usize / N..first + addresses.len();
        // One by one also works in a sandbox that refuses the call.
        if let Some(unread) = rest.find(|&index| read(tid, addresses[index - first], &mut parts[index]) < N) {
            parts.truncate(unread);
            break;
        }
    }
    parts
}

/// `count` words at `address`, if all are mapped.
pub fn words(tid: u32, address: u64, count: usize) -> Option<Vec<u64>> {
    let bytes = bytes(tid, address, 8 * count);
    (bytes.len() == 8 * count).then(|| bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
}

/// As many of the `length` bytes at `address` as are mapped.
pub fn bytes(tid: u32, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let count = read(tid, address, &mut bytes);
    bytes.truncate(count);
    bytes
}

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
