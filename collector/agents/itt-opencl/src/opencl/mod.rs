//! A layer for the OpenCL loader, which reports each command with its stack, and its times once it has run.
//!
//! Every argument that it passes on is an integer or a pointer, so each is taken as one word.

mod commands;
mod extensions;
mod next;
mod setup;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fathom_agent_trace::{Body, Operation, sandbox, shared, writer};

use crate::{host, imports};
use next::{SUCCESS, call, slot};

const LAYER_API_VERSION: u32 = 0x4240;
const INVALID_VALUE: i32 = -30;
const COMPLETE: usize = 0;
/// A command's times of queueing, start and end.
const STAMPS: [usize; 3] = [0x1280, 0x1282, 0x1283];
const EXIT_PATIENCE_NS: i64 = 50_000_000;

static ENQUEUED: AtomicU64 = AtomicU64::new(0);
static COMPLETED: AtomicU64 = AtomicU64::new(0);

#[unsafe(no_mangle)]
extern "C" fn clGetLayerInfo(name: u32, room: usize, value: *mut u32, size: *mut usize) -> i32 {
    if name != LAYER_API_VERSION || (!value.is_null() && room < 4) {
        return INVALID_VALUE;
    }
    // SAFETY: the loader passes null, or room for each.
    unsafe {
        value.as_mut().into_iter().for_each(|value| *value = 100);
        size.as_mut().into_iter().for_each(|size| *size = 4);
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn clInitLayer(count: u32, below: *const usize, own_count: *mut u32, own: *mut *const usize) -> i32 {
    start_layer(count, below, own_count, own)
}

/// The exports do not call each other, as the program may have a function of the same name.
/// A launch within a launch may list the layer twice, and only the first is taken.
fn start_layer(count: u32, below: *const usize, own_count: *mut u32, own: *mut *const usize) -> i32 {
    static TABLE: OnceLock<Vec<usize>> = OnceLock::new();
    if below.is_null() || own_count.is_null() || own.is_null() || TABLE.get().is_some() {
        return INVALID_VALUE;
    }
    // SAFETY: the loader passes a table of that many functions.
    let below = unsafe { std::slice::from_raw_parts(below, count as usize) };
    let table = TABLE.get_or_init(|| {
        let mut table = below.to_vec();
        next::set(below);
        // With no recorder there, the program gets the functions that it would have had.
        if shared::keeping_errno(|| sandbox::allows_setup() && writer::open()) {
            imports::check();
            writer::follow_forks();
            // SAFETY: the library is never unloaded.
            unsafe { libc::atexit(await_callbacks) };
            for (slot, hook) in setup::hooks().into_iter().chain(commands::hooks()).chain(extensions::hooks()) {
                table.get_mut(slot).filter(|next| **next != 0).into_iter().for_each(|next| *next = hook as usize);
            }
        }
        table
    });
    // SAFETY: neither is null, and the table lives as long as the process.
    unsafe { (*own_count, *own) = (count, table.as_ptr()) };
    SUCCESS
}

/// Newer loaders, such as ocl-icd 2.3.5, reject a layer that lacks this or `clDeinitLayer`.
#[unsafe(no_mangle)]
extern "C" fn clInitLayerWithProperties(
    count: u32,
    below: *const usize,
    own_count: *mut u32,
    own: *mut *const usize,
    _properties: *const u64,
) -> i32 {
    start_layer(count, below, own_count, own)
}

#[unsafe(no_mangle)]
extern "C" fn clDeinitLayer() -> i32 {
    await_callbacks();
    SUCCESS
}

/// A runtime may end a wait before it has called back, and the program may exit at once.
extern "C" fn await_callbacks() {
    let deadline_ns = host::now_ns() + EXIT_PATIENCE_NS;
    // Sleeping is a system call.
    while COMPLETED.load(Relaxed) < ENQUEUED.load(Relaxed) && host::now_ns() < deadline_ns {
        std::hint::spin_loop();
    }
}

extern "C" fn on_completion(event: usize, status: i32, id: usize) {
    let [queued, start, end] = STAMPS.map(|name| next::word(slot::EVENT_PROFILING_INFO, event, name));
    let stamps = queued.zip(start).zip(end).map(|((queued, start), end)| [queued, start, end].map(|ns| ns as u64));
    writer::report(Body::Completed { id: id as u64, stamps: stamps.filter(|_| status == SUCCESS) }, &[]);
    COMPLETED.fetch_add(1, Relaxed);
    call!(slot::RELEASE_EVENT, event);
}

/// A command that is about to be enqueued.
struct Command {
    queue: usize,
    /// Where the caller wants its event, or 0.
    callers_place: usize,
    own_event: usize,
    called_ns: i64,
}

impl Command {
    fn new(queue: usize, callers_place: usize) -> Command {
        Command { queue, callers_place, own_event: 0, called_ns: host::now_ns() }
    }

    /// Where the runtime is to put the event.
    fn place(&mut self) -> usize {
        if self.callers_place == 0 { (&raw mut self.own_event) as usize } else { self.callers_place }
    }

    /// Call it once the runtime has accepted the command.
    fn event(&mut self) -> usize {
        // SAFETY: the runtime has then stored the event there.
        unsafe { (self.place() as *const usize).read_volatile() }
    }

    /// The runtime has accepted it, so its arguments are sound.
    fn follow(mut self, operation: Operation, name: &[u8], size: usize) {
        // The copy of a coroutine's stack makes a system call where it may.
        imports::check();
        let event = self.event();
        let (id, queue, called_ns) = (ENQUEUED.fetch_add(1, Relaxed), self.queue as u64, self.called_ns as u64);
        let body = Body::Enqueued { id, queue, operation, size: size as u64, called_ns };
        if !writer::report_with_stack(body, name) {
            writer::report(body, name);
        }
        if self.callers_place != 0 {
            call!(slot::RETAIN_EVENT, event);
        }
        if call!(slot::SET_EVENT_CALLBACK, event, COMPLETE, on_completion as *const () as usize, id as usize) as i32
            != SUCCESS
        {
            on_completion(event, INVALID_VALUE, id as usize);
        }
    }
}
