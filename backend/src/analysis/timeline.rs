//! Activity over time, at about one value a pixel, for only the lanes that are on screen.

use fathom_schemas::api::{Bulk, Lane, Level};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::measured::level;

use crate::profile::Selection;
use crate::{Error, Result};

const MAX_VALUES: usize = 1 << 20;

/// `buckets` values for each lane over `span`. The filter's own range and threads are not applied: the timeline
/// is where they are chosen.
pub fn levels(selection: &Selection, lanes: &[Lane], span: TimeRange, buckets: usize) -> Result<Bulk<Level>> {
    levels_of(selection, lanes, span, buckets, |_| true)
}

/// The same of only the threads that pass.
pub fn levels_of(
    selection: &Selection,
    lanes: &[Lane],
    span: TimeRange,
    buckets: usize,
    is_shown: impl Fn(u32) -> bool,
) -> Result<Bulk<Level>> {
    if buckets == 0 || buckets.saturating_mul(lanes.len() + 1) > MAX_VALUES {
        return Err(Error::Request(format!("a timeline has 1 to {MAX_VALUES} values. Ask for fewer lanes or buckets")));
    }
    let threads = &selection.profile.tasks.threads;
    // Each sample is added once, to its narrowest lane. The wider ones are summed from those afterwards.
    let row_of = |lane: Lane| lanes.iter().position(|found| *found == lane);
    let (rest, hidden) = (lanes.len(), lanes.len() + 1);
    let starts: Vec<usize> = threads
        .iter()
        .map(|thread| {
            let row = row_of(Lane::Thread(thread.id)).or(row_of(Lane::Process(thread.process))).unwrap_or(rest);
            buckets * if is_shown(thread.id) { row } else { hidden }
        })
        .collect();

    let bucket_ns = span.length_ns() as f64 / buckets as f64;
    let (kept, starts, is_time, per_ns) =
        (&selection.kept_slots()[..], &starts[..], selection.event().is_time(), 1.0 / bucket_ns);
    // Buckets a nanosecond, with 64 binary places: a multiplication is quicker than a division or a float.
    let scale = ((buckets as u128) << 64).div_ceil(span.length_ns().max(1) as u128);
    let bucket_at = move |time_ns: i64| {
        ((u128::from((time_ns - span.start_ns) as u64).wrapping_mul(scale) >> 64) as usize).min(buckets - 1)
    };
    // Zoomed in, a sample is as wide as the CPU time before it that it stands for, and one just outside reaches in.
    let interval_ns = selection.profile.manifest().sampling.interval_ns;
    let spreads = is_time && bucket_ns < 8.0 * interval_ns as f64;
    let scanned = TimeRange { end_ns: span.end_ns.saturating_add(if spreads { interval_ns } else { 0 }), ..span };
    let mut sums = if spreads {
        selection.samples.sums(Some(scanned), buckets * (hidden + 1), |sums, point| {
            let (from_ns, to_ns) = ((point.time_ns - point.weight).max(span.start_ns), point.time_ns.min(span.end_ns));
            for bucket in (bucket_at(from_ns)..=bucket_at(to_ns)).filter(|_| kept[point.slot as usize]) {
                let edge = |bucket: usize| span.start_ns + (bucket as f64 * bucket_ns) as i64;
                sums[starts[point.thread as usize] + bucket] +=
                    (to_ns.min(edge(bucket + 1)) - from_ns.max(edge(bucket))).max(0);
            }
        })
    } else {
        selection.samples.sums(Some(scanned), buckets * (hidden + 1), move |sums, point| {
            sums[starts[point.thread as usize] + bucket_at(point.time_ns)] +=
                point.weight_if(kept[point.slot as usize]);
        })
    };

    let all: Vec<i64> =
        (0..buckets).map(|bucket| sums.iter().skip(bucket).step_by(buckets).take(hidden).sum()).collect();
    for (row, lane) in lanes.iter().enumerate() {
        let process = if let Lane::Thread(id) = *lane {
            threads.get(id as usize).and_then(|thread| row_of(Lane::Process(thread.process)))
        } else {
            None
        };
        if let Some(process) = process {
            (0..buckets).for_each(|bucket| sums[process * buckets + bucket] += sums[row * buckets + bucket]);
        }
    }
    let profile = &selection.profile;
    let of_lane = |(lane, own): (&Lane, &[i64])| {
        let series = match *lane {
            Lane::Counter(index) => profile.levels.get(index as usize),
            Lane::All if !profile.manifest().analysis.has_samples() => {
                profile.levels.iter().find(|series| series.name == level::CPU)
            }
            _ => None,
        };
        match series {
            Some(series) => series.buckets(span, buckets, profile.span().end_ns).collect::<Vec<_>>(),
            None => {
                if *lane == Lane::All { &all } else { own }.iter().map(|&sum| (sum as f64 * per_ns) as f32).collect()
            }
        }
    };
    let values = lanes.iter().zip(sums.chunks(buckets)).flat_map(of_lane);
    let mut bulk = selection.labels().bulk(all.iter().sum(), values.map(|value| Level { value }).collect());
    bulk.header.span = span;
    Ok(bulk)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::testing::select;

    #[test]
    fn wider_lanes_hold_the_narrower_and_a_search_thins_all() {
        let values = |filter| {
            let selection = select("x 1000000\ny 500000\nx 2000000\nx 1000000", filter);
            let bulk = levels(
                &selection,
                &[Lane::All, Lane::Process(0), Lane::Thread(1)],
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
