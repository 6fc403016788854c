//! What runs as the loader loads this library.

use std::ffi::c_char;

use fathom_agent_trace::{sys, writer};

use crate::{original, python_hooks, sampler, startup};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

extern "C" fn on_load() {
    writer::follow_forks();
    original::resolve_all();
    startup::start_once();
    if !sampler::has_started() {
        return;
    }
    sys::keeping_errno(python_hooks::install);
    #[cfg(target_arch = "x86_64")]
    if !fathom_agent_trace::sandbox::may_be_filtered() {
        sys::keeping_errno(crate::cpp_operator_hooks::install);
    }
}

/// AddressSanitizer refuses to start unless it is the first library. A launch turns that check off in `ASAN_OPTIONS`,
/// and this does it for a program whose parent has replaced that variable.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
