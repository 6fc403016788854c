//! The ring of this process. A program makes one when the agent is loaded, and its forked children share that.

use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::stack::{self, Stack};
use crate::{Author, Body, Ring, ids, shared};

static RING: OnceLock<Ring> = OnceLock::new();
/// See [`Author`].
static SERIAL: AtomicU32 = AtomicU32::new(0);
static PARENT_SERIAL: AtomicU32 = AtomicU32::new(0);

extern "C" fn in_child() {
    ids::after_fork();
    if let Some(ring) = RING.get() {
        PARENT_SERIAL.store(SERIAL.swap(ring.next_serial(), Relaxed), Relaxed);
    }
}

/// Call it once. It takes the C library's lock on fork handlers, so not from within `malloc`.
pub fn follow_forks() {
    // SAFETY: the handler only stores to atomics, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Makes the ring and sends it to the recorder. Returns whether one listens. Call it once, and only if
/// [`crate::sandbox::allows_setup`]: nothing else here needs a system call.
pub fn open() -> bool {
    let Some((ring, file)) = ids::set_up().and_then(|()| Ring::create()) else { return false };
    stack::set_up();
    shared::send(file.as_raw_fd()) && RING.set(ring).is_ok()
}

/// In sixteenths; None if no recorder listens.
pub fn fullness() -> Option<u64> {
    RING.get().map(Ring::fullness)
}

fn append(body: Body, text: &[u8], stack: Option<&Stack>) -> bool {
    let (Some(ring), Some(pid)) = (RING.get(), ids::pid()) else { return false };
    let author =
        Author { serial: SERIAL.load(Relaxed), parent_serial: PARENT_SERIAL.load(Relaxed), pid, tid: ids::tid() };
    ring.append(author, body, text, stack)
}

/// Returns whether there was room.
pub fn report(body: Body, text: &[u8]) -> bool {
    append(body, text, None)
}

/// The same, with the calling thread's stack.
#[inline(never)]
pub fn report_with_stack(body: Body, text: &[u8]) -> bool {
    let stack = Stack::here();
    // As a tail call, this would give up the frame that the registers describe.
    std::hint::black_box(append(body, text, Some(&stack)))
}
