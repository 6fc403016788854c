//! What runs as the loader loads this library.

use fathom_agent_trace::sys;

use crate::{startup, syscall_hooks};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

extern "C" fn on_load() {
    sys::keeping_errno(syscall_hooks::resolve_all);
    startup::start_once();
}
