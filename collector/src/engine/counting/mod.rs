//! The engine of a snapshot. It never interrupts the target: it reads `/proc` now and then, and lets counters count.

mod census;

use std::io;
use std::time::Duration;

use fathom_schemas::daemon::{Recording, Target};
use fathom_schemas::manifest::{self, Diagnostic, Sampling, Tally};
use fathom_schemas::measured::Count;
use fathom_schemas::text::file_name;

use super::counters::{self, Prober};
use super::{Engine, Reach, Sink, Started, Subject, Totals};
use crate::pmu::{Group, Member, Wishes};
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::{Result, procfs, sys};
use census::Looks;

pub const LOOK_EVERY_NS: i64 = 50_000_000;
/// Looking takes at most one part in this many of a CPU.
pub const LOOK_COST_SHARE: i64 = 400;

struct Counting {
    groups: Vec<Group>,
    /// Each with its group and its place there.
    events: Vec<(PerfEvent, usize, usize)>,
    has_kernel: bool,
    is_launch: bool,
    is_paused: bool,
    looks: Looks,
    next_look_ns: i64,
}

pub fn start(request: &Recording, subject: &Subject) -> Result<Started> {
    let may_count = |has_kernel: bool| {
        let mut attributes = perf_event_open_sys::bindings::perf_event_attr { type_: 1, ..Default::default() };
        attributes.set_exclude_kernel((!has_kernel).into());
        request.engine != Some(manifest::Engine::Ptrace)
            && PerfEvent::open_in(attributes, Scope::Thread(0), None, None).is_ok()
    };
    let has_kernel = may_count(true);
    let attributes = |member: &Member, is_leader| counters::counting(member, is_leader, has_kernel);
    let mut wishes = Wishes::of(request);
    if has_kernel || may_count(false) {
        wishes = Prober { has_kernel, attributes: &attributes }.grant(wishes, request.analysis).0;
    } else {
        let groups = std::mem::take(&mut wishes.groups);
        wishes = Wishes { diagnostics: counters::lacks_without_perf(request.analysis), ..Wishes::default() };
        groups
            .iter()
            .flat_map(|group| &group.members)
            .for_each(|member| wishes.note_unavailable(member, "perf events are forbidden here"));
    }
    let program = match &request.target {
        Target::Launch { command, .. } => command.first().map(|program| file_name(program).to_owned()),
        _ => None,
    };
    let mut engine = Counting {
        groups: wishes.groups,
        events: Vec::new(),
        has_kernel,
        is_launch: program.is_some(),
        is_paused: request.start_paused,
        looks: Looks::new(program),
        next_look_ns: 0,
    };
    let opened = match subject.reach {
        Reach::System => procfs::online_cpus().into_iter().try_for_each(|cpu| engine.open(Scope::Everyone, Some(cpu))),
        _ => subject.pids.iter().map(|&pid| engine.watch(pid)).fold(Ok(()), io::Result::and),
    };
    wishes.diagnostics.extend(opened.err().map(|cause| {
        engine.groups.clear();
        engine.events.clear();
        let message = format!("The counters could not be opened for this target: {cause}.");
        Diagnostic::warning(fathom_schemas::measured::lack::COUNTERS, message, "Run Fathom as its user, or with sudo.")
    }));
    let sampling = Sampling {
        engine: manifest::Engine::Counting,
        reason: "The kernel's accounts and counters are read; the target is never interrupted.".to_owned(),
        interval_ns: LOOK_EVERY_NS,
        events: vec![manifest::Event::cpu_time()],
        kernel: if has_kernel { manifest::KernelTime::Sampled } else { manifest::KernelTime::Unsampled },
        cores: wishes.cores,
        ..Sampling::default()
    };
    Ok(Started { engine: Box::new(engine), sampling, diagnostics: wishes.diagnostics })
}

