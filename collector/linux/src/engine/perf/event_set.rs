//! The open perf events of one recording, with their rings. It opens, pauses, reads and closes them.
//!
//! "The clock" is the CPU clock event, which takes the samples and reports mappings, forks, exits and switches.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use fathom_core::{Event, LostRecords, Pid, Result, Tid};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::measured::Count;
use fathom_schemas::units::bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, getrlimit};

use super::config::{PerfConfig, Role, STACK_COPY_BYTES};
use super::decoder::{Decoder, TimedEvent};
use super::records::{RawRecord, Record};
use super::refusal;
use super::rings::{self, CpuRings};
use super::stack_budget::StackBudget;
use crate::engine::TargetKind;
use crate::engine::attach::{is_no_such_process, no_such_process};
use crate::engine::counters::CounterReading;
use crate::pmu::SampleRate;
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::{clock, machine, proc};

/// How many descriptors are kept free for binaries, the journal and sockets.
const SPARE_DESCRIPTORS: u64 = 32;
/// A CPU has up to two rings, each with a descriptor.
const RING_DESCRIPTORS_PER_CPU: usize = 2;
/// How often an attach lists a process's threads, if each listing has new ones.
const MAX_THREAD_LISTINGS: usize = 8;
/// The rings are read this many times while the clock's samples would fill one.
const READS_PER_FILL: u64 = 5;
/// The longest time between reads where records come in bursts. A CPU's ring then holds the stacks of 12,000 switches a
/// second, or of twice as many faults.
const BURST_READ_PERIOD_NS: u64 = 10_000_000;

struct OpenEvent {
    event: PerfEvent,
    /// The kernel's id, which its records carry.
    id: u64,
    role: Role,
    cpu: u32,
}

#[derive(Clone, Copy, Default)]
struct EventTotals {
    value: u64,
    /// Only for a counter.
    running_ns: u64,
    /// Only for an event that is not a counter.
    lost_records: u64,
}

/// The totals of each kind of event on each CPU, summed over all threads.
type TotalsByRoleAndCpu = FxHashMap<(Role, u32), EventTotals>;

pub struct KernelTotals {
    /// What the clock has counted. None if some thread was counted twice.
    pub cpu_ns: Option<i64>,
    /// The lost records that the rings have had no room to report.
    pub unreported_loss: LostRecords,
}

pub struct EventSet {
    config: PerfConfig,
    rings: Vec<CpuRings>,
    ring_bytes: usize,
    /// For each thread and CPU, the events of `PerfConfig::roles_on`, in that order.
    events: Vec<OpenEvent>,
    decoder: Decoder,
    stack_budget: StackBudget,
    are_switch_stacks_paused: bool,
    is_paused: bool,
    /// The events that were closed since the last drain. Their last records may still be in the rings.
    recently_closed_ids: Vec<u64>,
    closed_totals: TotalsByRoleAndCpu,
}

impl EventSet {
    /// Maps the rings, and opens no event on the target yet.
    pub fn new(mut config: PerfConfig, is_paused: bool) -> Result<EventSet> {
        let cpus = machine::online_cpus();
        let (rings, ring_bytes) = rings::open_all(&config, &cpus)?;
        config.stack_bytes = config.stack_bytes.min(rings::max_stack_bytes(ring_bytes));
        Ok(EventSet {
            decoder: Decoder::new(&config),
            config,
            rings,
            ring_bytes,
            events: Vec::new(),
            stack_budget: StackBudget::new(cpus.len(), clock::now()),
            are_switch_stacks_paused: false,
            is_paused,
            recently_closed_ids: Vec::new(),
            closed_totals: TotalsByRoleAndCpu::default(),
        })
    }

    pub fn small_buffers_diagnostic(&self) -> Option<Diagnostic> {
        if !self.config.records_stacks || self.config.stack_bytes == STACK_COPY_BYTES {
            return None;
        }
        let message = format!(
            "Locked memory is tight, so each CPU got a buffer of {}, and each sample copied only {} of stack.",
            bytes(self.ring_bytes as u64),
            bytes(self.config.stack_bytes.into()),
        );
        Some(Diagnostic::info("small_buffers", message, refusal::LOCKED_MEMORY_FIX))
    }

    /// How long the rings may go unread.
    pub fn max_read_period_ns(&self) -> u64 {
        let samples_in_ring = (self.ring_bytes / self.config.sample_bytes()) as u64;
        let period_ns = self.config.interval_ns * samples_in_ring / READS_PER_FILL;
        if self.config.has_bursts() { period_ns.min(BURST_READ_PERIOD_NS) } else { period_ns }
    }

