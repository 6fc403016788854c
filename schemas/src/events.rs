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

/// Weights are whole numbers, so an import with fractions counts in one of these parts of its unit.
pub const PARTS: [(&str, f64); 3] = [("thousandths", 1e3), ("millionths", 1e6), ("billionths", 1e9)];

/// The unit of which this one is a part, in the singular, and how many such parts it has.
pub fn fraction_of(unit: &str) -> (&str, f64) {
    let part = PARTS.iter().find_map(|(name, parts)| Some((unit.strip_prefix(name)?.strip_prefix(" of a ")?, *parts)));
    part.unwrap_or((unit.trim_end_matches('s'), 1.0))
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
