//! What to ask of the kernel. Each feature is probed by opening an event, never by reading a setting.

use std::io;

use fathom_schemas::daemon::Recording;
use fathom_schemas::events::{COUNT, Counter};
use fathom_schemas::manifest::{Analysis, Diagnostic, Event, Sight};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::refusal;
use super::waking::Waking;
use crate::sys::perf_event::{PerfEvent, Scope, set_period_and_watermark};
use crate::{Result, arch, procfs};

pub const STACK_COPY_BYTES: u32 = 32 << 10;
const COMMON_FIELDS: u32 =
    abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CPU;
/// Counters that nobody asked for are sampled this many times less often, as each sample costs the target.
const UNASKED_SLOWER: u64 = 10;

/// Switches can be far more frequent than samples, so they copy less.
const SWITCH_COPY_BYTES: u32 = 16 << 10;

/// What an open event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// An index into `Plan::events`. Number 0 is the CPU clock, which also reports mappings, forks, exits and switches.
    Sampled(u8),
    /// Copies the stack at each switch.
    Leaving,
    Waking,
}

#[derive(Clone, Debug)]
pub struct Plan {
    interval_ns: u64,
    /// Each with its period.
    counters: Vec<(Counter, u64)>,
    /// 0 records no stacks.
    pub stack_bytes: u32,
    pub has_kernel: bool,
    /// Linux 5.12.
    has_build_ids: bool,
    /// Linux 6.0.
    pub counts_lost: bool,
    pub is_launch: bool,
    pub has_switches: bool,
    pub has_switch_stacks: bool,
    pub waking: Option<Waking>,
}

/// The kernel's type and number of a counter, and about how often a busy CPU sees it in a millisecond.
fn describe(counter: Counter) -> (u32, u32, u64) {
    match counter {
        Counter::Cycles => (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES, 3_000_000),
        Counter::Instructions => (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS, 6_000_000),
        Counter::CacheMisses => (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CACHE_MISSES, 20_000),
        Counter::BranchMisses => (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_BRANCH_MISSES, 20_000),
        Counter::PageFaults => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS, 200),
    }
}

impl Plan {
    pub fn probe(request: &Recording, is_launch: bool) -> Result<(Plan, Vec<Diagnostic>)> {
        let cpus = procfs::online_cpus();
        let mut plan = Plan {
            interval_ns: request.interval_ns as u64,
            counters: Vec::new(),
            stack_bytes: if request.stacks { STACK_COPY_BYTES } else { 0 },
            has_kernel: true,
            has_build_ids: true,
            counts_lost: true,
            is_launch,
            has_switches: request.analysis == Analysis::Threading,
            has_switch_stacks: false,
            waking: None,
        };
        let one_cpu = &cpus[..1.min(cpus.len())];
        while let Err(cause) = plan.try_event(Role::Sampled(0), one_cpu) {
            let feature = match cause.raw_os_error() {
                Some(libc::EINVAL) if plan.counts_lost => &mut plan.counts_lost,
                Some(libc::EINVAL) if plan.has_build_ids => &mut plan.has_build_ids,
                Some(libc::EACCES | libc::EPERM) if plan.has_kernel => &mut plan.has_kernel,
                _ => return Err(refusal::of_perf(&cause)),
            };
            *feature = false;
        }

        // Without the kernel's side the event opens, and never fires.
        if plan.has_switches && plan.has_kernel && plan.try_event(Role::Leaving, one_cpu).is_ok() {
            (plan.has_switch_stacks, plan.waking) = (true, Waking::find());
            plan.waking = plan.waking.filter(|_| plan.try_event(Role::Waking, one_cpu).is_ok());
        }
        let asked: Vec<Counter> = request.counters.iter().filter_map(|name| Counter::parse(name)).collect();
        let mut diagnostics = Vec::new();
        for counter in Counter::ALL {
            let slower = match counter {
                _ if asked.contains(&counter) => 1,
                Counter::Cycles | Counter::Instructions => UNASKED_SLOWER,
                _ => continue,
            };
            // An odd period keeps out of step with loops.
            plan.counters.push((counter, (describe(counter).2 * slower * plan.interval_ns / 1_000_000) | 1));
            if let Err(cause) = plan.try_event(Role::Sampled(plan.counters.len() as u8), &cpus) {
                plan.counters.pop();
                diagnostics.extend(asked.contains(&counter).then(|| {
                    let message = format!(
                        "`{}` was not sampled: not every CPU here offers that counter ({cause}).",
                        counter.name()
                    );
                    Diagnostic::warning(
                        "counter_unavailable",
                        message,
                        "Use bare metal, or a virtual machine with a virtual PMU.",
                    )
                }));
            }
        }
        Ok((plan, diagnostics))
    }

