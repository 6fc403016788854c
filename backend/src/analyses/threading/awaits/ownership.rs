//! The owners of the frames in the stacks of tasks. A server's framework and drivers have most of the frames, and none
//! that its owner can change.

use fathom_schemas::api::CodeKind;

use crate::model::{FrameRef, Profile, StackId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// What a task begins and is suspended in: Go's runtime, asyncio, and markers such as `[cut stack]`.
    Runtime,
    StandardLibrary,
    Dependency,
    User,
}

pub struct Ownership<'a> {
    pub profile: &'a Profile,
}

impl Ownership<'_> {
    pub fn owner(&self, frame: FrameRef) -> Owner {
        let label = self.profile.label(frame.function);
        match label.kind {
            Some(CodeKind::User) => Owner::User,
            Some(CodeKind::ThirdParty) => Owner::Dependency,
            Some(CodeKind::System) if !["runtime", "asyncio"].contains(&label.package.as_str()) => {
                Owner::StandardLibrary
            }
            _ => Owner::Runtime,
        }
    }

    pub fn is_own(&self, frame: FrameRef) -> bool {
        self.owner(frame) == Owner::User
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
