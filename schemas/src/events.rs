//! The events that a run can sample.

/// Every engine records this event, in nanoseconds.
pub const CPU_TIME: &str = "cpu_time";
pub const NANOSECONDS: &str = "nanoseconds";
pub const COUNT: &str = "count";

crate::named::named_enums! {
    /// What the views of a threading run can show in place of an event. Each is worked out from waits and CPU time.
    Derived {
        WaitTime = "wait_time" "Wait Time",
        WallTime = "wall_time" "Wall Time",
        Blame = "blame" "Blame",
        CriticalPath = "critical_path" "Critical Path",
    }
}

impl Derived {
    pub fn needs_wakers(self) -> bool {
        matches!(self, Derived::Blame | Derived::CriticalPath)
    }
}

/// An event that can be sampled beside CPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Cycles,
    Instructions,
    CacheMisses,
    BranchMisses,
    PageFaults,
}

impl Counter {
    pub const ALL: [Counter; 5] =
        [Counter::Cycles, Counter::Instructions, Counter::CacheMisses, Counter::BranchMisses, Counter::PageFaults];

    pub fn name(self) -> &'static str {
        match self {
            Counter::Cycles => "cycles",
            Counter::Instructions => "instructions",
            Counter::CacheMisses => "cache_misses",
            Counter::BranchMisses => "branch_misses",
            Counter::PageFaults => "page_faults",
        }
    }

    /// Takes perf's spelling, with dashes, too.
    pub fn parse(name: &str) -> Option<Counter> {
        Self::ALL.into_iter().find(|counter| counter.name() == name.replace('-', "_"))
    }
}

/// The heading of a column of an event's weights.
pub fn title(event: &str) -> String {
    if event == CPU_TIME {
        return "CPU Time".to_owned();
    }
    if let Ok(derived) = event.parse::<Derived>() {
        return derived.label().to_owned();
    }
    let spaced = event.replace('_', " ");
    let mut letters = spaced.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}
