//! Recognises the samples in which a JVM compiles or collects garbage. It has threads of its own for both.

use fathom_core::{Context, LocationId, NativeStack};

use super::library::Library;

/// How the names of those threads begin. A long name is cut at its end, or from JDK 26 on in its middle.
const COMPILERS: [&str; 3] = ["C1 ", "C2 ", "JVMCI"];
const COLLECTORS: [&str; 9] = ["GC Thr", "G1 ", "Shenan", "ZWorke", "ZDrive", "ZDirec", "ZUncom", "XWorke", "XDrive"];

/// The frame that stands for all of a stack that has no Java frames.
pub fn frame_for(native: &NativeStack, library: &Library, context: &mut Context) -> Option<LocationId> {
    let name = &context.tasks.find_thread(native.sample.task)?.name;
    let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    if is_among(&COMPILERS) {
        Some(context.compilation())
    } else if is_among(&COLLECTORS) || native.frames.iter().any(|frame| library.is_collecting_at(frame.address)) {
        Some(context.garbage_collection())
    } else {
        None
    }
}
