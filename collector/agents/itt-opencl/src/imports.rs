//! Learns of a seccomp filter before the program installs it.
//!
//! The agent is loaded by `dlopen`, so unlike the heap sampler it does not stand before `prctl` and `syscall`. It
//! redirects the calls of the objects that are loaded by then. Any later one that imports them is taken to install one.

use std::ffi::{CStr, c_int, c_long};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fathom_agent_trace::linkage::{Object, each_object};
use fathom_agent_trace::sandbox;

/// It marks Go, which makes system calls without the C library.
const GO_SYMBOL: &CStr = c"crosscall2";
/// These define or forward such functions, and install no filter by themselves.
const EXEMPT: [&[u8]; 5] = [b"libc.so", b"libpthread.so", b"ld-linux", b"linux-vdso", b"libfathom_"];

/// How many objects had been loaded at the last search.
static SEARCHED_LOADS: AtomicU64 = AtomicU64::new(0);
/// How many there were at the first search. The loader lists later ones after them.
static WATCHED_OBJECTS: AtomicU64 = AtomicU64::new(0);
static FIRST_UNLOADS: AtomicU64 = AtomicU64::new(0);

/// Both are variadic, and Linux passes their arguments as it does those of a plain function.
extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    sandbox::Step::of_prctl(option, a).prepare();
    // SAFETY: the program has made this very call.
    unsafe { libc::prctl(option, a, b, c, d) }
}

extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
    sandbox::Step::of_syscall(number, [a, b, c]).prepare();
    // SAFETY: the program has made this very call.
    unsafe { libc::syscall(number, a, b, c, d, e, f) }
}

fn hook_of(name: &CStr) -> Option<usize> {
    match name.to_bytes() {
        b"prctl" => Some(prctl as *const () as usize),
        b"syscall" => Some(syscall as *const () as usize),
        _ => None,
    }
}

/// Whether the object could install a filter without our knowing.
fn is_unwatched(object: &Object, may_redirect: bool) -> bool {
    if EXEMPT.iter().any(|exempt| object.file_name().starts_with(exempt)) {
        return false;
    }
    let imports_them = object.mentions(c"prctl") || object.mentions(c"syscall");
    object.mentions(GO_SYMBOL) || (imports_them && !(may_redirect && object.redirect(hook_of)))
}

/// Ends the agent's system calls if anything that has been loaded so far could install a filter without our knowing.
/// The first call must come right after the agent was found to have no filter.
pub fn check() {
    if sandbox::may_be_filtered() {
        return;
    }
    let searched = SEARCHED_LOADS.load(Relaxed);
    let (mut loads, mut index) = (searched, 0);
    each_object(|object| {
        loads = object.loads();
        index += 1;
        // After an unloading, a later object may have a place among the first.
        let is_watched = index <= WATCHED_OBJECTS.load(Relaxed) && object.unloads() == FIRST_UNLOADS.load(Relaxed);
        if searched == 0 {
            FIRST_UNLOADS.store(object.unloads(), Relaxed);
        }
        let is_new = loads != searched && !is_watched;
        if is_new && is_unwatched(&object, searched == 0) {
            sandbox::expect_filter();
        }
        loads != searched
    });
    if searched == 0 {
        WATCHED_OBJECTS.store(index, Relaxed);
    }
    SEARCHED_LOADS.store(loads, Relaxed);
}
