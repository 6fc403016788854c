//! The system calls that both agents make as they are set up: shared memory, and its way to a recorder.

use std::ffi::CStr;

use fathom_agent_journal::SOCKET_VARIABLE;

pub fn keeping_errno<T>(act: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own, and lives as long as the thread.
    unsafe {
        let before = *libc::__errno_location();
        let outcome = act();
        *libc::__errno_location() = before;
        outcome
    }
}

/// An environment variable. Use it before the program can change its environment.
pub(crate) fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: `getenv` gives null or a C string.
    unsafe {
        Some(libc::getenv(name.as_ptr())).filter(|value| !value.is_null()).map(|value| CStr::from_ptr(value).to_bytes())
    }
}

/// The start of a file. It uses only the calls and flags with which the loader reads a library.
pub(crate) fn read_file<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the path is a C string, the read stays within the buffer, and the descriptor is this function's own.
    let length = unsafe {
        let fd = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        if fd < 0 {
            return None;
        }
        let length = libc::read(fd, buffer.as_mut_ptr().cast(), buffer.len());
        libc::close(fd);
        length
    };
    buffer.get(..usize::try_from(length).ok()?)
}

/// A sparse memfd: where it is mapped, and its descriptor.
pub fn create(name: &CStr, bytes: usize) -> Option<(usize, i32)> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls get a C string, a local and a descriptor that was just made, and map where the kernel likes.
    unsafe {
        // Passing the limit on file size would raise a signal.
        (libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) == 0 && limit.rlim_cur >= bytes as u64).then_some(())?;
        let first = libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
        // In a host that has closed its standard streams, what it prints must not land here.
        let fd = if (0..3).contains(&first) { libc::fcntl(first, libc::F_DUPFD_CLOEXEC, 3) } else { first };
        if fd != first {
            libc::close(first);
        }
        let is_sized = fd >= 0 && libc::ftruncate(fd, bytes as i64) == 0;
        let base = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, fd, 0);
        if !is_sized || base == libc::MAP_FAILED {
            libc::close(fd);
            return None;
        }
        // Shrinking it would make the next write a SIGBUS.
        libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK);
        libc::madvise(base, bytes, libc::MADV_DONTDUMP);
        Some((base as usize, fd))
    }
}

fn recorders_address() -> Option<(libc::sockaddr_un, usize)> {
    let name = variable(SOCKET_VARIABLE)?;
    // SAFETY: zeros are a valid address.
    let mut address = unsafe { std::mem::zeroed::<libc::sockaddr_un>() };
    address.sun_family = libc::AF_UNIX as _;
    let length = address.sun_path.iter_mut().skip(1).zip(name).map(|(to, from)| *to = *from as _).count();
    Some((address, size_of::<libc::sa_family_t>() + 1 + length))
}

/// Sends a descriptor to the recorder that launched us. Returns whether one has got it.
pub fn send(fd: i32) -> bool {
    let Some((mut address, length)) = recorders_address() else { return false };
    // SAFETY: every pointer is to a local that outlives its call, zeros are a valid message, and the control buffer
    // has room for one descriptor.
    unsafe {
        let (mut message, mut control) = (std::mem::zeroed::<libc::msghdr>(), [0u64; 3]);
        (message.msg_name, message.msg_namelen) = ((&raw mut address).cast(), length as _);
        (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control) as _);
        let rights = libc::CMSG_FIRSTHDR(&message);
        ((*rights).cmsg_level, (*rights).cmsg_type, (*rights).cmsg_len) =
            (libc::SOL_SOCKET, libc::SCM_RIGHTS, libc::CMSG_LEN(4) as _);
        libc::CMSG_DATA(rights).cast::<i32>().write_unaligned(fd);
        let socket = libc::socket(libc::AF_UNIX, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0);
        let is_sent = libc::sendmsg(socket, &message, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) >= 0;
        libc::close(socket);
        is_sent
    }
}
