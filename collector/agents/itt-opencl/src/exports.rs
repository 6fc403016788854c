//! The symbols that Intel's stubs look up.
//!
//! A *stub* is Intel's static JIT profiling or ITT library, which loads this agent. A *client* is the code that calls
//! it.

use fathom_agent_journal::Entry;

use crate::{itt, jit, journal};

/// `iJIT_SAMPLING_ON`.
const SAMPLING_ON: u32 = 1;
const SUCCESS: u32 = 1;

/// Says that sampling is on, profiler or not: a client that hears otherwise reports nothing, for good.
#[unsafe(no_mangle)]
extern "C" fn Initialize() -> u32 {
    journal::open();
    journal::append(Entry::Stub);
    SAMPLING_ON
}

#[unsafe(no_mangle)]
extern "C" fn NotifyEvent(kind: u32, data: usize) -> u32 {
    jit::notify(kind, data);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn __itt_api_init(global: usize, _groups: i32) {
    journal::open();
    itt::connect(global);
}
