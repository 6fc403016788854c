//! Activity over time, at about one value a pixel, for only the tracks that are on screen.
//!
//! A level is one bucket's value on one track: an event's weight per nanosecond, or a counter's value.

use fathom_schemas::api::{Bulk, Level, TrackId};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::measured::level;

use crate::model::{Counter, Profile, Selection, ThreadId};
use crate::{Error, Result};

const MAX_VALUES: usize = 1 << 20;
/// In buckets of fewer sampling intervals than this, a sample is spread over the time that it stands for.
const SPREAD_BELOW_INTERVALS: f64 = 8.0;

/// `buckets` values for each track over `span`. The filter's own range and threads are not applied: the timeline
/// is where they are chosen.
pub fn levels(selection: &Selection, tracks: &[TrackId], span: TimeRange, buckets: usize) -> Result<Bulk<Level>> {
    levels_of_threads(selection, tracks, span, buckets, |_| true)
}

/// Returns `rows` rows of `buckets` sums. A thread's samples go to the row that begins at its entry in `row_starts`.
fn sum_samples(selection: &Selection, span: TimeRange, buckets: usize, rows: usize, row_starts: &[usize]) -> Vec<i64> {
    let kept_stacks = &selection.kept_stack_indexes()[..];
    // Buckets a nanosecond, with 64 binary places: a multiplication is quicker than a division or a float.
    let scale = ((buckets as u128) << 64).div_ceil(span.length_ns().max(1) as u128);
    let bucket_at = move |time_ns: i64| {
        ((u128::from((time_ns - span.start_ns) as u64).wrapping_mul(scale) >> 64) as usize).min(buckets - 1)
    };
    let bucket_ns = span.length_ns() as f64 / buckets as f64;
    let interval_ns = selection.profile.manifest().sampling.interval_ns;
    if !selection.event().is_time() || bucket_ns >= SPREAD_BELOW_INTERVALS * interval_ns as f64 {
        return selection.samples.sums(Some(span), rows * buckets, move |sums, point| {
            sums[row_starts[point.thread] + bucket_at(point.time_ns)] +=
                point.weight_if(kept_stacks[point.stack_index]);
        });
    }
    // A sample stands for the CPU time before it, so one just after the span reaches into it.
    let scanned = TimeRange { end_ns: span.end_ns.saturating_add(interval_ns), ..span };
    let edge = |bucket: usize| span.start_ns + (bucket as f64 * bucket_ns) as i64;
    selection.samples.sums(Some(scanned), rows * buckets, |sums, point| {
        if !kept_stacks[point.stack_index] {
            return;
        }
        let from_ns = (point.time_ns - point.weight).max(span.start_ns);
        let to_ns = point.time_ns.min(span.end_ns);
        for bucket in bucket_at(from_ns)..=bucket_at(to_ns) {
            let overlap_ns = to_ns.min(edge(bucket + 1)) - from_ns.max(edge(bucket));
            sums[row_starts[point.thread] + bucket] += overlap_ns.max(0);
        }
    })
}

/// The counter that a track shows in place of samples.
fn counter_of(profile: &Profile, track: TrackId) -> Option<&Counter> {
    match track {
        TrackId::Counter(index) => profile.counters.get(index as usize),
        TrackId::All if !profile.manifest().analysis.has_samples() => {
            profile.counters.iter().find(|counter| counter.name == level::CPU)
        }
        _ => None,
    }
}

/// As [`levels`], of only the threads that pass.
pub fn levels_of_threads(
    selection: &Selection,
    tracks: &[TrackId],
    span: TimeRange,
    buckets: usize,
    is_shown: impl Fn(ThreadId) -> bool,
) -> Result<Bulk<Level>> {
    if buckets == 0 || buckets.saturating_mul(tracks.len() + 1) > MAX_VALUES {
        return Err(Error::Request(format!("a timeline has 1 to {MAX_VALUES} values. Ask for fewer lanes or buckets")));
    }
    let profile = &selection.profile;
    let threads = &profile.tasks.threads;
    // Each sample is added once, to its narrowest track. The wider ones are summed from those afterwards.
    let row_of = |wanted: TrackId| tracks.iter().position(|track| *track == wanted);
    let trackless_row = tracks.len();
    let hidden_row = tracks.len() + 1;
    let mut row_starts = Vec::with_capacity(threads.len());
    for thread in threads {
        let narrowest = row_of(TrackId::Thread(thread.id)).or(row_of(TrackId::Process(thread.process)));
        let row = if is_shown(ThreadId(thread.id)) { narrowest.unwrap_or(trackless_row) } else { hidden_row };
        row_starts.push(row * buckets);
    }
    let mut sums = sum_samples(selection, span, buckets, hidden_row + 1, &row_starts);

    let all_threads: Vec<i64> =
        (0..buckets).map(|bucket| (0..hidden_row).map(|row| sums[row * buckets + bucket]).sum()).collect();
    for (row, track) in tracks.iter().enumerate() {
        if let TrackId::Thread(id) = *track
            && let Some(thread) = threads.get(id as usize)
            && let Some(process_row) = row_of(TrackId::Process(thread.process))
        {
            for bucket in 0..buckets {
                sums[process_row * buckets + bucket] += sums[row * buckets + bucket];
            }
        }
    }

    let per_ns = 1.0 / (span.length_ns() as f64 / buckets as f64);
    let mut levels = Vec::with_capacity(tracks.len() * buckets);
    for (&track, own_sums) in tracks.iter().zip(sums.chunks(buckets)) {
        if let Some(counter) = counter_of(profile, track) {
            levels.extend(counter.buckets(span, buckets, profile.span().end_ns).map(|value| Level { value }));
        } else {
            let sums = if track == TrackId::All { &all_threads } else { own_sums };
            levels.extend(sums.iter().map(|&sum| Level { value: (sum as f64 * per_ns) as f32 }));
        }
    }
    let mut bulk = selection.labels().bulk(all_threads.iter().sum(), levels);
    bulk.header.span = span;
    Ok(bulk)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::testing::select;

    #[test]
    fn wider_tracks_hold_the_narrower_and_a_search_thins_all() {
        let values = |filter| {
            let selection = select("x 1000000\ny 500000\nx 2000000\nx 1000000", filter);
            let bulk = levels(
                &selection,
                &[TrackId::All, TrackId::Process(0), TrackId::Thread(1)],
                TimeRange::between(0, 4_000_000),
                2,
            )
            .unwrap();
            bulk.rows.iter().map(|level| level.value).collect::<Vec<_>>()
        };
        assert_eq!(values(""), [0.75, 1.5, 0.75, 1.5, 0.25, 0.5]);
        assert_eq!(values("search=y"), [0.25, 0.0, 0.25, 0.0, 0.25, 0.0]);
    }
}
