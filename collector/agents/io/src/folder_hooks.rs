//! Follows `opendir`, `readdir` and `closedir`, which make their system calls inside the C library.

use std::ffi::c_int;

use fathom_agent_preload::{call_at, symbols};
use fathom_agent_trace::io::Call;

use crate::call_hooks::CWD;
use crate::tracer;

symbols!(OPENDIR = c"opendir", CLOSEDIR = c"closedir", READDIR = c"readdir", READDIR64 = c"readdir64");

pub fn resolve_all() {
    for symbol in ALL {
        symbol.resolve();
    }
}

/// The start of glibc's `DIR`. It is only read, so another layout would spoil a count and nothing else.
#[repr(C)]
#[derive(Clone, Copy)]
struct Folder {
    descriptor: c_int,
    lock: c_int,
    buffer_bytes: usize,
    filled_bytes: usize,
    /// Where the next entry is in the buffer.
    offset: usize,
}

/// None for a null pointer, which `closedir` refuses without a crash.
fn state_of(folder: *const Folder) -> Option<Folder> {
    // SAFETY: the pointer is to an open `DIR`, which is larger than this.
    (!folder.is_null()).then(|| unsafe { folder.read_volatile() })
}

#[unsafe(no_mangle)]
extern "C" fn opendir(path: usize) -> *const Folder {
    let begun = tracer::begin(Call::Openat, &[CWD, path], &OPENDIR);
    let folder = call_at!(OPENDIR.address(), (path: usize) -> *const Folder).unwrap_or_default();
    if let Some(begun) = &begun {
        // SAFETY: the call has just returned, and had this path.
        unsafe { tracer::end(begun, state_of(folder).map_or(-1, |state| state.descriptor.into())) };
    }
    folder
}

#[unsafe(no_mangle)]
extern "C" fn closedir(folder: *const Folder) -> c_int {
    let begun = state_of(folder).and_then(|state| tracer::begin(Call::Close, &[state.descriptor as usize], &CLOSEDIR));
    let result = call_at!(CLOSEDIR.address(), (folder: *const Folder) -> c_int).unwrap_or(-1);
    if let Some(begun) = &begun {
        // SAFETY: the call has just returned, and has no pointer that is followed.
        unsafe { tracer::end(begun, result.into()) };
    }
    result
}

macro_rules! reading_hooks {
    ($($name:ident = $symbol:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(folder: *const Folder) -> usize {
            // It asks the kernel only when its buffer is used up.
            let used_up = state_of(folder).filter(|state| state.offset >= state.filled_bytes);
            let begun = used_up.and_then(|state| tracer::begin(Call::Getdents, &[state.descriptor as usize], &$symbol));
            let entry = call_at!($symbol.address(), (folder: *const Folder) -> usize).unwrap_or(0);
            if let Some(begun) = &begun {
                // SAFETY: the call has just returned, and has no pointer that is followed.
                unsafe { tracer::end(begun, 0) };
            }
            entry
        }
    )*};
}

reading_hooks! {
    readdir = READDIR;
    readdir64 = READDIR64;
}
