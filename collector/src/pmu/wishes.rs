//! The counters that a recording wants, before anyone has tried to open them.

use fathom_schemas::daemon::Recording;
use fathom_schemas::events::{PAGE_FAULTS, plain_name};
use fathom_schemas::manifest::{Analysis, Diagnostic};
use fathom_schemas::measured::{CoreKind, lack};

use super::encoding::Pmus;
use super::table::TableGroup;
use super::{Encoded, Processor, Table};

/// Counters that are no part of the analysis are sampled this many times less often, as each sample costs the target.
const UNASKED_SLOWER: u64 = 10;
/// The same for each of the many events of the microarchitecture analysis.
const EACH_SLOWER: u64 = 4;
/// At an interval of 1 ms. Memory Access is about faults, and a run may have few.
const FAULT_PERIOD: u64 = 31;
const LOAD_PERIOD: u64 = 10_007;
/// In cycles, so that it fires about as often as the clock.
const IBS_PERIOD: u64 = 1 << 21;
/// Any PMU has these. Each pair gives a ratio, so it is counted together.
const RATIOS: [[&str; 2]; 5] = [
    ["cycles", "instructions"],
    ["branches", "branch_misses"],
    ["cache_references", "cache_misses"],
    ["l1_dcache_loads", "l1_dcache_load_misses"],
    ["dtlb_loads", "dtlb_load_misses"],
];
const SOFTWARE: [&str; 4] = [PAGE_FAULTS, "major_faults", "context_switches", "cpu_migrations"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// It takes no samples of its own.
    Counted,
    Period(u64),
    /// The kernel finds the period, for an event whose rate is unknown.
    PerSecond(u64),
}

/// What a sample has beside its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Payload {
    #[default]
    Nothing,
    /// The values of all the group's members.
    Group,
    Address,
    /// The address, latency and source of a load.
    Load,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub encoded: Encoded,
    pub pace: Pace,
    pub payload: Payload,
    pub is_asked: bool,
    /// Whether it is there only to serve its group, or another member has its name.
    pub is_hidden: bool,
    /// Set if it is the first level of precision that the kernel accepted.
    pub precision: u8,
    /// Its index in the run's events, once it is known to give samples.
    pub event: Option<u8>,
}

/// Events that get their counters together. The first leads.
#[derive(Clone, Debug)]
pub struct Group {
    pub members: Vec<Member>,
    /// None is all.
    pub cpus: Option<Vec<u32>>,
}

#[derive(Debug, Default)]
pub struct Wishes {
    pub groups: Vec<Group>,
    pub cores: Vec<CoreKind>,
    pub diagnostics: Vec<Diagnostic>,
}

struct Wisher<'a> {
    request: &'a Recording,
    pmus: &'a Pmus,
    wishes: Wishes,
}

