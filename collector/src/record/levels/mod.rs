//! The target's CPU, memory and I/O over time, from looks at `/proc` that take at most 0.25% of a CPU.

mod drm;

use fathom_schemas::measured::{Usage, level};
use fathom_schemas::stored::Reading;
use fathom_schemas::units::Unit;
use rustc_hash::{FxHashMap, FxHashSet};

use super::recorder::Recorder;
use crate::engine::counting::{LOOK_COST_SHARE, LOOK_EVERY_NS};
use crate::usage::{self, Account, CPU_NS, DISK_READ, Look, READ};
use crate::{procfs, sys};
use drm::Engines;

/// A long run is looked at less often, down to once a second.
const LOOKS_IN_RUN: i64 = 4000;
const LONGEST_GAP_NS: i64 = 1_000_000_000;

#[derive(Default)]
pub struct Levels {
    is_machine: bool,
    /// By pid. A process stays until it has been waited for, as only then its parent's totals have it.
    known: FxHashMap<u32, Look>,
    total: Account,
    has_io: bool,
    peak_bytes: i64,
    /// The last value of each counter in this segment.
    written: FxHashMap<String, f64>,
    engines: Option<Engines>,
    looked_ns: Option<i64>,
    next_look_ns: i64,
}

/// What the processes have used between two looks. `is_new` tells one that was born since from one that was only found.
fn growth(before: &FxHashMap<u32, Look>, now: &FxHashMap<u32, Look>, is_new: impl Fn(u32) -> bool) -> Account {
    let lasts =
        |pid: &u32| before.get(pid).zip(now.get(pid)).is_some_and(|(old, new)| old.started_ticks == new.started_ticks);
    let mut grown = [0; 9];
    let mut add =
        |look: &Look, sign: i64| grown.iter_mut().zip(look.account).for_each(|(sum, more)| *sum += sign * more);
    now.iter().filter(|(pid, _)| lasts(pid) || is_new(**pid)).for_each(|(_, look)| add(look, 1));
    for (&pid, look) in before {
        let mut heirs = std::iter::successors(Some(pid), |pid| Some(before.get(pid)?.parent)).take(before.len());
        if heirs.any(|heir| lasts(&heir)) {
            add(look, -1);
        }
    }
    grown.map(|sum| sum.max(0))
}

impl Levels {
    pub fn new(is_machine: bool, watches_gpu: bool) -> Levels {
        Levels { is_machine, engines: watches_gpu.then(Engines::default), ..Levels::default() }
    }

    pub fn usage(&self) -> Usage {
        usage::usage_of(&self.total, self.has_io && !self.is_machine, self.has_io, self.peak_bytes)
    }

    pub fn begin_segment(&mut self) {
        self.written.clear();
    }

    pub fn look_if_due(&mut self, roots: &[u32], recorder: &mut Recorder) {
        let now_ns = recorder.now_ns();
        if now_ns >= self.next_look_ns {
            let began_ns = sys::thread_cpu_ns();
            self.look(roots, now_ns, recorder);
            let usual_ns = (now_ns / LOOKS_IN_RUN).clamp(LOOK_EVERY_NS, LONGEST_GAP_NS);
            self.next_look_ns =
                now_ns + usual_ns.max((sys::thread_cpu_ns() - began_ns) * LOOK_COST_SHARE).min(now_ns.max(usual_ns));
        }
    }

    /// `roots` are the processes at the start, which a launch has no rows for before its exec.
    pub fn look(&mut self, roots: &[u32], now_ns: i64, recorder: &mut Recorder) {
        let first = roots.iter().copied().filter(|_| self.looked_ns.is_none());
        let pids: FxHashSet<u32> = recorder.tasks.live_pids().chain(self.known.keys().copied()).chain(first).collect();
        let looks: FxHashMap<u32, Look> = match self.is_machine {
            true => Look::of_machine().map(|look| (0, look)).into_iter().collect(),
            false => pids.iter().filter_map(|&pid| Some((pid, Look::of(pid, self.known.get(&pid))?))).collect(),
        };
        let is_new =
            |pid| procfs::started_ns(pid).is_some_and(|started_ns| recorder.since_origin(started_ns + 10_000_000) > 0);
        let grown = growth(&self.known, &looks, is_new);
        let resident_bytes: i64 = looks.values().map(|look| look.resident_bytes).sum();
        self.has_io |= looks.values().any(|look| look.has_io);
        self.known = looks;
        let since_ns = self.looked_ns.replace(now_ns).filter(|&since_ns| now_ns > since_ns);
        let busy = self.engines.as_mut().map(|engines| engines.look(&pids, now_ns)).unwrap_or_default();
        let Some(since_ns) = since_ns.filter(|_| !recorder.pauses.cover(now_ns) && !self.known.is_empty()) else {
            return;
        };
        self.total.iter_mut().zip(grown).for_each(|(sum, more)| *sum += more);
        // Until the program's exec, the memory is that of a copy of Fathom.
        let Some(owner) = recorder.tasks.first_process().map(Some).or(self.is_machine.then_some(None)) else { return };
        self.peak_bytes = self.peak_bytes.max(resident_bytes);

        let (per_ns, read) = (
            |index: usize| grown[index] as f64 / (now_ns - since_ns) as f64,
            if self.is_machine { DISK_READ } else { READ },
        );
        let mut levels = vec![
            (level::CPU.to_owned(), Unit::Cpus, (per_ns(CPU_NS) * 100.0).round() / 100.0),
            (level::MEMORY.to_owned(), Unit::Bytes, resident_bytes as f64),
        ];
        let rates = [(level::READ, read), (level::WRITTEN, read + 1)].into_iter().filter(|_| self.has_io);
        levels.extend(rates.map(|(name, index)| (name.to_owned(), Unit::Rate, (per_ns(index) * 1e9).round())));
        levels.extend(
            busy.into_iter().map(|(engine, share)| (format!("{}{engine}", level::GPU_PREFIX), Unit::Share, share)),
        );
        for (name, unit, value) in levels {
            if self.written.insert(name.clone(), value) != Some(value) {
                let time_ns = if unit == Unit::Bytes { now_ns } else { since_ns };
                let (process, unit) = (owner.filter(|_| !self.is_machine), Some(unit.name().to_owned()));
                recorder.commit.counters.push(Reading { time_ns, process, name, unit, value });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn looks(rows: &[(u32, u32, i64)]) -> FxHashMap<u32, Look> {
        let look =
            |parent, total| Look { account: [total; 9], has_io: true, parent, started_ticks: 0, resident_bytes: 0 };
        rows.iter().map(|&(pid, parent, total)| (pid, look(parent, total))).collect()
    }

    #[test]
    fn a_child_counts_once_whether_it_is_waited_for_or_orphaned() {
        let before = looks(&[(10, 1, 100), (11, 10, 50), (12, 11, 20), (13, 1, 70)]);
        // 11 and 12 used 5 more and were waited for, 13 has gone to init, 14 is new, and 15 was only found.
        let now = looks(&[(10, 1, 175), (14, 10, 3), (15, 1, 900)]);
        assert_eq!(growth(&before, &now, |pid| pid == 14)[0], 8);
    }
}
