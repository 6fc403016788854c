//! The host's memory.
//!
//! It is read through the kernel, where a wrong pointer is an error and no crash. In a program that could have a
//! seccomp filter that call is the greater danger, so pointers are trusted there, as Intel's own collector trusts them.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

pub use fathom_agent_trace::clock::now_ns;
pub use fathom_agent_trace::ids::tid;
use fathom_agent_trace::sandbox;
use fathom_agent_trace::shared::keeping_errno;

use crate::imports;

const MAX_TEXT_BYTES: usize = 4096;
const PAGE_BYTES: usize = 4096;
const USER_ADDRESSES: std::ops::Range<usize> = PAGE_BYTES..1 << 56;
const KEPT_BYTES: usize = 4 << 20;

/// Bytes of the host's, for use during the call that passed them. A trusted read copies nothing, as `malloc` may make
/// system calls too.
pub type Bytes = Cow<'static, [u8]>;

/// Whether reads go through the kernel.
pub fn is_checked() -> bool {
    imports::check();
    !sandbox::may_be_filtered()
}

/// None if the kernel may not be asked.
fn checked_copy(from: usize, to: usize, length: usize) -> Option<bool> {
    let part = |address: usize| libc::iovec { iov_base: address as *mut libc::c_void, iov_len: length };
    let call = || {
        // SAFETY: the kernel checks both ranges. Callers write only to their own buffers, or where a stub asks them to.
        let copied = unsafe { libc::process_vm_readv(libc::gettid(), &part(to), 1, &part(from), 1, 0) };
        let is_refused =
            copied < 0 && matches!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOSYS | libc::EPERM));
        (!is_refused).then_some(copied as usize == length)
    };
    if !is_checked() {
        return None;
    }
    let outcome = sandbox::unless_filtered(|| keeping_errno(call)).flatten();
    if outcome.is_none() {
        sandbox::expect_filter();
    }
    outcome
}

/// Copies `length` bytes within this process. Returns false if either place is found not to be there.
fn copy(from: usize, to: usize, length: usize) -> bool {
    if !USER_ADDRESSES.contains(&from) || !USER_ADDRESSES.contains(&to) {
        return false;
    }
    checked_copy(from, to, length).unwrap_or_else(|| {
        // SAFETY: the API says that the pointers which a client passes are valid during the call.
        unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, length) };
        true
    })
}

/// Empty if it cannot be read, or there is no memory for it.
pub fn bytes(address: usize, length: usize) -> Bytes {
    if length == 0 || !USER_ADDRESSES.contains(&address) {
        return Bytes::default();
    }
    if !is_checked() {
        // SAFETY: the API says that the pointers which a client passes are valid during the call.
        return Bytes::Borrowed(unsafe { std::slice::from_raw_parts(address as *const u8, length) });
    }
    let mut bytes = Vec::new();
    if keeping_errno(|| bytes.try_reserve_exact(length)).is_ok() {
        bytes.resize(length, 0);
        if !copy(address, bytes.as_mut_ptr() as usize, length) {
            bytes.clear();
        }
    }
    bytes.into()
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
pub fn text(address: usize) -> Bytes {
    if USER_ADDRESSES.contains(&address) && !is_checked() {
        // SAFETY: the API says that the pointers which a client passes are valid during the call.
        return bytes(address, unsafe { libc::strnlen(address as *const libc::c_char, MAX_TEXT_BYTES) });
    }
    let (mut text, mut buffer) = (Vec::new(), [0u8; 256]);
    while text.len() < MAX_TEXT_BYTES {
        let at = address.wrapping_add(text.len());
        // The next page may not be there.
        let length = buffer.len().min(PAGE_BYTES - at % PAGE_BYTES);
        if !copy(at, buffer.as_mut_ptr() as usize, length) || text.try_reserve(length).is_err() {
            break;
        }
        let end = buffer.iter().take(length).position(|&byte| byte == 0);
        text.extend(buffer.iter().take(end.unwrap_or(length)));
        if end.is_some() {
            break;
        }
    }
    text.into()
}

/// The address of a C string with this text, which stays for the host to read. It is empty once the room is used up.
pub fn keep(text: &[u8]) -> u64 {
    static KEPT: [AtomicU8; KEPT_BYTES] = [const { AtomicU8::new(0) }; KEPT_BYTES];
    static USED: AtomicUsize = AtomicUsize::new(0);
    let start = USED.fetch_add(text.len() + 1, Relaxed);
    let Some(place) = KEPT.get(start..=start + text.len()) else { return c"".as_ptr() as u64 };
    for (to, from) in place.iter().zip(text) {
        to.store(*from, Relaxed);
    }
    place.as_ptr() as u64
}
