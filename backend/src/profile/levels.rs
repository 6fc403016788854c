//! A run's counters as tracks of the timeline.

use std::collections::BTreeMap;

use fathom_schemas::api::CounterTrack;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::measured::level;
use fathom_schemas::stored::Reading;

const MAX_TRACKS: usize = 32;
const FIRST: [&str; 4] = [level::CPU, level::MEMORY, level::READ, level::WRITTEN];

#[derive(Debug)]
pub struct Series {
    pub name: String,
    pub track: CounterTrack,
    /// Each value holds from its time on.
    steps: Vec<(i64, f64)>,
}

impl Series {
    /// Fathom's own first. One that stays at 0 has no track, and an announced one has one for each process.
    pub fn all(readings: Vec<Reading>) -> Vec<Series> {
        let mut groups = BTreeMap::<_, Vec<(i64, f64)>>::new();
        for Reading { time_ns, process, name, unit, value } in readings.into_iter().filter(|row| row.value.is_finite())
        {
            let rank = FIRST.iter().position(|known| *known == name && unit.is_some()).unwrap_or(FIRST.len());
            groups.entry((rank, name, process.filter(|_| unit.is_none()), unit)).or_default().push((time_ns, value));
        }
        let series = groups.into_iter().map(|((_, name, _, unit), mut steps)| {
            steps.sort_by_key(|(time_ns, _)| *time_ns);
            let title = if unit.is_some() { level::title(&name) } else { name.clone() };
            let whole = if steps.iter().all(|(_, value)| value.fract() == 0.0) { "count" } else { "ratio" };
            let unit = unit.as_deref().unwrap_or(whole).parse().unwrap_or_default();
            let highest = steps.iter().map(|(_, value)| *value).fold(0.0, f64::max);
            Series { name, track: CounterTrack { title, unit, highest }, steps }
        });
        series.filter(|series| series.track.highest > 0.0).take(MAX_TRACKS).collect()
    }

    /// The highest value in each of `count` equal parts of `span`. After `end_ns` it is 0.
    pub fn buckets(&self, span: TimeRange, count: usize, end_ns: i64) -> impl Iterator<Item = f32> {
        let edge = move |bucket: usize| span.start_ns + (span.length_ns() as f64 * bucket as f64 / count as f64) as i64;
        (0..count).map(move |bucket| {
            let begun = |time_ns: i64| self.steps.partition_point(|step| step.0 <= time_ns);
            let within =
                &self.steps[begun(edge(bucket)).saturating_sub(1)..begun((edge(bucket + 1) - 1).max(edge(bucket)))];
            within.iter().map(|(_, value)| *value as f32).filter(|_| edge(bucket) < end_ns).fold(0.0, f32::max)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_holds_until_the_next_and_a_spike_is_kept() {
        let reading = |(time_ns, value)| Reading { time_ns, name: "queue".into(), value, ..Reading::default() };
        let series = Series::all([(10, 2.0), (33, 9.0), (34, 1.0)].map(reading).to_vec());
        assert_eq!(Vec::from_iter(series[0].buckets(TimeRange::between(0, 60), 6, 50)), [0.0, 2.0, 2.0, 9.0, 1.0, 0.0]);
    }
}
