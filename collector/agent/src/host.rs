//! The host's memory.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use fathom_agent_trace::shared::{keeping_errno, now_ns, tid};

const MAX_TEXT_BYTES: usize = 4096;
const PAGE_BYTES: usize = 4096;

/// Set where a sandbox forbids the checked calls. Pointers are then trusted, as Intel's own collector trusts them.
static IS_UNCHECKED: AtomicBool = AtomicBool::new(false);

/// Copies `length` bytes within this process. Returns false if either place is not all there.
fn copy(from: usize, to: usize, length: usize) -> bool {
    let part = |address: usize| libc::iovec { iov_base: address as *mut libc::c_void, iov_len: length };
    let checked = || {
        // SAFETY: the kernel checks both ranges. Callers write only to their own buffers, or where a stub asks them to.
        let copied = unsafe { libc::process_vm_readv(libc::gettid(), &part(to), 1, &part(from), 1, 0) };
        let is_refused =
            copied < 0 && matches!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOSYS | libc::EPERM));
        (!is_refused).then_some(copied as usize == length)
    };
    if from < PAGE_BYTES || to < PAGE_BYTES {
        return false;
    }
    (!IS_UNCHECKED.load(Relaxed)).then(|| keeping_errno(checked)).flatten().unwrap_or_else(|| {
        IS_UNCHECKED.store(true, Relaxed);
        // SAFETY: the API says that the pointers which a client passes are valid during the call.
        unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, length) };
        true
    })
}

/// Empty if it cannot be read, or there is no memory for it.
pub fn bytes(address: usize, length: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    if length > 0 && keeping_errno(|| bytes.try_reserve_exact(length)).is_ok() {
        bytes.resize(length, 0);
        if !copy(address, bytes.as_mut_ptr() as usize, length) {
            bytes.clear();
        }
    }
    bytes
}

pub fn array<const N: usize>(address: usize) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    copy(address, bytes.as_mut_ptr() as usize, N).then_some(bytes)
}

/// A structure as 64-bit words.
pub fn words<const N: usize>(address: usize) -> Option<[usize; N]> {
    let mut words = [0; N];
    copy(address, words.as_mut_ptr() as usize, 8 * N).then_some(words)
}

pub fn store(address: usize, word: usize) {
    copy((&raw const word) as usize, address, 8);
}

/// A C string without its end, as far as it can be read.
pub fn text(address: usize) -> Vec<u8> {
    let (mut text, mut buffer) = (Vec::new(), [0u8; 256]);
    while text.len() < MAX_TEXT_BYTES {
        let at = address.wrapping_add(text.len());
        // The next page may not be there, and a direct read must not pass the string's end.
        let length = if IS_UNCHECKED.load(Relaxed) { 1 } else { buffer.len().min(PAGE_BYTES - at % PAGE_BYTES) };
        if !copy(at, buffer.as_mut_ptr() as usize, length) || text.try_reserve(length).is_err() {
            break;
        }
        let end = buffer.iter().take(length).position(|&byte| byte == 0);
        text.extend(buffer.iter().take(end.unwrap_or(length)));
        if end.is_some() {
            break;
        }
    }
    text
}
