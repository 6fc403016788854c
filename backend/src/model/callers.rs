//! Finds the frame of a stack that is the user's own code, to which the cost of library calls is charged.

use fathom_schemas::api::{CodeKind, Label};

use super::frames::FrameRef;
use super::ids::{FunctionId, StackId};
use super::profile::Profile;

/// How many innermost frames are searched for the user's code. No threading library or allocator is deeper.
const MAX_LIBRARY_FRAMES: usize = 64;

/// How many are searched for the Python code that has called a package. Imports nest deeply.
const MAX_PACKAGE_FRAMES: usize = 1024;

/// How the names begin that Python gives to code from `-c`, from standard input and from its shells.
const TYPED_IN_PREFIXES: [&str; 4] = ["<string>", "<stdin", "<python-input", "<ipython-input"];

/// Whether a file was installed with pip or the like, into `site-packages` or `dist-packages`.
fn is_in_python_package(path: &str) -> bool {
    path.contains("/site-packages/") || path.contains("/dist-packages/")
}

/// Whether a function is Python that the user has written. The script with which pip starts a package is not, nor is
/// code that a package has generated, such as a dataclass's methods.
fn is_users_python(label: &Label) -> bool {
    let Some(file) = label.file.as_deref().filter(|_| label.kind == Some(CodeKind::Python)) else { return false };
    let is_entry_script =
        file.rsplit('/').nth(1) == Some("bin") && !file.ends_with(".py") && label.plain_name() == "<module>";
    let is_typed_in = TYPED_IN_PREFIXES.iter().any(|prefix| file.starts_with(prefix));
    let is_generated = file.starts_with('<') && (!is_typed_in || label.plain_name().contains("__"));
    !is_library_code(label) && !is_in_python_package(file) && !is_entry_script && !is_generated
}

pub fn is_library_code(label: &Label) -> bool {
    let is_python_standard_library =
        |file: &String| file.starts_with("<frozen ") || (file.contains("/lib/python3") && !is_in_python_package(file));
    !label.kind.is_some_and(CodeKind::is_own)
        || label.file.as_ref().is_some_and(is_python_standard_library)
        || LIBRARY_FUNCTIONS.contains(&label.plain_name())
        || LIBRARY_PREFIXES.iter().any(|prefix| label.name.trim_start_matches('<').starts_with(prefix))
}

pub struct Callers<'a> {
    profile: &'a Profile,
    /// By function.
    is_library: Vec<bool>,
    is_users_python: Vec<bool>,
    has_python: bool,
}

impl<'a> Callers<'a> {
    pub fn new(profile: &'a Profile) -> Callers<'a> {
        let is_library = profile.functions.all.iter().map(|function| is_library_code(&function.label)).collect();
        let is_users_python: Vec<_> =
            profile.functions.all.iter().map(|function| is_users_python(&function.label)).collect();
        Callers { profile, is_library, has_python: is_users_python.contains(&true), is_users_python }
    }

    pub fn is_library(&self, function: FunctionId) -> bool {
        self.is_library[function]
    }

    /// The frames that can belong to a library call, innermost first.
    pub fn inner_frames(&self, stack: StackId) -> impl Iterator<Item = FrameRef> + Clone + use<'a> {
        self.profile.frames_of(stack).take(MAX_LIBRARY_FRAMES)
    }

    /// The innermost frame outside the libraries and Python's packages. Failing that it is a package's, or else the
    /// innermost frame.
    pub fn caller(&self, stack: StackId) -> FrameRef {
        if let Some(frame) = self.python_caller(stack) {
            return frame;
        }
        let own = self.inner_frames(stack).find(|frame| !self.is_library(frame.function));
        own.or_else(|| self.inner_frames(stack).next()).unwrap_or_default()
    }

    /// The user's innermost Python frame, unless that has called native code of the user's own.
    fn python_caller(&self, stack: StackId) -> Option<FrameRef> {
        if !self.has_python {
            return None;
        }
        let mut is_under_package = false;
        let mut has_own_native_code = false;
        for frame in self.profile.frames_of(stack).take(MAX_PACKAGE_FRAMES) {
            if self.is_users_python[frame.function] {
                return (is_under_package || !has_own_native_code).then_some(frame);
            }
            // Whatever a package calls is its own, such as a BLAS that lies elsewhere.
            let code = &self.profile.code;
            let location = &code.locations[code.frames[frame.row].location as usize];
            let is_python = self.profile.label(frame.function).kind == Some(CodeKind::Python);
            is_under_package |= is_python || is_in_python_package(&code.modules[location.module as usize].path);
            has_own_native_code |= !self.is_library(frame.function);
        }
        None
    }
}

/// Libraries that are compiled into a program, and so look like its own code.
const LIBRARY_PREFIXES: [&str; 18] = [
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
    "System.",
    "Interop.",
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
