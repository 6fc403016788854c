//! The one filter that drives every view and report.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::events::Derived;
use crate::named::named_enums;
use crate::sync_object::SyncObject;

pub const MAX_TRANSFORMS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub samples: SampleFilter,
    pub shape: Shape,
}

/// The part of a filter that chooses samples by their own columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SampleFilter {
    /// None is the run's default event.
    pub event: Option<String>,
    pub range: Option<TimeRange>,
    /// Row numbers in the run. A sample is kept if both its process and its thread are listed. An empty list keeps all.
    pub processes: Vec<u32>,
    pub threads: Vec<u32>,
    /// In a threading run, keeps the moments at which one of these numbers of CPUs did effective work.
    pub busy_cpus: Vec<u32>,
    /// In a threading run, keeps only the waits on this object.
    pub object: Option<SyncObject>,
    /// Keeps what happened during the tasks or frames of this name.
    pub task: Option<String>,
    /// Takes the stacks that have a language runtime's own frames.
    pub shows_interpreter: bool,
    /// In a threading run, keeps the waits of threads that only wait for work.
    pub shows_waits_for_work: bool,
}

/// The part of a filter that works on stacks: it drops some, and changes the frames of the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Keeps samples whose innermost frame is in one of these.
    pub modules: Vec<String>,
    /// Keeps samples that have a function or module with this in its name, or with it as its package or path, in any
    /// case.
    pub search: String,
    pub stack_mode: StackMode,
    pub hides_inlined: bool,
    /// Applied in order, after the rest.
    pub transforms: Vec<Transform>,
}

/// From `start_ns` up to, but not including, `end_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    pub start_ns: i64,
    pub end_ns: i64,
}

/// A function by name, so that a link means the same after the run is symbolized again. An empty module matches any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FunctionName {
    pub module: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transform {
    pub kind: TransformKind,
    /// `CollapseLibrary` uses only its module.
    pub function: FunctionName,
}

named_enums! {
    /// Which frames outside the user's own code are shown. The time of a hidden one goes to its caller.
    StackMode {
        All = "all" "All frames",
        UserPlusOne = "user-plus-one" "User plus one",
        UserOnly = "user-only" "User only",
    }

    TransformKind {
        Focus = "focus" "Focus",
        Merge = "merge" "Merge",
        Drop = "drop" "Drop",
        CollapseRecursion = "collapse-recursion" "Collapse recursion",
        CollapseLibrary = "collapse-library" "Collapse library",
    }
}

impl SampleFilter {
    /// Whether its event has waits that may be for work. Those on a chosen object are always kept.
    pub fn can_set_waits_aside(&self) -> bool {
        let event = self.event.as_ref().and_then(|event| event.parse().ok());
        self.object.is_none() && matches!(event, Some(Derived::WaitTime | Derived::WallTime | Derived::Blame))
    }

    pub fn sets_waits_aside(&self) -> bool {
        self.can_set_waits_aside() && !self.shows_waits_for_work
    }
}

impl Shape {
    /// Whether the stacks that it keeps have other frames than the stored ones.
    pub fn changes_frames(&self) -> bool {
        self.hides_inlined
            || self.stack_mode != StackMode::All
            || self.transforms.iter().any(|transform| transform.kind != TransformKind::Drop)
    }
}

impl TimeRange {
    pub fn between(a: i64, b: i64) -> TimeRange {
        TimeRange { start_ns: a.min(b), end_ns: a.max(b) }
    }

    pub fn length_ns(self) -> i64 {
        self.end_ns - self.start_ns
    }

    /// The intersection with `other`, unless that is empty.
    pub fn within(self, other: TimeRange) -> Option<TimeRange> {
        let start_ns = self.start_ns.max(other.start_ns);
        let end_ns = self.end_ns.min(other.end_ns);
        (start_ns < end_ns).then_some(TimeRange { start_ns, end_ns })
    }

    pub fn contains(self, time_ns: i64) -> bool {
        (self.start_ns..self.end_ns).contains(&time_ns)
    }
}

impl fmt::Display for TimeRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.start_ns, self.end_ns)
    }
}

impl FromStr for TimeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<TimeRange, String> {
        let ends = text.split_once('-').and_then(|(start, end)| Some((start.parse().ok()?, end.parse().ok()?)));
        let range = ends.filter(|(start, end)| start < end).map(|(start_ns, end_ns)| TimeRange { start_ns, end_ns });
        range.ok_or_else(|| format!("`{text}` is not a range of nanoseconds, such as 1000-2000"))
    }
}

/// Writes `module/name`. A module is a file's name, so it has no slash.
impl fmt::Display for FunctionName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.module, self.name)
    }
}

impl FromStr for FunctionName {
    type Err = String;

    fn from_str(text: &str) -> Result<FunctionName, String> {
        let (module, name) = text.split_once('/').ok_or_else(|| format!("`{text}` is not module/function"))?;
        Ok(FunctionName { module: module.to_owned(), name: name.to_owned() })
    }
}

impl Transform {
    /// The name of the function or module that it acts on.
    pub fn subject(&self) -> &str {
        if self.kind == TransformKind::CollapseLibrary { &self.function.module } else { &self.function.name }
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.kind.name(), self.function)
    }
}

impl FromStr for Transform {
    type Err = String;

    fn from_str(text: &str) -> Result<Transform, String> {
        let (kind, function) = text.split_once(':').ok_or_else(|| format!("`{text}` is not kind:module/function"))?;
        Ok(Transform { kind: kind.parse()?, function: function.parse()? })
    }
}
