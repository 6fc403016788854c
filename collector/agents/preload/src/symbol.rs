//! Finds the functions that our hooks interpose, with `dlsym(RTLD_NEXT)`, and calls them.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The versions of functions that glibc keeps only for old programs, such as `__xstat`. `dlsym` does not find those.
const OLD_VERSIONS: [&CStr; 3] = [c"GLIBC_2.2.5", c"GLIBC_2.4", c"GLIBC_2.17"];

pub struct Symbol {
    pub name: &'static CStr,
    /// 0 until it has been found.
    address: AtomicUsize,
}

/// Declares a static `Symbol` for each `CONSTANT = c"name"`, and lists them in `ALL`.
#[macro_export]
macro_rules! symbols {
    ($($constant:ident = $name:literal),*) => {
        $(pub static $constant: $crate::Symbol = $crate::Symbol::new($name);)*
        static ALL: &[&$crate::Symbol] = &[$(&$constant),*];
    };
}

/// Calls the function at an `Option<usize>`, which must have this signature. Gives None without an address.
///
/// It is a macro so that the call is made from the hook's own frame.
#[macro_export]
macro_rules! call_at {
    ($address:expr, ($($argument:ident: $type:ty),*) -> $result:ty) => {
        $address.map(|address| {
            // SAFETY: the address is of a function with the signature of the hook that has its name.
            let function = unsafe { std::mem::transmute::<usize, extern "C" fn($($type),*) -> $result>(address) };
            function($($argument),*)
        })
    };
}

/// The address of the next library's function of this name; 0 if there is none.
fn look_up(name: &CStr) -> usize {
    // SAFETY: the name and the version are C strings.
    let of_version =
        |version: &CStr| unsafe { libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()) } as usize;
    // SAFETY: the name is a C string.
    let found = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) } as usize;
    // Before glibc 2.36, `RTLD_NEXT` finds a symbol's oldest version, and the oldest `posix_spawn` behaves otherwise.
    let has_versions = cfg!(target_arch = "x86_64") && name.to_bytes().starts_with(b"posix_spawn");
    if has_versions && found == of_version(c"GLIBC_2.2.5") {
        return of_version(c"GLIBC_2.15");
    }
    if found != 0 {
        return found;
    }
    let old = OLD_VERSIONS.into_iter().map(of_version).find(|&address| address != 0);
    // SAFETY: it only clears the error, which the program might take for its own.
    unsafe { libc::dlerror() };
    old.unwrap_or(0)
}

impl Symbol {
    pub const fn new(name: &'static CStr) -> Symbol {
        Symbol { name, address: AtomicUsize::new(0) }
    }

    /// Looks the function up. That takes the loader's lock, so it is done ahead of a signal handler's or a child's call.
    #[cold]
    #[inline(never)]
    pub fn resolve(&self) {
        self.address.store(look_up(self.name), Relaxed);
    }

    /// The original function's address, if it has been looked up and the C library has it.
    #[inline(always)]
    pub fn found(&self) -> Option<usize> {
        match self.address.load(Relaxed) {
            0 => None,
            address => Some(address),
        }
    }

    /// The same, but it is looked up if need be. Another library's constructor may call a hook before ours has run.
    #[inline(always)]
    pub fn address(&self) -> Option<usize> {
        if self.found().is_none() {
            self.resolve();
        }
        self.found()
    }
}
