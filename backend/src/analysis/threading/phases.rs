//! Finds the stretches in which one thread works alone, on something that the others do not do.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::waits::WaitKind;
use rustc_hash::FxHashMap;

use crate::threading::curve::Grid;
use crate::threading::names::Activity;
use crate::threading::usage::Rank;
use crate::threading::{Threading, Threads, Window};

const CELLS: usize = 200;
/// A shorter stretch than this share of the time is no phase.
const LEAST_SHARE: f64 = 0.04;
/// If other threads spend this share of a stretch's length in its function, its thread is only the slowest of several.
const SHARED_WORK: f64 = 0.1;
/// A thread that runs for this share of a wait after it was handed work, and did not just time out.
const FED_WORK: f64 = 0.03;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Phase {
    pub thread: u32,
    pub range: TimeRange,
    pub function: u32,
}

/// The thread that does nearly all the work of each cell, where nobody waits for it on a lock.
fn soloists(threading: &Threading, window: &Window, grid: Grid) -> Vec<Option<u32>> {
    // For each cell: all the work, the most by one thread, that thread, and the time waited on locks.
    let mut cells = vec![(0, 0, 0, 0.0); grid.count()];
    let ticks = &threading.threads.ticks;
    for run in ticks.chunk_by(|a, b| a.thread == b.thread && grid.bucket_at(a.time_ns) == grid.bucket_at(b.time_ns)) {
        let kept = run.iter().filter(|tick| tick.activity != Activity::BarrierSpin && window.has(tick.time_ns));
        let (work, cell) = (kept.map(|tick| tick.weight).sum::<i64>(), &mut cells[grid.bucket_at(run[0].time_ns)]);
        cell.0 += work;
        (cell.1, cell.2) = (cell.1, cell.2).max((work, run[0].thread));
    }
    for (bucket, moment, ns) in window.moments() {
        cells[grid.bucket_at(bucket.start_ns)].3 += moment.waiting[Rank::Lock as usize] * ns as f32;
    }
    let is_alone = |(all, most, _, locked): &(i64, i64, u32, f32)| {
        10 * most >= 8 * all && 4 * most >= grid.step_ns && 2.0 * locked < grid.step_ns as f32
    };
    cells.iter().map(|cell| is_alone(cell).then_some(cell.2)).collect()
}

/// Each short wait for work on one of the objects, with the work that followed. Its waker is a producer.
fn feedings<'a>(threads: &'a Threads, objects: &'a [u32], longest_ns: i64) -> impl Iterator<Item = TimeRange> + 'a {
    let pairs = (0..threads.lives.len() as u32).flat_map(|thread| {
        let blocked = threads.waits_of(thread).iter().filter(|wait| threads.place(wait).kind != WaitKind::Preempted);
        blocked.clone().zip(blocked.skip(1))
    });
    pairs
        .filter(move |(wait, next)| {
            objects.contains(&threads.place(wait).object)
                && wait.duration_ns < longest_ns
                && (next.start_ns - wait.range().end_ns) as f64 >= FED_WORK * wait.duration_ns as f64
        })
        .map(|(wait, next)| TimeRange { start_ns: wait.start_ns, end_ns: next.start_ns })
}

/// `starved` are the objects whose waits are already explained as a lack of work.
pub fn serial_phases(threading: &Threading, window: &Window, interval_ns: i64, starved: &[u32]) -> Vec<Phase> {
    let (ticks, least_ns) = (&threading.threads.ticks, (window.range.length_ns() as f64 * LEAST_SHARE) as i64);
    if window.range.length_ns() == 0 {
        return Vec::new();
    }
    let grid = Grid::over(window.range, CELLS, 5 * interval_ns);
    let mut cells: Vec<_> = soloists(threading, window, grid).into_iter().enumerate().collect();
    for fed in feedings(&threading.threads, starved, least_ns).filter_map(|fed| fed.within(window.range)) {
        (grid.bucket_at(fed.start_ns)..=grid.bucket_at(fed.end_ns - 1)).for_each(|at| cells[at].1 = None);
    }
    // One odd cell does not end a phase.
    for at in 2..cells.len() {
        cells[at - 1].1 = cells[at - 1].1.or(cells[at].1.filter(|_| cells[at].1 == cells[at - 2].1));
    }
    let phase = |run: &[(usize, Option<u32>)]| {
        let range =
            TimeRange { start_ns: grid.bucket(run[0].0).start_ns, end_ns: grid.bucket(run[run.len() - 1].0).end_ns };
        let thread = run[0].1.filter(|_| range.length_ns() >= least_ns)?;
        let mut weights = FxHashMap::<u32, i64>::default();
        threading
            .threads
            .ticks_in(thread, range)
            .iter()
            .for_each(|tick| *weights.entry(tick.function).or_default() += tick.weight);
        let function = weights.into_iter().max_by_key(|&(function, weight)| (weight, function))?.0;
        let elsewhere = ticks
            .iter()
            .filter(|tick| tick.function == function && tick.thread != thread && tick.activity == Activity::Effective);
        let is_shared = elsewhere.map(|tick| tick.weight).sum::<i64>() as f64 >= SHARED_WORK * range.length_ns() as f64;
        (!is_shared).then_some(Phase { thread, range, function })
    };
    cells.chunk_by(|a, b| a.1 == b.1).filter_map(phase).collect()
}