impl Wisher<'_> {
    /// An odd period keeps out of step with loops.
    fn period(&self, at_a_millisecond: u64) -> Pace {
        Pace::Period((at_a_millisecond * self.request.interval_ns as u64 / 1_000_000) | 1)
    }

    fn member(&self, name: String, encoded: Encoded, slower: u64) -> Member {
        let per_second = || Pace::PerSecond((1_000_000_000 / self.request.interval_ns as u64 / slower).max(1));
        let pace = match self.request.analysis.has_samples() {
            true => encoded.usual_rate().map_or_else(per_second, |rate| self.period(rate * slower)),
            false => Pace::Counted,
        };
        Member {
            name,
            encoded,
            pace,
            payload: Payload::Nothing,
            is_asked: false,
            is_hidden: false,
            precision: 0,
            event: None,
        }
    }

    fn add(&mut self, members: impl IntoIterator<Item = Member>, cpus: &Option<Vec<u32>>) {
        self.wishes.groups.push(Group { members: members.into_iter().collect(), cpus: cpus.clone() });
    }

    fn single(&self, name: &str, slower: u64) -> Option<Member> {
        Some(self.member(name.to_owned(), self.pmus.encode(name, None).ok()?, slower))
    }

    /// On a hybrid processor, an event that names no kind of core is one event for each kind that has it, as in perf.
    fn asked(&mut self, name: &str) {
        let cores = self.pmus.cores();
        let on_core = |(pmu, cpus): &(String, Option<Vec<u32>>)| {
            let encoded = self.pmus.encode(name, Some(pmu)).ok().filter(|encoded| !encoded.is_software())?;
            let member = self.member(format!("{pmu}_{}", plain_name(name)), encoded, 1);
            Some(Group { members: vec![Member { is_asked: true, ..member }], cpus: cpus.clone() })
        };
        let groups: Vec<Group> =
            cores.iter().filter(|_| cores.len() > 1 && !name.contains('/')).filter_map(on_core).collect();
        if !groups.is_empty() {
            return self.wishes.groups.extend(groups);
        }
        match self.pmus.encode(name, None) {
            Ok(encoded) => {
                let core = cores.iter().find(|(pmu, _)| name.split('/').next() == Some(pmu));
                let member = Member { is_asked: true, ..self.member(plain_name(name), encoded, 1) };
                self.add([member], &core.and_then(|(_, cpus)| cpus.clone()));
            }
            Err(why) => self.wishes.diagnostics.push(unavailable(name, &why)),
        }
    }

    fn of_table(&self, table: Option<&Table>, group: &TableGroup, (pmu, prefix): (&str, &str)) -> Vec<Member> {
        let member = |name: &String| {
            let encoded = self.pmus.encode(table.map_or(name, |table| table.terms_of(name)), Some(pmu)).ok()?;
            let mut member = self.member(format!("{prefix}{name}"), encoded, EACH_SLOWER);
            match &group.sampled_by {
                Some(clock) if clock == name && member.pace != Pace::Counted => {
                    member = Member { payload: Payload::Group, ..self.member(member.name, encoded, 1) }
                }
                Some(_) => member.pace = Pace::Counted,
                None => {}
            }
            Some(member)
        };
        group.events.iter().filter_map(member).collect()
    }

    /// A snapshot wants only IPC and level 1, so that its events seldom have to take turns.
    fn pipeline(&mut self, processor: &Processor) {
        let is_brief = self.request.analysis == Analysis::Snapshot;
        let own = self.request.pipeline_table.as_deref().and_then(|text| Table::parse(text).ok());
        let mut cores = self.pmus.cores();
        // A table of the user's may have only software events.
        cores.extend((cores.is_empty() && own.is_some()).then(|| ("cpu".to_owned(), None)));
        for (pmu, cpus) in &cores {
            let prefix = if cores.len() > 1 { format!("{pmu}_") } else { String::new() };
            let table = own.clone().or_else(|| Table::of(processor, pmu, |name| self.pmus.has_alias(pmu, name)));
            let groups = table
                .iter()
                .flat_map(|table| table.groups.iter().filter(|group| !is_brief || table.needs_for_level_1(group)));
            let pair = |names: &[&str; 2]| TableGroup { events: names.map(str::to_owned).to_vec(), sampled_by: None };
            for group in groups.cloned().chain(RATIOS.iter().take(if is_brief { 1 } else { RATIOS.len() }).map(pair)) {
                self.add(self.of_table(table.as_ref(), &group, (pmu, &prefix)), cpus);
            }
            let plain = CoreKind { prefix: prefix.clone(), name: pmu.clone(), formulas: Vec::new() };
            self.wishes.cores.push(table.as_ref().map_or(plain, |table| table.core_kind(&prefix, processor)));
            self.wishes.diagnostics.extend(table.is_none().then(|| {
                let Processor { vendor, family, model, .. } = processor;
                let message = format!("Fathom has no top-down table for `{pmu}` of {vendor}-{family}-{model:x}.");
                Diagnostic::info(lack::TABLE, message, "Write one, and pass it with --pipeline-table.")
            }));
        }
    }

    fn loads(&mut self) {
        let load = |wisher: &Self, name: String, encoded, period, precision| Member {
            pace: wisher.period(period),
            payload: Payload::Load,
            precision,
            ..wisher.member(name, encoded, 1)
        };
        let cores = self.pmus.cores();
        for (pmu, cpus) in &cores {
            let Ok(encoded) = self.pmus.encode("mem-loads,ldlat=30", Some(pmu)) else { continue };
            let name = if cores.len() > 1 { format!("{pmu}_mem_loads") } else { "mem_loads".to_owned() };
            let leader = self.pmus.encode("mem-loads-aux", Some(pmu)).ok().map(|encoded| Member {
                pace: Pace::Counted,
                is_hidden: true,
                ..self.member(format!("{name}_aux"), encoded, 1)
            });
            self.add(leader.into_iter().chain([load(self, name, encoded, LOAD_PERIOD, 3)]), cpus);
        }
        // Where the kernel can filter these itself, they need no more rights than other events.
        if let Some(encoded) = ["swfilt", ""].iter().find_map(|terms| self.pmus.encode(terms, Some("ibs_op")).ok()) {
            let mut member = load(self, "mem_loads".to_owned(), encoded, IBS_PERIOD, 0);
            if let Pace::Period(period) = &mut member.pace {
                // The hardware has no lowest four bits.
                *period &= !0xf;
            }
            self.add([member], &None);
        }
    }
}

pub fn unavailable(name: &str, why: &str) -> Diagnostic {
    let fix =
        "`perf stat -e EVENT true` tells whether this machine has it. Most virtual machines have no hardware events.";
    Diagnostic::warning("counter_unavailable", format!("`{name}` was not counted: {why}."), fix)
}

impl Wishes {
    pub fn of(request: &Recording) -> Wishes {
        Self::on(request, &Pmus::of_machine(), &Processor::of_machine())
    }

