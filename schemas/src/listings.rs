//! The tables of the analyses. Each is a part of an `AnalysisReport`, a view of `fathom report`, and a table in SQL.
//!
//! A `Listing` names one such table, and its `Field`s are the columns.

use crate::analysis::Analysis;
use crate::named::named_enums;
use crate::units::Unit::{self, Bytes, Count, Rate, Ratio, Share, Time};

named_enums! {
    Listing {
        Pipeline = "pipeline" "Functions",
        Counts = "counts" "Counted Events",
        Commands = "commands" "Commands",
        Chain = "chain" "Longest Chain of Commands",
        Regions = "regions" "OpenMP Regions",
        Vectorization = "vectorization" "Vectorization by Function",
        Loops = "loops" "Hot Loops",
        DataObjects = "data_objects" "Data Objects",
        AccessSites = "access_sites" "Accesses by Line",
        CacheLevels = "cache_levels" "Loads by Level",
        ContendedLines = "contended_lines" "Contended Cache Lines",
        Heap = "heap" "Allocations by Line",
        Kernels = "kernels" "Kernels",
        Transfers = "transfers" "Transfers",
        KernelLines = "kernel_lines" "Kernel Source Lines",
        IoLines = "io_lines" "I/O by Line",
        IoFiles = "io_files" "Files and Sockets",
        IoKinds = "io_kinds" "Kinds of Call",
        IoLatency = "io_latency" "Latency of Calls",
    }

    /// The colour of a part of a bar.
    Tone {
        Grey = "grey" "",
        Green = "green" "",
        Blue = "blue" "",
        Orange = "orange" "",
        Red = "red" "",
        Purple = "purple" "",
        Olive = "olive" "",
    }
}

/// A column of one of these tables.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    /// Empty for a field that only SQL, CSV and JSON have.
    pub heading: &'static str,
    /// None for text.
    pub unit: Option<Unit>,
    /// The browser draws the fields that have a colour together, as the parts of one bar.
    pub tone: Option<Tone>,
    pub description: &'static str,
}

const fn text(name: &'static str, heading: &'static str, description: &'static str) -> Field {
    Field { name, heading, unit: None, tone: None, description }
}

const fn number(name: &'static str, heading: &'static str, unit: Unit, description: &'static str) -> Field {
    Field { unit: Some(unit), ..text(name, heading, description) }
}

/// A share that the browser draws as a part of a stacked bar.
const fn part(name: &'static str, heading: &'static str, tone: Tone, description: &'static str) -> Field {
    Field { tone: Some(tone), ..number(name, heading, Share, description) }
}

const FUNCTION: Field = text("function", "Function", "The function.");
const CALLER: Field = text("function", "Function", "The innermost function outside the libraries.");
const MODULE: Field = text("module", "", "Its module.");
const FILE: Field = text("file", "Line", "The source file.");
const LINE: Field = number("line", "", Count, "The line in `file`.");
const CPU_TIME: Field = number("cpu_ns", "CPU Time", Time, "Its own CPU time.");
const FAULTS: Field = number("page_faults", "Page Faults", Count, "Its page faults.");
const LOADS: Field = number("loads", "Load Samples", Count, "The samples of its loads.");
const LATENCY: Field = number("latency_share", "Latency", Share, "Its part of the latency of all sampled loads.");
const MEAN_LATENCY: Field = number("mean_latency", "Mean Cycles", Count, "The mean latency of its loads, in cycles.");
const LEVEL: Field = text("level", "Mostly From", "The level that most of its latency came from.");
const OBJECT: Field = text("object", "Object", "The variable, the file, or where a heap block was allocated.");

