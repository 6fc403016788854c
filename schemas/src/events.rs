//! The events that a run can sample.

use crate::units::Unit;

/// Every engine records this event, in nanoseconds.
pub const CPU_TIME: &str = "cpu_time";
pub const NANOSECONDS: &str = "nanoseconds";
pub const COUNT: &str = "count";
pub const PAGE_FAULTS: &str = "page_faults";
/// In cycles, added over the sampled loads.
pub const LOAD_LATENCY: &str = "load_latency";
pub const ALLOCATED_BYTES: &str = "allocated_bytes";
/// The time that GPU work ran, on the host stack that enqueued it.
pub const DEVICE_TIME: &str = "device_time";
/// The time inside I/O calls, their number, and the bytes that they moved.
pub const IO_TIME: &str = "io_time";
pub const IO_CALLS: &str = "io_calls";
pub const IO_BYTES: &str = "io_bytes";

crate::named::named_enums! {
    /// What the views of a threading run can show in place of an event. Each is worked out from waits, awaits and CPU
    /// time.
    Derived {
        WaitTime = "wait_time" "Wait Time",
        WallTime = "wall_time" "Wall Time",
        AwaitTime = "await_time" "Await Time",
        Blame = "blame" "Blame",
        CriticalPath = "critical_path" "Critical Path",
    }

    /// What the views of a run that sampled the heap can show in place of an event.
    OfHeap {
        Peak = "peak_bytes" "",
        Live = "live_bytes" "",
        Unfreed = "unfreed_bytes" "",
        Calls = "allocations" "",
    }
}

impl OfHeap {
    pub fn unit(self) -> Unit {
        if self == OfHeap::Calls { Unit::Count } else { Unit::Bytes }
    }
}

/// An event's name as a run has it, which needs no quoting: `cpu/mem-loads/` is `cpu_mem_loads`.
pub fn plain_name(name: &str) -> String {
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

impl Derived {
    /// Whether it needs a run that recorded which thread woke which.
    pub fn needs_wakers(self) -> bool {
        matches!(self, Derived::Blame | Derived::CriticalPath)
    }
}

/// The fractions of a unit that an import can count in, each with how many make a whole. Weights are whole numbers.
pub const PARTS: [(&str, f64); 3] = [("thousandths", 1e3), ("millionths", 1e6), ("billionths", 1e9)];

/// Splits a unit into its whole and the number of parts in that. For `thousandths of a byte`, this is `byte` and 1000.
/// For a whole unit, its singular and 1.
pub fn fraction_of(unit: &str) -> (&str, f64) {
    let part = PARTS.iter().find_map(|(name, parts)| Some((unit.strip_prefix(name)?.strip_prefix(" of a ")?, *parts)));
    part.unwrap_or((unit.trim_end_matches('s'), 1.0))
}

/// The heading of a column of an event's weights.
pub fn title(event: &str) -> String {
    if event == CPU_TIME {
        return "CPU Time".to_owned();
    }
    match event {
        IO_TIME => return "I/O Time".to_owned(),
        IO_CALLS => return "I/O Calls".to_owned(),
        IO_BYTES => return "I/O Bytes".to_owned(),
        _ => {}
    }
    if let Ok(derived) = event.parse::<Derived>() {
        return derived.label().to_owned();
    }
    let spaced = event.replace('_', " ");
    let mut letters = spaced.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}
