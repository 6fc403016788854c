//! The language runtimes and JIT interfaces that Fathom knows. Each is a folder that implements
//! [`fathom_core::Runtime`], and has one line in `register!` below. `gdb_jit` is the smallest.

mod bytes;
mod clr_names;
mod elf_object;
mod method_names;
mod registration;

use std::path::Path;

use fathom_core::Runtime;
use fathom_linux::launch::LaunchCommand;

pub use itt::AGENT_VARIABLES;
pub use registration::Setup;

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
    mod go;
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
