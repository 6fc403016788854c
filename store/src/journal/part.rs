//! The index of each table's part in a commit. Stored journals depend on these, so a new table takes the next one.

pub const SAMPLES: usize = 0;
pub const MODULES: usize = 1;
pub const LOCATIONS: usize = 2;
pub const FRAMES: usize = 3;
pub const STACKS: usize = 4;
pub const PROCESSES: usize = 5;
pub const THREADS: usize = 6;
pub const MARKS: usize = 7;
/// JSON, and not Arrow.
pub const TALLY: usize = 8;
pub const SITES: usize = 9;
pub const WAITS: usize = 10;
pub const OPEN_WAITS: usize = 11;
pub const GENERATED: usize = 12;
pub const TASKS: usize = 13;
pub const COUNTERS: usize = 14;
pub const ALLOCATIONS: usize = 15;
pub const RELEASES: usize = 16;
pub const ACCESSES: usize = 17;
pub const GPU_OPS: usize = 18;
pub const PROGRAMS: usize = 19;
pub const AWAITS: usize = 20;
pub const IO_OPS: usize = 21;
