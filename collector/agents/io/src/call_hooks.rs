//! Interposes the functions that are each one system call.
//!
//! Every argument is passed on as a whole word, whatever its type. Linux passes the arguments of a variadic function,
//! such as `open`, as it does those of a plain one.

use fathom_agent_trace::io::Call;
use libc::{c_int, ssize_t};

use crate::{descriptors, tracer};

pub const CWD: usize = libc::AT_FDCWD as usize;

/// What a hook returns if the C library lacks its function. A program may find ours with `dlsym` all the same.
#[cold]
pub fn missing() -> i8 {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
}

/// The name of a hook, as a C string.
macro_rules! symbol_of {
    ($name:ident) => {
        fathom_agent_preload::Symbol::new(
            match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => c"",
            },
        )
    };
}
pub(crate) use symbol_of;

macro_rules! hook {
    ($name:ident ($($argument:ident),*) $result:ty, $call:ident $traced:tt) => {
        mod $name {
            pub static ORIGINAL: fathom_agent_preload::Symbol = super::symbol_of!($name);
        }

        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: usize),*) -> $result {
            let begun = tracer::begin(Call::$call, &$traced, &$name::ORIGINAL);
            let result = fathom_agent_preload::call_at!($name::ORIGINAL.address(), ($($argument: usize),*) -> $result);
            let result = result.unwrap_or_else(|| missing().into());
            if let Some(begun) = &begun {
                // SAFETY: the call has just returned, and had these arguments.
                unsafe { tracer::end(begun, result as i64) };
            }
            result
        }
    };
}

/// Each line is `[functions](their arguments) -> result = the system call[its arguments]`.
macro_rules! hooks {
    ($([$($name:ident),+] $arguments:tt -> $result:ty = $call:ident $traced:tt;)*) => {
        $($(hook!($name $arguments $result, $call $traced);)+)*
        static ALL: &[&fathom_agent_preload::Symbol] = &[$($(&$name::ORIGINAL,)+)*];
    };
}

