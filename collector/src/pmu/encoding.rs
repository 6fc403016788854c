//! From an event's name to what the kernel takes: perf's generic names, raw codes, and all that sysfs describes.

use std::path::PathBuf;

use perf_event_open_sys::bindings as abi;

use crate::procfs;

/// By their numbers. Each has perf's spellings, with underscores.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu_cycles"],
    &["instructions"],
    &["cache_references"],
    &["cache_misses"],
    &["branches", "branch_instructions"],
    &["branch_misses"],
    &["bus_cycles"],
    &["stalled_cycles_frontend", "idle_cycles_frontend"],
    &["stalled_cycles_backend", "idle_cycles_backend"],
    &["ref_cycles"],
];
const SOFTWARE: [&[&str]; 9] = [
    &["cpu_clock"],
    &["task_clock"],
    &["page_faults", "faults"],
    &["context_switches", "cs"],
    &["cpu_migrations", "migrations"],
    &["minor_faults"],
    &["major_faults"],
    &["alignment_faults"],
    &["emulation_faults"],
];
const CACHES: [&str; 7] = ["l1_dcache", "l1_icache", "llc", "dtlb", "itlb", "branch", "node"];
/// For each operation: all of them, and those that miss.
const CACHE_EVENTS: [[&str; 2]; 3] =
    [["loads", "load_misses"], ["stores", "store_misses"], ["prefetches", "prefetch_misses"]];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Encoded {
    pub kind: u32,
    pub config: [u64; 3],
}

impl Encoded {
    fn software(self) -> Option<u32> {
        (self.kind == abi::PERF_TYPE_SOFTWARE).then_some(self.config[0] as u32)
    }

    pub fn is_software(self) -> bool {
        self.software().is_some()
    }

    pub fn is_clock(self) -> bool {
        matches!(self.software(), Some(abi::PERF_COUNT_SW_CPU_CLOCK | abi::PERF_COUNT_SW_TASK_CLOCK))
    }

    /// Without the kernel's side such an event opens, and stays at 0.
    pub fn is_kernels_alone(self) -> bool {
        matches!(self.software(), Some(abi::PERF_COUNT_SW_CONTEXT_SWITCHES | abi::PERF_COUNT_SW_CPU_MIGRATIONS))
    }

    /// About how often a CPU that is busy with it sees it in a millisecond, where that is known.
    pub fn usual_rate(self) -> Option<u64> {
        match (self.kind, self.config[0] as u32) {
            _ if self.is_clock() => Some(1_000_000),
            (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES) => Some(3_000_000),
            (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS) => Some(6_000_000),
            (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS | abi::PERF_COUNT_SW_PAGE_FAULTS_MIN) => Some(200),
            (abi::PERF_TYPE_SOFTWARE, _) => Some(10),
            _ => None,
        }
    }
}

