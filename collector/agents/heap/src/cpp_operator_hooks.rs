//! Hooks C++'s `new` and `delete` where the allocator has its own, which do not call `malloc` and `free`. jemalloc,
//! tcmalloc and the sanitizers do.
//!
//! Exporting these names would interpose a plugin's private operators too. So only the calls that the loader binds to
//! the allocator's operators are sent through the hooks, by patching the loaded objects.

use std::ffi::CStr;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fathom_agent_trace::loaded_objects::{Object, for_each_object};

use crate::{original, sampler};

/// `operator new(size_t)`.
const PLAIN_NEW: &CStr = c"_Znwm";

/// Each line has an operator's index, its mangled name, and its hook.
macro_rules! operators {
    ($($index:literal $name:literal $hook:ident,)*) => {
        const NAMES: &[&CStr] = &[$($name),*];

        fn hook_address(index: usize) -> usize {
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

/// For each of `NAMES`, the address of the allocator's operator, or 0.
static ORIGINALS: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];

extern "C" fn after_new(block: usize, size: usize) -> usize {
    sampler::after_allocation(block, size);
    block
}

/// Calls the original operator, and then `after_new` with the block and its size. It is in assembly because
/// `std::bad_alloc` is thrown through it, which a Rust frame does not allow.
// SAFETY: it passes its arguments on in their registers, keeps the stack aligned, and describes its frame.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn new<const INDEX: usize>() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rdi",
        ".cfi_adjust_cfa_offset 8",
        "call qword ptr [rip + {originals} + {offset}]",
        "pop rsi",
        ".cfi_adjust_cfa_offset -8",
        "mov rdi, rax",
        "jmp {after_new}",
        ".cfi_endproc",
        originals = sym ORIGINALS,
        offset = const INDEX * size_of::<usize>(),
        after_new = sym after_new,
    )
}

// SAFETY: as for x86-64.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C" fn new<const INDEX: usize>() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x0, x30, [sp, #-16]!",
        ".cfi_adjust_cfa_offset 16",
        ".cfi_offset x30, -8",
        "adrp x16, {originals} + {offset}",
        "ldr x16, [x16, :lo12:{originals} + {offset}]",
        "blr x16",
        "ldp x1, x30, [sp], #16",
        ".cfi_adjust_cfa_offset -16",
        ".cfi_restore x30",
        "b {after_new}",
        ".cfi_endproc",
        originals = sym ORIGINALS,
        offset = const INDEX * size_of::<usize>(),
        after_new = sym after_new,
    )
}

extern "C" fn delete<const INDEX: usize>(block: usize, second: usize, third: usize) {
    sampler::before_free(block);
    let address = ORIGINALS[INDEX].load(Relaxed);
    // SAFETY: a hook is only installed for an operator that was found, and each takes at most three words.
    let original = unsafe { std::mem::transmute::<usize, extern "C" fn(usize, usize, usize)>(address) };
    original(block, second, third);
}

/// Whether `test` holds for the allocator, which is the object that has the address `malloc`.
fn allocator_passes(malloc: usize, test: impl Fn(&Object) -> bool) -> bool {
    let mut passes = false;
    for_each_object(|object| {
        if !object.contains(malloc) {
            return ControlFlow::Continue(());
        }
        passes = test(&object);
        ControlFlow::Break(())
    });
    passes
}

/// Fills `ORIGINALS` with the operators that the loader binds to the allocator's.
fn find_originals(malloc: usize) {
    for (name, original) in NAMES.iter().zip(&ORIGINALS) {
        // SAFETY: the name is a C string.
        let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize;
        if allocator_passes(malloc, |allocator| allocator.contains(address)) {
            original.store(address, Relaxed);
        }
    }
    // SAFETY: it only clears the error of a name that was not found.
    unsafe { libc::dlerror() };
}

/// The index of the operator of this name, if the allocator's is the one in use.
fn index_of(name: &CStr) -> Option<usize> {
    NAMES.iter().position(|known| *known == name).filter(|&index| ORIGINALS[index].load(Relaxed) != 0)
}

/// Sends the calls of libraries that are loaded later through the hooks.
fn hook_allocator(allocator: &Object) {
    // One of its operators may call another, or `malloc`, and that block must not count twice. So its own calls are
    // first bound to its own functions.
    let own_function = |name: &CStr| {
        let address = match index_of(name) {
            Some(index) => ORIGINALS[index].load(Relaxed),
            None => original::address_of(name)?,
        };
        if allocator.contains(address) { Some(address) } else { None }
    };
    if !allocator.hook_imports(own_function) {
        return;
    }
    for name in NAMES {
        if let Some(index) = index_of(name) {
            allocator.hook_export(name, hook_address(index));
        }
    }
}

/// Hooks the allocator's operators, if it has its own. Call it once the sampler has started. It makes system calls.
pub fn install() {
    let Some(malloc) = original::address(&original::MALLOC) else { return };
    if !allocator_passes(malloc, |allocator| allocator.mentions(PLAIN_NEW)) {
        return;
    }
    find_originals(malloc);
    for_each_object(|object| {
        if object.contains(malloc) {
            hook_allocator(&object);
            return ControlFlow::Continue(());
        }
        let is_hooked = object.hook_imports(|name| index_of(name).map(hook_address));
        if is_hooked { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
}