const PIPELINE: &[Field] = &[
    FUNCTION,
    MODULE,
    text("core", "Core", "The kind of core, on a hybrid processor."),
    CPU_TIME,
    number("cycles", "Cycles", Count, "Its own cycles."),
    number("ipc", "IPC", Ratio, "Instructions a cycle."),
    part("retiring", "Retiring", Tone::Green, "The pipeline slots that did useful work."),
    part("front_end_bound", "Front End", Tone::Purple, "Those that had no instruction to run."),
    part("bad_speculation", "Speculation", Tone::Orange, "Those whose work was thrown away."),
    part("back_end_bound", "Back End", Tone::Red, "Those that waited for data or an execution unit."),
    number("light_operations", "", Share, "Of all slots, those retiring simple instructions."),
    number("heavy_operations", "", Share, "The rest of `retiring`."),
    number("fetch_latency", "", Share, "Of all slots, those in which the front end delivered nothing."),
    number("fetch_bandwidth", "", Share, "The rest of `front_end_bound`."),
    number("branch_mispredicts", "", Share, "Of all slots, those lost to mispredicted branches."),
    number("machine_clears", "", Share, "The rest of `bad_speculation`."),
    number("memory_bound", "Memory", Share, "Of all slots, those that waited for loads and stores."),
    number("core_bound", "", Share, "The rest of `back_end_bound`."),
    number("branch_miss_rate", "Branch Misses", Share, "The branches that were mispredicted."),
    number("cache_miss_rate", "Cache Misses", Share, "The references to the last cache that missed; on AMD, to L2."),
    FAULTS,
    number("context_switches", "Switches", Count, "The context switches."),
];
const COUNTS: &[Field] = &[
    text("event", "Event", "The event."),
    number("count", "Count", Count, "Scaled up by `coverage`; null if it never got a counter."),
    number("coverage", "Counted For", Share, "The part of the time that it had a counter."),
];
const COMMAND: Field = text("command", "Command", "The program's name, of which the kernel keeps 15 bytes.");
const COMMANDS: &[Field] = &[
    COMMAND,
    number("processes", "Processes", Count, "The processes that ran it. A fork that goes on to exec is not one."),
    number("cpu_ns", "CPU Time", Time, "With an estimate of what was too short to be sampled; null in a snapshot."),
    number("wall_ns", "Wall Time", Time, "The sum of their lifetimes, waiting for children included."),
    number("mean_wall_ns", "Mean Life", Time, "How long one lived."),
    number("sampled_ns", "Sampled", Time, "The CPU time that has samples."),
    text("started_by", "Mostly Started By", "The program that started most of them."),
];
const CHAIN: &[Field] = &[
    number("step", "Step", Count, "Its place in the chain, from 1."),
    COMMAND,
    text("files", "On", "The first files that its command line names."),
    number("start_ns", "Start", Time, "When it began."),
    number("chain_ns", "On the Chain", Time, "Its part of the chain, without that of the commands that it started."),
    number("share", "Share", Share, "`chain_ns` as a part of the whole chain."),
    number("running", "Running at Once", Ratio, "The mean number of processes without a child during that time."),
    number("wall_ns", "", Time, "Its whole lifetime."),
    text("started_by", "Started By", "The program that started it."),
    number("pid", "", Count, "Its process id."),
    text("command_line", "", "Its command line, or only its name if it ended before that was read."),
];
const REGIONS: &[Field] = &[
    text("function", "Region In", "The function that starts it."),
    FILE,
    LINE,
    number("elapsed_ns", "Elapsed", Time, "The time that its first thread spent in it."),
    number("threads", "Threads", Count, "The OpenMP threads of its process."),
    number("work_ns", "Work", Time, "The effective CPU time of all of them."),
    number("imbalance_ns", "Imbalance", Time, "The time that an average thread spent at barriers or without work."),
    number("lock_ns", "Locks", Time, "The time that an average thread waited or spun on locks."),
    number(
        "gain_ns",
        "Potential Gain",
        Time,
        "`elapsed_ns` less the work shared evenly among the threads that get a CPU.",
    ),
];
const VECTOR_KIND: Field =
    text("kind", "Mostly", "`packed`, `scalar`, or `none` for code with no floating-point or vector work.");
