//! Finds out which of the requested counters the kernel accepts, by opening each on the calling thread. One that is
//! refused is tried again in a simpler form.

use std::io;

use fathom_core::EventId;
use fathom_schemas::manifest::{self, Analysis, Diagnostic};
use fathom_schemas::measured::lack;
use fathom_schemas::units::Unit;
use perf_event_open_sys::bindings::perf_event_attr;

use crate::machine;
use crate::pmu::{EventGroup, EventRequests, GroupMember, Payload, SampleRate};
use crate::sys::perf_event::{PerfEvent, Scope};

/// The most events that are given an id. An `EventId` is a byte.
const MAX_SAMPLED_EVENTS: usize = 200;

pub struct Negotiator<'a> {
    /// Whether events may count in kernel mode.
    pub includes_kernel: bool,
    /// The attributes that the engine will open a member with, given whether it leads its group.
    pub attributes: &'a dyn Fn(&GroupMember, bool) -> perf_event_attr,
}

/// What the kernel has accepted of the requests.
pub struct Granted {
    /// The counters that can be opened, with diagnostics about the others.
    pub requests: EventRequests,
    /// The events that their samples have. The first has the id 1, as CPU time has 0.
    pub sampled_events: Vec<manifest::Event>,
}

impl Negotiator<'_> {
    pub fn negotiate(&self, mut requests: EventRequests, analysis: Analysis) -> Granted {
        let mut sampled_events = Vec::new();
        for mut group in std::mem::take(&mut requests.groups) {
            self.retain_accepted(&mut group, &mut requests);
            assign_event_ids(&mut group, &mut sampled_events);
            if group.members.iter().any(|member| !member.is_hidden) {
                requests.groups.push(group);
            }
        }
        note_missing_hardware(&mut requests, analysis);
        Granted { requests, sampled_events }
    }

    /// Keeps the members that open. `granted` has the groups before this one, and gets the diagnostics.
    fn retain_accepted(&self, group: &mut EventGroup, granted: &mut EventRequests) {
        let cpu = group.cpus.clone().unwrap_or_else(machine::online_cpus).first().copied();
        let is_single = group.members.len() == 1;
        let wanted_group_reads = group.is_read_at_samples();
        // They stay open until the end, as the kernel checks that the whole group fits on the counters.
        let mut opened = Vec::new();
        for mut member in std::mem::take(&mut group.members) {
            if granted.members().any(|earlier| earlier.name == member.name) {
                hide_duplicate(&mut member);
            }
            // A hidden member is there only to serve others.
            if is_single && member.is_hidden {
                continue;
            }
            match self.open_or_simplify(&mut member, cpu, opened.first()) {
                Ok(event) => {
                    opened.push(event);
                    group.members.push(member);
                }
                Err(cause) if cause.raw_os_error() == Some(libc::ENOENT) => {
                    granted.note_unavailable(&member, "this machine does not offer it");
                }
                Err(cause) => granted.note_unavailable(&member, &cause.to_string()),
            }
        }
        if wanted_group_reads && group.members.len() > 1 && !group.is_read_at_samples() {
            let message =
                "This kernel cannot read a group of counters at a sample, so some are only counted for the whole run.";
            granted.diagnostics.push(Diagnostic::info(lack::GROUPS, message, "Use Linux 6.12 or later."));
        }
    }

    fn open_or_simplify(
        &self,
        member: &mut GroupMember,
        cpu: Option<u32>,
        leader: Option<&PerfEvent>,
    ) -> io::Result<PerfEvent> {
        if member.config.happens_only_in_kernel() && !self.includes_kernel {
            return Err(io::Error::other("it happens only in the kernel, which these rights leave out"));
        }
        loop {
            let attributes = (self.attributes)(member, leader.is_none());
            let outcome = PerfEvent::open(attributes, Scope::CallingThread, cpu, leader);
            if outcome.is_ok() || !simplify(member) {
                return outcome;
            }
        }
    }
}

/// Hides a member whose name an earlier group has. It goes on sampling only if its samples carry the values of the
/// other members.
fn hide_duplicate(member: &mut GroupMember) {
    member.is_hidden = true;
    if member.payload != Payload::GroupValues {
        member.rate = SampleRate::CountOnly;
    }
}

/// Changes a member to its next simpler form. Returns false if there is none.
fn simplify(member: &mut GroupMember) -> bool {
    if member.precise_ip > 1 {
        member.precise_ip -= 1;
    } else if member.payload == Payload::GroupValues {
        // Before Linux 6.12, an inherited event cannot read its group.
        member.payload = Payload::Nothing;
    } else if member.payload == Payload::Nothing && member.rate != SampleRate::CountOnly {
        member.rate = SampleRate::CountOnly;
    } else {
        return false;
    }
    true
}

/// Gives an id to each member that will have weights in samples, its own or its leader's.
fn assign_event_ids(group: &mut EventGroup, sampled_events: &mut Vec<manifest::Event>) {
    let is_read_at_samples = group.is_read_at_samples();
    for member in &mut group.members {
        let has_weights = is_read_at_samples || member.rate != SampleRate::CountOnly;
        if has_weights && !member.is_hidden && sampled_events.len() < MAX_SAMPLED_EVENTS {
            let unit = if member.config.is_clock() { Unit::Time } else { Unit::Count };
            sampled_events.push(manifest::Event::new(&member.name, unit));
            member.event_id = Some(EventId(sampled_events.len() as u8));
        }
    }
}

/// Adds a diagnostic if the analysis has got none of the hardware events that it is about.
fn note_missing_hardware(granted: &mut EventRequests, analysis: Analysis) {
    let has_counters = granted.members().any(|member| !member.config.is_software() && !member.is_from_user);
    let has_loads = granted.members().any(|member| member.payload == Payload::Load);
    match analysis {
        Analysis::Snapshot | Analysis::Uarch if !has_counters => {
            // Without counters, it does not matter that there is no table of events for the processor.
            granted.diagnostics.retain(|diagnostic| diagnostic.code != lack::TABLE);
            granted.diagnostics.push(Diagnostic::info(
                lack::COUNTERS,
                "This machine offers no hardware counters.",
                "Use bare metal, or a virtual machine with a virtual PMU.",
            ));
        }
        Analysis::MemoryAccess if !has_loads => granted.diagnostics.push(Diagnostic::info(
            lack::LOADS,
            "This machine cannot sample loads, which takes Intel's PEBS or AMD's IBS.",
            "Use bare metal. AMD also needs Linux 6.2 or later, and before 6.14 sudo.",
        )),
        _ => {}
    }
}
