//! A group of perf events that is to be opened, and how each of its members samples.

use fathom_core::EventId;

use super::encoding::EventConfig;

/// Events that are scheduled onto the counters together. The first leads.
#[derive(Clone, Debug)]
pub struct EventGroup {
    pub members: Vec<GroupMember>,
    /// The CPUs that have these events. None is all.
    pub cpus: Option<Vec<u32>>,
}

impl EventGroup {
    pub fn is_available_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    /// Whether one member's samples have the values of all.
    pub fn is_read_at_samples(&self) -> bool {
        self.members.iter().any(|member| member.payload == Payload::GroupValues)
    }
}

#[derive(Clone, Debug)]
pub struct GroupMember {
    pub name: String,
    pub config: EventConfig,
    pub rate: SampleRate,
    pub payload: Payload,
    /// Whether the user named it with `--count`.
    pub is_from_user: bool,
    /// Whether the run leaves it out, as it is there only to serve its group, or another member has its name.
    pub is_hidden: bool,
    /// perf's `precise_ip`. It is lowered until the kernel accepts it.
    pub precise_ip: u8,
    /// Set once it is known to give samples.
    pub event_id: Option<EventId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleRate {
    /// It takes no samples of its own.
    CountOnly,
    Period(u64),
    /// Samples a second. The kernel finds the period, for an event whose rate is unknown.
    Frequency(u64),
}

/// What a sample has beside its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    Nothing,
    /// The values of all the group's members.
    GroupValues,
    DataAddress,
    /// The address, latency and source of a load.
    Load,
}
