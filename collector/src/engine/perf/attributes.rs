//! What to ask of the kernel. Each feature is probed by opening an event, never by reading a setting.

use std::io;

use fathom_schemas::daemon::Recording;
use fathom_schemas::manifest::{Analysis, Diagnostic, Event, Sight};
use fathom_schemas::measured::CoreKind;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::refusal;
use super::waking::Waking;
use crate::engine::Loss;
use crate::engine::counters::{self, Prober};
use crate::perf_records::Layout;
use crate::pmu::{Group, Member, Pace, Payload, Wishes};
use crate::sys::perf_event::{PerfEvent, Scope, set_period_and_watermark};
use crate::{Result, arch, procfs};

pub const STACK_COPY_BYTES: u32 = 32 << 10;
const COMMON_FIELDS: u32 =
    abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CPU;
/// Switches and faults can be far more frequent than samples, so they copy less.
const BURST_COPY_BYTES: u32 = 16 << 10;

/// What an open event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// The CPU clock, which also reports mappings, forks, exits and switches.
    Clock,
    /// By its group, and its place there.
    Counter(usize, usize),
    /// Copies the stack at each switch.
    Leaving,
    Waking,
}

impl Role {
    /// In its group, which 0 leads.
    pub fn place(self) -> usize {
        if let Role::Counter(_, place) = self { place } else { 0 }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub interval_ns: u64,
    pub groups: Vec<Group>,
    pub events: Vec<Event>,
    pub cores: Vec<CoreKind>,
    has_data_mappings: bool,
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

impl Plan {
    pub fn probe(request: &Recording, is_launch: bool) -> Result<(Plan, Vec<Diagnostic>)> {
        let cpus = procfs::online_cpus();
        let mut plan = Plan {
            interval_ns: request.interval_ns as u64,
            groups: Vec::new(),
            events: vec![Event::cpu_time()],
            cores: Vec::new(),
            has_data_mappings: request.analysis == Analysis::MemoryAccess,
            stack_bytes: if request.stacks { STACK_COPY_BYTES } else { 0 },
            has_kernel: true,
            has_build_ids: true,
            counts_lost: true,
            is_launch,
            has_switches: request.analysis.has_waits(),
            has_switch_stacks: false,
            waking: None,
        };
        let one_cpu = &cpus[..1.min(cpus.len())];
        while let Err(cause) = plan.try_event(Role::Clock, one_cpu) {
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
        let attributes = |member: &Member, is_leader| plan.of_counter(member, is_leader);
        let prober = Prober { has_kernel: plan.has_kernel, attributes: &attributes };
        let (Wishes { groups, cores, diagnostics }, events) = prober.grant(Wishes::of(request), request.analysis);
        plan.events.extend(events);
        Ok((Plan { groups, cores, ..plan }, diagnostics))
    }

    fn try_event(&self, role: Role, cpus: &[u32]) -> io::Result<()> {
        cpus.iter().try_for_each(|&cpu| PerfEvent::open(self.attributes(role), Scope::Thread(0), cpu).map(drop))
    }

    /// The events that each thread gets on a CPU. The clock is the first.
    pub fn roles(&self, cpu: u32) -> Vec<Role> {
        let groups =
            (0..).zip(&self.groups).filter(|(_, group)| group.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)));
        std::iter::once(Role::Clock)
            .chain(
                groups.flat_map(|(number, group)| {
                    (0..group.members.len()).map(move |place| Role::Counter(number, place))
                }),
            )
            .chain(self.has_switch_stacks.then_some(Role::Leaving))
            .chain(self.waking.map(|_| Role::Waking))
            .collect()
    }

    pub fn member(&self, role: Role) -> Option<&Member> {
        if let Role::Counter(group, place) = role { self.groups.get(group)?.members.get(place) } else { None }
    }

    /// Whether records may come much faster than the clock's.
    pub fn has_bursts(&self) -> bool {
        self.has_switches || self.has_data_mappings || self.events.len() > 3
    }

    /// The kernel counts lost records of all kinds together. The clock gives at most one for each interval of
    /// `cpu_ns`, so any more were switches.
    pub fn loss_of(&self, records: u64, cpu_ns: i64) -> Loss {
        let most = if self.has_switches { (cpu_ns.max(0) as u64).div_ceil(self.interval_ns) } else { records };
        Loss { samples: records.min(most), switches: records.saturating_sub(most) }
    }

    pub fn sight(&self) -> Option<Sight> {
        self.has_switches.then_some(match (self.waking, self.has_switch_stacks) {
            (Some(_), _) => Sight::Wakers,
            (None, true) => Sight::Stacks,
            (None, false) => Sight::Switches,
        })
    }

    pub fn has_hardware_counters(&self) -> bool {
        self.groups
            .iter()
            .flat_map(|group| &group.members)
            .any(|member| member.event.is_some() && !member.encoded.is_software())
    }

    fn of_counter(&self, member: &Member, is_leader: bool) -> perf_event_attr {
        let mut attributes = counters::counting(member, is_leader, self.has_kernel);
        let (Pace::Period(pace) | Pace::PerSecond(pace)) = member.pace else { return attributes };
        self.add_sampling(&mut attributes, pace);
        attributes.set_freq(matches!(member.pace, Pace::PerSecond(_)).into());
        attributes.set_precise_ip(member.precision.into());
        let payload = match member.payload {
            Payload::Nothing => 0,
            Payload::Group => abi::PERF_SAMPLE_READ,
            Payload::Address => abi::PERF_SAMPLE_ADDR,
            Payload::Load => abi::PERF_SAMPLE_ADDR | abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_DATA_SRC,
        };
        // A software event that is asked for its period takes a sample each time that it happens.
        let period = if matches!(member.pace, Pace::PerSecond(_)) { abi::PERF_SAMPLE_PERIOD } else { 0 };
        attributes.sample_type |= u64::from(payload | period);
        // IBS takes a sample of any operation, and each one reserves its copy in the ring.
        let is_ibs = member.payload == Payload::Load && member.precision == 0;
        if is_ibs || (member.encoded.is_software() && !member.encoded.is_clock()) {
            attributes.sample_stack_user = self.stack_bytes.min(BURST_COPY_BYTES);
        }
        attributes
    }

    /// A disabled event.
    pub fn attributes(&self, role: Role) -> perf_event_attr {
        if let Some(member) = self.member(role) {
            return self.of_counter(member, role.place() == 0);
        }
        let mut attributes = self.clock();
        match (role, self.waking) {
            (Role::Clock, _) => {
                attributes.set_exclude_idle(1);
                attributes.set_mmap(1);
                attributes.set_mmap2(1);
                attributes.set_mmap_data(self.has_data_mappings.into());
                attributes.set_build_id(self.has_build_ids.into());
                attributes.set_comm(1);
                attributes.set_comm_exec(1);
                attributes.set_task(1);
                attributes.set_context_switch(self.has_switches.into());
            }
            (Role::Counter(..), _) | (Role::Waking, None) => {}
            (Role::Leaving, _) => {
                attributes.config = abi::PERF_COUNT_SW_CONTEXT_SWITCHES.into();
                attributes.sample_stack_user = self.stack_bytes.min(BURST_COPY_BYTES);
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

    pub fn layout(&self, role: Role) -> Layout {
        let attributes = self.attributes(role);
        let period = match self.member(role).map(|member| member.pace) {
            Some(Pace::Period(period)) => period,
            _ => 0,
        };
        Layout {
            period,
            is_frequency: false,
            sample_type: attributes.sample_type,
            read_format: attributes.read_format,
            branch_type: 0,
            user_registers: attributes.sample_regs_user,
            has_trailer: true,
        }
    }

    fn add_sampling(&self, attributes: &mut perf_event_attr, period: u64) {
        // The rings are read on a timer, so the target is spared the interrupts that would wake a reader.
        set_period_and_watermark(attributes, period, u32::MAX);
        let fields =
            COMMON_FIELDS | abi::PERF_SAMPLE_CALLCHAIN | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER;
        attributes.sample_type = fields.into();
        attributes.sample_regs_user = arch::PERF_REGISTER_MASK;
        attributes.sample_stack_user = self.stack_bytes;
        attributes.sample_max_stack = u16::from(self.stack_bytes == 0);
        attributes.set_sample_id_all(1);
        attributes.set_exclude_callchain_kernel((!self.has_kernel).into());
    }

    fn clock(&self) -> perf_event_attr {
        let mut attributes = perf_event_attr::default();
        (attributes.type_, attributes.config) = (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK.into());
        self.add_sampling(&mut attributes, self.interval_ns);
        attributes.read_format = if self.counts_lost { abi::PERF_FORMAT_LOST.into() } else { 0 };
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.set_use_clockid(1);
        attributes.set_disabled(1);
        attributes.set_inherit(1);
        attributes.set_exclude_kernel((!self.has_kernel).into());
        attributes.set_exclude_hv((!self.has_kernel).into());
        attributes
    }
}
