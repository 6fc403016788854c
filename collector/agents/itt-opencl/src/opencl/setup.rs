//! The hooks that make queues profile, and those of the calls in which the host builds or waits.

use fathom_agent_trace::{Body, SOURCE_VARIABLE, writer};

use super::next::{self, SUCCESS, call, slot};
use crate::host;

const CREATE_QUEUE: usize = 9;
const BUILD_PROGRAM: usize = 30;
const WAIT_FOR_EVENTS: usize = 41;
const FINISH: usize = 47;
const COMPILE_PROGRAM: usize = 98;
const CREATE_QUEUE_WITH_PROPERTIES: usize = 123;
const QUEUE_PROPERTIES: usize = 0x1093;
const PROFILING: usize = 2;
const DEVICE_NAME: usize = 0x102b;
const PROGRAM_SOURCE: usize = 0x1164;
const PROGRAM_KERNEL_NAMES: usize = 0x1168;

pub fn hooks() -> [(usize, *const ()); 6] {
    [
        (CREATE_QUEUE, create_queue as _),
        (CREATE_QUEUE_WITH_PROPERTIES, create_queue_with_properties as _),
        (BUILD_PROGRAM, build_program as _),
        (COMPILE_PROGRAM, compile_program as _),
        (WAIT_FOR_EVENTS, wait_for_events as _),
        (FINISH, finish as _),
    ]
}

/// A device that cannot profile gets the queue that was asked for.
fn made(device: usize, profiling: usize, plain: impl FnOnce() -> usize) -> usize {
    let queue = if profiling == 0 { plain() } else { profiling };
    if queue != 0 {
        writer::report(Body::QueueMade { queue: queue as u64 }, &next::text(slot::DEVICE_INFO, device, DEVICE_NAME));
    }
    queue
}

extern "C" fn create_queue(context: usize, device: usize, flags: usize, status: usize) -> usize {
    let create = |flags: usize| call!(CREATE_QUEUE, context, device, flags, status);
    made(device, create(flags | PROFILING), || create(flags))
}

extern "C" fn create_queue_with_properties(context: usize, device: usize, asked: usize, status: usize) -> usize {
    let create = |properties: usize| call!(CREATE_QUEUE_WITH_PROPERTIES, context, device, properties, status);
    let pairs = (0..64).map_while(|index| {
        let word = |offset: usize| host::words::<1>(asked.wrapping_add(16 * index + offset)).map(|[word]| word);
        Some([word(0).filter(|&name| name != 0)?, word(8)?])
    });
    let (flags, others): (Vec<_>, Vec<_>) = pairs.partition(|[name, _]| *name == QUEUE_PROPERTIES);
    let flags = flags.iter().fold(PROFILING, |all, [_, flags]| all | flags);
    let properties = [others.as_flattened(), &[QUEUE_PROPERTIES, flags, 0]].concat();
    made(device, create(properties.as_ptr() as usize), || create(asked))
}

fn timed(is_build: bool, call: impl FnOnce() -> usize) -> usize {
    let (called_ns, status) = (host::now_ns() as u64, call());
    writer::report(Body::HostCall { is_build, called_ns }, &[]);
    status
}

/// In source mode it asks for line tables. A compiler that refuses that gets the options as they were.
fn built(program: usize, options: usize, build: impl Fn(usize) -> usize) -> usize {
    let shows_source = std::env::var_os(SOURCE_VARIABLE).is_some_and(|value| value == "1");
    let with_lines = || {
        // SAFETY: options that are not null are a C string.
        let asked = (options != 0).then(|| unsafe { std::ffi::CStr::from_ptr(options as *const _) }.to_bytes());
        let options = [asked.unwrap_or_default(), b" -g\0"].concat();
        Some(build(options.as_ptr() as usize)).filter(|&status| status as i32 == SUCCESS)
    };
    let status = timed(true, || shows_source.then(with_lines).flatten().unwrap_or_else(|| build(options)));
    if shows_source && status as i32 == SUCCESS {
        let parts = [PROGRAM_KERNEL_NAMES, PROGRAM_SOURCE].map(|name| next::text(slot::PROGRAM_INFO, program, name));
        writer::report(Body::Program, &parts.join(&0));
    }
    status
}

extern "C" fn build_program(
    program: usize,
    count: usize,
    devices: usize,
    options: usize,
    notify: usize,
    data: usize,
) -> usize {
    built(program, options, |options| call!(BUILD_PROGRAM, program, count, devices, options, notify, data))
}

extern "C" fn compile_program(
    program: usize,
    count: usize,
    devices: usize,
    options: usize,
    header_count: usize,
    headers: usize,
    names: usize,
    notify: usize,
    data: usize,
) -> usize {
    let compile =
        |options| call!(COMPILE_PROGRAM, program, count, devices, options, header_count, headers, names, notify, data);
    built(program, options, compile)
}

extern "C" fn wait_for_events(count: usize, events: usize) -> usize {
    timed(false, || call!(WAIT_FOR_EVENTS, count, events))
}

extern "C" fn finish(queue: usize) -> usize {
    timed(false, || call!(FINISH, queue))
}