hooks! {
    [read](fd, buffer, size) -> ssize_t = Read[fd, buffer, size];
    [__read_chk](fd, buffer, size, room) -> ssize_t = Read[fd, buffer, size];
    [pread, pread64](fd, buffer, size, offset) -> ssize_t = Pread[fd, buffer, size];
    [__pread_chk, __pread64_chk](fd, buffer, size, offset, room) -> ssize_t = Pread[fd, buffer, size];
    [readv](fd, vectors, count) -> ssize_t = Readv[fd];
    [preadv, preadv64](fd, vectors, count, offset) -> ssize_t = Preadv[fd];
    [preadv2, preadv64v2](fd, vectors, count, offset, flags) -> ssize_t = Preadv2[fd];
    [recv](fd, buffer, size, flags) -> ssize_t = Recvfrom[fd, buffer, size];
    [__recv_chk](fd, buffer, size, room, flags) -> ssize_t = Recvfrom[fd, buffer, size];
    [recvfrom](fd, buffer, size, flags, address, length) -> ssize_t = Recvfrom[fd, buffer, size];
    [__recvfrom_chk](fd, buffer, size, room, flags, address, length) -> ssize_t = Recvfrom[fd, buffer, size];
    [recvmsg](fd, message, flags) -> ssize_t = Recvmsg[fd];
    [recvmmsg](fd, messages, count, flags, timeout) -> c_int = Recvmmsg[fd, messages];

    [write](fd, buffer, size) -> ssize_t = Write[fd, buffer, size];
    [pwrite, pwrite64](fd, buffer, size, offset) -> ssize_t = Pwrite[fd, buffer, size];
    [writev](fd, vectors, count) -> ssize_t = Writev[fd];
    [pwritev, pwritev64](fd, vectors, count, offset) -> ssize_t = Pwritev[fd];
    [pwritev2, pwritev64v2](fd, vectors, count, offset, flags) -> ssize_t = Pwritev2[fd];
    [send](fd, buffer, size, flags) -> ssize_t = Sendto[fd, buffer, size];
    [sendto](fd, buffer, size, flags, address, length) -> ssize_t = Sendto[fd, buffer, size];
    [sendmsg](fd, message, flags) -> ssize_t = Sendmsg[fd];
    [sendmmsg](fd, messages, count, flags) -> c_int = Sendmmsg[fd, messages];

    [sendfile, sendfile64](to, from, offset, size) -> ssize_t = Sendfile[to, from];
    [copy_file_range](from, from_offset, to, to_offset, size, flags) -> ssize_t = CopyFileRange[from];
    [splice](from, from_offset, to, to_offset, size, flags) -> ssize_t = Splice[from];

    [fsync](fd) -> c_int = Fsync[fd];
    [fdatasync](fd) -> c_int = Fdatasync[fd];
    [syncfs](fd) -> c_int = Syncfs[fd];
    [msync](address, size, flags) -> c_int = Msync[];

    [open, open64](path, flags, mode) -> c_int = Openat[CWD, path, flags];
    [__open_2, __open64_2](path, flags) -> c_int = Openat[CWD, path, flags];
    [openat, openat64](folder, path, flags, mode) -> c_int = Openat[folder, path, flags];
    [__openat_2, __openat64_2](folder, path, flags) -> c_int = Openat[folder, path, flags];
    [creat, creat64](path, mode) -> c_int = Creat[path];
    [mkstemp, mkstemp64](template) -> c_int = Openat[CWD, template];
    [mkostemp, mkostemp64](template, flags) -> c_int = Openat[CWD, template, flags];
    [mkstemps, mkstemps64](template, suffix) -> c_int = Openat[CWD, template];
    [mkostemps, mkostemps64](template, suffix, flags) -> c_int = Openat[CWD, template, flags];
    [close](fd) -> c_int = Close[fd];

    [stat, stat64, lstat, lstat64](path, status) -> c_int = Fstatat[CWD, path];
    [__xstat, __xstat64, __lxstat, __lxstat64](version, path, status) -> c_int = Fstatat[CWD, path];
    [fstat, fstat64](fd, status) -> c_int = Fstat[fd];
    [__fxstat, __fxstat64](version, fd, status) -> c_int = Fstat[fd];
    [fstatat, fstatat64](folder, path, status, flags) -> c_int = Fstatat[folder, path];
    [__fxstatat, __fxstatat64](version, folder, path, status, flags) -> c_int = Fstatat[folder, path];
    [statx](folder, path, flags, mask, status) -> c_int = Statx[folder, path];
    [access](path, mode) -> c_int = Access[path];
    [faccessat](folder, path, mode, flags) -> c_int = Faccessat[folder, path];
    [readlink](path, buffer, size) -> ssize_t = Readlink[path];
    [readlinkat](folder, path, buffer, size) -> ssize_t = Readlinkat[folder, path];
    [getdents64](fd, buffer, size) -> ssize_t = Getdents[fd];
    [lseek, lseek64](fd, offset, whence) -> ssize_t = Lseek[fd];

    [unlink, remove](path) -> c_int = Unlink[path];
    [unlinkat](folder, path, flags) -> c_int = Unlinkat[folder, path];
    [rmdir](path) -> c_int = Rmdir[path];
    [rename](from, to) -> c_int = Rename[from];
    [renameat](from_folder, from, to_folder, to) -> c_int = Renameat[from_folder, from];
    [renameat2](from_folder, from, to_folder, to, flags) -> c_int = Renameat2[from_folder, from];
    [mkdir](path, mode) -> c_int = Mkdir[path];
    [mkdirat](folder, path, mode) -> c_int = Mkdirat[folder, path];
    [ftruncate, ftruncate64](fd, size) -> c_int = Ftruncate[fd];
    [fallocate, fallocate64](fd, mode, offset, size) -> c_int = Fallocate[fd];
    [fcntl, fcntl64](fd, command, argument) -> c_int = Fcntl[fd, command];
    [flock](fd, operation) -> c_int = Flock[fd];

    [connect](fd, address, length) -> c_int = Connect[fd, address, length];
    [accept](fd, address, length) -> c_int = Accept[fd];
    [accept4](fd, address, length, flags) -> c_int = Accept4[fd];
    [poll](fds, count, timeout) -> c_int = Poll[fds, count];
    [__poll_chk](fds, count, timeout, room) -> c_int = Poll[fds, count];
    [ppoll](fds, count, timeout, mask) -> c_int = Ppoll[fds, count];
    [__ppoll_chk](fds, count, timeout, mask, room) -> c_int = Ppoll[fds, count];

    [socket](domain, kind, protocol) -> c_int = Socket[domain, kind];
    [socketpair](domain, kind, protocol, fds) -> c_int = Socketpair[domain, kind, protocol, fds];
    [bind](fd, address, length) -> c_int = Bind[fd, address, length];
    [pipe](fds) -> c_int = Pipe[fds];
    [pipe2](fds, flags) -> c_int = Pipe2[fds];
    [dup](fd) -> c_int = Dup[fd];
    [dup2](fd, to) -> c_int = Dup2[fd];
    [dup3](fd, to, flags) -> c_int = Dup3[fd];
    [close_range](first, last, flags) -> c_int = CloseRange[first, last, flags];
    [chdir](path) -> c_int = Chdir[path];
    [fchdir](fd) -> c_int = Fchdir[fd];
}

/// Each line is `function(its arguments) => the descriptors that it may close or replace inside the C library`.
macro_rules! replacing_hooks {
    ($($name:ident($($argument:ident),*) => $descriptors:expr;)*) => {
        $(
            mod $name {
                pub static ORIGINAL: fathom_agent_preload::Symbol = super::symbol_of!($name);
            }

            #[unsafe(no_mangle)]
            extern "C" fn $name($($argument: usize),*) -> c_int {
                let result = fathom_agent_preload::call_at!($name::ORIGINAL.address(), ($($argument: usize),*) -> c_int);
                if tracer::is_tracing() {
                    descriptors::forget($descriptors);
                }
                result.unwrap_or_else(|| missing().into())
            }
        )*
        static REPLACING: &[&fathom_agent_preload::Symbol] = &[$(&$name::ORIGINAL),*];
    };
}

replacing_hooks! {
    closefrom(first) => first as u32..=u32::MAX;
    daemon(keeps_folder, keeps_streams) => 0..=2;
    login_tty(fd) => 0..=2;
}

pub fn resolve_all() {
    for symbol in ALL.iter().chain(REPLACING) {
        symbol.resolve();
    }
}