    fn try_event(&self, role: Role, cpus: &[u32]) -> io::Result<()> {
        cpus.iter().try_for_each(|&cpu| PerfEvent::open(self.attributes(role), Scope::Thread(0), cpu).map(drop))
    }

    /// The events that each thread gets on each CPU.
    pub fn roles(&self) -> Vec<Role> {
        let sampled = (0..=self.counters.len() as u8).map(Role::Sampled);
        sampled
            .chain(self.has_switch_stacks.then_some(Role::Leaving))
            .chain(self.waking.map(|_| Role::Waking))
            .collect()
    }

    pub fn sight(&self) -> Option<Sight> {
        self.has_switches.then_some(match (self.waking, self.has_switch_stacks) {
            (Some(_), _) => Sight::Wakers,
            (None, true) => Sight::Stacks,
            (None, false) => Sight::Switches,
        })
    }

    pub fn events(&self) -> Vec<Event> {
        let counters =
            self.counters.iter().map(|(counter, _)| Event { name: counter.name().to_owned(), unit: COUNT.to_owned() });
        std::iter::once(Event::cpu_time()).chain(counters).collect()
    }

    pub fn has_hardware_counters(&self) -> bool {
        self.counters.iter().any(|(counter, _)| describe(*counter).0 == abi::PERF_TYPE_HARDWARE)
    }

    /// What one sample of the event stands for.
    pub fn period(&self, event: usize) -> u64 {
        event.checked_sub(1).map_or(self.interval_ns, |index| self.counters[index].1)
    }

    /// A disabled event.
    pub fn attributes(&self, role: Role) -> perf_event_attr {
        let mut attributes = self.sampling(if let Role::Sampled(event) = role { event.into() } else { 0 });
        match (role, self.waking) {
            (Role::Sampled(0), _) => {
                attributes.set_exclude_idle(1);
                attributes.set_mmap(1);
                attributes.set_mmap2(1);
                attributes.set_build_id(self.has_build_ids.into());
                attributes.set_comm(1);
                attributes.set_comm_exec(1);
                attributes.set_task(1);
                attributes.set_context_switch(self.has_switches.into());
            }
            (Role::Sampled(_), _) | (Role::Waking, None) => {}
            (Role::Leaving, _) => {
                attributes.config = abi::PERF_COUNT_SW_CONTEXT_SWITCHES.into();
                attributes.sample_stack_user = self.stack_bytes.min(SWITCH_COPY_BYTES);
                // Following either chain at every switch would cost the target more than the copy does.
                attributes.set_exclude_callchain_kernel(1);
                attributes.set_exclude_callchain_user(1);
                set_period_and_watermark(&mut attributes, 1, u32::MAX);
            }
            (Role::Waking, Some(waking)) => {
                (attributes.type_, attributes.config) = (abi::PERF_TYPE_TRACEPOINT, waking.id);
                attributes.sample_type = (COMMON_FIELDS | abi::PERF_SAMPLE_RAW).into();
                (attributes.sample_regs_user, attributes.sample_stack_user) = (0, 0);
                set_period_and_watermark(&mut attributes, 1, u32::MAX);
            }
        }
        attributes
    }

    fn sampling(&self, event: usize) -> perf_event_attr {
        let mut attributes = perf_event_attr::default();
        let (kind, number, _) = match event.checked_sub(1) {
            None => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK, 0),
            Some(index) => describe(self.counters[index].0),
        };
        (attributes.type_, attributes.config) = (kind, number.into());
        // The rings are read on a timer, so the target is spared the interrupts that would wake a reader.
        set_period_and_watermark(&mut attributes, self.period(event), u32::MAX);
        let fields =
            COMMON_FIELDS | abi::PERF_SAMPLE_CALLCHAIN | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER;
        attributes.sample_type = fields.into();
        attributes.sample_regs_user = arch::PERF_REGISTER_MASK;
        attributes.sample_stack_user = self.stack_bytes;
        attributes.sample_max_stack = u16::from(self.stack_bytes == 0);
        attributes.read_format = if self.counts_lost { abi::PERF_FORMAT_LOST.into() } else { 0 };
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_disabled(1);
        attributes.set_inherit(1);
        attributes.set_exclude_kernel((!self.has_kernel).into());
        attributes.set_exclude_callchain_kernel((!self.has_kernel).into());
        attributes.set_exclude_hv((!self.has_kernel).into());
        attributes
    }
}
