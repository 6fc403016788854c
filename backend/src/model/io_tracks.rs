//! The rates of I/O calls, syncs and round trips over time, as counters for the timeline.

use fathom_schemas::measured::level;
use fathom_schemas::stored::{IoOp, Reading};
use fathom_schemas::units::{SECOND_NS, Unit};

const MAX_STEPS: i64 = 4000;
/// Calls are merged over at least this long, so shorter steps would show nothing more.
const MIN_STEP_NS: i64 = 5_000_000;

/// The readings of one track. A row's amount is spread evenly over the steps of its range.
fn track(ops: &[IoOp], name: &str, amount: fn(&IoOp) -> i64) -> Vec<Reading> {
    let Some((start_ns, end_ns)) = ops.iter().map(|op| op.time_ns).min().zip(ops.iter().map(|op| op.end_ns).max())
    else {
        return Vec::new();
    };
    let step_ns = ((end_ns - start_ns) / MAX_STEPS).max(MIN_STEP_NS);
    let step_at = |time_ns: i64| ((time_ns - start_ns) / step_ns) as usize;
    // The last stays 0, and ends the track.
    let mut sums = vec![0.0; step_at(end_ns) + 2];
    for op in ops {
        // One slow call counts where it ends.
        let first = if op.count > 1 { step_at(op.time_ns) } else { step_at(op.end_ns) };
        let steps = &mut sums[first..=step_at(op.end_ns)];
        let part = amount(op) as f64 / steps.len() as f64;
        for sum in steps {
            *sum += part;
        }
    }
    let reading = |(step, sum): (i64, f64)| Reading {
        time_ns: start_ns + step * step_ns,
        process: None,
        name: name.to_owned(),
        unit: Some(Unit::Count.name().to_owned()),
        value: sum * SECOND_NS as f64 / step_ns as f64,
    };
    (0..).zip(sums).map(reading).collect()
}

pub fn readings(ops: &[IoOp]) -> Vec<Reading> {
    let mut readings = track(ops, level::IO_CALLS, |op| op.count);
    readings.extend(track(ops, level::SYNCS, |op| if op.is_sync() { op.count } else { 0 }));
    readings.extend(track(ops, level::ROUND_TRIPS, |op| op.round_trips));
    readings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_spread_over_its_range_and_the_track_ends_with_zero() {
        let op = IoOp { time_ns: 0, end_ns: 9_000_000, count: 100, ..IoOp::default() };
        let rates = Vec::from_iter(track(&[op], "calls", |op| op.count).iter().map(|reading| reading.value));
        assert_eq!(rates, [10_000.0, 10_000.0, 0.0]);
    }
}
