//! Creates the memory that an agent shares with a recorder, and sends its descriptor there. Both make system calls.

use std::ffi::CStr;
use std::os::fd::RawFd;

use fathom_agent_journal::SOCKET_VARIABLE;

use crate::sys;

const FIRST_NON_STANDARD_FD: RawFd = 3;

/// A mapped memfd. Neither the mapping nor the descriptor is released when this is dropped.
pub struct Memfd {
    pub address: usize,
    pub fd: RawFd,
}

/// Whether `RLIMIT_FSIZE` allows a file of this size. Growing one beyond it would raise a signal.
fn is_within_file_size_limit(bytes: usize) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes one `rlimit`.
    let has_limit = unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) } == 0;
    has_limit && limit.rlim_cur >= bytes as u64
}

/// Creates an empty memfd, and returns its descriptor. Negative after a failure.
fn create_empty(name: &CStr) -> RawFd {
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING) };
    if !(0..FIRST_NON_STANDARD_FD).contains(&fd) {
        return fd;
    }
    // The target has closed a standard stream, and what it prints there must not land in the memfd.
    // SAFETY: the descriptor was just made, and nothing else has it.
    unsafe {
        let moved = libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, FIRST_NON_STANDARD_FD);
        libc::close(fd);
        moved
    }
}

/// Creates and maps a memfd of `bytes`. The file is sparse, so only the pages that are written take memory.
pub fn create(name: &CStr, bytes: usize) -> Option<Memfd> {
    if !is_within_file_size_limit(bytes) {
        return None;
    }
    let fd = create_empty(name);
    // SAFETY: the descriptor was just made or is negative, and the kernel chooses the address of the mapping.
    unsafe {
        let is_sized = fd >= 0 && libc::ftruncate(fd, bytes as i64) == 0;
        let base = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, fd, 0);
        if !is_sized || base == libc::MAP_FAILED {
            libc::close(fd);
            return None;
        }
        // Shrinking it would make the next write a SIGBUS.
        libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK);
        libc::madvise(base, bytes, libc::MADV_DONTDUMP);
        Some(Memfd { address: base as usize, fd })
    }
}

/// The address of the recorder's abstract socket, and that address's length.
fn recorder_address() -> Option<(libc::sockaddr_un, usize)> {
    let name = sys::environment_variable(SOCKET_VARIABLE)?;
    // SAFETY: zeros are a valid address.
    let mut address = unsafe { std::mem::zeroed::<libc::sockaddr_un>() };
    address.sun_family = libc::AF_UNIX as _;
    // An abstract name begins with a zero byte.
    let mut length = size_of::<libc::sa_family_t>() + 1;
    for (to, from) in address.sun_path.iter_mut().skip(1).zip(name) {
        *to = *from as _;
        length += 1;
    }
    Some((address, length))
}

/// Sends a descriptor to the recorder that launched the target. Returns whether there is one that got it.
pub fn send_to_recorder(fd: RawFd) -> bool {
    let Some((mut address, address_length)) = recorder_address() else { return false };
    let mut control = [0u64; 3];
    // SAFETY: every pointer is to a local that outlives its call, zeros are a valid message, and the control buffer
    // has room for one descriptor.
    unsafe {
        let mut message = std::mem::zeroed::<libc::msghdr>();
        message.msg_name = (&raw mut address).cast();
        message.msg_namelen = address_length as _;
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = size_of_val(&control) as _;

        let rights = libc::CMSG_FIRSTHDR(&message);
        (*rights).cmsg_level = libc::SOL_SOCKET;
        (*rights).cmsg_type = libc::SCM_RIGHTS;
        (*rights).cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as u32) as _;
        libc::CMSG_DATA(rights).cast::<RawFd>().write_unaligned(fd);

        let socket = libc::socket(libc::AF_UNIX, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0);
        let is_sent = libc::sendmsg(socket, &message, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) >= 0;
        libc::close(socket);
        is_sent
    }
}
