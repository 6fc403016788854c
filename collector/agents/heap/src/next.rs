//! The functions that the program would have had without us.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const EARLY_WORDS: usize = 2048;

/// Before glibc 2.34, `dlsym` itself allocates. Those few blocks come from here, and are never used again.
#[repr(align(16))]
struct Early([AtomicUsize; EARLY_WORDS]);

static EARLY: Early = Early([const { AtomicUsize::new(0) }; EARLY_WORDS]);
static EARLY_USED: AtomicUsize = AtomicUsize::new(0);
static IS_RESOLVING: AtomicBool = AtomicBool::new(false);

pub struct Symbol(&'static CStr, AtomicUsize);

macro_rules! symbols {
    ($($name:ident = $text:literal),*) => {
        $(pub static $name: Symbol = Symbol($text, AtomicUsize::new(0));)*
        static ALL: &[&Symbol] = &[$(&$name),*];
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

/// Calls the next function of a name, if it has been found.
macro_rules! forward {
    ($symbol:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        $crate::next::$symbol.address().map(|address| {
            // SAFETY: the symbol is of a function with the signature of the hook that has its name.
            let function = unsafe { std::mem::transmute::<usize, extern "C" fn($($type),*) -> $result>(address) };
            function($($argument),*)
        })
    };
}
pub(crate) use forward;

/// Before glibc 2.36, `RTLD_NEXT` finds the oldest version of a symbol, and the oldest `posix_spawn` behaves otherwise.
fn find(name: &CStr) -> usize {
    // SAFETY: the name and the versions are C strings.
    unsafe {
        let found = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        let has_versions = cfg!(target_arch = "x86_64") && name.to_bytes().starts_with(b"posix_spawn");
        if has_versions && found == libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), c"GLIBC_2.2.5".as_ptr()) {
            return libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), c"GLIBC_2.15".as_ptr()) as usize;
        }
        found as usize
    }
}

/// Starting a thread allocates, so this is over before there is a second one.
#[cold]
#[inline(never)]
pub fn resolve() {
    if !IS_RESOLVING.swap(true, Relaxed) {
        for Symbol(name, at) in ALL {
            at.store(find(name), Relaxed);
        }
        // Libraries whose constructors run before ours allocate too.
        crate::startup::start();
    }
}

impl Symbol {
    /// None only while the symbols are being looked up.
    #[inline(always)]
    pub fn address(&self) -> Option<usize> {
        if self.1.load(Relaxed) == 0 {
            resolve();
        }
        Some(self.1.load(Relaxed)).filter(|&address| address != 0)
    }
}

#[cfg(target_arch = "x86_64")]
pub fn named(name: &CStr) -> Option<usize> {
    ALL.iter().find(|symbol| symbol.0 == name)?.address()
}

/// A zeroed block, or 0.
pub fn early(size: usize) -> usize {
    let words = size.min(8 * EARLY_WORDS).div_ceil(16) * 2 + 2;
    let first = EARLY_USED.fetch_add(words, Relaxed);
    EARLY.0.get(first..first + words).map_or(0, |block| block.as_ptr() as usize)
}

/// For an early block, how many bytes may be read from it on.
#[inline(always)]
pub fn early_room(address: usize) -> Option<usize> {
    let offset = address.wrapping_sub(EARLY.0.as_ptr() as usize);
    (offset < 8 * EARLY_WORDS).then(|| 8 * EARLY_WORDS - offset)
}
