//! Follows `FILE` streams. glibc's `fread`, `printf` and the like reach the kernel through a table of functions, and
//! not through a symbol that can be interposed. So the entries that make the system calls are replaced.
//!
//! glibc checks only that a stream's table is one of its own, which it still is.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;

use fathom_agent_preload::{Symbol, call_at, symbols};
use fathom_agent_trace::io::Call;
use fathom_agent_trace::loaded_objects::for_each_object;
use libc::FILE;

use crate::call_hooks::CWD;
use crate::{descriptors, tracer};

/// The tables for bytes, wide characters and `popen` lie within this many bytes of each other.
const TABLES_WITHIN_BYTES: usize = 8192;

symbols!(
    TABLE = c"_IO_file_jumps",
    READ = c"_IO_file_read",
    WRITE = c"_IO_file_write",
    SEEK = c"_IO_file_seek",
    STAT = c"_IO_file_stat",
    CLOSE = c"_IO_file_close",
    CLOSE_PIPE = c"_IO_proc_close",
    FOPEN = c"fopen",
    FOPEN64 = c"fopen64",
    FREOPEN = c"freopen",
    FREOPEN64 = c"freopen64"
);

pub fn resolve_all() {
    for symbol in ALL {
        symbol.resolve();
    }
}

/// A stream's descriptor, as an argument of a system call. `fileno` might change `errno`.
fn descriptor_of(stream: *mut FILE) -> usize {
    /// The offset of `_fileno`, which is part of glibc's ABI.
    const DESCRIPTOR_OFFSET: usize = 14 * size_of::<usize>();
    // SAFETY: glibc passes and returns only its own streams.
    (unsafe { *stream.byte_add(DESCRIPTOR_OFFSET).cast::<c_int>() }) as usize
}

/// Each line is `hook = the entry that it replaces(the arguments after the stream) -> result = the system call[its
/// arguments after the descriptor]`.
macro_rules! table_hooks {
    ($($name:ident = $symbol:ident($($argument:ident),*) -> $result:ty = $call:ident[$($traced:ident),*];)*) => {
        $(
            extern "C" fn $name(stream: *mut FILE, $($argument: usize),*) -> $result {
                let begun = tracer::begin(Call::$call, &[descriptor_of(stream), $($traced),*], &$symbol);
                let result = call_at!($symbol.found(), (stream: *mut FILE $(, $argument: usize)*) -> $result).unwrap_or(-1);
                if let Some(begun) = &begun {
                    // SAFETY: the call has just returned, and none of these has a pointer that is followed.
                    unsafe { tracer::end(begun, result as i64) };
                }
                result
            }
        )*

        /// Each entry with its hook.
        fn replacements() -> impl Iterator<Item = (&'static Symbol, *const c_void)> {
            [$((&$symbol, $name as *const c_void),)* (&CLOSE_PIPE, close_pipe as *const c_void)].into_iter()
        }
    };
}

table_hooks! {
    read_stream = READ(buffer, size) -> isize = Read[buffer, size];
    write_stream = WRITE(buffer, size) -> isize = Write[buffer, size];
    seek_stream = SEEK(offset, whence) -> isize = Lseek[];
    stat_stream = STAT(status) -> c_int = Fstat[];
    close_stream = CLOSE() -> c_int = Close[];
}

/// It also waits for the child of the `popen`, so it is not timed.
extern "C" fn close_pipe(stream: *mut FILE) -> c_int {
    if tracer::is_tracing() {
        let descriptor = descriptor_of(stream) as u32;
        descriptors::forget(descriptor..=descriptor);
    }
    call_at!(CLOSE_PIPE.found(), (stream: *mut FILE) -> c_int).unwrap_or(-1)
}

/// Replaces the entries in all of glibc's tables. It makes system calls.
pub fn install() {
    let Some(table) = TABLE.found() else { return };
    for_each_object(|object| {
        if !object.contains(table) {
            return ControlFlow::Continue(());
        }
        let hook_for =
            |word| replacements().find(|(symbol, _)| symbol.found() == Some(word)).map(|(_, hook)| hook as usize);
        object.replace_constants(table.saturating_sub(TABLES_WITHIN_BYTES)..table + TABLES_WITHIN_BYTES, hook_for);
        ControlFlow::Break(())
    });
}

macro_rules! opening_hooks {
    ($($name:ident = $symbol:ident($($argument:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(path: usize, $($argument: usize),*) -> *mut FILE {
            // Without a path, `freopen` opens the stream's own file again.
            let begun = if path == 0 { None } else { tracer::begin(Call::Openat, &[CWD, path], &$symbol) };
            let stream = call_at!($symbol.address(), (path: usize, $($argument: usize),*) -> *mut FILE);
            let stream = stream.unwrap_or(std::ptr::null_mut());
            if let Some(begun) = &begun {
                let result = if stream.is_null() { -1 } else { descriptor_of(stream) as i64 };
                // SAFETY: the call has just returned, and had this path.
                unsafe { tracer::end(begun, result) };
            }
            stream
        }
    )*};
}

opening_hooks! {
    fopen = FOPEN(mode);
    fopen64 = FOPEN64(mode);
    freopen = FREOPEN(mode, old_stream);
    freopen64 = FREOPEN64(mode, old_stream);
}
