//! One process's generated code, kept up to the time of its samples from every source that it has.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use crate::jit::gdb::GdbList;
use crate::jit::jitdump::JitDump;
use crate::jit::jvm::{Jvm, Snapshot};
use crate::jit::perf_map::{PerfMap, Scratch};
use crate::jit::unmapped::{CodeAreas, Unmapped};
use crate::jit::{Change, CodeMap};
use crate::record::address_space::AddressSpace;
use crate::record::interner::{Interner, SegmentLocation};
use crate::record::modules::Module;
use crate::record::writer::OPEN_SEGMENTS;
use crate::sys;

/// A source is read again this often, as it may tell that an address was used again.
const FRESH_NS: i64 = 20_000_000;
/// The least time between two looks for a source that was not there, or at the debuggers' list.
const SEARCH_NS: i64 = 100_000_000;

/// A smaller map is not worth a look at the process's mappings.
const MIN_METHODS_TO_EVICT: usize = 1000;

/// A location that waits for a JVM's next snapshot.
pub struct Nameless {
    pub location: SegmentLocation,
    pub address: u64,
    pub sampled_ns: i64,
}

/// A JVM tells of its code only in snapshots, so what is sampled first is named later.
pub struct Java {
    pub watcher: Option<Jvm>,
    /// Holds the locations that had no name when they were sampled.
    pub module: Arc<Module>,
    /// What is added to their addresses, to keep them apart from another JVM's.
    pub shift: u64,
    pub nameless: Vec<Nameless>,
    pub problem: Option<&'static str>,
}

#[derive(Default)]
pub struct Generated {
    /// Shared with the parent until either changes it.
    pub map: Rc<CodeMap>,
    /// What has been read, and is later than the last sample.
    upcoming: VecDeque<(i64, Change)>,
    pub jitdump: Option<JitDump>,
    pub java: Option<Java>,
    scratch: Option<Arc<Scratch>>,
    perf_map: Option<PerfMap>,
    gdb: GdbList,
    unmapped: Unmapped,
    read_ns: i64,
    searched_ns: i64,
}

impl Generated {
    pub fn for_child(&mut self, time_ns: i64) -> Generated {
        self.catch_up(time_ns);
        Generated { map: self.map.clone(), ..Generated::default() }
    }

    /// For a journal that tells of all the code again, inherited code too.
    pub fn without_code(&mut self) -> Generated {
        let has_other_sources = self.perf_map.is_some() || self.jitdump.is_some() || self.java.is_some();
        let kept = std::mem::take(self);
        if has_other_sources { kept } else { Generated { scratch: kept.scratch, ..Generated::default() } }
    }

    pub fn scratch(&mut self, pid: u32, seen_ns: i64) -> Arc<Scratch> {
        self.scratch.get_or_insert_with(|| Arc::new(Scratch::of(pid, seen_ns))).clone()
    }

    /// Changes from a clock that is not ours seem to be in the future, and count at once.
    pub fn expect(&mut self, changes: impl IntoIterator<Item = (i64, Change)>) {
        let now_ns = sys::now_ns();
        self.upcoming
            .extend(changes.into_iter().map(|(time_ns, change)| (if time_ns > now_ns { 0 } else { time_ns }, change)));
    }

    fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        changes.into_iter().for_each(|change| Rc::make_mut(&mut self.map).apply(change));
    }

    pub fn catch_up(&mut self, time_ns: i64) {
        while let Some((_, change)) = self.upcoming.pop_front_if(|(at_ns, _)| *at_ns <= time_ns) {
            self.apply([change]);
        }
    }

    /// Reads as much as it takes to tell what was at `address` at a sample's time. Times are on the clock of events.
    pub fn consult(&mut self, address: u64, (pid, tid): (u32, u32), time_ns: i64, space: &AddressSpace) {
        self.catch_up(time_ns);
        let is_stale = time_ns - self.read_ns > if self.map.find(address).is_some() { FRESH_NS } else { 0 };
        if !is_stale || self.java.is_some() {
            return;
        }
        self.read_ns = sys::now_ns();
        let dumped = self.jitdump.as_mut().map(JitDump::read_new);
        self.expect(dumped.into_iter().flatten());
        self.catch_up(time_ns);
        let searches = self.map.find(address).is_none() && self.read_ns - self.searched_ns > SEARCH_NS;
        // A runtime that writes both tells more in its dump.
        if self.perf_map.is_none() && self.jitdump.is_none() && searches {
            self.perf_map = self.scratch(pid, time_ns).open_map().map(PerfMap::new);
        }
        let mapped = self.perf_map.as_mut().map(|map| map.read_new(self.read_ns));
        self.apply(mapped.into_iter().flatten());
        if searches && self.map.find(address).is_none() {
            let descriptors = space.regions().iter().filter_map(|region| {
                let binary = region.module.binary.as_ref()?;
                Some(binary.gdb_descriptor()?.wrapping_add(binary.load_bias(&region.file)?))
            });
            let listed = self.gdb.read_new(tid, &descriptors.collect::<Vec<_>>());
            self.apply(listed);
            self.searched_ns = sys::now_ns();
        }
    }

    /// Forgets what no sample after `sampled_ns` can need.
    pub fn begin_segment(&mut self, pid: u32, sampled_ns: i64, interner: &Interner) {
        if let Some(java) = &mut self.java {
            java.nameless.retain(|waiting| interner.segment() - waiting.location.segment <= OPEN_SEGMENTS);
        }
        if self.map.methods().len() >= MIN_METHODS_TO_EVICT
            && let Some(areas) = CodeAreas::of(pid)
        {
            self.unmapped.evict(&mut self.map, &areas, sampled_ns, sys::now_ns());
        }
    }

    /// Takes a JVM's snapshots in, and names the locations that waited for them.
    pub fn take_snapshots(&mut self, snapshots: Vec<Snapshot>, interner: &mut Interner) {
        for snapshot in snapshots {
            let asked_ns = snapshot.asked_ns;
            let problem = snapshot.changes().map(|changes| self.apply(changes)).err();
            let Some(java) = &mut self.java else { return };
            java.problem = java.problem.or(problem);
            // What a later snapshot has at an address that this one lacks is other code.
            java.nameless.retain(|&Nameless { location, address, sampled_ns }| {
                match self.map.find(address).filter(|_| sampled_ns <= asked_ns) {
                    Some(method) => {
                        interner.describe_in_segment(location, self.map.frames(method, address));
                        false
                    }
                    None => sampled_ns > asked_ns && problem.is_none(),
                }
            });
        }
    }
}
