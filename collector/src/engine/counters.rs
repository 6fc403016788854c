//! Opens the groups of counters that a recording wants, and steps down to what the kernel accepts.

use std::io;

use fathom_schemas::manifest::{Analysis, Diagnostic, Event};
use fathom_schemas::measured::lack;
use fathom_schemas::units::Unit;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use crate::pmu::{Group, Member, Pace, Payload, Wishes};
use crate::sys::perf_event::{PerfEvent, Scope, set_config};

/// The run's events are numbered by a byte.
const MAX_EVENTS: usize = 200;
pub const NO_PMU_FIX: &str = "Use bare metal, or a virtual machine with a virtual PMU.";

/// An event that only counts. A leader is disabled, and its members follow it.
pub fn counting(member: &Member, is_leader: bool, has_kernel: bool) -> perf_event_attr {
    let mut attributes = perf_event_attr::default();
    set_config(&mut attributes, member.encoded.kind, member.encoded.config);
    let group = if member.payload == Payload::Group { abi::PERF_FORMAT_GROUP } else { 0 };
    attributes.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING | group).into();
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_use_clockid(1);
    attributes.set_disabled(is_leader.into());
    attributes.set_inherit(1);
    attributes.set_exclude_kernel((!has_kernel).into());
    attributes.set_exclude_hv((!has_kernel).into());
    attributes
}

/// A member's value, and how long it was enabled and running. `index` is its place in its group.
pub fn read(event: &PerfEvent, member: &Member, index: usize) -> [u64; 3] {
    let words = event.words();
    let word = |index: usize| words.get(index).copied().unwrap_or(0);
    [word(if member.payload == Payload::Group { 3 + index } else { 0 }), word(1), word(2)]
}

/// Changes a member to the next simpler thing, if there is one.
fn step_down(member: &mut Member) -> bool {
    match (member.payload, member.pace) {
        _ if member.precision > 1 => member.precision -= 1,
        // Before Linux 6.12, an inherited event cannot read its group.
        (Payload::Group, _) => member.payload = Payload::Nothing,
        (Payload::Nothing, Pace::Period(_) | Pace::PerSecond(_)) => member.pace = Pace::Counted,
        _ => return false,
    }
    true
}

pub struct Prober<'a> {
    pub has_kernel: bool,
    pub attributes: &'a dyn Fn(&Member, bool) -> perf_event_attr,
}

impl Prober<'_> {
    fn open(&self, member: &mut Member, cpu: Option<u32>, leader: Option<&PerfEvent>) -> io::Result<PerfEvent> {
        if member.encoded.is_kernels_alone() && !self.has_kernel {
            return Err(io::Error::other("it happens only in the kernel, which these rights leave out"));
        }
        loop {
            let outcome =
                PerfEvent::open_in((self.attributes)(member, leader.is_none()), Scope::Thread(0), cpu, leader);
            if outcome.is_ok() || !step_down(member) {
                return outcome;
            }
        }
    }

    /// Keeps the members that open. One that stands alone is left out if an earlier one has its name.
    fn sift(&self, group: &mut Group, wishes: &mut Wishes) {
        let cpu = group.cpus.clone().unwrap_or_else(crate::procfs::online_cpus).first().copied();
        let (mut opened, is_alone) = (Vec::new(), group.members.len() == 1);
        let wanted_reading = group.members.iter().any(|member| member.payload == Payload::Group);
        group.members.retain_mut(|member| {
            let mut known = wishes.groups.iter().flat_map(|group| &group.members);
            if known.any(|other| other.name == member.name) {
                (member.is_hidden, member.pace) =
                    (true, if member.payload == Payload::Group { member.pace } else { Pace::Counted });
            }
            let outcome = (!is_alone || !member.is_hidden).then(|| self.open(member, cpu, opened.first()));
            match outcome {
                Some(Ok(event)) => opened.push(event),
                Some(Err(cause)) if cause.raw_os_error() == Some(libc::ENOENT) => {
                    wishes.note_unavailable(member, "this machine does not offer it");
                    return false;
                }
                Some(Err(cause)) => {
                    wishes.note_unavailable(member, &cause.to_string());
                    return false;
                }
                None => return false,
            }
            true
        });
        if wanted_reading
            && group.members.len() > 1
            && group.members.iter().all(|member| member.payload != Payload::Group)
        {
            let message =
                "This kernel cannot read a group of counters at a sample, so some are only counted for the whole run.";
            wishes.diagnostics.push(Diagnostic::info(lack::GROUPS, message, "Use Linux 6.12 or later."));
        }
    }

    /// The wishes that can be had, and the events that their samples have after CPU time.
    pub fn grant(&self, mut wishes: Wishes, analysis: Analysis) -> (Wishes, Vec<Event>) {
        let mut events = Vec::new();
        for mut group in std::mem::take(&mut wishes.groups) {
            self.sift(&mut group, &mut wishes);
            let is_read = group.members.iter().any(|member| member.payload == Payload::Group);
            for member in
                group.members.iter_mut().filter(|member| !member.is_hidden && (is_read || member.pace != Pace::Counted))
            {
                if events.len() < MAX_EVENTS {
                    events.push(Event::new(
                        &member.name,
                        if member.encoded.is_clock() { Unit::Time } else { Unit::Count },
                    ));
                    member.event = Some(events.len() as u8);
                }
            }
            wishes.groups.extend(group.members.iter().any(|member| !member.is_hidden).then_some(group));
        }
        let members = || wishes.groups.iter().flat_map(|group| &group.members);
        let lack = match analysis {
            Analysis::Snapshot | Analysis::Uarch
                if members().all(|member| member.encoded.is_software() || member.is_asked) =>
            {
                wishes.diagnostics.retain(|found| found.code != lack::TABLE);
                Some(Diagnostic::info(lack::COUNTERS, "This machine offers no hardware counters.", NO_PMU_FIX))
            }
            Analysis::MemoryAccess if members().all(|member| member.payload != Payload::Load) => {
                Some(Diagnostic::info(
                    lack::LOADS,
                    "This machine cannot sample loads, which takes Intel's PEBS or AMD's IBS.",
                    "Use bare metal. AMD also needs Linux 6.2 or later, and before 6.14 sudo.",
                ))
            }
            _ => None,
        };
        wishes.diagnostics.extend(lack);
        (wishes, events)
    }
}

/// What a run lacks where no perf event can be opened at all.
pub fn lacks_without_perf(analysis: Analysis) -> Vec<Diagnostic> {
    let lack = |code, what: &str| {
        let fix = "Use the perf engine; `fathom doctor` says what that needs.";
        Diagnostic::info(code, format!("{what} only through perf events."), fix)
    };
    match analysis {
        Analysis::Snapshot | Analysis::Uarch => vec![lack(lack::COUNTERS, "Hardware counters can be read")],
        Analysis::MemoryAccess => {
            vec![
                lack(lack::LOADS, "Loads can be sampled"),
                lack(lack::ADDRESSES, "The address of a page fault is known"),
            ]
        }
        _ => Vec::new(),
    }
}
