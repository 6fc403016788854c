//! Names files by the arguments of the calls that make or use them, once the kernel has accepted those.

use std::ffi::{CStr, c_char, c_int};

use fathom_agent_trace::io::{Call, FileId, Naming};
use fathom_agent_trace::{Body, writer};

use crate::descriptors;

/// The errors that the kernel gives only after it has read a path or an address. After others, the pointer may be bad.
const ERRORS_AFTER_READING: [c_int; 12] = [
    libc::ENOENT,
    libc::EEXIST,
    libc::ENOTDIR,
    libc::EISDIR,
    libc::EACCES,
    libc::ELOOP,
    libc::ENOTEMPTY,
    libc::EROFS,
    libc::EINPROGRESS,
    libc::ECONNREFUSED,
    libc::ETIMEDOUT,
    libc::ENETUNREACH,
];

/// Whether a call with this outcome has read its path or address. `result` is the negative errno after a failure.
pub fn has_read_argument(result: i64) -> bool {
    result >= 0 || ERRORS_AFTER_READING.contains(&(-result as c_int))
}

/// Tells the recorder a name, and returns its id.
pub fn announce(naming: Naming, base: FileId, text: &[u8], is_durable: bool) -> FileId {
    let mut file = FileId::of(naming, base, text);
    if is_durable {
        file = file.durable();
    }
    writer::report(Body::FileNamed { file, naming, base }, text);
    file
}

/// The file at a path, which is relative to the descriptor `folder`. An empty or null path stands for that itself.
///
/// # Safety
///
/// `path` must be null or a C string.
pub unsafe fn file_at(folder: c_int, path: usize, is_durable: bool) -> FileId {
    // SAFETY: the caller vouches for it.
    let path = if path == 0 { &[] } else { unsafe { CStr::from_ptr(path as *const c_char) }.to_bytes() };
    match path {
        [] => descriptors::file_of(folder),
        [b'/', ..] => announce(Naming::Path, FileId::NONE, path, is_durable),
        _ => announce(Naming::Path, descriptors::known_file(folder), path, is_durable),
    }
}

fn plain(name: &str) -> FileId {
    announce(Naming::Plain, FileId::NONE, name.as_bytes(), false)
}

fn socket_name(domain: c_int, kind: c_int) -> &'static str {
    match (domain, kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)) {
        (libc::AF_UNIX, _) => "unix socket",
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM) => "tcp socket",
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM) => "udp socket",
        (libc::AF_NETLINK, _) => "netlink socket",
        _ => "socket",
    }
}

/// Names both descriptors that a call has stored at `address`.
///
/// # Safety
///
/// The call must have succeeded.
unsafe fn name_pair(address: usize, name: &str) {
    let file = plain(name);
    // SAFETY: the kernel has just written them.
    for descriptor in unsafe { (address as *const [c_int; 2]).read_unaligned() } {
        descriptors::set(descriptor, file);
    }
}

/// Follows what a call has done to the descriptors, other than opening a path. `file` is the one that it acted on.
/// Returns the file to report the call on.
///
/// # Safety
///
/// The arguments and the result must be those of a call that has just returned.
pub unsafe fn follow(call: Call, arguments: [usize; 4], result: i64, file: FileId) -> FileId {
    let [first, second, third, fourth] = arguments;
    if matches!(call, Call::Connect | Call::Bind) && has_read_argument(result) && second != 0 {
        let length = (third as u32 as usize).min(size_of::<libc::sockaddr_storage>());
        // SAFETY: the kernel has read that many bytes there.
        let address = unsafe { std::slice::from_raw_parts(second as *const u8, length) };
        let naming = if call == Call::Connect { Naming::Connected } else { Naming::Bound };
        let named = announce(naming, file, address, false);
        descriptors::set(first as c_int, named);
        return named;
    }
    if result < 0 {
        return file;
    }
    let made = result as c_int;
    match call {
        Call::Accept | Call::Accept4 => descriptors::set(made, announce(Naming::Accepted, file, &[], false)),
        Call::Socket => descriptors::set(made, plain(socket_name(first as c_int, second as c_int))),
        Call::Dup | Call::Dup2 | Call::Dup3 => descriptors::set(made, file),
        Call::Fcntl if matches!(second as c_int, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => descriptors::set(made, file),
        Call::Chdir | Call::Fchdir => descriptors::set(libc::AT_FDCWD, file),
        Call::CloseRange if third as u32 & libc::CLOSE_RANGE_CLOEXEC == 0 => {
            descriptors::forget(first as u32..=second as u32);
        }
        // SAFETY: it has succeeded.
        Call::Pipe | Call::Pipe2 => unsafe { name_pair(first, "pipe") },
        // SAFETY: as above.
        Call::Socketpair => unsafe { name_pair(fourth, "socket pair") },
        _ => {}
    }
    file
}
