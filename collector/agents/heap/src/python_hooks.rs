//! Hooks the allocators with which CPython gets memory without `malloc`, through its own interface for that.
//!
//! With the GIL, objects of up to 512 bytes lie in arenas, and each arena counts as one block. A free-threaded build
//! keeps all objects in a mimalloc that reserves a gigabyte at a time, so there each object counts.

use std::ffi::CStr;
use std::sync::OnceLock;

use fathom_agent_trace::python::{self, Interpreter, symbol};

use crate::sampler;

/// The values of `PyMemAllocatorDomain`.
const RAW: usize = 0;
const MEM: usize = 1;
const OBJECT: usize = 2;

/// `PyObjectArenaAllocator`. Each function gets `context` first.
#[repr(C)]
#[derive(Clone, Copy)]
struct ArenaAllocator {
    context: usize,
    allocate: extern "C" fn(usize, usize) -> usize,
    free: extern "C" fn(usize, usize, usize),
}

/// `PyMemAllocatorEx`. Each function gets `context` first.
#[repr(C)]
#[derive(Clone, Copy)]
struct DomainAllocator {
    context: usize,
    malloc: extern "C" fn(usize, usize) -> usize,
    calloc: extern "C" fn(usize, usize, usize) -> usize,
    realloc: extern "C" fn(usize, usize, usize) -> usize,
    free: extern "C" fn(usize, usize),
}

/// Each is set before its hooks are installed.
static ARENAS: OnceLock<ArenaAllocator> = OnceLock::new();
static DOMAINS: [OnceLock<DomainAllocator>; 3] = [const { OnceLock::new() }; 3];

extern "C" fn allocate_arena(context: usize, size: usize) -> usize {
    let Some(original) = ARENAS.get() else { return 0 };
    sampler::counting_once(size, || (original.allocate)(context, size))
}

extern "C" fn free_arena(context: usize, arena: usize, size: usize) {
    sampler::before_free(arena);
    if let Some(original) = ARENAS.get() {
        (original.free)(context, arena, size);
    }
}

/// Only the raw domain may be served by `malloc`, so the others need not check for that.
#[inline(always)]
fn counting<const DOMAIN: usize>(size: usize, allocate: impl FnOnce(&DomainAllocator) -> usize) -> usize {
    let Some(original) = DOMAINS[DOMAIN].get() else { return 0 };
    if DOMAIN == RAW {
        return sampler::counting_once(size, || allocate(original));
    }
    let block = allocate(original);
    sampler::after_allocation(block, size);
    block
}

extern "C" fn malloc<const DOMAIN: usize>(context: usize, size: usize) -> usize {
    counting::<DOMAIN>(size, |original| (original.malloc)(context, size))
}

extern "C" fn calloc<const DOMAIN: usize>(context: usize, count: usize, size: usize) -> usize {
    counting::<DOMAIN>(count.saturating_mul(size), |original| (original.calloc)(context, count, size))
}

extern "C" fn realloc<const DOMAIN: usize>(context: usize, old: usize, size: usize) -> usize {
    sampler::before_free(old);
    counting::<DOMAIN>(size, |original| (original.realloc)(context, old, size))
}

extern "C" fn free<const DOMAIN: usize>(context: usize, block: usize) {
    sampler::before_free(block);
    if let Some(original) = DOMAINS[DOMAIN].get() {
        (original.free)(context, block);
    }
}

/// # Safety
///
/// `F` must be the type of the function of that name.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller has given the right type.
    symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

fn hook_arenas() -> Option<()> {
    let mut found = std::mem::MaybeUninit::uninit();
    // SAFETY: CPython declares both functions so, and the first fills in the whole structure.
    let original = unsafe {
        function::<extern "C" fn(*mut ArenaAllocator)>(c"PyObject_GetArenaAllocator")?(found.as_mut_ptr());
        found.assume_init()
    };
    ARENAS.set(original).ok()?;
    // SAFETY: as above.
    let set = unsafe { function::<extern "C" fn(&ArenaAllocator)>(c"PyObject_SetArenaAllocator") }?;
    set(&ArenaAllocator { context: original.context, allocate: allocate_arena, free: free_arena });
    Some(())
}

fn hook_domain<const DOMAIN: usize>() -> Option<()> {
    let mut found = std::mem::MaybeUninit::uninit();
    // SAFETY: CPython declares both functions so, and the first fills in the whole structure.
    let original = unsafe {
        function::<extern "C" fn(u32, *mut DomainAllocator)>(c"PyMem_GetAllocator")?(DOMAIN as u32, found.as_mut_ptr());
        found.assume_init()
    };
    // A debug build's allocator has a context. The interpreter knows it by its functions, so it must stay in place.
    if original.context != 0 {
        return None;
    }
    DOMAINS[DOMAIN].set(original).ok()?;
    // SAFETY: as above.
    let set = unsafe { function::<extern "C" fn(u32, &DomainAllocator)>(c"PyMem_SetAllocator") }?;
    let hooks = DomainAllocator {
        context: 0,
        malloc: malloc::<DOMAIN>,
        calloc: calloc::<DOMAIN>,
        realloc: realloc::<DOMAIN>,
        free: free::<DOMAIN>,
    };
    set(DOMAIN as u32, &hooks);
    Some(())
}

/// Gives blocks their Python frames and hooks Python's allocators, if the program has Python. Call it once the sampler
/// has started, and before the program does.
pub fn install() {
    let Some(Interpreter { layout, .. }) = python::find_interpreter() else { return };
    if hook_arenas().is_some() {
        python::promise_to_report_frees();
    }
    if layout.is_free_threaded() {
        hook_domain::<RAW>();
        hook_domain::<MEM>();
        hook_domain::<OBJECT>();
    }
}