    fn on(request: &Recording, pmus: &Pmus, processor: &Processor) -> Wishes {
        let mut wisher = Wisher { request, pmus, wishes: Wishes::default() };
        let singles: &[_] = match request.analysis {
            Analysis::Snapshot => &[],
            Analysis::Uarch => &SOFTWARE,
            _ => &RATIOS[0],
        };
        if matches!(request.analysis, Analysis::Snapshot | Analysis::Uarch) {
            wisher.pipeline(processor);
        }
        if request.analysis == Analysis::MemoryAccess {
            let (pace, payload) = (wisher.period(FAULT_PERIOD), Payload::Address);
            wisher.add(wisher.single(PAGE_FAULTS, 1).map(|faults| Member { pace, payload, ..faults }), &None);
            wisher.loads();
        }
        request.counters.iter().for_each(|name| wisher.asked(name));
        let slower = if request.analysis == Analysis::Uarch { 1 } else { UNASKED_SLOWER };
        singles.iter().for_each(|name| wisher.add(wisher.single(name, slower), &None));
        wisher.wishes
    }

    pub fn note_unavailable(&mut self, member: &Member, why: &str) {
        self.diagnostics.extend(member.is_asked.then(|| unavailable(&member.name, why)));
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::daemon::Target;

    use super::super::encoding::tests::machine;
    use super::*;

    const TOPDOWN: [&str; 5] =
        ["slots", "topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound"];

    fn wished(analysis: Analysis, id: &str, cores: &[(&str, &str, &[&str])]) -> Vec<Group> {
        let request = Recording::new(analysis, Target::System);
        Wishes::on(&request, &machine(cores).1, &Processor::parse(id).unwrap()).groups
    }

    fn names(group: &Group) -> String {
        group.members.iter().map(|member| member.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_hybrid_gets_each_kind_of_cores_own_groups_on_its_own_cpus() {
        let groups =
            wished(Analysis::Uarch, "GenuineIntel-6-97", &[("cpu_core", "0-1", &TOPDOWN), ("cpu_atom", "2-3", &[])]);
        let led_by = |name| groups.iter().find(|group| group.members[0].name == name).unwrap();
        let (fast, small) = (led_by("cpu_core_slots"), led_by("cpu_atom_topdown_fe_bound_all"));
        assert_eq!((&fast.cpus, &small.cpus), (&Some(vec![0, 1]), &Some(vec![2, 3])));
        let sampled: Vec<_> = fast.members.iter().filter(|member| member.pace != Pace::Counted).collect();
        assert!(matches!(sampled[..], [clock] if clock.name == "cpu_core_cycles" && clock.payload == Payload::Group));
        assert_eq!(small.members[0].encoded, Encoded { kind: 10, config: [0x71, 0, 0] });
    }

    #[test]
    fn on_a_hybrid_an_asked_event_is_opened_for_each_kind_of_core_that_has_it() {
        let (_folder, pmus) = machine(&[("cpu_core", "0-1", &["mem-loads"]), ("cpu_atom", "2-3", &[])]);
        let counters = ["r01c2", "mem-loads", "page-faults"].map(str::to_owned).to_vec();
        let request = Recording { counters, ..Recording::new(Analysis::Hotspots, Target::System) };
        let groups = Wishes::on(&request, &pmus, &Processor::default()).groups;
        let asked = groups.iter().filter(|group| group.members[0].is_asked);
        let asked = asked.map(|group| format!("{} {} {:?}", names(group), group.members[0].encoded.kind, group.cpus));
        assert_eq!(
            asked.collect::<Vec<_>>(),
            [
                "cpu_atom_r01c2 10 Some([2, 3])",
                "cpu_core_r01c2 4 Some([0, 1])",
                "cpu_core_mem_loads 4 Some([0, 1])",
                "page_faults 1 None"
            ]
        );
    }

    #[test]
    fn a_snapshot_only_counts_and_only_what_level_1_needs() {
        let groups = wished(Analysis::Snapshot, "AuthenticAMD-25-61", &[("cpu", "", &[])]);
        assert_eq!(
            groups[1..].iter().map(names).collect::<Vec<_>>(),
            ["ex_ret_ops de_src_op_disp_all", "cycles instructions"]
        );
        assert!(groups.iter().flat_map(|group| &group.members).all(|member| member.pace == Pace::Counted));
    }

    #[test]
    fn loads_are_led_by_their_helper_where_there_is_one() {
        let groups =
            wished(Analysis::MemoryAccess, "GenuineIntel-6-8f", &[("cpu", "", &["mem-loads", "mem-loads-aux"])]);
        assert_eq!(groups[..2].iter().map(names).collect::<Vec<_>>(), ["page_faults", "mem_loads_aux mem_loads"]);
        assert_eq!(groups[1].members[1].encoded.config, [0x1cd, 30, 0]);
    }
}