const VECTOR_BITS: Field = number(
    "bits",
    "Bits",
    Count,
    "The width that most of its packed time has; null for SVE, whose width the code does not fix.",
);
const SCALAR: Field = part("scalar", "Scalar", Tone::Red, "The part of its time in scalar floating-point code.");
const PACKED_128: Field = part("packed_128", "128", Tone::Olive, "The part in packed code of up to 128 bits.");
const PACKED_256: Field = part("packed_256", "256", Tone::Green, "The same for 256 bits; null on Arm.");
const PACKED_512: Field = part("packed_512", "512", Tone::Blue, "The same for 512 bits; null on Arm.");
const PACKED_SCALABLE: Field = part("packed_scalable", "SVE", Tone::Purple, "The same for Arm's SVE; null on x86.");
const OTHER_CODE: Field = part("other", "Other", Tone::Grey, "The rest.");
const VECTORIZATION: &[Field] = &[
    FUNCTION,
    MODULE,
    CPU_TIME,
    VECTOR_KIND,
    VECTOR_BITS,
    SCALAR,
    PACKED_128,
    PACKED_256,
    PACKED_512,
    PACKED_SCALABLE,
    OTHER_CODE,
];
const LOOPS: &[Field] = &[
    FUNCTION,
    FILE,
    LINE,
    text("address", "", "Where the loop begins."),
    CPU_TIME,
    VECTOR_KIND,
    VECTOR_BITS,
    SCALAR,
    PACKED_128,
    PACKED_256,
    PACKED_512,
    PACKED_SCALABLE,
    OTHER_CODE,
];
const DATA_OBJECTS: &[Field] = &[
    OBJECT,
    text("kind", "Kind", "As in `accesses`."),
    text("function", "Mostly By", "The function that accessed it most."),
    FAULTS,
    LOADS,
    LATENCY,
    MEAN_LATENCY,
    LEVEL,
];
const ACCESS_SITES: &[Field] = &[
    CALLER,
    FILE,
    LINE,
    text("object", "Mostly On", "The object that it accessed most."),
    FAULTS,
    LOADS,
    LATENCY,
    MEAN_LATENCY,
    LEVEL,
];
const CACHE_LEVELS: &[Field] = &[text("level", "Level", "As in `accesses`."), LOADS, LATENCY, MEAN_LATENCY];
const CONTENDED_LINES: &[Field] = &[
    text("address", "Cache Line", "Its first address."),
    OBJECT,
    text("function", "Mostly By", "The function that accessed it most."),
    number("contended_loads", "Contended", Count, "The sampled loads that found it modified in another core."),
    number("threads", "Threads", Count, "The threads that were seen loading it."),
    text(
        "sharing",
        "Sharing",
        "`false` if no two of those loaded the same address, else `true`; null with one thread.",
    ),
    LATENCY,
];
const HEAP: &[Field] = &[
    CALLER,
    FILE,
    LINE,
    number("allocated_bytes", "Allocated", Bytes, "All that it allocated."),
    number("allocations", "Calls", Count, "How often it did."),
    number("peak_bytes", "At the Peak", Bytes, "What it held when the heap was largest."),
    number("live_bytes", "Live at the End", Bytes, "What it held at the end of the range, or of its process."),
    number("unfreed_bytes", "Never Freed", Bytes, "What it allocated and was not seen to free."),
];
const CALLS: Field = number("calls", "Calls", Count, "How often it was enqueued.");
const DEVICE_TIME: Field = number("device_ns", "Device Time", Time, "How long it ran in all.");
const ENQUEUER: Field = text("function", "Enqueued By", "The host function that enqueued most of that time.");
const KERNELS: &[Field] = &[
    text("name", "Kernel", "The kernel."),
    ENQUEUER,
    CALLS,
    DEVICE_TIME,
    number("mean_ns", "Mean", Time, "How long a call ran."),
    number("longest_ns", "Longest", Time, "The longest call."),
    number("queued_ns", "Mean Queued", Time, "From a call's enqueueing to its start."),
    number("items", "Work Items", Count, "The mean global size."),
];
const TRANSFERS: &[Field] = &[
    text("name", "Operation", "Such as `write buffer`."),
    ENQUEUER,
    CALLS,
    DEVICE_TIME,
    number("bytes", "Size", Bytes, "In all."),
    number("bytes_per_second", "Rate", Rate, "While it ran."),
];
const KERNEL_LINES: &[Field] =
    &[text("kernel", "Kernel", "The kernel."), FILE, LINE, CPU_TIME, text("source", "Source", "The line's text.")];
const IO_CALLS: Field = number("calls", "Calls", Count, "The calls.");
const IO_TIME: Field = number("io_ns", "I/O Time", Time, "The time inside them, added over threads.");
const IO_READ: Field = number("read_bytes", "Read", Bytes, "The bytes that they read, or copied from it.");
const IO_WRITTEN: Field = number("written_bytes", "Written", Bytes, "The bytes that they wrote.");
const SYNCS: Field = number("syncs", "Syncs", Count, "The calls that waited for data to reach the disk; null if none.");
const ROUND_TRIPS: Field =
    number("round_trips", "Round Trips", Count, "The requests that a server answered; null if none.");
const ROUND_TRIP_TIME: Field =
    number("round_trip_ns", "Trip Time", Time, "From those requests to the first bytes of their answers.");
