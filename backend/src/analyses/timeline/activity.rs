//! Activity over time, at about one value a pixel, for only the tracks that are on screen.
//!
//! A level is one bucket's value on one track: an event's weight per nanosecond, or a counter's value. A sample's
//! kind of code is that of its innermost frame, as the flame graph shows it.

use fathom_calls::{DROPPED, ROOT};
use fathom_schemas::api::{Bulk, CodeKind, Level, TrackId};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::measured::level;

use crate::model::{Counter, Profile, Selection, ThreadId};
use crate::{Error, Result};

const MAX_VALUES: usize = 1 << 20;
const KINDS: usize = CodeKind::ALL.len();
/// In buckets of fewer sampling intervals than this, a sample is spread over the time that it stands for.
const SPREAD_BELOW_INTERVALS: f64 = 8.0;

/// `buckets` values for each track over `span`. The filter's own range and threads are not applied: the timeline
/// is where they are chosen.
pub fn levels(selection: &Selection, tracks: &[TrackId], span: TimeRange, buckets: usize) -> Result<Bulk<Level>> {
    levels_of_threads(selection, tracks, span, buckets, |_| true)
}

/// For each `Point::stack_index`, the kind of its innermost frame. None if the shape drops the stack.
fn stack_kinds(selection: &Selection) -> Vec<Option<CodeKind>> {
    let tree = selection.tree();
    selection.samples.by_stack_index(|stack| match tree.of_stack[stack] {
        DROPPED => None,
        ROOT => Some(CodeKind::Unknown),
        leaf => Some(selection.profile.label(tree.nodes.functions[leaf]).kind.unwrap_or(CodeKind::Unknown)),
    })
}

/// Returns `rows` rows of `buckets` buckets, each with a sum for every kind of code. A thread's samples go to the row
/// that begins at the bucket in `row_starts`.
fn sum_samples(selection: &Selection, span: TimeRange, buckets: usize, rows: usize, row_starts: &[usize]) -> Vec<i64> {
    let kinds = &stack_kinds(selection)[..];
    let length = rows * buckets * KINDS;
    // Buckets a nanosecond, with 64 binary places: a multiplication is quicker than a division or a float.
    let scale = ((buckets as u128) << 64).div_ceil(span.length_ns().max(1) as u128);
    let bucket_at = move |time_ns: i64| {
        ((u128::from((time_ns - span.start_ns) as u64).wrapping_mul(scale) >> 64) as usize).min(buckets - 1)
    };
    let bucket_ns = span.length_ns() as f64 / buckets as f64;
    let interval_ns = selection.profile.manifest().sampling.interval_ns;
    if !selection.event().is_time() || bucket_ns >= SPREAD_BELOW_INTERVALS * interval_ns as f64 {
        return selection.samples.sums(Some(span), length, move |sums, point| {
            let kind = kinds[point.stack_index];
            let bucket = row_starts[point.thread] + bucket_at(point.time_ns);
            sums[bucket * KINDS + kind.unwrap_or_default() as usize] += point.weight_if(kind.is_some());
        });
    }
    // A sample stands for the CPU time before it, so one just after the span reaches into it.
    let scanned = TimeRange { end_ns: span.end_ns.saturating_add(interval_ns), ..span };
    let edge = |bucket: usize| span.start_ns + (bucket as f64 * bucket_ns) as i64;
    selection.samples.sums(Some(scanned), length, |sums, point| {
        let Some(kind) = kinds[point.stack_index] else { return };
        let from_ns = (point.time_ns - point.weight).max(span.start_ns);
        let to_ns = point.time_ns.min(span.end_ns);
        for bucket in bucket_at(from_ns)..=bucket_at(to_ns) {
            let overlap_ns = to_ns.min(edge(bucket + 1)) - from_ns.max(edge(bucket));
            sums[(row_starts[point.thread] + bucket) * KINDS + kind as usize] += overlap_ns.max(0);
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

    let row_length = buckets * KINDS;
    let all_threads: Vec<i64> =
        (0..row_length).map(|place| (0..hidden_row).map(|row| sums[row * row_length + place]).sum()).collect();
    for (row, track) in tracks.iter().enumerate() {
        if let TrackId::Thread(id) = *track
            && let Some(thread) = threads.get(id as usize)
            && let Some(process_row) = row_of(TrackId::Process(thread.process))
        {
            for place in 0..row_length {
                sums[process_row * row_length + place] += sums[row * row_length + place];
            }
        }
    }

    let per_ns = 1.0 / (span.length_ns() as f64 / buckets as f64);
    let mut levels = Vec::with_capacity(tracks.len() * buckets);
    for (&track, own_sums) in tracks.iter().zip(sums.chunks(row_length)) {
        if let Some(counter) = counter_of(profile, track) {
            levels.extend(counter.buckets(span, buckets, profile.span().end_ns).map(|value| Level { value, kinds: 0 }));
        } else {
            let sums = if track == TrackId::All { &all_threads } else { own_sums };
            levels.extend(sums.chunks(KINDS).map(|weights| {
                let value = (weights.iter().sum::<i64>() as f64 * per_ns) as f32;
                Level::new(value, std::array::from_fn(|kind| weights[kind]))
            }));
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

    #[test]
    fn a_level_is_split_by_the_kind_of_the_innermost_frame_that_is_shown() {
        let shares = |filter| {
            let selection = select("main 1\nmain;orm:query 1\nmain;libc:read 1\nmain;libc:read;kernel:sys 2", filter);
            let bulk = levels(&selection, &[TrackId::All], TimeRange::between(-10, 4_000_000), 1).unwrap();
            bulk.rows[0].kind_shares()
        };
        assert_eq!(shares(""), [0.2, 0.2, 0.2, 0.4, 0.0]);
        assert_eq!(shares("search=query"), [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_eq!(shares("transform=merge:/query"), [0.4, 0.0, 0.2, 0.4, 0.0]);
    }
}
