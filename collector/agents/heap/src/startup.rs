//! Sets the sampler up while the program is being loaded, which is the only time that it needs system calls.

use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fathom_agent_trace::{sandbox, shared, writer};

use crate::{next, preload, sampler};

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

extern "C" fn at_load() {
    writer::follow_forks();
    next::resolve();
    start();
    #[cfg(target_arch = "x86_64")]
    if sampler::has_started() && !sandbox::may_be_filtered() {
        shared::keeping_errno(crate::operators::watch);
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

/// Does its work at the first call that finds the environment there.
pub fn start() {
    if preload::own_environment().is_null() || HAS_STARTED.swap(true, Relaxed) {
        return;
    }
    shared::keeping_errno(|| {
        if sandbox::may_be_filtered() || !sandbox::allows_setup() {
            return;
        }
        preload::remember_libraries();
        if writer::open() {
            sampler::start();
        }
    });
}

/// AddressSanitizer refuses to start unless it is the first library. A launch turns that check off in `ASAN_OPTIONS`,
/// and this does it for a program whose parent has replaced that variable.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
