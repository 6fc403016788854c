//! Tells the user's own code from dependencies and the standard library, in the stacks of tasks. A server's framework
//! and drivers have most of the frames, and none that its owner can change.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{FrameRef, FunctionId, Profile, StackId};

/// The first elements of the import paths of Go's standard library.
const GO_STANDARD_LIBRARY: &str = "archive bufio bytes cmp compress container context crypto database debug embed \
    encoding errors expvar flag fmt go hash html image index internal io iter log maps math mime net os path plugin \
    reflect regexp runtime slices sort strconv strings sync syscall testing text time unicode unique vendor weak";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// What a task begins and is suspended in: Go's runtime, asyncio, and markers such as `[cut stack]`.
    Runtime,
    StandardLibrary,
    Dependency,
    User,
}

impl Owner {
    fn of(function: &str, file: &str, language: Option<&str>) -> Owner {
        match language {
            Some("python") if file.contains("-packages/") => Owner::Dependency,
            Some("python") if file.contains("/asyncio/") && is_in_python_library(file) => Owner::Runtime,
            Some("python") if is_in_python_library(file) => Owner::StandardLibrary,
            Some("python") => Owner::User,
            _ if function.starts_with('[') || function.starts_with("runtime.") => Owner::Runtime,
            _ if is_in_go_library(function) => Owner::StandardLibrary,
            // The module cache has a folder for each version, as in `pgx@v5.5.0`.
            _ if file.contains("@v") || file.contains("/vendor/") => Owner::Dependency,
            _ => Owner::User,
        }
    }
}

fn is_in_python_library(file: &str) -> bool {
    file.contains("/lib/python3") || file.contains("/lib64/python3") || file.starts_with("<frozen ")
}

fn is_in_go_library(function: &str) -> bool {
    let first_element = match function.split_once('/') {
        Some((before_slash, _)) if !before_slash.contains(['(', '[']) => before_slash,
        _ => function.split('.').next().unwrap_or_default(),
    };
    GO_STANDARD_LIBRARY.split(' ').any(|package| package == first_element)
}

pub struct Ownership<'a> {
    profile: &'a Profile,
    owners: FxHashMap<FunctionId, Owner>,
    /// `User`, unless the whole program is installed as a package.
    least_own: Owner,
}

impl<'a> Ownership<'a> {
    /// It knows the functions of `stacks`.
    pub fn new(profile: &'a Profile, stacks: impl Iterator<Item = StackId>) -> Ownership<'a> {
        let mut owners = FxHashMap::default();
        for frame in FxHashSet::from_iter(stacks).into_iter().flat_map(|stack| profile.frames_of(stack)) {
            owners.entry(frame.function).or_insert_with(|| {
                let label = profile.label(frame.function);
                let language = profile.code.frames[frame.row].language.as_deref();
                Owner::of(&label.name, label.file.as_deref().unwrap_or_default(), language)
            });
        }
        let least_own =
            if owners.values().any(|&owner| owner == Owner::User) { Owner::User } else { Owner::Dependency };
        Ownership { profile, owners, least_own }
    }

    pub fn owner(&self, frame: FrameRef) -> Owner {
        self.owners.get(&frame.function).copied().unwrap_or(Owner::Runtime)
    }

    pub fn is_own(&self, frame: FrameRef) -> bool {
        self.owner(frame) >= self.least_own
    }

    /// The innermost frame of the user's, else of a dependency. Without those it is the outermost that says what the
    /// task is, such as `net/http.(*conn).serve` or `runtime.bgsweep`.
    pub fn caller(&self, stack: StackId) -> FrameRef {
        let frames = self.profile.frames_of(stack);
        let innermost_of = |owner| frames.clone().find(|&frame| self.owner(frame) == owner);
        let says_what_it_is = |frame: &FrameRef| {
            let name = &self.profile.label(frame.function).name;
            !(name.starts_with("runtime.goexit") || name.starts_with('[') || is_closure(name))
        };
        let outermost = || frames.clone().filter(says_what_it_is).last().or_else(|| frames.clone().next());
        innermost_of(Owner::User).or_else(|| innermost_of(Owner::Dependency)).or_else(outermost).unwrap_or_default()
    }
}

/// Whether it is a Go function literal, or the wrapper that a `go` statement with arguments makes.
pub fn is_closure(function: &str) -> bool {
    let numbered = function.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    numbered.len() < function.len() && (numbered.ends_with(".func") || numbered.ends_with(".gowrap"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_the_users_unless_its_package_or_folder_says_otherwise() {
        for (function, file, language, owner) in [
            ("runtime.gopark", "runtime/proc.go", "go", Owner::Runtime),
            ("net/http.(*conn).serve", "net/http/server.go", "go", Owner::StandardLibrary),
            ("sync.(*Mutex).Lock", "/opt/go/src/sync/mutex.go", "go", Owner::StandardLibrary),
            ("go.uber.org/zap.(*Logger).Info", "go.uber.org/zap@v1.27.0/logger.go", "go", Owner::Dependency),
            ("shop/net.Fetch", "/src/shop/net/fetch.go", "go", Owner::User),
            ("main.get[shop/net.Item]", "/src/shop/main.go", "go", Owner::User),
            ("sleep", "/usr/lib/python3.11/asyncio/tasks.py", "python", Owner::Runtime),
            ("app", "/srv/venv/lib/python3.11/site-packages/starlette/routing.py", "python", Owner::Dependency),
            ("checkout", "/srv/shop/asyncio/views.py", "python", Owner::User),
        ] {
            assert_eq!(Owner::of(function, file, Some(language)), owner, "{function}");
        }
    }
}
