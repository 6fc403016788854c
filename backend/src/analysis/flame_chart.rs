//! One thread's stacks in time order, from at most one sample a pixel.

use fathom_schemas::api::{Bulk, Span};
use fathom_schemas::filter::TimeRange;

use crate::profile::{Point, Selection};

const MAX_BUCKETS: usize = 4096;
const MAX_DEPTH: usize = 256;

/// The chart of the busiest thread that the filter keeps.
pub fn flame_chart(selection: &Selection, span: TimeRange, buckets: usize) -> Bulk<Span> {
    let (profile, buckets, mut labels) = (&selection.profile, buckets.clamp(1, MAX_BUCKETS), selection.labels());
    let by_thread = selection.by_thread();
    let Some((thread, &total)) = profile
        .tasks
        .threads
        .iter()
        .zip(&by_thread)
        .filter(|(_, weight)| **weight > 0)
        .max_by_key(|(_, weight)| **weight)
    else {
        return labels.bulk(0, Vec::new());
    };

    let (kept, bucket_ns) = (selection.kept_slots(), (span.length_ns() / buckets as i64).saturating_add(1));
    let thread_id = thread.id;
    let keep_last = move |picked: &mut Vec<Option<Point>>, point: Point| {
        if point.thread == thread_id
            && kept[point.slot as usize]
            && selection.range().is_none_or(|range| range.contains(point.time_ns))
        {
            picked[((point.time_ns - span.start_ns) / bucket_ns) as usize] = Some(point);
        }
    };
    let parts = selection.samples.fold(Some(span), || vec![None; buckets], keep_last);
    let picked = (0..buckets).filter_map(|bucket| parts.iter().rev().find_map(|part| part[bucket]));

    let (tree, interval_ns) = (selection.tree(), profile.manifest().sampling.interval_ns);
    let (mut rows, mut open, mut last_ns) = (Vec::<Span>::new(), Vec::<(u32, usize)>::new(), 0);
    for point in picked {
        // A sample stands for the time before it. A longer gap than that means that the thread was not running.
        let width_ns = if selection.event().is_time() { point.weight } else { interval_ns }.max(bucket_ns);
        let follows_on = !rows.is_empty() && point.time_ns - last_ns <= width_ns.saturating_mul(2);
        let start_ns = if follows_on { last_ns } else { point.time_ns - width_ns };
        let mut path: Vec<u32> = tree.nodes.path(selection.leaf_of(point)).collect();
        path.reverse();
        path.truncate(MAX_DEPTH);
        open.truncate(open.iter().zip(&path).take_while(|((node, _), now)| follows_on && node == *now).count());
        open.iter().for_each(|&(_, row)| rows[row].end_ns = point.time_ns);
        for &node in &path[open.len()..] {
            open.push((node, rows.len()));
            rows.push(Span {
                depth: open.len() as u32,
                label: labels.function(tree.nodes.functions[node as usize]),
                start_ns,
                end_ns: point.time_ns,
                ..Span::default()
            });
        }
        last_ns = point.time_ns;
    }
    let mut bulk = labels.bulk(total, rows);
    (bulk.header.title, bulk.header.span) = (format!("{} ({})", thread.name, thread.tid), span);
    bulk
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::testing::select;

    #[test]
    fn neighbouring_samples_share_their_common_callers() {
        let selection = select("main;a 2000000\nidle 1\nmain;a 2000000\nidle 1\nmain;b 2000000", "");
        let chart = flame_chart(&selection, TimeRange::between(0, 5_000_000), 500);
        let boxes: Vec<_> = chart
            .rows
            .iter()
            .map(|row| {
                (
                    chart.header.labels[row.label as usize].name.as_str(),
                    row.start_ns / 1_000_000,
                    row.end_ns / 1_000_000,
                )
            })
            .collect();
        assert_eq!(
            (chart.header.title.as_str(), boxes),
            ("worker0 (10)", vec![("main", -2, 4), ("a", -2, 2), ("b", 2, 4)])
        );
    }
}
