//! The compact tables of a run folder. An `id` is its row's number, so a reference is an index.

use crate::rows::{Column, Row, tables};

tables! {
    /// A row for each sample and event, in time order.
    Sample in "samples" {
        /// Nanoseconds since the run began.
        time_ns: i64,
        /// The `id` in `threads`.
        thread: u32,
        /// The logical CPU.
        cpu: u32,
        /// An index into the manifest's `events`.
        event: u8,
        /// In the event's unit.
        weight: i64,
        /// The `id` in `stacks` of the innermost frame.
        stack: u32,
        /// 0 whole, 1 joined, 2 cut.
        state: u8,
        /// The same stack with the Python interpreter's own frames left in; null where none were left out.
        full_stack: Option<u32>,
    }

    /// A row for each time that a thread of a threading run was off the CPU, in the order of their ends.
    Wait in "waits" {
        /// Nanoseconds since the run began.
        start_ns: i64,
        /// Until the thread ran again.
        duration_ns: i64,
        /// The `id` in `threads`.
        thread: u32,
        /// The `id` in `sites`.
        site: u32,
        /// How many waits it stands for. Only the ptrace engine gives another number than 1.
        count: u32,
        /// The last part of it, from the wake-up on; null if that was not seen.
        ready_ns: Option<i64>,
        /// The thread that woke it; null if that was an interrupt, or was not seen.
        waker_tid: Option<u32>,
    }

    /// Where threads waited, and on what.
    Site in "sites" {
        /// The row's number.
        id: u32,
        /// The `id` in `stacks` of the innermost frame.
        stack: u32,
        /// `futex`, `lock`, `join`, `sleep`, `io`, `poll`, `preempted`, `unknown`, or `unseen` if the wait was too
        /// short to be looked at.
        call: String,
        /// The variable, thread, file or socket, where it has a name.
        object: Option<String>,
        /// The address of a futex.
        address: Option<u64>,
    }

    /// Call stacks as a tree. A parent always comes before its children.
    Stack in "stacks" {
        /// The row's number.
        id: u32,
        /// The caller's `id`; null at the root.
        parent: Option<u32>,
        /// The `id` in `locations`.
        location: u32,
    }

    /// Distinct code addresses.
    Location in "locations" {
        /// The row's number.
        id: u32,
        /// The `id` in `modules`.
        module: u32,
        /// The address as the module's own symbols count it. For a caller it is the return address
        /// minus one, which lies inside the call. In an unreadable module it is the file offset.
        address: u64,
    }

    /// The names of locations: a row for the function, and one for each function inlined there.
    Frame in "frames" {
        /// The `id` in `locations`.
        location: u32,
        /// 0 for the innermost function at this location.
        depth: u32,
        /// The demangled name, or module plus offset.
        function: String,
        /// False where `function` is only module plus offset.
        named: bool,
        /// The source file, where debug information has it.
        file: Option<String>,
        /// The line in `file`.
        line: Option<u32>,
        /// Whether it was inlined into the next row of this location.
        inlined: bool,
        /// `c`, `c++`, `rust`, `go`, `fortran`, `asm`, `python`, `javascript` or `java`; null if unknown.
        language: Option<String>,
        /// The file of a function whose name holds only there, such as a C static. Empty if the name holds in the whole
        /// module, and null if that is unknown. A Python function's is its `file`.
        defined_in: Option<String>,
        /// The line where the function begins, in a language that allows a name twice in one file.
        defined_at: Option<u32>,
        /// Such as `(int, double) const`, in a language that has overloads.
        parameters: Option<String>,
    }

    /// Binaries and other regions of code.
    Module in "modules" {
        /// The row's number.
        id: u32,
        /// The file's name, or a name in brackets such as `[kernel]`.
        name: String,
        /// The path as the target saw it.
        path: String,
        /// The GNU build id in hexadecimal.
        build_id: Option<String>,
        /// The file's size and modification time, which stand in for a missing build id.
        stamp: Option<String>,
        /// `file`, `unreadable`, `vdso`, `kernel`, `jit`, `python`, `imported`, `anonymous` or `marker`.
        kind: String,
    }

    /// A row for each program that a process ran.
    Process in "processes" {
        /// The row's number.
        id: u32,
        /// The process id.
        pid: u32,
        /// The `id` of the process that forked it, or of the program before an exec.
        parent: Option<u32>,
        /// The program's short name.
        name: String,
        /// The command line.
        command: String,
        /// When it began; 0 if before the run.
        start_ns: i64,
        /// When it ended; null if it outlived the run.
        end_ns: Option<i64>,
    }

    /// A row for each thread of each row of `processes`.
    Thread in "threads" {
        /// The row's number.
        id: u32,
        /// The `id` in `processes`.
        process: u32,
        /// The thread id.
        tid: u32,
        /// The thread's last name.
        name: String,
        /// When it began; 0 if before the run.
        start_ns: i64,
        /// When it ended; null if it outlived the run.
        end_ns: Option<i64>,
    }

    /// Moments and spans of the recording itself.
    Mark in "marks" {
        /// `mark`, `paused`, `lost` or `throttled`.
        kind: String,
        /// The mark's label, or what happened.
        name: String,
        /// When it began.
        start_ns: i64,
        /// 0 for a moment.
        duration_ns: i64,
    }

    /// Spans that the target announced, in the order of their ends.
    TaskSpan in "tasks" {
        /// The task's name; for a frame, its number in its domain.
        name: String,
        /// The ITT domain.
        domain: String,
        /// Whether it is a frame, which is of its whole process.
        is_frame: bool,
        /// The `id` in `threads` of the thread that began it.
        thread: u32,
        /// Nanoseconds since the run began.
        start_ns: i64,
        /// Its length, within the run.
        duration_ns: i64,
    }

    /// Levels over time.
    Reading in "counters" {
        /// Nanoseconds since the run began.
        time_ns: i64,
        /// The `id` in `processes`; null for the machine.
        process: Option<u32>,
        /// What was measured.
        name: String,
        /// Its unit; null if it has none.
        unit: Option<String>,
        /// The level.
        value: f64,
    }

    /// Sampled heap blocks, in the order of their allocation.
    Allocation in "allocations" {
        /// Counts up through the run.
        id: u64,
        /// Nanoseconds since the run began.
        time_ns: i64,
        /// The `id` in `threads`.
        thread: u32,
        /// The `id` in `stacks` of the allocator's caller.
        stack: u32,
        /// The bytes that it stands for: its size over its chance of being sampled.
        bytes: i64,
        /// The size that was asked for.
        size: i64,
        /// Where it lay.
        address: u64,
        /// When it was freed; null if that was not seen.
        freed_ns: Option<i64>,
    }

    /// The end of a block whose allocation is in an earlier commit. Only a journal has these.
    Release in "releases" {
        /// The `id` in `allocations`.
        id: u64,
        /// Nanoseconds since the run began.
        time_ns: i64,
    }

    /// Sampled page faults and loads, with the data that they touched.
    Access in "accesses" {
        /// Nanoseconds since the run began.
        time_ns: i64,
        /// The `id` in `threads`.
        thread: u32,
        /// The `id` in `stacks` of the innermost frame.
        stack: u32,
        /// How many it stands for.
        weight: i64,
        /// The data's address; null if it was not seen.
        address: Option<u64>,
        /// `global`, `heap`, `stack`, `file`, `anonymous`, `kernel` or `unknown`.
        kind: String,
        /// The variable or the file.
        object: Option<String>,
        /// Where a load found its data; null for a page fault.
        level: Option<String>,
        /// A load's latency in cycles.
        latency: Option<u32>,
        /// Whether it found its line modified in another core's cache.
        is_contended: bool,
    }

    /// Work given to a GPU, in the order of its ends.
    GpuOp in "gpu_ops" {
        /// The kernel's name, or the operation's.
        name: String,
        /// `kernel`, `copy`, `fill` or `map`.
        kind: String,
        /// The queue's number in its process, and its device.
        queue: String,
        /// The `id` in `threads` of the thread that enqueued it.
        thread: u32,
        /// The `id` in `stacks` of the code that did.
        stack: u32,
        /// When it did, in nanoseconds since the run began.
        time_ns: i64,
        /// When it began on the device; null if it failed or was not seen to end.
        start_ns: Option<i64>,
        /// How long it ran; null in the same cases.
        duration_ns: Option<i64>,
        /// The bytes of a transfer, or the work items of a kernel.
        size: Option<i64>,
    }

    /// Each function's weights in the run's default event, added up from the tables above.
    Total in "totals" {
        /// As in `frames.function`.
        function: String,
        /// As in `modules.name`.
        module: String,
        /// Of the samples where it is the innermost frame.
        self_weight: i64,
        /// Of those with it anywhere on the stack. Recursion counts once.
        total_weight: i64,
        /// As in `frames`, but also given for a Python function.
        defined_in: Option<String>,
        /// As in `frames`.
        defined_at: Option<u32>,
        /// As in `frames`.
        parameters: Option<String>,
    }

    /// The text of the hottest source files.
    Source in "sources" {
        /// As in `frames.file`.
        file: String,
        /// The whole file.
        text: String,
    }

    /// The machine code of the hottest functions.
    Code in "code" {
        /// The `id` in `modules`.
        module: u32,
        /// Where the function begins, counted as in `locations`.
        address: u64,
        /// Its instructions.
        bytes: Vec<u8>,
        /// The compiler's `-O`, `-m` and `-f` flags, where debug information has them.
        flags: Option<String>,
    }
}

