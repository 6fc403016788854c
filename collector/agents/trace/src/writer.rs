//! Writes records to this process's ring. A program makes its ring when the agent is loaded, and its forked children
//! share it.

use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::python::{self, ThreadFrames};
use crate::record::{Author, Body};
use crate::ring::Ring;
use crate::stack::{self, Stack};
use crate::{ids, memfd, signal_frames};

static RING: OnceLock<Ring> = OnceLock::new();
/// This process's values for the fields of `Author` with these names.
static SERIAL: AtomicU32 = AtomicU32::new(0);
static PARENT_SERIAL: AtomicU32 = AtomicU32::new(0);

extern "C" fn after_fork_in_child() {
    ids::after_fork();
    python::after_fork();
    if let Some(ring) = RING.get() {
        let parent_serial = SERIAL.swap(ring.next_serial(), Relaxed);
        PARENT_SERIAL.store(parent_serial, Relaxed);
    }
}

/// Gives each forked child ids of its own. Call it once, and not from within `malloc`, as it takes the C library's lock
/// on fork handlers.
pub fn follow_forks() {
    // SAFETY: the handler only stores to atomics, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) };
}

/// Makes the ring and sends it to the recorder. Returns whether one listens. Call it once, and only if
/// [`crate::sandbox::allows_setup`]: nothing else here needs a system call.
pub fn open() -> bool {
    if ids::set_up().is_none() {
        return false;
    }
    let Some((ring, file)) = Ring::create() else { return false };
    stack::set_up();
    memfd::send_to_recorder(file.as_raw_fd()) && RING.set(ring).is_ok()
}

/// How many sixteenths of the ring are in use; None if no recorder listens.
pub fn fullness() -> Option<u64> {
    RING.get().map(Ring::fullness)
}

fn append(time_ns: Option<i64>, body: Body, text: &[u8], stack: Option<&Stack>) -> bool {
    let (Some(ring), Some(pid)) = (RING.get(), ids::pid()) else { return false };
    let author =
        Author { serial: SERIAL.load(Relaxed), parent_serial: PARENT_SERIAL.load(Relaxed), pid, tid: ids::tid() };
    let frames = stack.filter(|stack| !signal_frames::is_in_handler(stack)).and_then(ThreadFrames::of_calling_thread);
    ring.append(author, time_ns, body, text, stack, frames.as_ref())
}

/// Appends a record. Returns whether a recorder listens and there was room.
pub fn report(body: Body, text: &[u8]) -> bool {
    append(None, body, text, None)
}

/// Like [`report`], for a caller that has just read the clock.
pub fn report_at(time_ns: i64, body: Body) -> bool {
    append(Some(time_ns), body, &[], None)
}

/// Like [`report`], with the calling thread's stack.
#[inline(never)]
pub fn report_with_stack(body: Body, text: &[u8]) -> bool {
    let stack = Stack::capture();
    // As a tail call, this would give up the frame that the registers describe.
    std::hint::black_box(append(None, body, text, Some(&stack)))
}
