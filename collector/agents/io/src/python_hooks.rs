//! Gives calls their Python frames. A thread does its I/O without the GIL, and at its end the interpreter frees the
//! frames of such threads. So its calls of `free` and `munmap` are made to wait for whoever is reading frames.

use std::ffi::{CStr, c_int};
use std::ops::ControlFlow;

use fathom_agent_preload::{Symbol, call_at, symbols};
use fathom_agent_trace::loaded_objects::for_each_object;
use fathom_agent_trace::{python, signal_frames};

symbols!(FREE = c"free", MUNMAP = c"munmap");

extern "C" fn free(block: usize) {
    python::before_free();
    call_at!(FREE.found(), (block: usize) -> ());
}

extern "C" fn munmap(address: usize, size: usize) -> c_int {
    python::before_free();
    call_at!(MUNMAP.found(), (address: usize, size: usize) -> c_int).unwrap_or(-1)
}

fn hook_for(name: &CStr) -> Option<usize> {
    match name.to_bytes() {
        b"free" => Some(free as *const () as usize),
        b"munmap" => Some(munmap as *const () as usize),
        _ => None,
    }
}

/// Does nothing unless the program has Python. It makes system calls.
pub fn install() {
    if python::find_interpreter().is_none() {
        return;
    }
    let Some(python_function) = python::symbol(c"PyGILState_GetThisThreadState") else { return };
    signal_frames::watch();
    for symbol in ALL {
        symbol.resolve();
    }
    let in_use = [&FREE, &MUNMAP].map(|symbol: &Symbol| (symbol.found(), python::symbol(symbol.name)));
    for_each_object(|object| {
        if !object.contains(python_function) {
            return ControlFlow::Continue(());
        }
        // The program may have an allocator of its own. An address inside the interpreter is only its PLT entry.
        let are_next_in_use = in_use.iter().all(|&(next, used)| {
            next.is_some() && (used == next || used.is_some_and(|address| object.contains(address)))
        });
        if are_next_in_use && object.hook_imports(hook_for) {
            python::promise_to_report_frees();
        }
        ControlFlow::Break(())
    });
}
