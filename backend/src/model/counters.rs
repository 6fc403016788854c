//! A run's counters, such as its resident memory, as tracks of the timeline.

use std::collections::BTreeMap;

use fathom_schemas::api::CounterTrack;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::measured::level;
use fathom_schemas::stored::Reading;

const MAX_TRACKS: usize = 32;
const SHOWN_FIRST: [&str; 7] =
    [level::IO_CALLS, level::SYNCS, level::ROUND_TRIPS, level::CPU, level::MEMORY, level::READ, level::WRITTEN];

/// A value that holds from its time until the next step.
#[derive(Debug)]
struct Step {
    time_ns: i64,
    value: f64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CounterKey {
    rank: usize,
    name: String,
    process: Option<u32>,
    /// Only Fathom's own counters have one.
    unit: Option<String>,
}

#[derive(Debug)]
pub struct Counter {
    pub name: String,
    pub track: CounterTrack,
    steps: Vec<Step>,
}

impl Counter {
    /// Groups readings into counters, Fathom's own first. One that the target reports has a track for each process, and
    /// one that stays at 0 has none.
    pub fn all(readings: Vec<Reading>) -> Vec<Counter> {
        let mut steps_by_key = BTreeMap::<CounterKey, Vec<Step>>::new();
        for Reading { time_ns, process, name, unit, value } in readings {
            if value.is_finite() {
                let is_own = unit.is_some();
                let rank = SHOWN_FIRST.iter().position(|first| is_own && *first == name).unwrap_or(SHOWN_FIRST.len());
                let key = CounterKey { rank, name, process: if is_own { None } else { process }, unit };
                steps_by_key.entry(key).or_default().push(Step { time_ns, value });
            }
        }
        let counters = steps_by_key.into_iter().map(|(key, steps)| Counter::new(key, steps));
        counters.filter(|counter| counter.track.highest > 0.0).take(MAX_TRACKS).collect()
    }

    fn new(CounterKey { name, unit, .. }: CounterKey, mut steps: Vec<Step>) -> Counter {
        steps.sort_by_key(|step| step.time_ns);
        let title = if unit.is_some() { level::title(&name) } else { name.clone() };
        let guessed_unit = if steps.iter().all(|step| step.value.fract() == 0.0) { "count" } else { "ratio" };
        let unit = unit.as_deref().unwrap_or(guessed_unit).parse().unwrap_or_default();
        let highest = steps.iter().map(|step| step.value).fold(0.0, f64::max);
        Counter { name, track: CounterTrack { title, unit, highest }, steps }
    }

    /// The highest value in each of `count` equal parts of `span`. From `end_ns` on it is 0.
    pub fn buckets(&self, span: TimeRange, count: usize, end_ns: i64) -> impl Iterator<Item = f32> {
        let edge = move |bucket: usize| span.start_ns + (span.length_ns() as f64 * bucket as f64 / count as f64) as i64;
        let steps_until = |time_ns: i64| self.steps.partition_point(|step| step.time_ns <= time_ns);
        (0..count).map(move |bucket| {
            let first_ns = edge(bucket);
            if first_ns >= end_ns {
                return 0.0;
            }
            let last_ns = (edge(bucket + 1) - 1).max(first_ns);
            let steps = &self.steps[steps_until(first_ns).saturating_sub(1)..steps_until(last_ns)];
            steps.iter().map(|step| step.value as f32).fold(0.0, f32::max)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_holds_until_the_next_and_a_spike_is_kept() {
        let reading = |(time_ns, value)| Reading { time_ns, name: "queue".into(), value, ..Reading::default() };
        let counters = Counter::all([(10, 2.0), (33, 9.0), (34, 1.0)].map(reading).to_vec());
        assert_eq!(
            Vec::from_iter(counters[0].buckets(TimeRange::between(0, 60), 6, 50)),
            [0.0, 2.0, 2.0, 9.0, 1.0, 0.0]
        );
    }
}