/// Each stored table's name, description and columns.
pub fn all() -> Vec<(&'static str, &'static str, Vec<Column>)> {
    fn entry<R: Row>() -> (&'static str, &'static str, Vec<Column>) {
        (R::TABLE, R::DESCRIPTION, R::columns())
    }
    vec![
        entry::<Sample>(),
        entry::<Wait>(),
        entry::<Site>(),
        entry::<Stack>(),
        entry::<Location>(),
        entry::<Frame>(),
        entry::<Module>(),
        entry::<Process>(),
        entry::<Thread>(),
        entry::<Mark>(),
        entry::<TaskSpan>(),
        entry::<Reading>(),
        entry::<Allocation>(),
        entry::<Access>(),
        entry::<GpuOp>(),
        entry::<Total>(),
        entry::<Source>(),
        entry::<Code>(),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackState {
    /// Unwound to its root from one snapshot.
    Whole = 0,
    /// Deeper than the snapshot, and completed by a checked read of the target.
    Joined = 1,
    /// Its outer frames are unknown.
    Cut = 2,
}

impl StackState {
    pub const NAMES: [&str; 3] = ["whole", "joined", "cut"];
}

/// The values of `modules.kind`.
pub mod module_kind {
    pub const FILE: &str = "file";
    pub const UNREADABLE: &str = "unreadable";
    pub const VDSO: &str = "vdso";
    pub const KERNEL: &str = "kernel";
    /// Generated code that its runtime has named. Where an address was used again, the bits from 48 up count the uses.
    pub const JIT: &str = "jit";
    /// A Python file. Its addresses only tell its functions and lines apart.
    pub const PYTHON: &str = "python";
    /// Its frames came with another tool's profile. Its addresses only tell them apart.
    pub const IMPORTED: &str = "imported";
    pub const ANONYMOUS: &str = "anonymous";
    /// Not code: the root that Fathom puts above a cut stack, or in place of a missing one.
    pub const MARKER: &str = "marker";
}

/// The values of `accesses.kind`.
pub mod data_kind {
    pub const GLOBAL: &str = "global";
    pub const HEAP: &str = "heap";
    pub const STACK: &str = "stack";
    pub const FILE: &str = "file";
    /// A mapping of no file, and no known part of the heap.
    pub const ANONYMOUS: &str = "anonymous";
    pub const KERNEL: &str = "kernel";
    pub const UNKNOWN: &str = "unknown";
}

/// The values of `gpu_ops.kind`.
pub mod gpu_kind {
    pub const KERNEL: &str = "kernel";
    pub const COPY: &str = "copy";
    pub const FILL: &str = "fill";
    pub const MAP: &str = "map";
    /// The domain of the tasks that stand for the host's own calls, and their names.
    pub const HOST_DOMAIN: &str = "OpenCL";
    pub const BUILDING: &str = "Build program";
    pub const WAITING: &str = "Wait for device";
}

/// A row with a time, a thread and a stack, which every reader treats alike.
pub trait Placed: Row + Send {
    fn place(&mut self) -> (i64, &mut u32, &mut u32);

    /// Whether its other numbers are possible, and small enough to be added up.
    fn is_sound(&self) -> bool;
}

/// With at most `MAX_TRACED` rows, sums of these fit 64 bits.
pub const MAX_AMOUNT: i64 = 1 << 38;
/// A recording ends once it holds this many allocations, accesses and GPU operations. All are in memory while it is open.
pub const MAX_TRACED: u64 = 10_000_000;

fn is_time(ns: i64) -> bool {
    (0..1 << 61).contains(&ns)
}

macro_rules! placed {
    ($($row:ty: $is_sound:expr,)*) => {$(
        impl Placed for $row {
            fn place(&mut self) -> (i64, &mut u32, &mut u32) {
                (self.time_ns, &mut self.thread, &mut self.stack)
            }

            fn is_sound(&self) -> bool {
                let is_sound: fn(&Self) -> bool = $is_sound;
                is_time(self.time_ns) && is_sound(self)
            }
        }
    )*};
}
placed! {
    Allocation: |row| (1..=MAX_AMOUNT).contains(&row.bytes) && row.size > 0 && row.freed_ns.is_none_or(is_time),
    Access: |row| (0..=MAX_AMOUNT).contains(&row.weight),
    GpuOp: |row| row.start_ns.is_none_or(is_time) && row.duration_ns.is_none_or(is_time),
}

impl Allocation {
    /// How many allocations it stands for. Its id decides which way that is rounded, so that sums have no bias.
    pub fn calls(&self) -> i64 {
        /// Its multiples spread evenly over the range of a u64.
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let dither = (u128::from(self.id.wrapping_mul(GOLDEN_RATIO)) * self.size as u128) >> 64;
        ((self.bytes as u128 + dither) / self.size as u128) as i64
    }
}

impl GpuOp {
    /// When it ran on the device.
    pub fn range(&self) -> Option<crate::filter::TimeRange> {
        let start_ns = self.start_ns?;
        Some(crate::filter::TimeRange { start_ns, end_ns: start_ns + self.duration_ns? })
    }
}

/// The values of `marks.kind`.
pub mod mark_kind {
    pub const MARK: &str = "mark";
    pub const PAUSED: &str = "paused";
    pub const LOST: &str = "lost";
    pub const THROTTLED: &str = "throttled";
}

/// The name of the root frame of every cut stack.
pub const CUT_STACK: &str = "[cut stack]";
/// The only frame of a wait whose stack was not seen.
pub const NO_STACK: &str = "[no stack]";
/// A recording ends once it holds this many waits, as they are all in memory while the run is open.
pub const MAX_WAITS: usize = 20_000_000;

impl Wait {
    pub fn range(&self) -> crate::filter::TimeRange {
        crate::filter::TimeRange { start_ns: self.start_ns, end_ns: self.start_ns + self.duration_ns }
    }

    /// When it was woken; its end if that was not seen.
    pub fn woken_ns(&self) -> i64 {
        self.range().end_ns - self.ready_ns.unwrap_or(0)
    }
}

impl Frame {
    /// `defined_in`, or a Python function's file.
    pub fn defining_file(&self, module: &Module) -> Option<&str> {
        self.defined_in.as_deref().or(self.file.as_deref().filter(|_| module.kind == module_kind::PYTHON))
    }

    /// The frame of code that has no symbol, grouped by `start`. It never borrows a neighbour's name.
    pub fn unnamed(location: u32, module: &Module, start: u64) -> Frame {
        let function = match module.kind.as_str() {
            module_kind::MARKER | module_kind::ANONYMOUS | module_kind::JIT | module_kind::KERNEL => {
                module.name.clone()
            }
            _ => format!("{}+{start:#x}", module.name),
        };
        Frame { location, function, named: module.kind == module_kind::MARKER, ..Frame::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_that_blocks_stand_for_add_up_without_bias() {
        for (bytes, calls) in [(103_677, 1582), (65_536, 1000), (85_000, 1297)] {
            let block = |id| Allocation { id, bytes, size: 65_536, ..Allocation::default() };
            assert!(((0..1000).map(|id| block(id).calls()).sum::<i64>() - calls).abs() <= 3, "{bytes}");
        }
    }
}