impl Counting {
    fn open(&mut self, scope: Scope, cpu: Option<u32>) -> io::Result<()> {
        let is_here = |group: &Group| group.cpus.as_ref().zip(cpu).is_none_or(|(cpus, cpu)| cpus.contains(&cpu));
        for (number, group) in self.groups.iter().enumerate().filter(|(_, group)| is_here(group)) {
            let first = self.events.len();
            for (index, member) in group.members.iter().enumerate() {
                let mut attributes = counters::counting(member, index == 0, self.has_kernel);
                attributes.set_enable_on_exec((self.is_launch && !self.is_paused && index == 0).into());
                let leader = self.events.get(first).map(|(leader, ..)| leader);
                self.events.push((PerfEvent::open_in(attributes, scope, cpu, leader)?, number, index));
            }
            self.events[first].0.set_enabled(!self.is_launch && !self.is_paused)?;
        }
        Ok(())
    }

    fn watch(&mut self, pid: u32) -> io::Result<()> {
        self.looks.add(pid);
        procfs::tids(pid).into_iter().try_for_each(|tid| match self.open(Scope::Thread(tid), None) {
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => Ok(()),
            outcome => outcome,
        })
    }

    fn counts(&self) -> Vec<Count> {
        let mut sums: Vec<Vec<[u64; 3]>> = self.groups.iter().map(|group| vec![[0; 3]; group.members.len()]).collect();
        for (event, group, index) in &self.events {
            let read = counters::read(event, &self.groups[*group].members[*index], *index);
            sums[*group][*index].iter_mut().zip(read).for_each(|(sum, more)| *sum += more);
        }
        let is_hybrid =
            self.groups.iter().any(|group| group.cpus.as_ref().is_some_and(|cpus| *cpus != procfs::online_cpus()));
        let of_group = |(group, own): (&Group, &Vec<[u64; 3]>)| {
            // There an event is also enabled while its thread is on another kind of core.
            let alike = self.groups.iter().zip(&sums).filter(|(other, _)| other.cpus == group.cpus);
            let longest_ns = alike.map(|(_, sums)| sums[0][2]).max().filter(|_| is_hybrid);
            let shown = group.members.iter().zip(own).filter(|(member, _)| !member.is_hidden);
            let count = |(member, &[value, enabled_ns, running_ns]): (&Member, &[u64; 3])| Count {
                event: member.name.clone(),
                value,
                enabled_ns: longest_ns.unwrap_or(enabled_ns),
                running_ns,
            };
            shown.map(count).collect::<Vec<_>>()
        };
        self.groups.iter().zip(&sums).flat_map(of_group).collect()
    }
}

impl Engine for Counting {
    fn pump(&mut self, sink: &mut dyn Sink) {
        let (now_ns, began_ns) = (sys::now_ns(), sys::thread_cpu_ns());
        if now_ns >= self.next_look_ns {
            self.looks.look(!self.is_paused, sink);
            let usual_ns = if self.looks.awaits_exec() { LOOK_EVERY_NS / 25 } else { LOOK_EVERY_NS };
            self.next_look_ns = now_ns + usual_ns.max((sys::thread_cpu_ns() - began_ns) * LOOK_COST_SHARE);
        }
        std::thread::park_timeout(Duration::from_nanos((self.next_look_ns - now_ns).min(LOOK_EVERY_NS) as u64));
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.events
            .iter()
            .filter(|(.., index)| *index == 0)
            .for_each(|(leader, ..)| _ = leader.set_enabled(!is_paused));
    }

    fn add(&mut self, pid: u32) -> io::Result<()> {
        self.watch(pid)
    }

    fn covers_newcomers(&self) -> bool {
        self.looks.is_empty() && !self.is_launch
    }

    fn account(&self, tally: &mut Tally) {
        tally.counts = self.counts();
        self.looks.account(tally);
    }

    fn finish(mut self: Box<Self>, sink: &mut dyn Sink, tally: &mut Tally) -> Totals {
        self.looks.look(!self.is_paused, sink);
        self.account(tally);
        Totals::default()
    }
}
