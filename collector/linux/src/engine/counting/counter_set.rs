//! The counting engine's open counters: each group once for every thread, or once for every CPU.

use std::io;

use fathom_core::Pid;
use fathom_schemas::measured::Count;

use crate::engine::attach::is_no_such_process;
use crate::engine::counters::{CounterReading, counting_attributes};
use crate::pmu::EventGroup;
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::{machine, proc};

struct OpenCounter {
    event: PerfEvent,
    /// An index into `CounterSet::groups`.
    group: usize,
    /// An index into that group's members. 0 is the leader.
    member: usize,
}

pub struct CounterSet {
    groups: Vec<EventGroup>,
    counters: Vec<OpenCounter>,
    includes_kernel: bool,
    /// A launched child is counted from its exec on.
    is_launch: bool,
    is_paused: bool,
}

impl CounterSet {
    pub fn new(groups: Vec<EventGroup>, includes_kernel: bool, is_launch: bool, is_paused: bool) -> CounterSet {
        CounterSet { groups, counters: Vec::new(), includes_kernel, is_launch, is_paused }
    }

    pub fn open_system_wide(&mut self) -> io::Result<()> {
        for cpu in machine::online_cpus() {
            self.open(Scope::Everyone, Some(cpu))?;
        }
        Ok(())
    }

    /// Opens the counters on each thread of a process. Threads and children that start later inherit them.
    pub fn open_for_process(&mut self, pid: Pid) -> io::Result<()> {
        for tid in proc::tids(pid) {
            match self.open(Scope::Thread(tid), None) {
                Err(cause) if is_no_such_process(&cause) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn open(&mut self, scope: Scope, cpu: Option<u32>) -> io::Result<()> {
        for (group_index, group) in self.groups.iter().enumerate() {
            if cpu.is_some_and(|cpu| !group.is_available_on(cpu)) {
                continue;
            }
            let leader_index = self.counters.len();
            for (member_index, member) in group.members.iter().enumerate() {
                let is_leader = member_index == 0;
                let mut attributes = counting_attributes(member, is_leader, self.includes_kernel);
                attributes.set_enable_on_exec((is_leader && self.is_launch && !self.is_paused).into());
                let leader = self.counters.get(leader_index).map(|leader| &leader.event);
                let event = PerfEvent::open(attributes, scope, cpu, leader)?;
                self.counters.push(OpenCounter { event, group: group_index, member: member_index });
            }
            self.counters[leader_index].event.set_enabled(!self.is_launch && !self.is_paused)?;
        }
        Ok(())
    }

    /// Closes every counter for good: none is opened for a process that is added later.
    pub fn close_all(&mut self) {
        self.groups.clear();
        self.counters.clear();
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        for leader in self.counters.iter().filter(|counter| counter.member == 0) {
            let _ = leader.event.set_enabled(!is_paused);
        }
    }

    /// Each event's total over all threads or CPUs.
    pub fn counts(&self) -> Vec<Count> {
        let totals = self.read_totals();
        let has_some_cpus_only =
            |group: &EventGroup| group.cpus.as_ref().is_some_and(|cpus| *cpus != machine::online_cpus());
        let is_hybrid = self.groups.iter().any(has_some_cpus_only);
        let mut counts = Vec::new();
        for (group, readings) in self.groups.iter().zip(&totals) {
            // On a hybrid processor, an event is also enabled while its thread is on another kind of core.
            let time_on_core_kind_ns = if is_hybrid { self.longest_running_ns(group, &totals) } else { None };
            for (member, reading) in group.members.iter().zip(readings) {
                if member.is_hidden {
                    continue;
                }
                counts.push(Count {
                    event: member.name.clone(),
                    value: reading.value,
                    enabled_ns: time_on_core_kind_ns.unwrap_or(reading.enabled_ns),
                    running_ns: reading.running_ns,
                });
            }
        }
        counts
    }

    /// The sum of each event's readings, by group and then by member.
    fn read_totals(&self) -> Vec<Vec<CounterReading>> {
        let zeros = |group: &EventGroup| vec![CounterReading::default(); group.members.len()];
        let mut totals: Vec<_> = self.groups.iter().map(zeros).collect();
        for counter in &self.counters {
            let member = &self.groups[counter.group].members[counter.member];
            totals[counter.group][counter.member] += CounterReading::of(&counter.event, member, counter.member);
        }
        totals
    }

    /// The longest time that any group on the same CPUs as `group` has counted.
    fn longest_running_ns(&self, group: &EventGroup, totals: &[Vec<CounterReading>]) -> Option<u64> {
        let on_same_cpus = self.groups.iter().zip(totals).filter(|(other, _)| other.cpus == group.cpus);
        on_same_cpus.map(|(_, readings)| readings[0].running_ns).max()
    }
}
