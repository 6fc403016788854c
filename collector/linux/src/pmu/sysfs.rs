//! The machine's PMUs as sysfs describes them, and the encoding of an event's name for one of them.

use std::path::PathBuf;

use perf_event_open_sys::bindings as abi;

use super::encoding::EventConfig;
use crate::proc;

/// The fields of `perf_event_attr` that a format can name, in the order of `EventConfig::config`.
const CONFIG_WORDS: [&str; 3] = ["config", "config1", "config2"];

/// The PMU of one kind of core. A hybrid processor has several.
pub struct CorePmu {
    pub name: String,
    /// The CPUs of this kind. None stands for all.
    pub cpus: Option<Vec<u32>>,
}

/// The PMUs of a machine. The errors of its methods are sentences for the user.
pub struct Pmus {
    /// It has a folder for each PMU.
    root: PathBuf,
}

impl Pmus {
    pub fn of_machine() -> Pmus {
        Pmus { root: "/sys/bus/event_source/devices".into() }
    }

    fn read(&self, pmu: &str, file: &str) -> Option<String> {
        Some(proc::read(self.root.join(pmu).join(file))?.trim().to_owned())
    }

    fn names(&self) -> Vec<String> {
        let Ok(entries) = self.root.read_dir() else { return Vec::new() };
        let mut names: Vec<_> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    pub fn cores(&self) -> Vec<CorePmu> {
        let mut cores = Vec::new();
        for name in self.names() {
            let cpus = self.read(&name, "cpus").map(|list| proc::parse_number_list(&list));
            if name == "cpu" || cpus.as_ref().is_some_and(|cpus| !cpus.is_empty()) {
                cores.push(CorePmu { name, cpus });
            }
        }
        cores
    }

    /// The terms of an event that the kernel has a name for.
    fn alias(&self, pmu: &str, name: &str) -> Option<String> {
        let read = |name: &str| self.read(pmu, &format!("events/{name}"));
        read(name).or_else(|| read(&name.replace('_', "-")))
    }

    pub fn has_alias(&self, pmu: &str, name: &str) -> bool {
        self.alias(pmu, name).is_some()
    }

    /// Encodes an event. `name` is one of perf's generic names, an alias of any PMU, or `pmu/terms/`.
    pub fn encode(&self, name: &str) -> Result<EventConfig, String> {
        if let Some((pmu, terms)) = split_pmu(name) {
            return self.encode_for(pmu, terms);
        }
        if let Some(generic) = EventConfig::generic(name) {
            return Ok(generic);
        }
        match self.names().iter().find(|pmu| self.has_alias(pmu, name)) {
            Some(pmu) => self.encode_terms(pmu, name),
            None => Err(format!(
                "no event is named `{name}`. Use one of perf's generic names, such as `cycles` or `LLC-load-misses`, \
                 one in {}/*/events, or `cpu/event=0xc5/`",
                self.root.display()
            )),
        }
    }

    /// As `encode`, for one PMU alone. `name` may then also be bare terms.
    pub fn encode_for(&self, pmu: &str, name: &str) -> Result<EventConfig, String> {
        if let Some((pmu, terms)) = split_pmu(name) {
            return self.encode_for(pmu, terms);
        }
        let Some(mut event) = EventConfig::generic(name) else { return self.encode_terms(pmu, name) };
        // On a hybrid processor, a generic event must say which kind of core it is for.
        if !event.is_software() && self.cores().len() > 1 {
            let pmu_type = self.pmu_type(pmu)?;
            if event.kind == abi::PERF_TYPE_RAW {
                event.kind = pmu_type;
            } else {
                event.config[0] |= u64::from(pmu_type) << 32;
            }
        }
        Ok(event)
    }

    fn pmu_type(&self, pmu: &str) -> Result<u32, String> {
        self.read(pmu, "type").and_then(|text| text.parse().ok()).ok_or_else(|| format!("this machine has no `{pmu}`"))
    }

    /// Encodes a list such as `mem-loads,ldlat=30`, of aliases and of assignments.
    fn encode_terms(&self, pmu: &str, terms: &str) -> Result<EventConfig, String> {
        let mut event = EventConfig { kind: self.pmu_type(pmu)?, config: [0; 3] };
        for term in terms.split(',').filter(|term| !term.is_empty()) {
            let assignments = self.alias(pmu, term).unwrap_or_else(|| term.to_owned());
            for assignment in assignments.split(',') {
                let (name, value) = assignment.split_once('=').unwrap_or((assignment, "1"));
                let value = parse_number(value).ok_or_else(|| format!("`{value}` is no number"))?;
                self.set_term(pmu, name, value, &mut event)?;
            }
        }
        Ok(event)
    }

    /// Writes a term's value into `event`. Its format in sysfs is a word and the bits that take its value, such as
    /// `config:0-7,32-35`.
    fn set_term(&self, pmu: &str, term: &str, mut value: u64, event: &mut EventConfig) -> Result<(), String> {
        // A whole word, such as `config1`, is a term without a format file.
        let format = self.read(pmu, &format!("format/{term}")).unwrap_or_else(|| format!("{term}:0-63"));
        let unknown = || format!("`{pmu}` has no event or term `{term}`");
        let (word, bits) = format.split_once(':').ok_or_else(unknown)?;
        let index = CONFIG_WORDS.iter().position(|known| *known == word).ok_or_else(unknown)?;
        let word = &mut event.config[index];
        for bit in proc::parse_number_list(bits).into_iter().filter(|&bit| bit < u64::BITS) {
            *word &= !(1 << bit);
            *word |= (value & 1) << bit;
            value >>= 1;
        }
        if value == 0 { Ok(()) } else { Err(format!("the value of `{term}` is too large")) }
    }
}

/// The two parts of `pmu/terms/`. The terms may be empty.
fn split_pmu(name: &str) -> Option<(&str, &str)> {
    name.trim_end_matches('/').split_once('/').or_else(|| Some((name.strip_suffix("//")?, "")))
}

fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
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
            if !cpus.is_empty() {
                write(format!("{pmu}/cpus"), cpus);
            }
            let event = if pmu.starts_with("arm") { "config:0-15" } else { "config:0-7,32-35" };
            let terms = [("event", event), ("umask", "config:8-15"), ("edge", "config:18"), ("cmask", "config:24-31")];
            for (term, bits) in terms.into_iter().chain([("ldlat", "config1:0-15")]) {
                write(format!("{pmu}/format/{term}"), bits);
            }
            for name in *events {
                write(format!("{pmu}/events/{name}"), "event=0xcd,umask=0x1,ldlat=3\n");
            }
        }
        let pmus = Pmus { root: root.path().to_owned() };
        (root, pmus)
    }

    #[test]
    fn generic_names_terms_and_sysfs_names_become_the_kernels_numbers() {
        let (_root, pmus) = machine(&[("cpu", "", &["mem-loads"])]);
        let encoded = |name| pmus.encode(name).map(|found| (found.kind, found.config));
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
        assert_eq!(pmus.encode("cpu_atom/instructions/"), Ok(EventConfig { kind: 0, config: [10 << 32 | 1, 0, 0] }));
    }
}
