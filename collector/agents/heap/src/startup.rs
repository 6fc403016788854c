//! Sets the sampler up while the program is being loaded, which is the only time that it needs system calls.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fathom_agent_preload::environment;
use fathom_agent_trace::{sandbox, sys, writer};

use crate::sampler;

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// Only its address is used, to find libm.
    fn log(number: f64) -> f64;
}

/// Connects to the recorder and starts sampling. Another library's constructor may call a hook before ours has run, so
/// this is called from several places. It does its work in the first call after the C library has set `environ`.
pub fn start_once() {
    if environment::own_environment().is_null() {
        return;
    }
    if HAS_STARTED.swap(true, Relaxed) {
        return;
    }
    sys::keeping_errno(|| {
        if sandbox::may_be_filtered() || !sandbox::allows_setup() {
            return;
        }
        environment::remember_libraries(Some(log as *const _));
        if writer::open() {
            sampler::start();
        }
    });
}