    /// Lets the kernel select the processes of a cgroup or of the system. That needs the right to monitor whole CPUs.
    pub fn open_cpu_wide(&mut self, target: &TargetKind) -> io::Result<()> {
        let outcome = match target {
            TargetKind::System => self.open(Scope::Everyone),
            TargetKind::Cgroup(folder) => self.open(Scope::Cgroup(File::open(folder)?.as_fd())),
            TargetKind::Launch | TargetKind::Processes => Err(io::ErrorKind::Unsupported.into()),
        };
        match outcome {
            Ok(()) => self.decoder.is_cpu_wide = true,
            Err(_) => self.events.clear(),
        }
        outcome
    }

    /// Opens the events on each thread, and then on those that have started meanwhile. Later ones inherit them.
    pub fn open_for_process(&mut self, pid: Pid) -> io::Result<()> {
        let events_before = self.events.len();
        let mut seen = FxHashSet::default();
        for listing in 0..MAX_THREAD_LISTINGS {
            let new_tids: Vec<Tid> = proc::tids(pid).into_iter().filter(|&tid| seen.insert(tid)).collect();
            if new_tids.is_empty() {
                break;
            }
            let may_have_inherited = listing > 0 || events_before > 0;
            for tid in new_tids {
                if may_have_inherited {
                    self.decoder.expect_duplicates(tid);
                }
                match self.open(Scope::Thread(tid)) {
                    Err(cause) if is_no_such_process(&cause) => {}
                    outcome => outcome?,
                }
            }
        }
        if self.events.len() == events_before {
            return Err(no_such_process());
        }
        Ok(())
    }

    /// Opens every event on every CPU.
    fn open(&mut self, scope: Scope) -> io::Result<()> {
        self.check_descriptor_limit()?;
        let config = &self.config;
        for rings in &self.rings {
            let first_of_cpu = self.events.len();
            for role in config.roles_on(rings.cpu) {
                let mut attributes = config.attributes(role);
                attributes.set_inherit(matches!(scope, Scope::Thread(_)).into());
                attributes.set_enable_on_exec((config.is_launch && !self.is_paused && role.is_leader()).into());
                // For a leader, this index is past the end.
                let leader = self.events.get(self.events.len() - role.index_in_group()).map(|leader| &leader.event);
                let event = PerfEvent::open(attributes, scope, Some(rings.cpu), leader)?;
                let only_counts = config.counter(role).is_some_and(|counter| counter.rate == SampleRate::CountOnly);
                if !only_counts {
                    event.redirect_output_to(&rings.ring_for(role).owner)?;
                }
                let id = event.id()?;
                self.decoder.add_event(id, role);
                self.events.push(OpenEvent { event, id, role, cpu: rings.cpu });
            }
            if !config.is_launch && !self.is_paused {
                for opened in &self.events[first_of_cpu..] {
                    opened.event.set_enabled(true)?;
                }
            }
        }
        Ok(())
    }

