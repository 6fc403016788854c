//! A threading run in memory: each thread's waits and samples, how the CPUs were used, and the critical path.

pub mod blame;
mod critical_path;
pub mod curve;
mod derived;
mod estimate;
pub mod names;
mod sites;
mod spin_loops;
#[cfg(test)]
pub mod testing;
pub mod usage;
mod window;

use std::sync::OnceLock;

use fathom_schemas::filter::TimeRange;
use fathom_schemas::manifest::Manifest;
use fathom_schemas::stored::Wait;
use fathom_schemas::waits::{Evidence, SyncObject};
use rustc_hash::FxHashMap;

pub use derived::samples;
pub use window::Window;

use crate::Result;
use crate::profile::{Profile, Samples};
use names::Activity;
use sites::Place;
pub use sites::Reader;
use usage::Usage;

/// A sample of CPU time.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub time_ns: i64,
    pub weight: i64,
    pub thread: u32,
    pub stack: u32,
    /// The innermost function outside the libraries.
    pub function: u32,
    pub cpu: u16,
    pub activity: Activity,
}

impl Tick {
    /// The time that it stands for.
    pub fn range(&self) -> TimeRange {
        TimeRange { start_ns: self.time_ns - self.weight, end_ns: self.time_ns }
    }
}

/// What each thread did.
pub struct Threads {
    pub lives: Vec<TimeRange>,
    /// These two are by thread, then by time.
    pub waits: Vec<Wait>,
    pub ticks: Vec<Tick>,
    /// By wait.
    pub evidence: Vec<Evidence>,
    pub objects: Vec<SyncObject>,
    /// By sampled stack, the row of the frames table and the function of its innermost frame outside the libraries.
    pub callers: FxHashMap<u32, (usize, u32)>,
    /// By site.
    places: Vec<Place>,
    tids: Vec<u32>,
    /// The threads that have had each tid, the earliest first.
    of_tid: FxHashMap<u32, Vec<u32>>,
}

impl Threads {
    fn load(profile: &Profile, cpu_time: &Samples) -> Result<Threads> {
        let reader = Reader::new(profile, &profile.snapshot.published_rows()?);
        let (span, rows, (places, objects)) = (profile.span(), &profile.tasks.threads, reader.places());
        let end_ns = span.end_ns - 1;
        let life = |start_ns: i64, until_ns: Option<i64>| {
            TimeRange::between(
                start_ns.clamp(span.start_ns, end_ns),
                until_ns.unwrap_or(end_ns).clamp(span.start_ns, end_ns),
            )
        };
        let mut waits = profile.snapshot.waits()?;
        waits.sort_by_key(|wait| (wait.thread, wait.start_ns));
        let by_thread = waits.chunk_by_mut(|a, b| a.thread == b.thread);
        let evidence = by_thread.flat_map(|waits| estimate::borrow_sites(waits, &places)).collect();

        if profile.manifest().sampling.has_wakers() {
            estimate::wakers_of_joins(&mut waits, &places, &objects, &profile.tasks);
        }

        let mut ticks = cpu_time.fold(None, Vec::new, |points, point| points.push(point)).concat();
        ticks.sort_by_key(|point| (point.thread, point.time_ns));
        let mut of_stack = FxHashMap::default();
        let ticks = ticks.into_iter().map(|point| {
            let stack = cpu_time.stack_of(point);
            let ((_, function), activity) =
                *of_stack.entry(stack).or_insert_with(|| (reader.caller(stack), reader.activity(stack)));
            Tick {
                time_ns: point.time_ns,
                // An import may have sampled only cycles.
                weight: if profile.events[0].is_time() {
                    point.weight
                } else {
                    profile.manifest().sampling.interval_ns
                },
                thread: point.thread,
                stack,
                function,
                cpu: point.cpu,
                activity,
            }
        });
        let mut of_tid = FxHashMap::<u32, Vec<u32>>::default();
        rows.iter().for_each(|row| of_tid.entry(row.tid).or_default().push(row.id));
        Ok(Threads {
            lives: rows.iter().map(|row| life(row.start_ns, row.end_ns)).collect(),
            ticks: ticks.collect(),
            callers: of_stack.into_iter().map(|(stack, (caller, _))| (stack, caller)).collect(),
            tids: rows.iter().map(|row| row.tid).collect(),
            waits,
            evidence,
            objects,
            places,
            of_tid,
        })
    }

    pub fn waits_of(&self, thread: u32) -> &[Wait] {
        let rest = &self.waits[self.waits.partition_point(|wait| wait.thread < thread)..];
        &rest[..rest.partition_point(|wait| wait.thread == thread)]
    }

    /// Those of the thread's waits that overlap `range`.
    pub fn waits_in(&self, thread: u32, range: TimeRange) -> &[Wait] {
        let all = self.waits_of(thread);
        let rest = &all[all.partition_point(|wait| wait.range().end_ns <= range.start_ns)..];
        &rest[..rest.partition_point(|wait| wait.start_ns < range.end_ns)]
    }

    /// The thread's samples that were taken in `range`.
    pub fn ticks_in(&self, thread: u32, range: TimeRange) -> &[Tick] {
        let before = |time_ns| self.ticks.partition_point(|tick| (tick.thread, tick.time_ns) < (thread, time_ns));
        &self.ticks[before(range.start_ns)..before(range.end_ns.max(range.start_ns))]
    }

    pub fn place(&self, wait: &Wait) -> &Place {
        &self.places[wait.site as usize]
    }

    pub fn wait_stacks(&self) -> impl Iterator<Item = u32> {
        self.places.iter().map(|place| place.stack)
    }

    /// The thread of the run that ended the wait.
    pub fn waker_of(&self, wait: &Wait) -> Option<u32> {
        let mut holders = self.of_tid.get(&wait.waker_tid?)?.iter().copied();
        holders.rfind(|&thread| self.lives[thread as usize].start_ns <= wait.woken_ns())
    }

    /// What the thread was before it executed its program.
    fn before_exec(&self, thread: u32) -> Option<u32> {
        let mut holders = self.of_tid.get(&self.tids[thread as usize])?.iter().copied();
        holders.rfind(|&earlier| {
            earlier < thread && self.lives[earlier as usize].end_ns == self.lives[thread as usize].start_ns
        })
    }
}

pub struct Threading {
    pub threads: Threads,
    pub usage: Usage,
    pub has_wakers: bool,
    critical_path: OnceLock<Vec<(u32, TimeRange)>>,
}

pub fn usable_cpus(manifest: &Manifest) -> f64 {
    let allowed = manifest.tally.capacity.map_or(manifest.machine.logical_cpus, |capacity| capacity.allowed_cpus);
    let quota = manifest.tally.capacity.and_then(|capacity| capacity.quota_cpus);
    quota.unwrap_or(f64::INFINITY).min(allowed.max(1).into()).max(0.001)
}

impl Threading {
    pub fn load(profile: &Profile, cpu_time: &Samples) -> Result<Threading> {
        let (manifest, span, threads) = (profile.manifest(), profile.span(), Threads::load(profile, cpu_time)?);
        let usage = Usage::of(&threads, span, &profile.pauses(), manifest);
        Ok(Threading { threads, usage, has_wakers: manifest.sampling.has_wakers(), critical_path: OnceLock::new() })
    }

    /// None where wakers were not recorded.
    pub fn critical_path(&self) -> Option<&[(u32, TimeRange)]> {
        self.has_wakers.then(|| &self.critical_path.get_or_init(|| critical_path::find(&self.threads))[..])
    }
}
