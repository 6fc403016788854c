//! What the timeline shows of a threading run: each track's states, wake-ups, and the critical path.

use fathom_schemas::api::{Bulk, TrackId};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::waits::{State, WaitKind, WakeUp, WakeUpGraph};

use super::buckets::{Coverage, Grid};
use super::critical_path::PathSegment;
use super::run::Threading;
use crate::model::{Selection, ThreadId};
use crate::{Error, Result};

const MAX_VALUES: usize = 1 << 19;
/// The most wake-up arrows in a view. More would hide the tracks.
const MAX_WAKE_UPS: usize = 60;

fn track_states(threading: &Threading, members: impl Iterator<Item = ThreadId>, grid: Grid) -> Vec<State> {
    let threads = &threading.threads;
    let [mut alive, mut spinning, mut preempted, mut locked, mut waiting] =
        std::array::from_fn(|_| Coverage::new(grid));
    // A sample just after the view stands for time inside it.
    let scanned = TimeRange { end_ns: grid.span.end_ns.saturating_add(threading.usage.grid.step_ns), ..grid.span };
    for thread in members {
        alive.add(threads.lives[thread]);
        for sample in threads.cpu_samples_in(thread, scanned) {
            if sample.activity.is_spin() {
                spinning.add(sample.range());
            }
        }
        for wait in threads.waits_in(thread, grid.span) {
            let blocked = match threads.site_of(wait).kind {
                WaitKind::Preempted => &mut preempted,
                WaitKind::Mutex | WaitKind::RwLock => &mut locked,
                _ => &mut waiting,
            };
            blocked.add(TimeRange { end_ns: wait.woken_ns(), ..wait.range() });
            preempted.add(TimeRange { start_ns: wait.woken_ns(), ..wait.range() });
        }
    }
    let [alive, spinning, preempted, locked, waiting] =
        [alive, spinning, preempted, locked, waiting].map(|coverage| coverage.sums().collect::<Vec<_>>());
    let state = |index: usize| {
        let bucket = grid.bucket(index);
        let usage = &threading.usage;
        let is_paused = usage.buckets[usage.grid.bucket_at(bucket.start_ns)].observed < 0.5;
        let on_cpu =
            if is_paused { 0 } else { (alive[index] - preempted[index] - locked[index] - waiting[index]).max(0) };
        let in_255ths = |ns: i64| (255.0 * ns as f64 / alive[index].max(bucket.length_ns()) as f64).round() as u8;
        let spinning_ns = spinning[index].min(on_cpu);
        State {
            running: in_255ths(on_cpu - spinning_ns),
            spinning: in_255ths(spinning_ns),
            preempted: in_255ths(preempted[index]),
            locked: in_255ths(locked[index]),
            waiting: in_255ths(waiting[index]),
        }
    };
    (0..grid.count()).map(state).collect()
}

/// About `buckets` states for each track. The reply's span is `span`, made a whole number of buckets long.
pub fn states(selection: &Selection, tracks: &[TrackId], span: TimeRange, buckets: usize) -> Result<Bulk<State>> {
    if buckets == 0 || buckets.saturating_mul(tracks.len()) > MAX_VALUES {
        return Err(Error::Request(format!("a timeline has 1 to {MAX_VALUES} states. Ask for fewer lanes or buckets")));
    }
    let threading = &*Threading::of(selection)?;
    let mut grid = Grid::over(span, buckets, 1);
    grid.span.end_ns = span.start_ns.saturating_add(grid.step_ns.saturating_mul(grid.count() as i64));
    let rows = tracks.iter().flat_map(|track| {
        let members = selection.profile.tasks.threads.iter().filter(|thread| match *track {
            TrackId::All => true,
            TrackId::Process(process) => thread.process == process,
            TrackId::Thread(id) => thread.id == id,
            TrackId::Tasks(_) | TrackId::Counter(_) => false,
        });
        track_states(threading, members.map(|thread| ThreadId(thread.id)), grid)
    });
    let mut bulk = selection.labels().bulk(0, rows.collect());
    bulk.header.span = grid.span;
    Ok(bulk)
}

/// Of the waits of the threads in `tracks`, the longest that ends in each stretch of `span`, so that arrows spread over
/// the view.
fn wake_ups(selection: &Selection, threading: &Threading, tracks: &[TrackId], span: TimeRange) -> Vec<WakeUp> {
    let stretches = Grid::over(span, MAX_WAKE_UPS, 1);
    let mut longest: Vec<Option<(i64, WakeUp)>> = vec![None; MAX_WAKE_UPS];
    for thread in &selection.profile.tasks.threads {
        if !tracks.contains(&TrackId::Thread(thread.id)) && !tracks.contains(&TrackId::Process(thread.process)) {
            continue;
        }
        let waits = threading.threads.waits_in(ThreadId(thread.id), span);
        for wait in waits.iter().filter(|wait| span.contains(wait.woken_ns())) {
            let best = &mut longest[stretches.bucket_at(wait.woken_ns())];
            if best.is_none_or(|(duration_ns, _)| duration_ns < wait.duration_ns)
                && let Some(waker) = threading.threads.waker_of(wait)
            {
                let delay = TimeRange { start_ns: wait.woken_ns(), ..wait.range() };
                *best = Some((wait.duration_ns, WakeUp { waker: waker.0, woken: thread.id, delay }));
            }
        }
    }
    longest.into_iter().flatten().map(|(_, wake_up)| wake_up).collect()
}

/// The wake-ups of the threads in `tracks`, and the critical path to within a bucket.
pub fn wake_up_graph(
    selection: &Selection,
    tracks: &[TrackId],
    span: TimeRange,
    buckets: usize,
) -> Result<WakeUpGraph> {
    let threading = Threading::of(selection)?;
    let bucket_ns = Grid::over(span, buckets.clamp(1, MAX_VALUES), 1).step_ns;
    let mut critical_path: Vec<(u32, TimeRange)> = Vec::new();
    for &PathSegment { thread: ThreadId(thread), range } in threading.critical_path().unwrap_or_default() {
        let Some(range) = range.within(span) else { continue };
        match critical_path.last_mut() {
            Some((last_thread, last)) if *last_thread == thread || range.end_ns - last.start_ns < bucket_ns => {
                last.end_ns = range.end_ns;
            }
            _ => critical_path.push((thread, range)),
        }
    }
    Ok(WakeUpGraph { wake_ups: wake_ups(selection, &threading, tracks, span), critical_path })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyses::threading::testing::select;

    #[test]
    fn a_track_shows_its_threads_states_and_who_woke_it() {
        let selection = select("0: 0-50 run work\n1: 0-50 mutex gate by 0; 50-100 run spin", "");
        let tracks = [TrackId::Thread(1), TrackId::Process(0)];
        let span = TimeRange::between(0, 99_999_999);
        let shares: Vec<_> = states(&selection, &tracks, span, 2)
            .unwrap()
            .rows
            .iter()
            .map(|row| [row.running, row.spinning, row.locked])
            .collect();
        assert_eq!(shares, [[0, 0, 255], [0, 255, 0], [127, 0, 128], [0, 255, 0]]);
        let found = wake_up_graph(&selection, &tracks, span, 100).unwrap();
        assert_eq!(found.wake_ups, [WakeUp { waker: 0, woken: 1, delay: TimeRange::between(50_000_000, 50_000_000) }]);
        assert_eq!(found.critical_path.iter().map(|(thread, _)| *thread).collect::<Vec<_>>(), [0, 1]);
    }
}
