//! The language runtimes and JIT interfaces that Fathom knows. Each is a folder that implements
//! [`fathom_core::Runtime`], and has one line in `register!` below. `gdb_jit` is the smallest.

mod bytes;
mod clr_names;
mod elf_object;
mod method_names;
mod registration;

use std::path::Path;

use fathom_core::{Pid, Runtime};
use fathom_linux::launch::LaunchCommand;
use fathom_store::Results;

pub use itt::AGENT_VARIABLES;
pub use registration::Setup;
pub use v8::protect_late_perf_maps;

use perf_map::{CleanupList, PrivateMap};
use registration::Registration;

/// Declares the modules, and lists the `RUNTIME` of each in `RUNTIMES`.
macro_rules! register {
    ($(mod $folder:ident;)*) => {
        $(mod $folder;)*
        const RUNTIMES: &[Registration] = &[$($folder::RUNTIME),*];
    };
}

// They are called in this order, so a richer source of names comes before a poorer one.
register! {
    mod agent_frames;
    mod itt;
    mod jitdump;
    mod v8;
    mod jvm;
    mod perf_map;
    mod gdb_jit;
    mod dotnet;
    mod python;
}

/// Every runtime, for a new recording.
pub fn start_all(setup: &Setup) -> Vec<Box<dyn Runtime>> {
    RUNTIMES.iter().map(|runtime| (runtime.start)(setup)).collect()
}

/// Adds the variables and flags with which runtimes report their code. `agent` is Fathom's library for Intel's interfaces.
pub fn prepare_launch(launch: &mut LaunchCommand, agent: Option<&Path>) {
    for runtime in RUNTIMES {
        (runtime.prepare_launch)(launch, agent);
    }
}

/// Call it while a launched program is held before its exec. If it will write a perf map because of our flags, this
/// makes that file first, so that there is no moment at which others can read it.
pub fn protect_perf_map(launch: &LaunchCommand, pid: Pid, results: &Results) {
    if RUNTIMES.iter().any(|runtime| (runtime.will_write_perf_map)(launch)) {
        PrivateMap::claim_before_exec(launch, pid, &CleanupList::of(results));
    }
}

/// Removes the perf maps of processes that have ended since they outlived their recording or its recorder.
pub fn remove_orphaned_perf_maps(results: &Results) {
    CleanupList::of(results).remove_orphans();
}
