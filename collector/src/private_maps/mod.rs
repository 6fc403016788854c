//! Keeps the perf maps that Fathom makes a runtime write private, and removes them when their process has ended.
//!
//! A map names a program's functions and files. Node and the JVM create theirs in `/tmp` for everyone to read, but keep
//! the mode of a file that is already there.

mod late;
mod ledger;

use std::sync::Arc;

use fathom_store::Results;

pub use late::LateMaps;
pub(crate) use ledger::Ledger;

use crate::inject::Prepared;
use crate::jit::perf_map::Scratch;
use crate::sys;

/// A map that somebody still means to read. Dropping this leaves it to `remove_orphans`.
pub(crate) struct PrivateMap {
    scratch: Arc<Scratch>,
    entry: Option<ledger::Entry>,
}

impl PrivateMap {
    /// The process may have begun its map, or not yet.
    pub fn claim(ledger: &Ledger, pid: u32, scratch: Arc<Scratch>) -> PrivateMap {
        let entry = ledger.add(pid, &scratch);
        scratch.make_map_private();
        PrivateMap { scratch, entry }
    }

    pub fn remove(self) {
        self.scratch.remove_map();
        if let Some(entry) = self.entry {
            entry.remove();
        }
    }
}

/// Makes the map of a launched runtime while that is still held, so that there is no moment at which others can open it.
pub fn prepare_launch(results: &Results, prepared: &Prepared, pid: u32) {
    if prepared.program_will_write_map() {
        PrivateMap::claim(&Ledger::of(results), pid, Arc::new(Scratch::of(pid, sys::now_ns())));
    }
}

/// Removes the maps of processes that have ended since they outlived their recording or its recorder.
pub fn remove_orphans(results: &Results) {
    Ledger::of(results).remove_orphans();
}
