//! What runs as the loader loads this library.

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
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if !fathom_agent_trace::sandbox::may_be_filtered() {
        sys::keeping_errno(crate::cpp_operator_hooks::install);
    }
}
