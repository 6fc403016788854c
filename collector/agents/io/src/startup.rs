//! Sets the agent up while the program is being loaded, which is the only time that it needs system calls.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fathom_agent_preload::{environment, exec_hooks};
use fathom_agent_trace::{sandbox, sys, writer};

use crate::{call_hooks, folder_hooks, inherited, python_hooks, stream_hooks, tracer, vfork_hook};

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Connects to the recorder and starts tracing. It is also called before a seccomp filter is installed, which another
/// library's constructor may do before ours has run.
pub fn start_once() {
    if environment::own_environment().is_null() || HAS_STARTED.swap(true, Relaxed) {
        return;
    }
    sys::keeping_errno(|| {
        exec_hooks::resolve_all();
        call_hooks::resolve_all();
        folder_hooks::resolve_all();
        stream_hooks::resolve_all();
        if sandbox::may_be_filtered() || !sandbox::allows_setup() {
            return;
        }
        environment::remember_libraries(None);
        if !vfork_hook::set_up() || !writer::open() {
            return;
        }
        writer::follow_forks();
        inherited::name_all();
        stream_hooks::install();
        python_hooks::install();
        tracer::start();
    });
}
