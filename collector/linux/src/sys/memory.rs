//! Reads another process's memory without stopping it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use fathom_core::Tid;

/// The most ranges that the kernel takes in one call.
const MAX_IOVECS: usize = 1024;

fn remote_range(address: u64, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as *mut libc::c_void, iov_len: length }
}

/// Fills `buffer` from the ranges in turn, and returns how many bytes were read.
fn process_vm_readv(tid: Tid, ranges: &[libc::iovec], buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: `local` is exactly `buffer`, which is borrowed mutably. The kernel checks the remote ranges.
    let result = unsafe { libc::process_vm_readv(tid.0 as i32, &local, 1, ranges.as_ptr(), ranges.len() as _, 0) };
    super::check(result as i64).map(|count| count as usize)
}

/// Fills `buffer` from `address`, as far as the memory is mapped, and returns how many bytes that was.
pub fn read(tid: Tid, address: u64, buffer: &mut [u8]) -> usize {
    match process_vm_readv(tid, &[remote_range(address, buffer.len())], buffer) {
        Ok(count) => count,
        // Some sandboxes refuse the call and allow the file.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => {
            File::open(format!("/proc/{tid}/mem")).and_then(|file| file.read_at(buffer, address)).unwrap_or(0)
        }
        Err(_) => 0,
    }
}

/// As many of the `length` bytes at `address` as are mapped.
pub fn bytes(tid: Tid, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let count = read(tid, address, &mut bytes);
    bytes.truncate(count);
    bytes
}

/// `count` words at `address`, if all are mapped.
pub fn words(tid: Tid, address: u64, count: usize) -> Option<Vec<u64>> {
    let bytes = bytes(tid, address, 8 * count);
    if bytes.len() < 8 * count {
        return None;
    }
    let (words, _) = bytes.as_chunks();
    Some(words.iter().map(|word| u64::from_ne_bytes(*word)).collect())
}

/// Reads `N` bytes at each address with few calls. The result ends before the first that cannot be read.
pub fn read_each<const N: usize>(tid: Tid, addresses: &[u64]) -> Vec<[u8; N]> {
    let mut items = vec![[0; N]; addresses.len()];
    for start in (0..addresses.len()).step_by(MAX_IOVECS) {
        let end = (start + MAX_IOVECS).min(addresses.len());
        let ranges: Vec<_> = addresses[start..end].iter().map(|&address| remote_range(address, N)).collect();
        let read_bytes = process_vm_readv(tid, &ranges, items[start..end].as_flattened_mut()).unwrap_or(0);
        // Reading the rest one by one also works in a sandbox that refuses the call.
        for index in start + read_bytes / N..end {
            if read(tid, addresses[index], &mut items[index]) < N {
                items.truncate(index);
                return items;
            }
        }
    }
    items
}
