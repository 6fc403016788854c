//! The tables of traced events (allocations, memory accesses, GPU work, awaits and I/O calls), which the store reads,
//! checks and repairs with the same code.

use fathom_schemas::stored::{Access, Allocation, Await, GpuOp, IoOp, TracedRow};
use rustc_hash::FxHashMap;

use super::part;

/// A table whose rows have a time, a thread and a stack, and that is read whole.
pub trait Traced: TracedRow {
    /// The index of its part in a commit.
    const PART: usize;

    /// For a heap block that was freed after its commit, fills in when. `freed_ns` has those times by the blocks' ids.
    fn apply_releases(&mut self, _freed_ns: &FxHashMap<u64, i64>) {}
}

impl Traced for Allocation {
    const PART: usize = part::ALLOCATIONS;

    fn apply_releases(&mut self, freed_ns: &FxHashMap<u64, i64>) {
        if self.freed_ns.is_none() {
            self.freed_ns = freed_ns.get(&self.id).copied();
        }
    }
}

impl Traced for Access {
    const PART: usize = part::ACCESSES;
}

impl Traced for GpuOp {
    const PART: usize = part::GPU_OPS;
}

impl Traced for Await {
    const PART: usize = part::AWAITS;
}

impl Traced for IoOp {
    const PART: usize = part::IO_OPS;
}

/// Evaluates `$body` once for each `Traced` table, with `$row` as the name of its row type.
macro_rules! for_each_traced_table {
    ($row:ident => $body:expr) => {
        $crate::journal::for_each_traced_table!($row in [Allocation, Access, GpuOp, Await, IoOp] => $body)
    };
    ($row:ident in [$($table:ident),+] => $body:expr) => {
        $({
            type $row = fathom_schemas::stored::$table;
            $body;
        })+
    };
}
pub(crate) use for_each_traced_table;
