//! Finds the functions that our hooks interpose, with `dlsym(RTLD_NEXT)`, and calls them.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::startup;

static HAS_BEGUN_RESOLVING: AtomicBool = AtomicBool::new(false);

pub struct Symbol {
    name: &'static CStr,
    /// 0 until it has been found.
    address: AtomicUsize,
}

macro_rules! symbols {
    ($($constant:ident = $name:literal),*) => {
        $(pub static $constant: Symbol = Symbol { name: $name, address: AtomicUsize::new(0) };)*
        static ALL: &[&Symbol] = &[$(&$constant),*];
    };
}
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
    SYSCALL = c"syscall",
    EXECVE = c"execve",
    EXECVPE = c"execvpe",
    FEXECVE = c"fexecve",
    EXECV = c"execv",
    EXECVP = c"execvp",
    EXECL = c"execl",
    EXECLP = c"execlp",
    EXECLE = c"execle",
    POSIX_SPAWN = c"posix_spawn",
    POSIX_SPAWNP = c"posix_spawnp",
    SYSTEM = c"system",
    POPEN = c"popen"
);

/// Calls the original function of one of the symbols above. Gives None if it has not been found.
macro_rules! call_original {
    ($symbol:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        $crate::original::$symbol.address().map(|address| {
            // SAFETY: the symbol is of a function with the signature of the hook that has its name.
            let function = unsafe { std::mem::transmute::<usize, extern "C" fn($($type),*) -> $result>(address) };
            function($($argument),*)
        })
    };
}
pub(crate) use call_original;

/// The address of the next library's function of this name; 0 if there is none.
fn look_up(name: &CStr) -> usize {
    // SAFETY: the name and the versions are C strings.
    unsafe {
        let found = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        // Before glibc 2.36, `RTLD_NEXT` finds a symbol's oldest version, and the oldest `posix_spawn` behaves
        // otherwise.
        let has_versions = cfg!(target_arch = "x86_64") && name.to_bytes().starts_with(b"posix_spawn");
        if has_versions && found == libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), c"GLIBC_2.2.5".as_ptr()) {
            return libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), c"GLIBC_2.15".as_ptr()) as usize;
        }
        found as usize
    }
}

/// Looks up every symbol. Only the first call does anything. It needs no lock: starting a thread allocates, so it is
/// over before there is a second thread.
#[cold]
#[inline(never)]
pub fn resolve_all() {
    if HAS_BEGUN_RESOLVING.swap(true, Relaxed) {
        return;
    }
    for symbol in ALL {
        symbol.address.store(look_up(symbol.name), Relaxed);
    }
    // Libraries whose constructors run before ours allocate too.
    startup::start_once();
}

impl Symbol {
    /// The original function's address. None while the symbols are being looked up, or if the C library lacks this one.
    #[inline(always)]
    pub fn address(&self) -> Option<usize> {
        if self.address.load(Relaxed) == 0 {
            resolve_all();
        }
        match self.address.load(Relaxed) {
            0 => None,
            address => Some(address),
        }
    }
}

/// The original function of this name, if it is one that we interpose.
#[cfg(target_arch = "x86_64")]
pub fn address_of(name: &CStr) -> Option<usize> {
    ALL.iter().find(|symbol| symbol.name == name)?.address()
}
