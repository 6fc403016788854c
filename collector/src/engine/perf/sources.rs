//! The open events of one run and their rings: one ring for each CPU, shared by every thread's event there.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::measured::Count;
use fathom_schemas::units::bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, getrlimit};

use super::attributes::{Plan, Role, STACK_COPY_BYTES};
use super::lane::{Lane, StackBudget};
use super::readings::Readings;
use super::records::{Raw, Record};
use super::refusal;
use super::waking::Aliases;
use crate::engine::{Event, Loss, Reach, counters};
use crate::pmu::Pace;
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::{Error, Result, procfs, sys};

const MAX_RING_BYTES: usize = 4 << 20;
const MIN_RING_BYTES: usize = 32 << 10;
/// For all CPUs together, unless that leaves each less than `COMFORTABLE_RING_BYTES`.
const RINGS_BUDGET: usize = 64 << 20;
const COMFORTABLE_RING_BYTES: usize = 1 << 20;
/// A sample takes its whole stack copy in the ring, used or not, so small rings get small copies.
const MIN_SAMPLES_IN_RING: usize = 32;
/// Kept free for binaries, the journal and sockets.
const SPARE_DESCRIPTORS: u64 = 32;
const MAX_SCANS: usize = 8;
/// A CPU's ring then holds the stacks of 12,000 switches a second, or twice as many faults.
const BURSTS_PATIENCE_NS: u64 = 10_000_000;

struct Source {
    event: PerfEvent,
    id: u64,
    role: Role,
    cpu: u32,
}

/// By role and CPU: the count, the time that it was counting, and the records lost.
type Sums = FxHashMap<(Role, u32), [u64; 3]>;

pub struct Sources {
    plan: Plan,
    lanes: Vec<Lane>,
    ring_bytes: usize,
    sources: Vec<Source>,
    roles: FxHashMap<u64, Role>,
    /// Their last records may still be in the rings.
    closed_ids: Vec<u64>,
    stack_budget: StackBudget,
    aliases: Aliases,
    /// A thread born during an attach may inherit an event and get its own too. Only the first seen counts.
    suspects: FxHashMap<u32, FxHashMap<(u32, Role), u64>>,
    readings: Readings,
    is_cpu_wide: bool,
    has_doubles: bool,
    is_paused: bool,
    closed_sums: Sums,
    reported_lost: u64,
}

/// The ring size to try first.
fn ring_bytes_for(cpus: usize, wanted: usize) -> usize {
    let share = (RINGS_BUDGET / cpus.max(1)).max(COMFORTABLE_RING_BYTES);
    1 << wanted.next_power_of_two().clamp(256 << 10, MAX_RING_BYTES).min(share).ilog2()
}

fn stack_bytes_for(ring_bytes: usize) -> u32 {
    STACK_COPY_BYTES.min((ring_bytes / MIN_SAMPLES_IN_RING).max(4096) as u32)
}