fn generic(name: &str) -> Option<Encoded> {
    let encoded = |kind, number: usize| Encoded { kind, config: [number as u64, 0, 0] };
    let listed = |kind, all: &[&[&str]]| Some(encoded(kind, all.iter().position(|names| names.contains(&name))?));
    let of_cache = |(cache, prefix): (usize, &&str)| {
        let rest = name.strip_prefix(prefix)?.strip_prefix('_')?;
        let place = CACHE_EVENTS.as_flattened().iter().position(|known| *known == rest)?;
        Some(encoded(abi::PERF_TYPE_HW_CACHE, cache | (place / 2) << 8 | (place % 2) << 16))
    };
    let raw = || Some(encoded(abi::PERF_TYPE_RAW, usize::from_str_radix(name.strip_prefix('r')?, 16).ok()?));
    listed(abi::PERF_TYPE_HARDWARE, &HARDWARE)
        .or_else(|| listed(abi::PERF_TYPE_SOFTWARE, &SOFTWARE))
        .or_else(|| CACHES.iter().enumerate().find_map(of_cache))
        .or_else(raw)
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

/// The units that count, as sysfs lists them.
pub struct Pmus(pub PathBuf);

impl Pmus {
    pub fn of_machine() -> Pmus {
        Pmus("/sys/bus/event_source/devices".into())
    }

    fn read(&self, pmu: &str, file: &str) -> Option<String> {
        Some(procfs::read(self.0.join(pmu).join(file))?.trim().to_owned())
    }

    fn names(&self) -> Vec<String> {
        let entries = self.0.read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// Those of the cores, each with its CPUs if it has not all. A hybrid processor has several.
    pub fn cores(&self) -> Vec<(String, Option<Vec<u32>>)> {
        let core = |name: String| {
            let cpus = self.read(&name, "cpus").map(|list| procfs::cpu_list(&list));
            (name == "cpu" || cpus.as_ref().is_some_and(|cpus| !cpus.is_empty())).then_some((name, cpus))
        };
        self.names().into_iter().filter_map(core).collect()
    }

    fn alias(&self, pmu: &str, name: &str) -> Option<String> {
        [name.to_owned(), name.replace('_', "-")].iter().find_map(|name| self.read(pmu, &format!("events/{name}")))
    }

    pub fn has_alias(&self, pmu: &str, name: &str) -> bool {
        self.alias(pmu, name).is_some()
    }

    /// A format is a word and its bits, such as `config:0-7,32-35`.
    fn set(&self, pmu: &str, term: &str, mut value: u64, config: &mut [u64; 3]) -> Result<(), String> {
        let word = |name: &str| ["config", "config1", "config2"].iter().position(|known| *known == name);
        let format = self.read(pmu, &format!("format/{term}")).unwrap_or_else(|| format!("{term}:0-63"));
        let found = format.split_once(':').and_then(|(name, bits)| Some((word(name)?, procfs::cpu_list(bits))));
        let (word, bits) = found.ok_or_else(|| format!("`{pmu}` has no event or term `{term}`"))?;
        for bit in bits.into_iter().filter(|&bit| bit < 64) {
            config[word] = config[word] & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
        if value == 0 { Ok(()) } else { Err(format!("the value of `{term}` is too large")) }
    }

    fn of_terms(&self, pmu: &str, terms: &str) -> Result<Encoded, String> {
        let kind = self.read(pmu, "type").and_then(|kind| kind.parse().ok());
        let mut encoded = Encoded { kind: kind.ok_or_else(|| format!("this machine has no `{pmu}`"))?, config: [0; 3] };
        let listed = terms.split(',').filter(|term| !term.is_empty());
        let expanded: Vec<_> = listed.map(|term| self.alias(pmu, term).unwrap_or_else(|| term.to_owned())).collect();
        for term in expanded.iter().flat_map(|terms| terms.split(',')) {
            let (name, value) = term.split_once('=').unwrap_or((term, "1"));
            self.set(pmu, name, number(value).ok_or_else(|| format!("`{value}` is no number"))?, &mut encoded.config)?;
        }
        Ok(encoded)
    }

    /// `name` is one of perf's, or `pmu/terms/`. With `core` it may be bare terms, and is for that kind of core alone.
    pub fn encode(&self, name: &str, core: Option<&str>) -> Result<Encoded, String> {
        if let Some((pmu, terms)) = name.trim_end_matches('/').split_once('/').or(name.strip_suffix("//").zip(Some("")))
        {
            return self.encode(terms, Some(pmu));
        }
        match (generic(&name.to_lowercase().replace('-', "_")), core) {
            (Some(mut found), Some(pmu)) if !found.is_software() && self.cores().len() > 1 => {
                let kind = self.of_terms(pmu, "")?.kind;
                match found.kind {
                    abi::PERF_TYPE_RAW => found.kind = kind,
                    _ => found.config[0] |= u64::from(kind) << 32,
                }
                Ok(found)
            }
            (Some(found), _) => Ok(found),
            (None, Some(pmu)) => self.of_terms(pmu, name),
            (None, None) => match self.names().iter().find(|pmu| self.has_alias(pmu, name)) {
                Some(pmu) => self.of_terms(pmu, name),
                None => Err(format!(
                    "no event is named `{name}`. Use one of perf's generic names, such as `cycles` or `LLC-load-misses`, \
                     one in {}/*/events, or `cpu/event=0xc5/`",
                    self.0.display()
                )),
            },
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The sysfs of a processor with these kinds of core, their CPUs, and their named events.
    pub fn machine(cores: &[(&str, &str, &[&str])]) -> (tempfile::TempDir, Pmus) {
        let root = tempfile::tempdir().unwrap();
        let write = |file: String, text: &str| {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).and(std::fs::write(path, text)).unwrap();
        };
        for (kind, (pmu, cpus, events)) in (4..).step_by(6).zip(cores) {
            write(format!("{pmu}/type"), &format!("{kind}\n"));
            (!cpus.is_empty()).then(|| write(format!("{pmu}/cpus"), cpus));
            let event = if pmu.starts_with("arm") { "config:0-15" } else { "config:0-7,32-35" };
            let terms = [("event", event), ("umask", "config:8-15"), ("edge", "config:18"), ("cmask", "config:24-31")];
            terms
                .into_iter()
                .chain([("ldlat", "config1:0-15")])
                .for_each(|(term, bits)| write(format!("{pmu}/format/{term}"), bits));
            events.iter().for_each(|name| write(format!("{pmu}/events/{name}"), "event=0xcd,umask=0x1,ldlat=3\n"));
        }
        let pmus = Pmus(root.path().to_owned());
        (root, pmus)
    }

    #[test]
    fn generic_names_terms_and_sysfs_names_become_the_kernels_numbers() {
        let (_root, pmus) = machine(&[("cpu", "", &["mem-loads"])]);
        let encoded = |name| pmus.encode(name, None).map(|found| (found.kind, found.config));
        assert_eq!(encoded("branch-misses"), Ok((0, [5, 0, 0])));
        assert_eq!(encoded("cs"), Ok((1, [3, 0, 0])));
        assert_eq!(encoded("LLC-store-misses"), Ok((3, [0x1_01_02, 0, 0])));
        assert_eq!(encoded("r1c2"), Ok((4, [0x1c2, 0, 0])));
        assert_eq!(encoded("cpu/event=0x1a0,umask=0x1e,cmask=6,edge/"), Ok((4, [0x1_0604_1ea0, 0, 0])));
        assert_eq!(encoded("mem-loads"), Ok((4, [0x1cd, 3, 0])));
        assert_eq!(encoded("cpu/mem-loads,ldlat=30/"), Ok((4, [0x1cd, 30, 0])));
        for wrong in ["", "cylces", "gpu/x/", "cpu/umask=0x100/", "cpu/colour=1/", "cpu/event=x/"] {
            assert!(encoded(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn on_a_hybrid_a_generic_event_names_its_kind_of_core() {
        let (_root, pmus) = machine(&[("cpu_core", "0-3", &[]), ("cpu_atom", "4-7", &[])]);
        assert_eq!(pmus.encode("cpu_atom/instructions/", None), Ok(Encoded { kind: 0, config: [10 << 32 | 1, 0, 0] }));
    }
}