const IO_LINES: &[Field] = &[
    CALLER,
    FILE,
    LINE,
    text("target", "Mostly On", "The file or socket on which it spent the most time."),
    IO_CALLS,
    IO_TIME,
    IO_READ,
    IO_WRITTEN,
    SYNCS,
    ROUND_TRIPS,
    ROUND_TRIP_TIME,
];
const IO_FILES: &[Field] = &[
    text("name", "File or Socket", "As `file` in `io_ops`."),
    text("function", "Mostly By", "The function that spent the most time on it."),
    IO_CALLS,
    IO_TIME,
    IO_READ,
    IO_WRITTEN,
    SYNCS,
    ROUND_TRIPS,
    ROUND_TRIP_TIME,
];
const IO_KINDS: &[Field] = &[
    text("call", "System Call", "The system call."),
    text("kind", "Kind", "As in `io_ops`."),
    IO_CALLS,
    number("errors", "Errors", Count, "Those that failed."),
    IO_TIME,
    number("mean_ns", "Mean", Time, "The time of a call."),
    number("longest_ns", "Longest", Time, "The time of the slowest."),
    number("bytes", "Size", Bytes, "The bytes that they moved; null for calls that move none."),
];
const IO_LATENCY: &[Field] = &[
    text("latency", "Latency", "The range of a call's time."),
    number("from_ns", "", Time, "The range's lower end."),
    IO_CALLS,
    IO_TIME,
    part("read", "Reads", Tone::Blue, "The part of all the calls that are reads in this range."),
    part("write", "Writes", Tone::Orange, "The same for writes and copies."),
    part("sync", "Syncs", Tone::Red, "The same for syncs."),
    part("wait", "Waits", Tone::Grey, "The same for polls, connects and accepts."),
    part("other", "Other", Tone::Olive, "The same for the rest, such as opens and stats."),
];

impl Listing {
    /// The tables that a run of any analysis has. They are no part of its report.
    pub const OF_PROCESSES: [Listing; 2] = [Listing::Commands, Listing::Chain];

    pub fn of(analysis: Analysis) -> &'static [Listing] {
        use Listing::*;
        match analysis {
            Analysis::Hotspots | Analysis::Threading => &[],
            Analysis::Snapshot => &[Counts],
            Analysis::Uarch => &[Pipeline, Counts],
            Analysis::Hpc => &[Regions, Vectorization, Loops],
            Analysis::MemoryAccess => &[DataObjects, AccessSites, CacheLevels, ContendedLines],
            Analysis::MemoryConsumption => &[Heap],
            Analysis::Gpu => &[Kernels, Transfers, KernelLines],
            Analysis::Io => &[IoLines, IoFiles, IoKinds, IoLatency],
        }
    }

    pub fn fields(self) -> &'static [Field] {
        let (fields, _) = self.declared();
        fields
    }

    pub fn description(self) -> &'static str {
        let (_, description) = self.declared();
        description
    }

    fn declared(self) -> (&'static [Field], &'static str) {
        match self {
            Listing::Pipeline => (PIPELINE, "Top-down metrics and miss rates by function."),
            Listing::Counts => (COUNTS, "The totals of counted events, over the whole run."),
            Listing::Commands => (COMMANDS, "The processes of each program, with their CPU and wall time."),
            Listing::Chain => (CHAIN, "The commands that ran one after another up to the run's end, as in a build."),
            Listing::Regions => (REGIONS, "OpenMP parallel regions, with what evening out their work could save."),
            Listing::Vectorization => (VECTORIZATION, "Scalar and packed time by function."),
            Listing::Loops => (LOOPS, "Scalar and packed time by innermost loop."),
            Listing::DataObjects => (DATA_OBJECTS, "Page faults and loads by the data that they touched."),
            Listing::AccessSites => (ACCESS_SITES, "Page faults and loads by function and line."),
            Listing::CacheLevels => (CACHE_LEVELS, "Sampled loads by where their data was found."),
            Listing::ContendedLines => (CONTENDED_LINES, "Cache lines that cores took from each other."),
            Listing::Heap => (HEAP, "Heap use by the line that allocated it."),
            Listing::Kernels => (KERNELS, "GPU kernels by their time on the device."),
            Listing::Transfers => (TRANSFERS, "Copies, fills and mappings of a GPU's memory."),
            Listing::KernelLines => (KERNEL_LINES, "CPU time by the source line of a kernel, under --kernel-source."),
            Listing::IoLines => (IO_LINES, "I/O calls by the line that made them."),
            Listing::IoFiles => (IO_FILES, "I/O calls by file or socket."),
            Listing::IoKinds => (IO_KINDS, "I/O calls by system call, as `strace -c` counts them."),
            Listing::IoLatency => (IO_LATENCY, "A histogram of the time that I/O calls took."),
        }
    }
}
