//! What the timeline shows of a threading run: each track's states, wake-ups, and the critical path.

use fathom_schemas::api::{Bulk, TrackId};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::waits::{State, ThreadState, WaitKind, WakeUp, WakeUpGraph};

use super::buckets::{Coverage, Grid};
use super::critical_path::PathSegment;
use super::run::Threading;
use super::sites::WaitSite;
use crate::model::{Selection, ThreadId};
use crate::{Error, Result};

const MAX_VALUES: usize = 1 << 19;
/// The most wake-ups in a reply.
const MAX_WAKE_UPS: usize = 60;

/// The state of a thread that waits at this site.
pub fn state_at(site: &WaitSite) -> ThreadState {
    match site.kind {
        WaitKind::Preempted => ThreadState::Preempted,
        _ if site.is_for_work => ThreadState::Idle,
        WaitKind::Mutex | WaitKind::RwLock => ThreadState::Locked,
        WaitKind::Io => ThreadState::Io,
        WaitKind::Poll => ThreadState::Polling,
        _ => ThreadState::Waiting,
    }
}

/// For each thread, its time on locks, in I/O and without a CPU. None in a run without waits.
pub fn stalled_ns(selection: &Selection) -> Option<Vec<i64>> {
    let threading = Threading::of(selection).ok()?;
    let threads = &threading.threads;
    let mut stalled_ns = vec![0; threads.lives.len()];
    for wait in &threads.waits {
        if matches!(state_at(threads.site_of(wait)), ThreadState::Preempted | ThreadState::Locked | ThreadState::Io) {
            stalled_ns[wait.thread] += wait.duration_ns;
        }
    }
    Some(stalled_ns)
}

/// The threads that a track sums up.
pub fn threads_on(selection: &Selection, track: TrackId) -> impl Iterator<Item = ThreadId> {
    let members = selection.profile.tasks.threads.iter().filter(move |thread| match track {
        TrackId::All => true,
        TrackId::Process(process) => thread.process == process,
        TrackId::Thread(id) => thread.id == id,
        TrackId::Tasks(_) | TrackId::Counter(_) => false,
    });
    members.map(|thread| ThreadId(thread.id))
}

fn track_states(threading: &Threading, members: impl Iterator<Item = ThreadId>, grid: Grid) -> Vec<State> {
    let threads = &threading.threads;
    let mut alive = Coverage::new(grid);
    // Running is what the others leave, so its entry stays empty.
    let mut by_state: [Coverage; ThreadState::ALL.len()] = std::array::from_fn(|_| Coverage::new(grid));
    // A sample just after the view stands for time inside it.
    let scanned = TimeRange { end_ns: grid.span.end_ns.saturating_add(threading.usage.grid.step_ns), ..grid.span };
    for thread in members {
        alive.add(threads.lives[thread]);
        for sample in threads.cpu_samples_in(thread, scanned) {
            if sample.activity.is_spin() {
                by_state[ThreadState::Spinning as usize].add(sample.range());
            }
        }
        for wait in threads.waits_in(thread, grid.span) {
            let blocked = state_at(threads.site_of(wait));
            by_state[blocked as usize].add(TimeRange { end_ns: wait.woken_ns(), ..wait.range() });
            by_state[ThreadState::Preempted as usize].add(TimeRange { start_ns: wait.woken_ns(), ..wait.range() });
        }
    }
    let alive: Vec<_> = alive.sums().collect();
    let by_state = by_state.map(|coverage| coverage.sums().collect::<Vec<_>>());
    let state = |index: usize| {
        let [_, spinning, preempted, locked, io, polling, other, idle] = by_state.each_ref().map(|sums| sums[index]);
        let waiting = io + polling + other + idle;
        let bucket = grid.bucket(index);
        let usage = &threading.usage;
        let is_paused = usage.buckets[usage.grid.bucket_at(bucket.start_ns)].observed < 0.5;
        let on_cpu = if is_paused { 0 } else { (alive[index] - preempted - locked - waiting).max(0) };
        let in_255ths = |ns: i64| (255.0 * ns as f64 / alive[index].max(bucket.length_ns()) as f64).round() as u8;
        let spinning = spinning.min(on_cpu);
        let [io, polling, other, idle] = [io, polling, other, idle].map(in_255ths);
        State {
            running: in_255ths(on_cpu - spinning),
            spinning: in_255ths(spinning),
            preempted: in_255ths(preempted),
            locked: in_255ths(locked),
            // The sum of the rounded parts, so that rounding leaves no wait of another kind.
            waiting: [io, polling, other, idle].into_iter().fold(0, u8::saturating_add),
            io,
            polling,
            idle,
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
    let rows = tracks.iter().flat_map(|&track| track_states(threading, threads_on(selection, track), grid));
    let mut bulk = selection.labels().bulk(0, rows.collect());
    bulk.header.span = grid.span;
    Ok(bulk)
}

/// Of the waits of the threads in `tracks`, the longest that ends in each stretch of `span`, so that they spread over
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

    #[test]
    fn io_a_poll_and_a_sleep_are_states_of_their_own() {
        let selection = select("0: 0-10 io -; 10-20 poll -; 20-30 sleep -; 30-100 run work", "");
        let rows = states(&selection, &[TrackId::Thread(0)], TimeRange::between(0, 29_999_999), 3).unwrap().rows;
        let whole = |row: &State| row.shares().iter().position(|&share| share == 1.0).map(|at| ThreadState::ALL[at]);
        let found: Vec<_> = rows.iter().filter_map(whole).collect();
        assert_eq!(found, [ThreadState::Io, ThreadState::Polling, ThreadState::Waiting]);
        assert_eq!(stalled_ns(&selection).unwrap()[0], 10_000_000);
    }
}
