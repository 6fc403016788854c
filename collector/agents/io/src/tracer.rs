//! Times a call and reports it, now and then with its stack.
//!
//! A hook must call the original from its own frame, and these functions must have further ones. That is how the
//! recorder tells the call's CPU time from the agent's.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fathom_agent_preload::Symbol;
use fathom_agent_trace::io::{Call, FileId, IoCall, SLOW_CALL_NS, StackSampler, Subject, site_of, thinning_factor};
use fathom_agent_trace::{Body, clock, ids, splitmix64, sys, writer};

use crate::{descriptors, naming, vfork_hook};

/// Beyond this many sixteenths of the ring, no call gets a stack. The room is kept for the calls themselves.
const MAX_FULLNESS_FOR_STACKS: u64 = 9;
/// The same for a call that is merely slow, of which many threads can make very many.
const MAX_FULLNESS_FOR_SLOW_STACKS: u64 = 4;
const NO_DESCRIPTOR: c_int = -1;

static IS_TRACING: AtomicBool = AtomicBool::new(false);
static STACKS: StackSampler = StackSampler::new();

pub fn start() {
    IS_TRACING.store(true, Relaxed);
}

/// Whether the calling thread's calls are followed. The child of a `vfork` has descriptors of its own, but our table is
/// its parent's.
pub fn is_tracing() -> bool {
    IS_TRACING.load(Relaxed) && !vfork_hook::is_in_child()
}

/// A call that is about to be made.
#[derive(Clone, Copy)]
pub struct Begun {
    call: Call,
    arguments: [usize; 4],
    descriptor: c_int,
    file: FileId,
    began_ns: i64,
    original: Option<usize>,
}

/// `given` are the first of the system call's arguments, and `original` is the function that makes it. None if the call is not followed.
#[inline(never)]
pub fn begin(call: Call, given: &[usize], original: &Symbol) -> Option<Begun> {
    let arguments: [usize; 4] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // A poll of several descriptors waits for no file in particular.
    if !is_tracing() || (call.subject() == Subject::Polled && arguments[1] != 1) {
        return None;
    }
    let descriptor = match call.subject() {
        Subject::Descriptor => arguments[0] as c_int,
        Subject::SecondDescriptor => arguments[1] as c_int,
        _ => NO_DESCRIPTOR,
    };
    let file = if descriptor < 0 { FileId::NONE } else { descriptors::file_of(descriptor) };
    // Once it is closed, another thread may get the same number.
    if call == Call::Close && descriptor >= 0 {
        descriptors::set(descriptor, FileId::NONE);
    }
    Some(Begun { call, arguments, descriptor, file, original: original.found(), began_ns: clock::now_ns() })
}

/// Follows and reports a call. `result` is negative if it has failed, with the cause in `errno`.
///
/// # Safety
///
/// The call must just have returned, and have had the arguments that `begin` was given.
#[inline(never)]
pub unsafe fn end(begun: &Begun, result: i64) {
    let ended_ns = clock::now_ns();
    sys::keeping_errno(|| {
        let errno = || std::io::Error::last_os_error().raw_os_error().filter(|&errno| errno > 0).unwrap_or(libc::EIO);
        let result = if result < 0 { -i64::from(errno()) } else { result };
        // SAFETY: the caller vouches for the arguments.
        unsafe { finish(*begun, result, ended_ns) };
    });
}

/// The bytes of the first `count` messages of a `sendmmsg` or `recvmmsg`.
///
/// # Safety
///
/// The call must have returned that count.
unsafe fn message_bytes(messages: usize, count: i64) -> i64 {
    // SAFETY: the kernel has written each one's length.
    let length = |index| unsafe { (messages as *const libc::mmsghdr).add(index).read_unaligned() }.msg_len;
    (0..count as usize).map(|index| i64::from(length(index))).sum()
}

/// # Safety
///
/// As for `end`.
#[inline(always)]
unsafe fn finish(begun: Begun, mut result: i64, ended_ns: i64) {
    let Begun { call, arguments, mut descriptor, mut file, began_ns, original } = begun;
    let [first, second, third, _] = arguments;
    let duration_ns = (ended_ns - began_ns).max(0) as u64;
    if matches!(call, Call::Sendmmsg | Call::Recvmmsg) && result > 0 {
        // SAFETY: it has returned that count.
        result = unsafe { message_bytes(second, result) };
    }
    let fullness = writer::fullness().unwrap_or(0);
    // The recorder must hear of the end of a descriptor that it has looked up, or it could take a later file's name.
    let must_be_reported = call == Call::Close && file.is_unnamed();
    let thinning = if must_be_reported { 1 } else { thinning_factor(call, result, duration_ns, fullness) };
    let is_reported = thinning == 1 || splitmix64(ended_ns as u64).is_multiple_of(thinning.into());

    let needs_path = (is_reported || call.opens() || call == Call::Chdir) && naming::has_read_argument(result);
    let is_durable = call.opens_durably(second as u64, third as u64);
    match call.subject() {
        // SAFETY: the kernel has read the path.
        Subject::Path if needs_path => file = unsafe { naming::file_at(libc::AT_FDCWD, first, is_durable) },
        Subject::PathAt if needs_path => {
            // SAFETY: as above.
            file = unsafe { naming::file_at(first as c_int, second, is_durable) };
            if file.is_unnamed() {
                descriptor = first as c_int;
            }
        }
        Subject::Polled if result >= 0 => {
            // SAFETY: the kernel has read the one `pollfd`, which begins with its descriptor.
            descriptor = unsafe { (first as *const c_int).read_unaligned() };
            file = if descriptor < 0 { FileId::NONE } else { descriptors::file_of(descriptor) };
        }
        _ => {}
    }
    if call.opens() && result >= 0 {
        descriptor = result as c_int;
        descriptors::set(descriptor, file);
    }
    if result == -i64::from(libc::EBADF) && file.is_unnamed() {
        descriptors::set(descriptor, FileId::NONE);
        file = FileId::NONE;
    }
    // SAFETY: the caller vouches for the arguments.
    let file = unsafe { naming::follow(call, arguments, result, file) };
    if !is_reported || call.is_bookkeeping() {
        return;
    }

    let site = site_of(ids::tid(), (&raw const arguments) as usize, call, result);
    let asked_bytes = call.asked_bytes(third as u64, result);
    let is_sample = fullness <= MAX_FULLNESS_FOR_STACKS && STACKS.wants_stack(site, file, ended_ns);
    let body = Body::Io(IoCall { call, descriptor, file, result, asked_bytes, duration_ns, site, thinning, is_sample });
    let wants_stack = is_sample || (duration_ns >= SLOW_CALL_NS && fullness <= MAX_FULLNESS_FOR_SLOW_STACKS);
    if !wants_stack || !writer::report_with_stack(body, &original.unwrap_or(0).to_ne_bytes()) {
        writer::report_at(ended_ns, body);
    }
    if is_sample {
        STACKS.charge(ended_ns, clock::now_ns());
    }
}
