//! Intel's ITT API: fills a stub's table with our functions.
//!
//! Tasks, frames and marks only pass their domain and name on as keys, so they read no memory of the client's.

mod clocks;
mod counters;

use fathom_agent_journal::{Entry, Happening};

use crate::objects::{Kind, Object, id_key};
use crate::{host, jit, journal};

/// The words of `__itt_global` that hold its table of functions and its lists.
const FUNCTIONS: usize = 15;
const DOMAINS: usize = 18;
const STRINGS: usize = 19;
const COUNTERS: usize = 21;
/// No stub has more functions or early objects than this, so a list that is longer is a loop.
const MAX_LISTED: usize = 4096;
const HOST_SCOPE: u32 = 1;

/// Passed by value.
#[repr(C)]
struct Id([usize; 3]);

extern "C" fn domain_create(name: usize) -> u64 {
    Object::named(Kind::Domain, &host::text(name)).key()
}

extern "C" fn string_handle_create(name: usize) -> u64 {
    Object::named(Kind::Text, &host::text(name)).key()
}

extern "C" fn task_begin(domain: u64, _id: Id, _parent: Id, name: u64) {
    journal::record(Happening::TaskBegins { domain, name, id: None });
}

extern "C" fn task_begin_by_clock(domain: u64, clock: usize, ticks: u64, _id: Id, _parent: Id, name: u64) {
    journal::record_at(clocks::time_ns(clock, ticks), Happening::TaskBegins { domain, name, id: None });
}

extern "C" fn task_end(domain: u64) {
    journal::record(Happening::TaskEnds { domain, id: None });
}

extern "C" fn task_end_by_clock(domain: u64, clock: usize, ticks: u64) {
    journal::record_at(clocks::time_ns(clock, ticks), Happening::TaskEnds { domain, id: None });
}

extern "C" fn overlapped_begin(domain: u64, id: Id, parent: Id, name: u64) {
    overlapped_begin_by_clock(domain, 0, 0, id, parent, name);
}

extern "C" fn overlapped_begin_by_clock(domain: u64, clock: usize, ticks: u64, id: Id, _parent: Id, name: u64) {
    journal::record_at(clocks::time_ns(clock, ticks), Happening::TaskBegins { domain, name, id: Some(id_key(id.0)) });
}

extern "C" fn overlapped_end(domain: u64, id: Id) {
    overlapped_end_by_clock(domain, 0, 0, id);
}

extern "C" fn overlapped_end_by_clock(domain: u64, clock: usize, ticks: u64, id: Id) {
    journal::record_at(clocks::time_ns(clock, ticks), Happening::TaskEnds { domain, id: Some(id_key(id.0)) });
}

fn frame_id(id: usize) -> u64 {
    host::words(id).map_or(0, id_key)
}

extern "C" fn frame_begin(domain: u64, id: usize) {
    journal::record(Happening::FrameBegins { domain, id: frame_id(id) });
}

extern "C" fn frame_end(domain: u64, id: usize) {
    journal::record(Happening::FrameEnds { domain, id: frame_id(id) });
}

extern "C" fn frame_submit(domain: u64, _id: usize, begin: u64, end: u64) {
    journal::record_at(clocks::time_ns(0, begin), Happening::FrameBegins { domain, id: begin });
    journal::record_at(clocks::time_ns(0, end), Happening::FrameEnds { domain, id: begin });
}

extern "C" fn old_frame_begin(domain: u64) {
    frame_begin(domain, 0);
}

extern "C" fn old_frame_end(domain: u64) {
    frame_end(domain, 0);
}

extern "C" fn marker(_domain: u64, _id: Id, name: u64) {
    journal::record(Happening::Mark { name });
}

extern "C" fn marker_by_clock(_domain: u64, clock: usize, ticks: u64, _id: Id, name: u64) {
    journal::record_at(clocks::time_ns(clock, ticks), Happening::Mark { name });
}

/// An event is a 32-bit number, so its key is too.
extern "C" fn event_create(name: usize, length: i32) -> u32 {
    let text = host::bytes(name, length.clamp(0, 4096) as usize);
    let (event, is_new) = Object::claim(Kind::Text, (&text, "event"));
    let key = event.key() as u32 >> 1 | 1;
    if is_new {
        journal::append(Entry::Name { key: key.into(), text: &text });
    }
    key
}

fn event_id(event: u32) -> Option<u64> {
    Some(u64::from(host::tid()) << 32 | u64::from(event))
}

extern "C" fn event_start(event: u32) -> i32 {
    journal::record(Happening::TaskBegins { domain: 0, name: event.into(), id: event_id(event) });
    0
}

extern "C" fn event_end(event: u32) -> i32 {
    journal::record(Happening::TaskEnds { domain: 0, id: event_id(event) });
    0
}

extern "C" fn thread_set_name(name: usize) {
    journal::append(Entry::ThreadName { tid: host::tid(), text: &host::text(name) });
}

