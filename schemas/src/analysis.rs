//! The analyses, and what each records.

use crate::named::named_enums;
use crate::view::Page;

named_enums! {
    Analysis {
        Hotspots = "hotspots" "Hotspots",
        Snapshot = "snapshot" "Snapshot",
        Threading = "threading" "Threading",
        Hpc = "hpc" "HPC",
        Uarch = "uarch" "Microarchitecture",
        MemoryAccess = "memory-access" "Memory Access",
        MemoryConsumption = "memory-consumption" "Memory Consumption",
        Gpu = "gpu" "GPU",
    }
}

impl Analysis {
    pub fn about(self) -> &'static str {
        match self {
            Analysis::Hotspots => "Where CPU time goes, by function, line and stack",
            Analysis::Snapshot => "Counts only, at next to no cost, and says which analysis to run next",
            Analysis::Threading => "Why the cores are not used: locks, waits and the critical path",
            Analysis::Hpc => "Serial time, OpenMP imbalance, and which loops are vectorized",
            Analysis::Uarch => "What stalls the processor's pipeline, by function",
            Analysis::MemoryAccess => "Page faults and slow loads, by function and data object",
            Analysis::MemoryConsumption => "Who allocates, holds and leaks heap memory",
            Analysis::Gpu => "OpenCL kernels and transfers, and whether the host keeps up",
        }
    }

    /// VTune's other spellings.
    pub fn aliases(self) -> &'static [&'static str] {
        match self {
            Analysis::Snapshot => &["performance-snapshot"],
            Analysis::Hpc => &["hpc-performance"],
            Analysis::Uarch => &["uarch-exploration"],
            Analysis::Gpu => &["gpu-offload", "gpu-hotspots"],
            _ => &[],
        }
    }

    /// The end of a run's id, as in `r000hs`.
    pub fn suffix(self) -> &'static str {
        match self {
            Analysis::Hotspots => "hs",
            Analysis::Snapshot => "ps",
            Analysis::Threading => "tr",
            Analysis::Hpc => "hpc",
            Analysis::Uarch => "ue",
            Analysis::MemoryAccess => "macc",
            Analysis::MemoryConsumption => "mc",
            Analysis::Gpu => "go",
        }
    }

    pub fn has_samples(self) -> bool {
        self != Analysis::Snapshot
    }

    pub fn has_waits(self) -> bool {
        matches!(self, Analysis::Threading | Analysis::Hpc)
    }

    /// Memory Access names heap blocks by where they were allocated.
    pub fn samples_heap(self) -> bool {
        matches!(self, Analysis::MemoryConsumption | Analysis::MemoryAccess)
    }

    /// Whether it has a `AnalysisReport`, and a page that shows it.
    pub fn has_sheet(self) -> bool {
        !matches!(self, Analysis::Hotspots | Analysis::Threading)
    }

    /// The page that a run opens on.
    pub fn home(self) -> Page {
        if self.has_sheet() { Page::Analysis } else { Page::Summary }
    }

    pub fn recorded_tables(self) -> impl Iterator<Item = &'static str> {
        let groups: [(bool, &[&str]); 7] = [
            (true, &["runs", "labels", "events", "processes", "threads", "marks", "counters", "diagnostics"]),
            (self.has_samples(), &["samples", "stack_frames", "functions", "tasks"]),
            (self.has_waits(), &["waits"]),
            (self.samples_heap(), &["allocations"]),
            (self == Analysis::MemoryAccess, &["accesses"]),
            (self == Analysis::Gpu, &["gpu_ops"]),
            (self.has_sheet(), &["metrics"]),
        ];
        let listings = crate::listings::Listing::of(self).iter().map(|listing| listing.name());
        groups
            .into_iter()
            .filter(|(is_recorded, _)| *is_recorded)
            .flat_map(|(_, tables)| tables)
            .copied()
            .chain(listings)
    }
}
