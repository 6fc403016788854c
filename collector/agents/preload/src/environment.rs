//! Takes this library out of `LD_PRELOAD` when the next program could not load it, as after a `chroot`.
//!
//! The loader would print a message then, or fail for want of a library that only we need. All of this may run in the
//! child of a `vfork`, so it allocates nothing.

use std::ffi::{CStr, c_char, c_long, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fathom_agent_trace::{Body, HEAP_AGENT, IO_AGENT, sys, writer};

use crate::{Symbol, call_at};

/// An array of C strings that ends with a null.
pub type Environment = *const *mut c_char;

const PREFIX: &[u8] = b"LD_PRELOAD=";
/// The characters that separate the libraries in `LD_PRELOAD`.
const SEPARATORS: &[u8] = b": ";

/// This library and those that it needs. Not set if the program had a seccomp filter from its start.
static LIBRARIES: OnceLock<[Option<Library>; 4]> = OnceLock::new();
static SYSCALL: Symbol = Symbol::new(c"syscall");
static HAS_SECCOMP_FILTER: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static environ: Environment;
    // Only the addresses of these are used, to find libgcc_s and libc.
    fn _Unwind_GetIP();
    fn gnu_get_libc_version() -> *const c_char;
}

struct Library {
    path: &'static CStr,
    file: FileId,
}

#[derive(PartialEq)]
struct FileId {
    device: libc::dev_t,
    inode: libc::ino_t,
}

/// Makes a system call that takes a folder, a path, one more argument and flags. It goes past the I/O agent's hooks, as
/// it is not the program's.
fn ask_about_path(number: c_long, path: &CStr, argument: usize) -> Option<c_long> {
    let folder = c_long::from(libc::AT_FDCWD);
    let path = path.as_ptr();
    let flags = 0;
    call_at!(SYSCALL.address(), (number: c_long, folder: c_long, path: *const c_char, argument: usize, flags: usize) -> c_long)
}

impl FileId {
    fn of(path: &CStr) -> Option<FileId> {
        // SAFETY: zeros are a valid `stat`, and the call writes one.
        let status = unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            if ask_about_path(libc::SYS_newfstatat, path, &raw mut status as usize) != Some(0) {
                return None;
            }
            status
        };
        Some(FileId { device: status.st_dev, inode: status.st_ino })
    }
}

impl Library {
    fn containing(function: *const c_void) -> Option<Library> {
        // SAFETY: zeros are a valid `Dl_info`. The name is the loader's, of a library that is never unloaded.
        let path = unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(function, &mut found) == 0 {
                return None;
            }
            CStr::from_ptr(found.dli_fname)
        };
        Some(Library { path, file: FileId::of(path)? })
    }

    /// Whether its path still leads to the same readable file. `access` leaves out the capabilities that an exec would
    /// take away.
    fn can_be_loaded(&self) -> bool {
        let is_readable = ask_about_path(libc::SYS_faccessat, self.path, libc::R_OK as usize) == Some(0);
        is_readable && FileId::of(self.path).is_some_and(|file| file == self.file)
    }
}

pub fn own_environment() -> Environment {
    // SAFETY: it is one word, which the C library sets.
    unsafe { environ }
}

/// Notes which files the libraries are, for `before_exec`. `function_of_another` is in a further library that the
/// agent needs. It makes system calls.
pub fn remember_libraries(function_of_another: Option<*const c_void>) {
    let common = [note_seccomp_filter as _, _Unwind_GetIP as _, gnu_get_libc_version as *const c_void];
    let [own, unwinder, libc] = common.map(Library::containing);
    LIBRARIES.get_or_init(|| [own, unwinder, libc, function_of_another.and_then(Library::containing)]);
}

/// Makes `before_exec` always take this library out. Under a filter the libraries cannot be checked, and the next
/// program's agent would have to stay idle anyway.
pub fn note_seccomp_filter() {
    HAS_SECCOMP_FILTER.store(true, Relaxed);
}

fn is_our_library(path: &[u8]) -> bool {
    [HEAP_AGENT, IO_AGENT].iter().any(|name| path.ends_with(name.as_bytes()))
}

/// Removes our entries from a list of libraries, and fills its end with zeros.
fn remove_our_library(list: &mut [u8]) {
    let mut start = 0;
    let mut kept_bytes = 0;
    while start < list.len() {
        let length = list[start..].iter().take_while(|byte| !SEPARATORS.contains(byte)).count();
        let next_start = list.len().min(start + length + 1);
        if !is_our_library(&list[start..start + length]) {
            list.copy_within(start..next_start, kept_bytes);
            kept_bytes += next_start - start;
        }
        start = next_start;
    }
    list[kept_bytes..].fill(0);
}

/// Takes this library out of the environment's `LD_PRELOAD`, unless the next program is sure to load it.
///
/// The variable is shortened in place, since the caller owns the array and may free each string in it.
pub(crate) fn before_exec(environment: Environment) {
    if environment.is_null() {
        return;
    }
    for index in 0.. {
        // SAFETY: an environment is an array of C strings that ends with a null.
        let variable = unsafe { *environment.add(index) };
        if variable.is_null() {
            return;
        }
        // SAFETY: as above.
        let Some(list) = unsafe { CStr::from_ptr(variable) }.to_bytes().strip_prefix(PREFIX) else { continue };
        if !list.split(|byte| SEPARATORS.contains(byte)).any(is_our_library) {
            continue;
        }
        let libraries = if HAS_SECCOMP_FILTER.load(Relaxed) { None } else { LIBRARIES.get() };
        if let Some(libraries) = libraries
            && sys::keeping_errno(|| libraries.iter().flatten().all(Library::can_be_loaded))
        {
            return;
        }
        let length = list.len();
        // SAFETY: a string with our path in it was made at run time, so it can be written to.
        let list = unsafe { std::slice::from_raw_parts_mut(variable.add(PREFIX.len()).cast(), length) };
        remove_our_library(list);
        writer::report(Body::LeftOut { is_filtered: libraries.is_none() }, &[]);
    }
}
