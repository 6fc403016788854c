//! This process's own ring.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::stack::Stack;
pub use crate::stack::ThreadWord;
use crate::{Body, Ring, shared};

/// Where the ring is mapped: 0 before the first record, and `ABSENT` while it is being made or if nobody listens.
static BASE: AtomicUsize = AtomicUsize::new(0);
const ABSENT: usize = 1;

/// Most children only exec, so a ring of their own is made at their first record.
extern "C" fn in_child() {
    if let base @ 2.. = BASE.swap(0, AcqRel) {
        drop(Ring(base));
    }
}

/// Call it once. It takes the C library's lock on fork handlers, so not from within `malloc`.
pub fn follow_forks() {
    // SAFETY: the handler only unmaps the parent's ring, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[cold]
fn open() {
    if BASE.compare_exchange(0, ABSENT, AcqRel, Acquire).is_ok()
        && let Some((ring, fd)) = Ring::create()
    {
        if shared::send(fd) {
            BASE.store(ManuallyDrop::new(ring).0, Release);
        }
        // SAFETY: the descriptor was just made, and nothing else has it.
        unsafe { libc::close(fd) };
    }
}

fn ring() -> Option<ManuallyDrop<Ring>> {
    if BASE.load(Acquire) == 0 {
        shared::keeping_errno(open);
    }
    Some(BASE.load(Acquire)).filter(|&base| base > ABSENT).map(|base| ManuallyDrop::new(Ring(base)))
}

/// In sixteenths; None if no recorder listens.
pub fn fullness() -> Option<u64> {
    ring().map(|ring| ring.fullness())
}

/// Returns whether there was room.
pub fn report(body: Body, text: &[u8]) -> bool {
    ring().is_some_and(|ring| ring.append(body, text, None))
}

/// The same, with the calling thread's stack.
#[inline(never)]
pub fn report_with_stack(body: Body, text: &[u8]) -> bool {
    let Some(ring) = ring() else { return false };
    let stack = Stack::here();
    // As a tail call, this would give up the frame that the registers describe.
    std::hint::black_box(ring.append(body, text, Some(&stack)))
}
