//! The functions that our hooks interpose. Looking one up may allocate, so all are looked up at once, and a hook that is
//! called meanwhile does without.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fathom_agent_preload::{Symbol, exec_hooks, symbols};

use crate::startup;

static HAS_BEGUN_RESOLVING: AtomicBool = AtomicBool::new(false);

symbols!(
    FREE = c"free",
    MALLOC = c"malloc",
    CALLOC = c"calloc",
    REALLOC = c"realloc",
    POSIX_MEMALIGN = c"posix_memalign",
    ALIGNED_ALLOC = c"aligned_alloc",
    MEMALIGN = c"memalign",
    VALLOC = c"valloc",
    PVALLOC = c"pvalloc",
    PRCTL = c"prctl",
    SYSCALL = c"syscall"
);

/// Calls the original function of one of the symbols above. Gives None if it has not been found.
macro_rules! call_original {
    ($symbol:ident $arguments:tt -> $result:ty) => {
        fathom_agent_preload::call_at!($crate::original::address(&$crate::original::$symbol), $arguments -> $result)
    };
}
pub(crate) use call_original;

/// Looks up every symbol. Only the first call does anything. It needs no lock: starting a thread allocates, so it is
/// over before there is a second thread.
#[cold]
#[inline(never)]
pub fn resolve_all() {
    if HAS_BEGUN_RESOLVING.swap(true, Relaxed) {
        return;
    }
    for symbol in ALL {
        symbol.resolve();
    }
    exec_hooks::resolve_all();
    // Libraries whose constructors run before ours allocate too.
    startup::start_once();
}

/// The original function's address. None while the symbols are being looked up, or if the C library lacks this one.
#[inline(always)]
pub fn address(symbol: &Symbol) -> Option<usize> {
    if symbol.found().is_none() {
        resolve_all();
    }
    symbol.found()
}

/// The original function of this name, if it is one that we interpose.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub fn address_of(name: &std::ffi::CStr) -> Option<usize> {
    address(ALL.iter().find(|symbol| symbol.name == name)?)
}
