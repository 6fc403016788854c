//! What to ask of the kernel. Each feature is probed by opening an event, never by reading a setting.

use std::io;

use fathom_schemas::daemon::Recording;
use fathom_schemas::events::{COUNT, Counter};
use fathom_schemas::manifest::{Diagnostic, Event};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::refusal;
use crate::sys::perf_event::{PerfEvent, Scope, set_period_and_watermark};
use crate::{Result, arch, procfs};

pub const STACK_COPY_BYTES: u32 = 32 << 10;
/// Counters that nobody asked for are sampled this many times less often, as each sample costs the target.
const UNASKED_SLOWER: u64 = 10;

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
        };
        while let Err(cause) = plan.try_event(0, &cpus[..1.min(cpus.len())]) {
            let feature = match cause.raw_os_error() {
                Some(libc::EINVAL) if plan.counts_lost => &mut plan.counts_lost,
                Some(libc::EINVAL) if plan.has_build_ids => &mut plan.has_build_ids,
                Some(libc::EACCES | libc::EPERM) if plan.has_kernel => &mut plan.has_kernel,
                _ => return Err(refusal::of_perf(&cause)),
            };
            *feature = false;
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
            if let Err(cause) = plan.try_event(plan.counters.len(), &cpus) {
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

    fn try_event(&self, event: usize, cpus: &[u32]) -> io::Result<()> {
        cpus.iter().try_for_each(|&cpu| PerfEvent::open(self.attributes(event), Scope::Thread(0), cpu).map(drop))
    }

    pub fn event_count(&self) -> usize {
        1 + self.counters.len()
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

    /// A disabled event. Number 0 is the CPU clock, which also reports mappings, forks and exits.
    pub fn attributes(&self, event: usize) -> perf_event_attr {
        let mut attributes = perf_event_attr::default();
        let (kind, number, _) = match event.checked_sub(1) {
            None => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK, 0),
            Some(index) => describe(self.counters[index].0),
        };
        (attributes.type_, attributes.config) = (kind, number.into());
        // The rings are read on a timer, so the target is spared the interrupts that would wake a reader.
        set_period_and_watermark(&mut attributes, self.period(event), u32::MAX);
        let fields = abi::PERF_SAMPLE_IDENTIFIER
            | abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME
            | abi::PERF_SAMPLE_CPU
            | abi::PERF_SAMPLE_CALLCHAIN
            | abi::PERF_SAMPLE_REGS_USER
            | abi::PERF_SAMPLE_STACK_USER;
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
        if event == 0 {
            attributes.set_exclude_idle(1);
            attributes.set_mmap(1);
            attributes.set_mmap2(1);
            attributes.set_build_id(self.has_build_ids.into());
            attributes.set_comm(1);
            attributes.set_comm_exec(1);
            attributes.set_task(1);
        }
        attributes
    }
}
