//! C++'s `new` and `delete`, where the allocator has its own that do not call `malloc` and `free`. jemalloc, tcmalloc
//! and the sanitizers do.
//!
//! Exporting these names would put us before a plugin's private operators too. So only the calls that the loader binds
//! to the allocator's are sent through the hooks.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fathom_agent_trace::linkage::{Object, each_object};

use crate::{next, sampler};

macro_rules! operators {
    ($($index:literal $name:literal $hook:ident,)*) => {
        const NAMES: &[&CStr] = &[$($name),*];

        fn hook(index: usize) -> usize {
            [$($hook::<$index> as *const () as usize),*][index]
        }
    };
}
operators! {
    0 c"_Znwm" new,
    1 c"_ZdlPv" delete,
    2 c"_Znam" new,
    3 c"_ZnwmRKSt9nothrow_t" new,
    4 c"_ZnamRKSt9nothrow_t" new,
    5 c"_ZnwmSt11align_val_t" new,
    6 c"_ZnamSt11align_val_t" new,
    7 c"_ZnwmSt11align_val_tRKSt9nothrow_t" new,
    8 c"_ZnamSt11align_val_tRKSt9nothrow_t" new,
    9 c"_ZdaPv" delete,
    10 c"_ZdlPvm" delete,
    11 c"_ZdaPvm" delete,
    12 c"_ZdlPvRKSt9nothrow_t" delete,
    13 c"_ZdaPvRKSt9nothrow_t" delete,
    14 c"_ZdlPvSt11align_val_t" delete,
    15 c"_ZdaPvSt11align_val_t" delete,
    16 c"_ZdlPvmSt11align_val_t" delete,
    17 c"_ZdaPvmSt11align_val_t" delete,
    18 c"_ZdlPvSt11align_val_tRKSt9nothrow_t" delete,
    19 c"_ZdaPvSt11align_val_tRKSt9nothrow_t" delete,
}

/// The allocator's operator of each name, or 0.
static OWN: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];

extern "C" fn allocated(block: usize, size: usize) -> usize {
    sampler::allocated(block, size);
    block
}

/// It is in assembly because `std::bad_alloc` is thrown through it, which no frame of Rust's allows.
// SAFETY: it passes its arguments on in their registers, keeps the stack aligned, and describes its frame.
#[unsafe(naked)]
extern "C" fn new<const INDEX: usize>() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rdi",
        ".cfi_adjust_cfa_offset 8",
        "call qword ptr [rip + {own} + {offset}]",
        "pop rsi",
        ".cfi_adjust_cfa_offset -8",
        "mov rdi, rax",
        "jmp {allocated}",
        ".cfi_endproc",
        own = sym OWN,
        offset = const INDEX * size_of::<usize>(),
        allocated = sym allocated,
    )
}

extern "C" fn delete<const INDEX: usize>(block: usize, second: usize, third: usize) {
    sampler::freeing(block);
    // SAFETY: a hook is only installed for an operator that was found, and each takes at most three words.
    let own = unsafe { std::mem::transmute::<usize, extern "C" fn(usize, usize, usize)>(OWN[INDEX].load(Relaxed)) };
    own(block, second, third);
}

/// Call it once the sampler has started. It makes system calls.
pub fn watch() {
    let Some(malloc) = next::MALLOC.address() else { return };
    let is_allocator = |object: &Object| object.contains(malloc);
    let mut has_operators = false;
    each_object(|object| {
        has_operators |= is_allocator(&object) && object.mentions(NAMES[0]);
        !has_operators
    });
    if !has_operators {
        return;
    }
    for (name, own) in NAMES.iter().zip(&OWN) {
        // SAFETY: the name is a C string.
        let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize;
        each_object(|object| {
            own.fetch_or(if is_allocator(&object) && object.contains(found) { found } else { 0 }, Relaxed);
            true
        });
    }
    // SAFETY: it only clears the error of a name that was not found.
    unsafe { libc::dlerror() };
    let index_of = |name: &CStr| NAMES.iter().position(|known| *known == name).filter(|&at| OWN[at].load(Relaxed) != 0);
    each_object(|object| {
        if !is_allocator(&object) {
            return object.redirect(|name| index_of(name).map(hook));
        }
        // One of its operators may call another, or `malloc`, and that block must not count twice.
        let unhooked = |name: &CStr| index_of(name).map(|index| OWN[index].load(Relaxed)).or_else(|| next::named(name));
        if object.redirect(|name| unhooked(name).filter(|&function| object.contains(function))) {
            NAMES
                .iter()
                .filter_map(|name| index_of(name))
                .for_each(|index| _ = object.redefine(NAMES[index], hook(index)));
        }
        true
    });
}
