//! What the timeline shows of a threading run: each lane's states, wake-ups, and the critical path.

use fathom_schemas::api::{Bulk, Lane};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::waits::{Handovers, State, WaitKind, WakeUp};

use crate::profile::Selection;
use crate::threading::Threading;
use crate::threading::curve::{Cover, Grid};
use crate::{Error, Result};

const MAX_VALUES: usize = 1 << 19;
/// More would hide the tracks.
const MAX_WAKE_UPS: usize = 60;

fn lane_states(threading: &Threading, members: impl Iterator<Item = u32>, grid: Grid) -> Vec<State> {
    let threads = &threading.threads;
    let [mut alive, mut spinning, mut preempted, mut locked, mut waiting] = std::array::from_fn(|_| Cover::new(grid));
    for thread in members {
        alive.add(threads.lives[thread as usize], 1);
        // A sample just after the view stands for time inside it.
        let reach = TimeRange { end_ns: grid.span.end_ns.saturating_add(threading.usage.grid.step_ns), ..grid.span };
        threads
            .ticks_in(thread, reach)
            .iter()
            .filter(|tick| tick.activity.is_spin())
            .for_each(|tick| spinning.add(tick.range(), 1));
        for wait in threads.waits_in(thread, grid.span) {
            let blocked = match threads.place(wait).kind {
                WaitKind::Preempted => &mut preempted,
                WaitKind::Mutex | WaitKind::RwLock => &mut locked,
                _ => &mut waiting,
            };
            blocked.add(TimeRange { end_ns: wait.woken_ns(), ..wait.range() }, 1);
            preempted.add(TimeRange { start_ns: wait.woken_ns(), ..wait.range() }, 1);
        }
    }
    let [alive, spinning, preempted, locked, waiting] =
        [alive, spinning, preempted, locked, waiting].map(|cover| cover.sums().collect::<Vec<_>>());
    let state = |at: usize| {
        let (bucket, usage) = (grid.bucket(at), &threading.usage);
        let is_paused = usage.moments[usage.grid.bucket_at(bucket.start_ns)].observed < 0.5;
        let on_cpu = if is_paused { 0 } else { (alive[at] - preempted[at] - locked[at] - waiting[at]).max(0) };
        let part = |ns: i64| (255.0 * ns as f64 / alive[at].max(bucket.length_ns()) as f64).round() as u8;
        let spun = spinning[at].min(on_cpu);
        State {
            running: part(on_cpu - spun),
            spinning: part(spun),
            preempted: part(preempted[at]),
            locked: part(locked[at]),
            waiting: part(waiting[at]),
        }
    };
    (0..grid.count()).map(state).collect()
}

/// About `buckets` states for each lane. The reply's span is `span`, made a whole number of buckets long.
pub fn states(selection: &Selection, lanes: &[Lane], span: TimeRange, buckets: usize) -> Result<Bulk<State>> {
    if buckets == 0 || buckets.saturating_mul(lanes.len()) > MAX_VALUES {
        return Err(Error::Request(format!("a timeline has 1 to {MAX_VALUES} states. Ask for fewer lanes or buckets")));
    }
    let (threading, mut grid) = (selection.threading()?, Grid::over(span, buckets, 1));
    grid.span.end_ns = span.start_ns.saturating_add(grid.step_ns.saturating_mul(grid.count() as i64));
    let rows = lanes.iter().flat_map(|lane| {
        let members = selection.profile.tasks.threads.iter().filter(|thread| match *lane {
            Lane::All => true,
            Lane::Process(process) => thread.process == process,
            Lane::Thread(id) => thread.id == id,
            Lane::Tasks(_) | Lane::Counter(_) => false,
        });
        lane_states(threading, members.map(|thread| thread.id), grid)
    });
    let mut bulk = selection.labels().bulk(0, rows.collect());
    bulk.header.span = grid.span;
    Ok(bulk)
}

/// The wake-ups of the threads in `lanes`, and the critical path to within a bucket.
pub fn handovers(selection: &Selection, lanes: &[Lane], span: TimeRange, buckets: usize) -> Result<Handovers> {
    let (threading, grid) = (selection.threading()?, Grid::over(span, buckets.clamp(1, MAX_VALUES), 1));
    let threads = &threading.threads;
    let shown = selection.profile.tasks.threads.iter();
    let shown = shown
        .filter(|thread| lanes.contains(&Lane::Thread(thread.id)) || lanes.contains(&Lane::Process(thread.process)));
    // The longest wait in each stretch, so that arrows spread over the view.
    let (stretches, mut longest) = (Grid::over(span, MAX_WAKE_UPS, 1), vec![None; MAX_WAKE_UPS]);
    for wait in shown.flat_map(|thread| threads.waits_in(thread.id, span)).filter(|wait| span.contains(wait.woken_ns()))
    {
        let best: &mut Option<(i64, WakeUp)> = &mut longest[stretches.bucket_at(wait.woken_ns())];
        if best.is_none_or(|(ns, _)| ns < wait.duration_ns)
            && let Some(waker) = threads.waker_of(wait)
        {
            let delay = TimeRange { start_ns: wait.woken_ns(), ..wait.range() };
            *best = Some((wait.duration_ns, WakeUp { waker, woken: wait.thread, delay }));
        }
    }
    let mut critical_path: Vec<(u32, TimeRange)> = Vec::new();
    for (thread, part) in threading
        .critical_path()
        .into_iter()
        .flatten()
        .filter_map(|(thread, range)| Some((*thread, range.within(span)?)))
    {
        match critical_path.last_mut() {
            Some((last, range)) if *last == thread || part.end_ns - range.start_ns < grid.step_ns => {
                range.end_ns = part.end_ns
            }
            _ => critical_path.push((thread, part)),
        }
    }
    Ok(Handovers { wake_ups: longest.into_iter().flatten().map(|(_, wake_up)| wake_up).collect(), critical_path })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threading::testing::select;

    #[test]
    fn a_lane_shows_its_threads_states_and_who_woke_it() {
        let selection = select("0: 0-50 run work\n1: 0-50 mutex gate by 0; 50-100 run spin", "");
        let (lanes, span) = ([Lane::Thread(1), Lane::Process(0)], TimeRange::between(0, 99_999_999));
        let shares: Vec<_> = states(&selection, &lanes, span, 2)
            .unwrap()
            .rows
            .iter()
            .map(|row| [row.running, row.spinning, row.locked])
            .collect();
        assert_eq!(shares, [[0, 0, 255], [0, 255, 0], [127, 0, 128], [0, 255, 0]]);
        let found = handovers(&selection, &lanes, span, 100).unwrap();
        assert_eq!(found.wake_ups, [WakeUp { waker: 0, woken: 1, delay: TimeRange::between(50_000_000, 50_000_000) }]);
        assert_eq!(found.critical_path.iter().map(|(thread, _)| *thread).collect::<Vec<_>>(), [0, 1]);
    }
}
