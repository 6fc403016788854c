//! The flame chart: one thread's stacks in time order, from at most one sample a pixel.

use fathom_schemas::api::{Bulk, Span};
use fathom_schemas::filter::TimeRange;

use crate::model::{NodeId, Point, Selection, ThreadId};

const MAX_BUCKETS: usize = 4096;
const MAX_DEPTH: usize = 256;

/// A box that the next sample may extend.
struct OpenBox {
    node: NodeId,
    row: usize,
}

/// The thread's last kept sample in each bucket that has one.
fn last_samples(
    selection: &Selection,
    thread: ThreadId,
    span: TimeRange,
    buckets: usize,
    bucket_ns: i64,
) -> Vec<Point> {
    let kept_stacks = selection.kept_stack_indexes();
    let keep_last = move |by_bucket: &mut Vec<Option<Point>>, point: Point| {
        if point.thread == thread
            && kept_stacks[point.stack_index]
            && selection.range().is_none_or(|range| range.contains(point.time_ns))
        {
            by_bucket[((point.time_ns - span.start_ns) / bucket_ns) as usize] = Some(point);
        }
    };
    let parts = selection.samples.fold(Some(span), || vec![None; buckets], keep_last);
    (0..buckets).filter_map(|bucket| parts.iter().rev().find_map(|part| part[bucket])).collect()
}

/// The chart of the busiest thread that the filter keeps.
pub fn flame_chart(selection: &Selection, span: TimeRange, buckets: usize) -> Bulk<Span> {
    let profile = &selection.profile;
    let mut labels = selection.labels();
    let threads = profile.tasks.threads.iter().zip(selection.by_thread());
    let busiest = threads.filter(|(_, weight)| *weight > 0).max_by_key(|(_, weight)| *weight);
    let Some((thread, total)) = busiest else { return labels.bulk(0, Vec::new()) };

    let buckets = buckets.clamp(1, MAX_BUCKETS);
    let bucket_ns = (span.length_ns() / buckets as i64).saturating_add(1);
    let interval_ns = profile.manifest().sampling.interval_ns;
    let nodes = &selection.tree().nodes;
    let mut rows = Vec::<Span>::new();
    let mut open = Vec::<OpenBox>::new();
    let mut previous_ns = 0;
    for point in last_samples(selection, ThreadId(thread.id), span, buckets, bucket_ns) {
        // A sample stands for the time before it. A longer gap than that means that the thread was not running.
        let sample_ns = if selection.event().is_time() { point.weight } else { interval_ns };
        let width_ns = sample_ns.max(bucket_ns);
        let is_adjacent = !rows.is_empty() && point.time_ns - previous_ns <= width_ns.saturating_mul(2);
        let start_ns = if is_adjacent { previous_ns } else { point.time_ns - width_ns };
        let end_ns = point.time_ns;

        let mut path: Vec<NodeId> = nodes.path(selection.leaf_of(point)).collect();
        path.reverse();
        path.truncate(MAX_DEPTH);
        let common_depth = open.iter().zip(&path).take_while(|(open, node)| open.node == **node).count();
        open.truncate(if is_adjacent { common_depth } else { 0 });
        for open in &open {
            rows[open.row].end_ns = end_ns;
        }
        for &node in &path[open.len()..] {
            open.push(OpenBox { node, row: rows.len() });
            let label = labels.function(nodes.functions[node]);
            rows.push(Span { depth: open.len() as u32, label, start_ns, end_ns, ..Span::default() });
        }
        previous_ns = end_ns;
    }
    let mut chart = labels.bulk(total, rows);
    chart.header.title = format!("{} ({})", thread.name, thread.tid);
    chart.header.span = span;
    chart
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::testing::select;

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
