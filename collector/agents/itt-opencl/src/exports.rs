//! The symbols that Intel's stubs look up.

/// Says that sampling is on, profiler or not: a client that hears otherwise reports nothing, for good.
#[unsafe(no_mangle)]
extern "C" fn Initialize() -> u32 {
    crate::journal::open();
    crate::journal::append(fathom_agent_journal::Entry::Stub);
    1
}

#[unsafe(no_mangle)]
extern "C" fn NotifyEvent(kind: u32, data: usize) -> u32 {
    crate::jit::notify(kind, data);
    1
}

#[unsafe(no_mangle)]
extern "C" fn __itt_api_init(global: usize, _groups: i32) {
    crate::journal::open();
    crate::itt::connect(global);
}
