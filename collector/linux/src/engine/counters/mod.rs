//! Configures and reads performance counters, for both the perf engine and the counting engine.

mod negotiation;

use std::ops::AddAssign;

use fathom_schemas::manifest::{Analysis, Diagnostic};
use fathom_schemas::measured::lack;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

pub use negotiation::{Granted, Negotiator};

use super::USE_PERF_FIX;
use crate::pmu::{GroupMember, Payload};
use crate::sys::perf_event::{PerfEvent, set_config};

/// The attributes of an event that only counts. A leader starts disabled, and the other members follow it.
pub fn counting_attributes(member: &GroupMember, is_leader: bool, includes_kernel: bool) -> perf_event_attr {
    let mut read_format = abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING;
    if member.payload == Payload::GroupValues {
        read_format |= abi::PERF_FORMAT_GROUP;
    }
    let mut attributes = perf_event_attr::default();
    set_config(&mut attributes, member.config.kind, member.config.config);
    attributes.read_format = read_format.into();
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_use_clockid(1);
    attributes.set_disabled(is_leader.into());
    attributes.set_inherit(1);
    attributes.set_exclude_kernel((!includes_kernel).into());
    attributes.set_exclude_hv((!includes_kernel).into());
    attributes
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CounterReading {
    pub value: u64,
    pub enabled_ns: u64,
    /// It is less than `enabled_ns` if the kernel has multiplexed the counter.
    pub running_ns: u64,
}

impl CounterReading {
    /// Reads an event that was opened with `counting_attributes`. It is all zeros if that fails.
    pub fn of(event: &PerfEvent, member: &GroupMember, index_in_group: usize) -> CounterReading {
        let words = event.read_words();
        let word = |index: usize| words.get(index).copied().unwrap_or(0);
        // An event alone has its value before the two times. A group has its size there, and its values after them.
        let value_index = if member.payload == Payload::GroupValues { 3 + index_in_group } else { 0 };
        CounterReading { value: word(value_index), enabled_ns: word(1), running_ns: word(2) }
    }
}

impl AddAssign for CounterReading {
    fn add_assign(&mut self, other: CounterReading) {
        self.value += other.value;
        self.enabled_ns += other.enabled_ns;
        self.running_ns += other.running_ns;
    }
}

/// Says what an analysis lacks where no perf event can be opened at all.
pub fn diagnostics_without_perf(analysis: Analysis) -> Vec<Diagnostic> {
    let needs_perf =
        |code, what: &str| Diagnostic::info(code, format!("{what} only through perf events."), USE_PERF_FIX);
    match analysis {
        Analysis::Snapshot | Analysis::Uarch => vec![needs_perf(lack::COUNTERS, "Hardware counters can be read")],
        Analysis::MemoryAccess => vec![
            needs_perf(lack::LOADS, "Loads can be sampled"),
            needs_perf(lack::ADDRESSES, "The address of a page fault is known"),
        ],
        _ => Vec::new(),
    }
}