extern "C" fn pause() {
    journal::record(Happening::Pause);
}

extern "C" fn resume() {
    journal::record(Happening::Resume);
}

/// The other scope is that of offload devices, which says nothing about the CPUs.
extern "C" fn pause_scoped(scope: u32) {
    if scope & HOST_SCOPE != 0 {
        pause();
    }
}

extern "C" fn resume_scoped(scope: u32) {
    if scope & HOST_SCOPE != 0 {
        resume();
    }
}

extern "C" fn api_version() -> usize {
    c"Fathom's agent".as_ptr() as usize
}

/// Stubs differ in which functions they have and in their order, so they are matched by name.
fn function_named(name: &[u8]) -> Option<usize> {
    let function: *const () = match name.strip_prefix(b"__itt_")? {
        b"domain_create" | b"frame_create" => domain_create as _,
        b"string_handle_create" => string_handle_create as _,
        b"task_begin" | b"task_begin_fn" => task_begin as _,
        b"task_begin_ex" | b"task_begin_fn_ex" => task_begin_by_clock as _,
        b"task_end" => task_end as _,
        b"task_end_ex" => task_end_by_clock as _,
        b"task_begin_overlapped" | b"region_begin" => overlapped_begin as _,
        b"task_begin_overlapped_ex" => overlapped_begin_by_clock as _,
        b"task_end_overlapped" | b"region_end" => overlapped_end as _,
        b"task_end_overlapped_ex" => overlapped_end_by_clock as _,
        b"frame_begin_v3" => frame_begin as _,
        b"frame_end_v3" => frame_end as _,
        b"frame_submit_v3" => frame_submit as _,
        b"frame_begin" => old_frame_begin as _,
        b"frame_end" => old_frame_end as _,
        b"marker" => marker as _,
        b"marker_ex" => marker_by_clock as _,
        b"event_create" => event_create as _,
        b"event_start" => event_start as _,
        b"event_end" => event_end as _,
        b"thread_set_name" => thread_set_name as _,
        b"pause" | b"detach" => pause as _,
        b"pause_scoped" => pause_scoped as _,
        b"resume" => resume as _,
        b"resume_scoped" => resume_scoped as _,
        b"api_version" => api_version as _,
        b"get_timestamp" => clocks::timestamp as _,
        b"clock_domain_create" => clocks::create as _,
        b"counter_create" => counters::create as _,
        b"counter_create_typed" => counters::create_typed as _,
        b"counter_create_v3" => counters::create_in_domain as _,
        b"counter_set_value" | b"counter_set_value_v3" => counters::set as _,
        b"counter_set_value_ex" => counters::set_by_clock as _,
        b"counter_inc" => counters::step::<1> as _,
        b"counter_dec" => counters::step::<-1> as _,
        b"counter_inc_delta" => counters::add::<1> as _,
        b"counter_dec_delta" => counters::add::<-1> as _,
        b"counter_inc_v3" => counters::step_by_name::<1> as _,
        b"counter_dec_v3" => counters::step_by_name::<-1> as _,
        b"counter_inc_delta_v3" => counters::add_by_name::<1> as _,
        b"counter_dec_delta_v3" => counters::add_by_name::<-1> as _,
        b"module_load_with_sections" => jit::load_object as _,
        b"module_unload_with_sections" => jit::unload_object as _,
        _ => return None,
    };
    Some(function as usize)
}

/// Each node of a list whose last word points to the next, with its address.
fn listed<const WORDS: usize>(first: usize) -> impl Iterator<Item = (usize, [usize; WORDS])> {
    let node = |address| Some((address, host::words::<WORDS>(address)?));
    std::iter::successors(node(first), move |(_, words)| node(*words.last()?)).take(MAX_LISTED)
}

/// `global` is one stub's `__itt_global`. A process may have several.
pub fn connect(global: usize) -> Option<()> {
    let words = host::words::<{ STRINGS + 1 }>(global)?;
    for index in 0..MAX_LISTED {
        let Some([name @ (1..), slot, _init, absent]) = host::words(words[FUNCTIONS].wrapping_add(40 * index)) else {
            break;
        };
        host::store(slot, function_named(&host::text(name)).unwrap_or(absent));
    }
    // What the client made before its stub had loaded us.
    let domains = listed::<6>(words[DOMAINS]).map(|(key, domain)| (key, domain[1]));
    for (key, name) in domains.chain(listed::<5>(words[STRINGS]).map(|(key, handle)| (key, handle[0]))) {
        journal::append(Entry::Name { key: key as u64, text: &host::text(name) });
    }
    let [first_counter] = host::words(global.wrapping_add(8 * COUNTERS))?;
    listed::<9>(first_counter)
        .for_each(|(pointer, counter)| counters::adopt(pointer, counter[0], counter[2], counter[4] as u32));
    Some(())
}
