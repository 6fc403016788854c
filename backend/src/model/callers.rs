//! Finds the frame of a stack that is the user's own code, to which the cost of library calls is charged.

use fathom_schemas::api::{CodeKind, Label};

use super::frames::FrameRef;
use super::ids::{FunctionId, StackId};
use super::profile::Profile;

/// How many innermost frames are searched for the user's code. No threading library or allocator is deeper.
const MAX_LIBRARY_FRAMES: usize = 64;

pub fn is_library_code(label: &Label) -> bool {
    let is_python_standard_library = |file: &String| file.contains("/lib/python3") && !file.contains("-packages/");
    !label.kind.is_some_and(CodeKind::is_own)
        || label.file.as_ref().is_some_and(is_python_standard_library)
        || LIBRARY_FUNCTIONS.contains(&label.plain_name())
        || LIBRARY_PREFIXES.iter().any(|prefix| label.name.trim_start_matches('<').starts_with(prefix))
}

pub struct Callers<'a> {
    profile: &'a Profile,
    /// By function.
    is_library: Vec<bool>,
}

impl<'a> Callers<'a> {
    pub fn new(profile: &'a Profile) -> Callers<'a> {
        let is_library = profile.functions.all.iter().map(|function| is_library_code(&function.label)).collect();
        Callers { profile, is_library }
    }

    pub fn is_library(&self, function: FunctionId) -> bool {
        self.is_library[function]
    }

    /// The frames that can belong to a library call, innermost first.
    pub fn inner_frames(&self, stack: StackId) -> impl Iterator<Item = FrameRef> + Clone + use<'a> {
        self.profile.frames_of(stack).take(MAX_LIBRARY_FRAMES)
    }

    /// The innermost frame outside the libraries, or else the innermost frame.
    pub fn caller(&self, stack: StackId) -> FrameRef {
        let own = self.inner_frames(stack).find(|frame| !self.is_library(frame.function));
        own.or_else(|| self.inner_frames(stack).next()).unwrap_or_default()
    }
}

/// Libraries that are compiled into a program, and so look like its own code.
const LIBRARY_PREFIXES: [&str; 16] = [
    "java.",
    "jdk.",
    "std::",
    "core::",
    "alloc::",
    "__",
    "parking_lot",
    "lock_api::",
    "crossbeam",
    "rayon_core::",
    "tbb::",
    "boost::",
    "pthread_",
    "gomp_",
    "GOMP_",
    "sync.",
];

/// Functions of a statically linked C library, which have no prefix.
const LIBRARY_FUNCTIONS: [&str; 12] = [
    "syscall",
    "futex_wait",
    "read",
    "write",
    "poll",
    "select",
    "epoll_wait",
    "usleep",
    "sleep",
    "nanosleep",
    "clock_nanosleep",
    "sched_yield",
];
