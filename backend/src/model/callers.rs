//! Finds the frame of a stack that is the user's own code, to which the cost of library calls is charged.

use fathom_schemas::api::{CodeKind, Execution, Label};

use super::frames::FrameRef;
use super::ids::{FunctionId, StackId};
use super::owners::is_linked_in_library;
use super::profile::Profile;

/// How many innermost frames can belong to a threading library or an allocator.
const MAX_LIBRARY_FRAMES: usize = 64;

/// How many are searched for the user's code. Imports and frameworks nest deeply.
const MAX_PACKAGE_FRAMES: usize = 1024;

/// Whether a function may be part of how threads wait or memory is allocated, as opposed to the code that asks for
/// that. A third party's script asks, and a threading library stays one even if the user calls it their own.
pub fn is_library_code(label: &Label) -> bool {
    let is_native = label.execution == Execution::Native;
    match label.kind {
        Some(CodeKind::User) => is_native && label.file.is_none() && is_linked_in_library(label.plain_name()),
        Some(CodeKind::ThirdParty) => is_native,
        _ => true,
    }
}

/// How well a function says who asked for something. The best comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    /// The system's, or a library's without a name.
    None,
    /// A stripped program's functions still tell one place from another.
    UnnamedOwn,
    ThirdPartyLibrary,
    ThirdPartyScript,
    Own,
}

pub struct Callers<'a> {
    profile: &'a Profile,
    /// By function.
    is_library: Vec<bool>,
    fitness: Vec<Fitness>,
}

impl<'a> Callers<'a> {
    pub fn new(profile: &'a Profile) -> Callers<'a> {
        let functions = &profile.functions.all;
        let fitness = |function: &fathom_calls::Function| match (function.label.kind, function.is_named) {
            (Some(CodeKind::User), true) => Fitness::Own,
            (Some(CodeKind::User), false) => Fitness::UnnamedOwn,
            (Some(CodeKind::ThirdParty), true) if is_library_code(&function.label) => Fitness::ThirdPartyLibrary,
            (Some(CodeKind::ThirdParty), true) => Fitness::ThirdPartyScript,
            _ => Fitness::None,
        };
        Callers {
            profile,
            is_library: functions.iter().map(|function| is_library_code(&function.label)).collect(),
            fitness: functions.iter().map(fitness).collect(),
        }
    }

    pub fn is_library(&self, function: FunctionId) -> bool {
        self.is_library[function]
    }

    /// The frames that can belong to a library call, innermost first.
    pub fn inner_frames(&self, stack: StackId) -> impl Iterator<Item = FrameRef> + Clone + use<'a> {
        self.profile.frames_of(stack).take(MAX_LIBRARY_FRAMES)
    }

    /// The innermost named frame of the user's own code. Failing that it is a third party's, or else the innermost frame.
    pub fn caller(&self, stack: StackId) -> FrameRef {
        let mut best: Option<FrameRef> = None;
        for frame in self.profile.frames_of(stack).take(MAX_PACKAGE_FRAMES) {
            let fitness = self.fitness[frame.function];
            if fitness == Fitness::Own {
                return frame;
            }
            if best.is_none_or(|best| fitness > self.fitness[best.function]) {
                best = Some(frame);
            }
        }
        best.unwrap_or_default()
    }
}
