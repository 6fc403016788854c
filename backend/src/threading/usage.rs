//! How the CPUs were used over time, and which waits left them idle.
//!
//! At each moment the idle cores are shared out among the waiting threads, at most one to each. Those that would
//! surely work if they could come first, so a pool's spare workers get only what nothing else explains.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::manifest::Manifest;
use fathom_schemas::stored::Wait;
use fathom_schemas::waits::{Band, WaitKind};

use super::curve::{Cover, Grid};
use super::names::{Activity, RuntimeWait};
use super::sites::Place;
use super::{Threads, usable_cpus};

const MAX_BUCKETS: usize = 100_000;
/// A thread with less than one part in this many of the busiest one's CPU time is only standing by.
const BYSTANDER_SHARE: i64 = 100;

/// In the order in which they get idle cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    Preempted,
    Lock,
    Barrier,
    Device,
    Signal,
    Join,
}

pub const RANKS: usize = 6;

/// Averages over one bucket, in threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// The share of the bucket that was not paused.
    pub observed: f32,
    pub running: f32,
    pub effective: f32,
    pub barrier_spin: f32,
    /// Running, preempted, or woken and not yet on a CPU.
    pub runnable: f32,
    /// By `Rank`.
    pub waiting: [f32; RANKS],
    /// By `Rank`, the part of a core that each of its waiters leaves idle.
    pub idle: [f32; RANKS],
}

impl Moment {
    pub fn busy_cpus(&self) -> u32 {
        self.effective.round() as u32
    }

    pub fn idle_by(&self, rank: Rank) -> f32 {
        self.waiting[rank as usize] * self.idle[rank as usize]
    }
}

pub struct Usage {
    pub grid: Grid,
    pub cpus: f64,
    pub moments: Vec<Moment>,
    /// By thread: whether it does a part of the work worth the name.
    pub is_worker: Vec<bool>,
}

impl Usage {
    pub fn of(threads: &Threads, span: TimeRange, pauses: &[TimeRange], manifest: &Manifest) -> Usage {
        let (cpus, machine_cpus) = (usable_cpus(manifest), manifest.machine.logical_cpus.max(1) as f32);
        let grid = Grid::over(span, MAX_BUCKETS, (2 * manifest.sampling.interval_ns).min(span.length_ns() / 100));
        let ran_ns = |thread: usize| {
            let paused =
                pauses.iter().filter_map(|pause| pause.within(threads.lives[thread])).map(TimeRange::length_ns);
            let waited = threads.waits_of(thread as u32).iter().map(|wait| wait.duration_ns);
            threads.lives[thread].length_ns() - paused.chain(waited).sum::<i64>()
        };
        let ran: Vec<i64> = (0..threads.lives.len()).map(ran_ns).collect();
        let least_ns = ran.iter().max().map_or(0, |most| most / BYSTANDER_SHARE);
        let mut usage =
            Usage { grid, cpus, moments: Vec::new(), is_worker: ran.iter().map(|&ns| ns > least_ns).collect() };

        let [mut observed, mut running, mut wasted, mut barrier_spin, mut ready] =
            std::array::from_fn(|_| Cover::new(grid));
        let mut waiting: [Cover; RANKS] = std::array::from_fn(|_| Cover::new(grid));
        let live = |cover: &mut Cover, life: TimeRange| {
            cover.add(life, 1);
            pauses.iter().filter_map(|pause| pause.within(life)).for_each(|pause| cover.add(pause, -1));
        };
        live(&mut observed, span);
        threads.lives.iter().for_each(|&life| live(&mut running, life));
        for wait in &threads.waits {
            let rank = usage.rank(wait, threads.place(wait));
            running.add(wait.range(), -1);
            rank.into_iter().for_each(|rank| waiting[rank as usize].add(wait.range(), 1));
            let ready_ns = if rank == Some(Rank::Preempted) { wait.start_ns } else { wait.woken_ns() };
            ready.add(TimeRange { start_ns: ready_ns, ..wait.range() }, 1);
        }
        for tick in threads.ticks.iter().filter(|tick| tick.activity != Activity::Effective) {
            wasted.add(tick.range(), 1);
            barrier_spin.add(tick.range(), (tick.activity == Activity::BarrierSpin).into());
        }

        let observed: Vec<i64> = observed.sums().collect();
        let levels = |cover: Cover| {
            cover.sums().zip(&observed).map(|(ns, of)| ns as f32 / (*of).max(1) as f32).collect::<Vec<_>>()
        };
        let ([running, wasted, barrier_spin, ready], waiting) =
            ([running, wasted, barrier_spin, ready].map(levels), waiting.map(levels));
        let moment = |at: usize| {
            let mut waiting: [f32; RANKS] = std::array::from_fn(|rank| waiting[rank][at]);
            // Without perf events a preemption's place is estimated, so more threads can seem to run than there are CPUs.
            let on_cpus = if running[at] > machine_cpus { machine_cpus / running[at] } else { 1.0 };
            waiting[Rank::Preempted as usize] += running[at] * (1.0 - on_cpus);
            let mut free = (cpus as f32 - running[at]).max(0.0);
            let idle = waiting.map(|threads| {
                let taken = threads.min(free);
                free -= taken;
                if threads > 0.0 { taken / threads } else { 0.0 }
            });
            Moment {
                observed: observed[at] as f32 / grid.bucket(at).length_ns() as f32,
                running: running[at] * on_cpus,
                effective: (running[at] - wasted[at]).max(0.0) * on_cpus,
                barrier_spin: barrier_spin[at] * on_cpus,
                runnable: running[at] + ready[at],
                waiting,
                idle,
            }
        };
        usage.moments = (0..grid.count()).map(moment).collect();
        usage
    }

    /// None for a wait that explains no idle core.
    pub fn rank(&self, wait: &Wait, place: &Place) -> Option<Rank> {
        let is_worker = self.is_worker[wait.thread as usize] && place.runtime_wait != Some(RuntimeWait::Helper);
        match place.kind {
            WaitKind::Preempted => Some(Rank::Preempted),
            WaitKind::Mutex | WaitKind::RwLock => Some(Rank::Lock),
            WaitKind::Barrier => Some(Rank::Barrier),
            WaitKind::Join => Some(Rank::Join),
            WaitKind::Io | WaitKind::Sleep => is_worker.then_some(Rank::Device),
            WaitKind::Condvar | WaitKind::Futex | WaitKind::Poll | WaitKind::Unknown => {
                is_worker.then_some(Rank::Signal)
            }
        }
    }

    pub fn is_poor(&self, moment: &Moment) -> bool {
        matches!(Band::of(moment.busy_cpus(), self.cpus), Band::Idle | Band::Poor)
    }
}
