//! The analyses, and what each records.

use crate::named::named_enums;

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
        Io = "io" "I/O",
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
            Analysis::Io => "Calls on files and sockets: small reads, syncs and round trips",
        }
    }

    /// VTune's names for it.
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
            Analysis::Io => "io",
        }
    }

    pub fn has_samples(self) -> bool {
        self != Analysis::Snapshot
    }

    pub fn has_waits(self) -> bool {
        matches!(self, Analysis::Threading | Analysis::Hpc)
    }

    /// Whether it samples heap allocations. Memory Access does, as it names heap blocks by where they were allocated.
    pub fn samples_heap(self) -> bool {
        matches!(self, Analysis::MemoryConsumption | Analysis::MemoryAccess)
    }

    /// Whether it has an `AnalysisReport`, and a page that shows it.
    pub fn has_report(self) -> bool {
        !matches!(self, Analysis::Hotspots | Analysis::Threading)
    }
}
