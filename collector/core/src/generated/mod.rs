//! The code that a process has generated at run time. Runtimes report it, and the core names samples by it.

mod code_map;
mod method;

use std::collections::VecDeque;
use std::rc::Rc;

pub use code_map::{Change, CodeMap};
pub use method::{Definition, LineEntry, Method};

use crate::MonotonicNs;

/// Different code can have the same address, one after the other or in two processes. To keep their locations apart,
/// a generation number is put into the address from this bit up, where no process has one.
pub const GENERATION_SHIFT: u32 = 48;
/// How often the runtimes are asked again about code that has a name, as its address may have been used again.
const FRESH_NS: i64 = 20_000_000;

/// A change of the code, and when it happened. With the default time it counts at once.
#[derive(Debug)]
pub struct TimedChange {
    pub time: MonotonicNs,
    pub change: Change,
}

/// The kinds of file from which names are read, the poorest first. A runtime leaves a process to a better one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameSource {
    /// Addresses and names, as in a perf map.
    List,
    /// Records that also have times, lines and machine code, as in a jitdump.
    Log,
}

/// One process's generated code, kept at the time of its latest sample.
#[derive(Default)]
pub struct GeneratedCode {
    /// Shared with the parent until either changes it.
    map: Rc<CodeMap>,
    /// The changes that are later than the latest sample.
    upcoming: VecDeque<TimedChange>,
    best_source: Option<NameSource>,
    refreshed: MonotonicNs,
}

impl GeneratedCode {
    pub fn map(&self) -> &CodeMap {
        &self.map
    }

    pub(crate) fn shared_map(&self) -> Rc<CodeMap> {
        self.map.clone()
    }

    pub fn has_name(&self, address: u64) -> bool {
        self.map.find(address).is_some()
    }

    pub fn best_source(&self) -> Option<NameSource> {
        self.best_source
    }

    pub fn add_source(&mut self, source: NameSource) {
        self.best_source = self.best_source.max(Some(source));
    }

    /// Applies changes at once. It is for those that have no time.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            Rc::make_mut(&mut self.map).apply(change);
        }
    }

    /// Applies each change when the samples reach its time. A time after `now` is on another clock, and counts at once.
    pub fn schedule(&mut self, changes: impl IntoIterator<Item = TimedChange>, now: MonotonicNs) {
        for mut timed in changes {
            if timed.time > now {
                timed.time = MonotonicNs::default();
            }
            self.upcoming.push_back(timed);
        }
    }

    pub(crate) fn catch_up(&mut self, sampled: MonotonicNs) {
        while let Some(timed) = self.upcoming.pop_front_if(|timed| timed.time <= sampled) {
            self.apply([timed.change]);
        }
    }

    pub(crate) fn for_child(&mut self, forked: MonotonicNs) -> GeneratedCode {
        self.catch_up(forked);
        GeneratedCode { map: self.map.clone(), ..GeneratedCode::default() }
    }

    /// Whether the runtimes may have news of `address` that a sample needs.
    pub(crate) fn is_stale(&self, address: u64, sampled: MonotonicNs) -> bool {
        let good_for_ns = if self.has_name(address) { FRESH_NS } else { 0 };
        sampled - self.refreshed > good_for_ns
    }

    pub(crate) fn mark_refreshed(&mut self, now: MonotonicNs) {
        self.refreshed = now;
    }
}