impl Sources {
    pub fn new(mut plan: Plan, is_paused: bool) -> Result<Sources> {
        let cpus = procfs::online_cpus();
        // Room for a tenth of a second.
        let wanted =
            (plan.stack_bytes as usize + 512) * (100_000_000 / plan.interval_ns as usize).max(MIN_SAMPLES_IN_RING);
        let mut ring_bytes = ring_bytes_for(cpus.len(), if plan.has_bursts() { MAX_RING_BYTES } else { wanted });
        let lanes = loop {
            match cpus.iter().map(|&cpu| Lane::open(&plan, cpu, ring_bytes)).collect::<io::Result<Vec<_>>>() {
                Ok(lanes) => break lanes,
                Err(cause) if !matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    return Err(refusal::of_perf(&cause));
                }
                Err(_) if ring_bytes > MIN_RING_BYTES => ring_bytes /= 2,
                Err(_) => {
                    return Err(Error::refused(
                        "too little memory may be locked for perf's buffers",
                        refusal::LOCKED_MEMORY_FIX,
                    ));
                }
            }
        };
        plan.stack_bytes = plan.stack_bytes.min(stack_bytes_for(ring_bytes));
        Ok(Sources {
            plan,
            lanes,
            ring_bytes,
            sources: Vec::new(),
            roles: FxHashMap::default(),
            closed_ids: Vec::new(),
            stack_budget: StackBudget::new(cpus.len(), sys::now_ns()),
            aliases: Aliases::default(),
            suspects: FxHashMap::default(),
            has_doubles: false,
            is_paused,
            readings: Readings::default(),
            is_cpu_wide: false,
            closed_sums: Sums::default(),
            reported_lost: 0,
        })
    }

    pub fn shortfall(&self) -> Option<Diagnostic> {
        (1..STACK_COPY_BYTES).contains(&self.plan.stack_bytes).then(|| {
            let (ring, copy) = (bytes(self.ring_bytes as u64), bytes(self.plan.stack_bytes.into()));
            let message = format!("Locked memory is tight, so each CPU got a buffer of {ring}, and each sample copied only {copy} of stack.");
            Diagnostic::info("small_buffers", message, refusal::LOCKED_MEMORY_FIX)
        })
    }

    /// How long the rings may go unread.
    pub fn patience_ns(&self) -> u64 {
        let fill_ns = self.plan.interval_ns * (self.ring_bytes / (self.plan.stack_bytes as usize + 512)) as u64;
        if self.plan.has_bursts() { BURSTS_PATIENCE_NS.min(fill_ns / 5) } else { fill_ns / 5 }
    }

    fn watch(&mut self, scope: Scope) -> io::Result<()> {
        let per_lane = self.lanes.iter().map(|lane| self.plan.roles(lane.cpu).len() + 2);
        let needed = (self.sources.len() + per_lane.sum::<usize>()) as u64;
        if getrlimit(Resource::Nofile).current.is_some_and(|limit| needed + SPARE_DESCRIPTORS > limit) {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        for lane in &self.lanes {
            let first = self.sources.len();
            for role in self.plan.roles(lane.cpu) {
                let mut attributes = self.plan.attributes(role);
                attributes.set_inherit(matches!(scope, Scope::Thread(_)).into());
                attributes.set_enable_on_exec((self.plan.is_launch && !self.is_paused && role.place() == 0).into());
                let leader = self.sources.get(self.sources.len() - role.place()).map(|leader| &leader.event);
                let event = PerfEvent::open_in(attributes, scope, Some(lane.cpu), leader)?;
                if self.plan.member(role).is_none_or(|member| member.pace != Pace::Counted) {
                    event.share_ring_of(lane.owner_for(role))?;
                }
                let id = event.id()?;
                self.roles.insert(id, role);
                self.sources.push(Source { event, id, role, cpu: lane.cpu });
            }
            if !self.plan.is_launch && !self.is_paused {
                self.sources[first..].iter().try_for_each(|source| source.event.set_enabled(true))?;
            }
        }
        Ok(())
    }

    /// Lets the kernel select the processes, which needs the right to watch whole CPUs.
    pub fn watch_cpu_wide(&mut self, reach: &Reach) -> io::Result<()> {
        let outcome = match reach {
            Reach::System => self.watch(Scope::Everyone),
            Reach::Cgroup(folder) => self.watch(Scope::Cgroup(File::open(folder)?.as_fd())),
            Reach::Launch | Reach::Processes => Err(io::ErrorKind::Unsupported.into()),
        };
        self.is_cpu_wide = outcome.is_ok();
        outcome.inspect_err(|_| self.sources.clear())
    }

    /// Watches each thread, and scans again for those that were born meanwhile. Later ones inherit.
    pub fn watch_process(&mut self, pid: u32) -> io::Result<()> {
        let (mut seen, before) = (FxHashSet::default(), self.sources.len());
        for scan in 0..MAX_SCANS {
            let new: Vec<u32> = procfs::tids(pid).into_iter().filter(|&tid| seen.insert(tid)).collect();
            if new.is_empty() {
                break;
            }
            for tid in new {
                if scan > 0 || before > 0 {
                    self.suspects.entry(tid).or_default();
                }
                match self.watch(Scope::Thread(tid)) {
                    Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => {}
                    outcome => outcome?,
                }
            }
        }
        if self.sources.len() == before { Err(io::Error::from_raw_os_error(libc::ESRCH)) } else { Ok(()) }
    }

    /// Closes the events whose threads and heirs have all ended, so that a long run does not gather descriptors.
    pub fn close_ended(&mut self) {
        let mut polled: Vec<_> =
            self.sources.iter().map(|source| PollFd::new(&source.event, PollFlags::empty())).collect();
        let _ = poll(&mut polled, Some(&Timespec::default()));
        let mut has_ended =
            polled.iter().map(|fd| fd.revents().contains(PollFlags::HUP)).collect::<Vec<_>>().into_iter();
        // An event that only counts has no ring, and always polls as ended. So each goes with the clock before it.
        let mut is_over = false;
        let goes = |source: &mut Source| {
            let has_ended = has_ended.next().unwrap_or(false);
            is_over = if source.role == Role::Clock { has_ended } else { is_over };
            is_over
        };
        let ended: Vec<_> = self.sources.extract_if(.., goes).collect();
        self.closed_sums = self.sums(&ended);
        self.closed_ids.extend(ended.iter().map(|source| source.id));
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        let leaders = self.sources.iter().filter(|source| source.role.place() == 0);
        leaders.for_each(|source| _ = source.event.set_enabled(!is_paused));
    }

    /// Of the closed events and these.
    fn sums(&self, sources: &[Source]) -> Sums {
        let mut sums = self.closed_sums.clone();
        for Source { event, role, cpu, .. } in sources.iter().filter(|source| source.role != Role::Leaving) {
            let read = match self.plan.member(*role).map(|member| counters::read(event, member, role.place())) {
                Some([value, _, running_ns]) => [value, running_ns, 0],
                None => {
                    let mut words = event.words().into_iter();
                    [words.next().unwrap_or(0), 0, words.next().unwrap_or(0)]
                }
            };
            sums.entry((*role, *cpu)).or_default().iter_mut().zip(read).for_each(|(sum, more)| *sum += more);
        }
        sums
    }

    /// An event of one CPU is also enabled while its thread is on another, so the clock says how long it should have run.
    pub fn counts(&self) -> Vec<Count> {
        let sums = if self.plan.groups.is_empty() { Sums::default() } else { self.sums(&self.sources) };
        let mut counts = std::collections::BTreeMap::<Role, Count>::new();
        for (&(role, cpu), &[value, running_ns, _]) in &sums {
            let Some(member) = self.plan.member(role).filter(|member| !member.is_hidden) else { continue };
            let count = counts.entry(role).or_insert_with(|| Count { event: member.name.clone(), ..Count::default() });
            count.value += value;
            count.running_ns += running_ns;
            count.enabled_ns += match member.encoded.is_software() {
                true => running_ns,
                false => sums.get(&(Role::Clock, cpu)).map_or(0, |clock| clock[0]),
            };
        }
        counts.into_values().collect()
    }

    /// The CPU time counted, and the records lost that the rings had no room left to tell of.
    pub fn totals(&self) -> (Option<i64>, Loss) {
        let sums = self.sums(&self.sources);
        let cpu_ns: u64 = sums.iter().filter(|((role, _), _)| *role == Role::Clock).map(|(_, sum)| sum[0]).sum();
        let lost: u64 = sums.values().map(|sum| sum[2]).sum();
        let silent_ns: i64 = self.lanes.iter().map(|lane| sys::now_ns() - lane.last_record_ns).sum();
        let loss = self.plan.loss_of(lost.saturating_sub(self.reported_lost), silent_ns.min(cpu_ns as i64));
        ((!self.has_doubles).then_some(cpu_ns as i64), loss)
    }

    fn drain_switch_stacks(&mut self, out: &mut Vec<(i64, Event)>, is_behind: bool) {
        let count = self.lanes.len();
        let layout = self.plan.layout(Role::Leaving);
        self.stack_budget.refill(sys::now_ns());
        if is_behind {
            self.stack_budget.tighten();
        }
        for (index, buffer) in self.lanes.iter_mut().filter_map(|lane| lane.leaving.as_mut()).enumerate() {
            let reserved = self.stack_budget.reserve_for(count - index - 1, count - index);
            buffer.ring.drain(|bytes| {
                if let Some(raw) = Raw::of(bytes).filter(Raw::is_sample)
                    && self.stack_budget.take(reserved)
                    && let Some((time_ns, Record::Event(Event::Sample(sample)))) = raw.parse(&layout)
                {
                    out.push((time_ns, Event::Leaving(sample)));
                }
            });
        }
        if let Some(is_spent) = self.stack_budget.turn() {
            let buffers = self.lanes.iter().filter_map(|lane| lane.leaving.as_ref());
            buffers.for_each(|buffer| _ = buffer.owner.set_ring_closed(is_spent));
        }
    }

    /// Empties the rings into `out`, and returns how full the fullest was. A reader that is behind gets few stacks
    /// of switches: a wait can borrow its stack, but nothing makes up for a switch or a sample.
    pub fn drain(&mut self, out: &mut Vec<(i64, Event)>, is_behind: bool) -> f64 {
        // First, so that a stack stays before its switch where both have one time.
        self.drain_switch_stacks(out, is_behind);
        let mut fullest = 0f64;
        let of_clock = self.plan.layout(Role::Clock);
        for Lane { main, last_record_ns, throttled_ns, .. } in &mut self.lanes {
            fullest = fullest.max(main.ring.drain(|bytes| {
                let Some((raw, id)) = Raw::of(bytes).and_then(|raw| raw.id(&of_clock).map(|id| (raw, id))) else {
                    return;
                };
                let role = self.roles.get(&id).copied();
                let layout = role.filter(|role| *role != Role::Clock).map_or(of_clock, |role| self.plan.layout(role));
                let Some((time_ns, record)) = raw.parse(&layout) else { return };
                if let (Record::Traced { tid, fields }, Some(waking)) = (&record, self.plan.waking) {
                    return out.extend(self.aliases.wake(waking, *tid, fields).map(|wake| (time_ns, wake)));
                }
                let since_ns = std::mem::replace(last_record_ns, time_ns);
                let event = match record {
                    Record::Event(Event::Sample(mut sample)) => {
                        let Some(role) = role else { return };
                        let first_ids = self.suspects.get_mut(&sample.task.tid);
                        if first_ids.is_some_and(|ids| *ids.entry((sample.cpu, role)).or_insert(id) != id) {
                            self.has_doubles = true;
                            return;
                        }
                        if let Role::Counter(group, index) = role {
                            let owner = (if self.is_cpu_wide { 0 } else { sample.task.tid }, id);
                            if !self.readings.complete(&mut sample, (&self.plan.groups[group], index), owner) {
                                return;
                            }
                        } else {
                            sample.weight = self.plan.interval_ns as i64;
                            self.stack_budget.count_cpu_time(sample.weight);
                        }
                        Event::Sample(sample)
                    }
                    Record::Event(Event::Exit(task)) => {
                        self.suspects.remove(&task.tid);
                        self.readings.forget(task.tid);
                        Event::Exit(task)
                    }
                    Record::Event(event) => event,
                    Record::Lost(count) => {
                        self.reported_lost += count;
                        Event::Lost { loss: self.plan.loss_of(count, time_ns - since_ns), since_ns }
                    }
                    Record::Traced { .. } => return,
                    // A counter that is finding its period may burst, which costs the clock no sample.
                    Record::Throttle | Record::Unthrottle if role != Some(Role::Clock) => return,
                    Record::Throttle => return *throttled_ns = Some(time_ns),
                    Record::Unthrottle => Event::Throttled { since_ns: throttled_ns.take().unwrap_or(time_ns) },
                };
                out.push((time_ns, event));
            }));
        }
        self.closed_ids.drain(..).for_each(|id| _ = self.roles.remove(&id));
        fullest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_cpus_get_smaller_rings_and_tight_rings_smaller_copies() {
        assert_eq!([2, 24, 512].map(|cpus| ring_bytes_for(cpus, 3_300_000) >> 20), [4, 2, 1]);
        assert_eq!([1 << 20, 512 << 10, 32 << 10].map(stack_bytes_for), [32_768, 16_384, 4096]);
    }
}
