//! Tells whether the calling thread is in a signal handler. A handler may have interrupted an interpreter between two
//! states, so its frames must not be followed then.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::loaded_objects::for_each_object;
use crate::stack::Stack;

const IS_ARM: bool = cfg!(target_arch = "aarch64");
/// The code that every handler returns to, which calls `rt_sigreturn`: `mov x8, #139; svc #0`, or `mov rax, 15; syscall`.
const RESTORER_CODE: &[u8] =
    if IS_ARM { b"\x68\x11\x80\xd2\x01\x00\x00\xd4" } else { b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05" };
const RESTORER_OBJECT: &[u8] = if IS_ARM { b"linux-vdso.so" } else { b"libc.so" };
/// Handlers are shallow. A longer search would more often find what an earlier signal has left on the stack.
const SEARCHED_BYTES: usize = 2048;

/// 0 in an agent whose hooks no handler may call.
static RESTORER: AtomicUsize = AtomicUsize::new(0);

/// Makes records that are written in a signal handler do without Python's frames. It takes a lock of the loader's.
pub fn watch() {
    for_each_object(|object| {
        if !object.file_name().starts_with(RESTORER_OBJECT) {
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
    // Pointer authentication signs a saved return address in the bits that no address has.
    let address_bits = if IS_ARM { usize::MAX.checked_shr(restorer.leading_zeros()).unwrap_or(0) } else { usize::MAX };
    restorer != 0 && (0..words).any(|index| word(index) & address_bits == restorer)
}
