//! Tells whether the calling thread is in a signal handler. A handler may have interrupted an interpreter between two
//! states, so its frames must not be followed then.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::loaded_objects::for_each_object;
use crate::stack::Stack;

/// The code that every handler returns to on x86-64: `mov rax, 15; syscall`, which is `rt_sigreturn`.
const RESTORER_CODE: &[u8] = b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
/// Handlers are shallow. A longer search would more often find what an earlier signal has left on the stack.
const SEARCHED_BYTES: usize = 2048;

/// 0 in an agent whose hooks no handler may call.
static RESTORER: AtomicUsize = AtomicUsize::new(0);

/// Makes records that are written in a signal handler do without Python's frames. It takes a lock of the loader's.
pub fn watch() {
    for_each_object(|object| {
        if !object.file_name().starts_with(b"libc.so") {
            return ControlFlow::Continue(());
        }
        RESTORER.store(object.find_code(RESTORER_CODE).unwrap_or(0), Relaxed);
        ControlFlow::Break(())
    });
}

pub(crate) fn is_in_handler(stack: &Stack) -> bool {
    let restorer = RESTORER.load(Relaxed);
    let words = stack.length.min(SEARCHED_BYTES) / size_of::<usize>();
    // SAFETY: the stack can be read for its `length`, and its pointer is aligned.
    let word = |index: usize| unsafe { (stack.pointer() as *const usize).add(index).read_volatile() };
    restorer != 0 && (0..words).any(|index| word(index) == restorer)
}