    /// Fails if one more call of `open` would leave too few descriptors for the rest of the recording.
    fn check_descriptor_limit(&self) -> io::Result<()> {
        let mut needed = self.events.len();
        for rings in &self.rings {
            needed += self.config.roles_on(rings.cpu).len() + RING_DESCRIPTORS_PER_CPU;
        }
        if getrlimit(Resource::Nofile).current.is_some_and(|limit| needed as u64 + SPARE_DESCRIPTORS > limit) {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        Ok(())
    }

    /// Closes the events whose threads have ended, as have all that inherited from those. A long run would otherwise
    /// run out of descriptors.
    pub fn close_ended(&mut self) {
        let mut polled: Vec<_> = self.events.iter().map(|open| PollFd::new(&open.event, PollFlags::empty())).collect();
        let _ = poll(&mut polled, Some(&Timespec::default()));
        let hang_ups: Vec<bool> = polled.iter().map(|polled| polled.revents().contains(PollFlags::HUP)).collect();

        // An event that only counts has no ring, and always polls as hung up. So each goes with the clock before it.
        let mut has_clock_ended = false;
        let mut ended = Vec::new();
        for (open, has_hung_up) in std::mem::take(&mut self.events).into_iter().zip(hang_ups) {
            if open.role == Role::Clock {
                has_clock_ended = has_hung_up;
            }
            if has_clock_ended {
                ended.push(open);
            } else {
                self.events.push(open);
            }
        }
        self.closed_totals = self.closed_totals_plus(&ended);
        self.recently_closed_ids.extend(ended.iter().map(|open| open.id));
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        for leader in self.events.iter().filter(|open| open.role.is_leader()) {
            let _ = leader.event.set_enabled(!is_paused);
        }
    }

    fn closed_totals_plus(&self, events: &[OpenEvent]) -> TotalsByRoleAndCpu {
        let mut all_totals = self.closed_totals.clone();
        // Stacks at switches are dropped on purpose, which is no loss to report.
        for open in events.iter().filter(|open| open.role != Role::SwitchOut) {
            let totals = all_totals.entry((open.role, open.cpu)).or_default();
            if let Some(counter) = self.config.counter(open.role) {
                let reading = CounterReading::of(&open.event, counter, open.role.index_in_group());
                totals.value += reading.value;
                totals.running_ns += reading.running_ns;
            } else {
                let mut words = open.event.read_words().into_iter();
                totals.value += words.next().unwrap_or(0);
                totals.lost_records += words.next().unwrap_or(0);
            }
        }
        all_totals
    }

    /// Each counter's total over all threads and CPUs.
    pub fn counts(&self) -> Vec<Count> {
        if self.config.groups.is_empty() {
            return Vec::new();
        }
        let all_totals = self.closed_totals_plus(&self.events);
        let mut counts = BTreeMap::<Role, Count>::new();
        for (&(role, cpu), totals) in &all_totals {
            let Some(counter) = self.config.counter(role).filter(|counter| !counter.is_hidden) else { continue };
            let count = counts.entry(role).or_insert_with(|| Count { event: counter.name.clone(), ..Count::default() });
            count.value += totals.value;
            count.running_ns += totals.running_ns;
            // An event of one CPU is also enabled while its thread is on another, so the kernel's `time_enabled` is too
            // long. A software event is never multiplexed, and the clock says how long any other should have run.
            count.enabled_ns += if counter.config.is_software() {
                totals.running_ns
            } else {
                all_totals.get(&(Role::Clock, cpu)).map_or(0, |clock| clock.value)
            };
        }
        counts.into_values().collect()
    }

    pub fn totals(&self) -> KernelTotals {
        let mut cpu_ns = 0;
        let mut lost_records = 0;
        for ((role, _), totals) in self.closed_totals_plus(&self.events) {
            if role == Role::Clock {
                cpu_ns += totals.value as i64;
            }
            lost_records += totals.lost_records;
        }
        let unreported = lost_records.saturating_sub(self.decoder.reported_lost);
        // Those were lost after the last record of each ring.
        let now = clock::now();
        let silent_ns: i64 = self.rings.iter().map(|rings| now - rings.main_history.last_record).sum();
        KernelTotals {
            cpu_ns: if self.decoder.has_seen_duplicates { None } else { Some(cpu_ns) },
            unreported_loss: self.config.classify_lost(unreported, silent_ns.min(cpu_ns)),
        }
    }

    /// Empties the rings into `out`, and returns how full the fullest was, from 0 to 1.
    ///
    /// A consumer that is behind gets few stacks of switches: a wait can borrow another's stack, but nothing makes up
    /// for a switch or a sample.
    pub fn drain(&mut self, out: &mut Vec<TimedEvent>, is_behind: bool) -> f64 {
        // These come first, so that a stack stays before its switch where both have the same time.
        self.drain_switch_stacks(out, is_behind);
        let mut max_fullness = 0f64;
        for CpuRings { main, main_history, .. } in &mut self.rings {
            let fullness = main.buffer.drain(|record| {
                if let Some(event) = self.decoder.decode(record, main_history, &self.config) {
                    out.push(event);
                }
            });
            max_fullness = max_fullness.max(fullness);
        }
        self.stack_budget.add_target_cpu_time(self.decoder.take_sampled_cpu_ns());
        for id in self.recently_closed_ids.drain(..) {
            self.decoder.remove_event(id);
        }
        max_fullness
    }

    fn drain_switch_stacks(&mut self, out: &mut Vec<TimedEvent>, is_behind: bool) {
        let layout = self.config.layout(Role::SwitchOut);
        self.stack_budget.refill(clock::now());
        if is_behind {
            self.stack_budget.tighten();
        }
        let cpu_count = self.rings.len();
        for (index, ring) in self.rings.iter_mut().filter_map(|rings| rings.switch_stacks.as_mut()).enumerate() {
            let reserved = self.stack_budget.reserve_for_later_rings(cpu_count - index);
            ring.buffer.drain(|record| {
                // The budget is asked before the record is parsed, as parsing copies the stack.
                if let Some(raw) = RawRecord::new(record).filter(RawRecord::is_sample)
                    && self.stack_budget.try_take(reserved)
                    && let Some((time, Record::Sample(sample))) = raw.parse(&layout)
                {
                    out.push(TimedEvent { time, event: Event::SwitchOutSample(sample) });
                }
            });
        }
        self.set_switch_stacks_paused(self.stack_budget.is_exhausted());
    }

    /// Pauses or resumes the rings of stacks at switches, so that the target copies none that would only be dropped.
    fn set_switch_stacks_paused(&mut self, is_paused: bool) {
        if self.are_switch_stacks_paused == is_paused {
            return;
        }
        self.are_switch_stacks_paused = is_paused;
        for ring in self.rings.iter().filter_map(|rings| rings.switch_stacks.as_ref()) {
            let _ = ring.owner.set_output_paused(is_paused);
        }
    }
}
