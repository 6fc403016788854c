//! An event as the kernel takes it, and the encodings of perf's generic names.

use perf_event_open_sys::bindings as abi;

/// These lists are in the order of the kernel's numbers. Each event has perf's spellings, with underscores.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventConfig {
    /// `perf_event_attr`'s `type`.
    pub kind: u32,
    /// Its `config`, `config1` and `config2`.
    pub config: [u64; 3],
}

impl EventConfig {
    fn simple(kind: u32, config: u64) -> EventConfig {
        EventConfig { kind, config: [config, 0, 0] }
    }

    /// An event that needs no PMU's description: one with a generic name, or a raw code such as `r1c2`.
    pub fn generic(name: &str) -> Option<EventConfig> {
        let name = name.to_lowercase().replace('-', "_");
        let number_in = |list: &[&[&str]]| list.iter().position(|spellings| spellings.contains(&name.as_str()));
        if let Some(number) = number_in(&HARDWARE) {
            return Some(EventConfig::simple(abi::PERF_TYPE_HARDWARE, number as u64));
        }
        if let Some(number) = number_in(&SOFTWARE) {
            return Some(EventConfig::simple(abi::PERF_TYPE_SOFTWARE, number as u64));
        }
        if let Some(config) = cache_event_config(&name) {
            return Some(EventConfig::simple(abi::PERF_TYPE_HW_CACHE, config.into()));
        }
        let code = u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?;
        Some(EventConfig::simple(abi::PERF_TYPE_RAW, code))
    }

    /// The event's number within its kind. On a hybrid processor, the upper half of `config` names the PMU.
    fn number(self) -> u32 {
        self.config[0] as u32
    }

    pub fn is_software(self) -> bool {
        self.kind == abi::PERF_TYPE_SOFTWARE
    }

    pub fn is_clock(self) -> bool {
        self.is_software() && matches!(self.number(), abi::PERF_COUNT_SW_CPU_CLOCK | abi::PERF_COUNT_SW_TASK_CLOCK)
    }

    /// Whether it is a context switch or a migration. With `exclude_kernel` such an event opens, and stays at 0.
    pub fn happens_only_in_kernel(self) -> bool {
        self.is_software()
            && matches!(self.number(), abi::PERF_COUNT_SW_CONTEXT_SWITCHES | abi::PERF_COUNT_SW_CPU_MIGRATIONS)
    }

    /// About how often it happens in a millisecond on a CPU that is busy with it, where that is known.
    pub fn usual_count_per_ms(self) -> Option<u64> {
        match (self.kind, self.number()) {
            _ if self.is_clock() => Some(1_000_000),
            (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES) => Some(3_000_000),
            (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS) => Some(6_000_000),
            (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS | abi::PERF_COUNT_SW_PAGE_FAULTS_MIN) => Some(200),
            (abi::PERF_TYPE_SOFTWARE, _) => Some(10),
            _ => None,
        }
    }
}

/// The `config` for a name such as `llc_load_misses`: a byte each for the cache, the operation and the result.
fn cache_event_config(name: &str) -> Option<u32> {
    let (cache, rest) =
        (0..).zip(CACHES).find_map(|(cache, prefix)| Some((cache, name.strip_prefix(prefix)?.strip_prefix('_')?)))?;
    let operation = match rest {
        "loads" | "load_misses" => abi::PERF_COUNT_HW_CACHE_OP_READ,
        "stores" | "store_misses" => abi::PERF_COUNT_HW_CACHE_OP_WRITE,
        "prefetches" | "prefetch_misses" => abi::PERF_COUNT_HW_CACHE_OP_PREFETCH,
        _ => return None,
    };
    let is_miss = rest.ends_with("_misses");
    let result = if is_miss { abi::PERF_COUNT_HW_CACHE_RESULT_MISS } else { abi::PERF_COUNT_HW_CACHE_RESULT_ACCESS };
    Some(cache | operation << 8 | result << 16)
}
