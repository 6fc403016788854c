//! The flame chart: the busiest threads' stacks in time order, from at most one sample a pixel.

use std::cmp::Reverse;

use fathom_calls::Labels;
use fathom_schemas::api::{Bulk, ChartThread, Span};
use fathom_schemas::filter::TimeRange;

use crate::model::{NodeId, Point, Selection, ThreadId};

const MAX_BUCKETS: usize = 4096;
const MAX_DEPTH: usize = 256;
/// No further thread is added to a chart that has this many boxes.
const MAX_BOXES: usize = 200_000;

/// A box that the next sample may extend.
struct OpenBox {
    node: NodeId,
    row: usize,
}

/// The time on show, in steps of about a pixel.
#[derive(Clone, Copy)]
struct Buckets {
    /// The part of the time on show that the filter keeps.
    kept: TimeRange,
    start_ns: i64,
    length_ns: i64,
    count: usize,
}

/// For each of the threads, one kept sample of each bucket that has any. It is the last, unless a wait that is longer
/// than the bucket ends there.
fn chosen_samples(selection: &Selection, threads: &[ThreadId], buckets: Buckets) -> Vec<Vec<Point>> {
    let kept_stacks = selection.kept_stack_indexes();
    let mut first_slots = vec![None; selection.profile.tasks.threads.len()];
    for (index, &thread) in threads.iter().enumerate() {
        first_slots[thread] = Some(index * buckets.count);
    }
    let is_time = selection.event().is_time();
    let choose = move |earlier: Point, later: Point| {
        if is_time && earlier.weight > later.weight.max(buckets.length_ns) { earlier } else { later }
    };
    let keep = move |slots: &mut Vec<Option<Point>>, point: Point| {
        if let Some(first_slot) = first_slots[point.thread]
            && kept_stacks[point.stack_index]
        {
            let slot = &mut slots[first_slot + ((point.time_ns - buckets.start_ns) / buckets.length_ns) as usize];
            *slot = Some(slot.map_or(point, |earlier| choose(earlier, point)));
        }
    };
    let parts = selection.samples.fold(Some(buckets.kept), || vec![None; threads.len() * buckets.count], keep);
    let of_thread = |index: usize| {
        let slots = index * buckets.count..(index + 1) * buckets.count;
        slots.filter_map(|slot| parts.iter().filter_map(|part| part[slot]).reduce(choose)).collect()
    };
    (0..threads.len()).map(of_thread).collect()
}

/// Adds the boxes of one thread's samples.
fn add_boxes(selection: &Selection, points: Vec<Point>, bucket_ns: i64, labels: &mut Labels, rows: &mut Vec<Span>) {
    let interval_ns = selection.profile.manifest().sampling.interval_ns;
    let nodes = &selection.tree().nodes;
    let mut open = Vec::<OpenBox>::new();
    let mut previous_ns = None;
    for point in points {
        // A sample stands for the time before it. A longer gap than that means that the thread was not running.
        let sample_ns = if selection.event().is_time() { point.weight } else { interval_ns };
        let width_ns = sample_ns.max(bucket_ns);
        let adjacent_ns = previous_ns.filter(|previous_ns| point.time_ns - previous_ns <= width_ns.saturating_mul(2));
        let start_ns = adjacent_ns.unwrap_or(point.time_ns - width_ns);
        let end_ns = point.time_ns;

        let mut path: Vec<NodeId> = nodes.path(selection.leaf_of(point)).collect();
        path.reverse();
        path.truncate(MAX_DEPTH);
        let common_depth = open.iter().zip(&path).take_while(|(open, node)| open.node == **node).count();
        open.truncate(if adjacent_ns.is_some() { common_depth } else { 0 });
        for open in &open {
            rows[open.row].end_ns = end_ns;
        }
        for &node in &path[open.len()..] {
            open.push(OpenBox { node, row: rows.len() });
            let label = labels.function(nodes.functions[node]);
            let thread = Some(point.thread.0);
            rows.push(Span { depth: open.len() as u32, label, start_ns, end_ns, thread, ..Span::default() });
        }
        previous_ns = Some(end_ns);
    }
}

/// The chart of at most `max_threads` threads: those of the filter that are busiest within `span`.
pub fn flame_chart(selection: &Selection, span: TimeRange, buckets: usize, max_threads: usize) -> Bulk<Span> {
    let count = buckets.clamp(1, MAX_BUCKETS);
    let buckets = Buckets {
        kept: selection.range().map_or(span, |range| range.within(span).unwrap_or_default()),
        start_ns: span.start_ns,
        length_ns: (span.length_ns() / count as i64).saturating_add(1),
        count,
    };
    let weights = selection.by_thread();
    let is_whole = buckets.kept == selection.span();
    let weights_on_show = if is_whole { weights.clone() } else { selection.with_range(buckets.kept).by_thread() };
    let mut threads = Vec::from_iter(selection.profile.thread_ids().filter(|&thread| weights_on_show[thread] > 0));
    let busy_threads = threads.len();
    threads.sort_by_key(|&thread| Reverse((weights_on_show[thread], thread.0)));
    threads.truncate(max_threads);
    // This order holds while the user pans.
    threads.sort_by_key(|&thread| Reverse((weights[thread], thread.0)));

    let mut labels = selection.labels();
    let mut rows = Vec::new();
    let mut shown = Vec::new();
    for (&id, points) in threads.iter().zip(chosen_samples(selection, &threads, buckets)) {
        if rows.len() >= MAX_BOXES {
            break;
        }
        add_boxes(selection, points, buckets.length_ns, &mut labels, &mut rows);
        let thread = &selection.profile.tasks.threads[id];
        shown.push(ChartThread { id: id.0, title: format!("{} ({})", thread.name, thread.tid), weight: weights[id] });
    }
    let mut chart = labels.bulk(shown.iter().map(|thread| thread.weight).sum(), rows);
    chart.header.title = shown.first().map(|thread| thread.title.clone()).unwrap_or_default();
    chart.header.span = span;
    chart.header.more_threads = (busy_threads - shown.len()) as u32;
    chart.header.threads = shown;
    chart
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::testing::select;

    const RUN: &str = "main;a 2000000\nidle 1\nmain;a 2000000\nidle 1\nmain;b 2000000";

    #[test]
    fn neighbouring_samples_share_their_common_callers() {
        let chart = flame_chart(&select(RUN, ""), TimeRange::between(0, 5_000_000), 500, 1);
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
            (chart.header.title.as_str(), chart.header.more_threads, boxes),
            ("worker0 (10)", 1, vec![("main", -2, 4), ("a", -2, 2), ("b", 2, 4)])
        );
    }

    #[test]
    fn a_long_wait_is_not_hidden_by_the_short_sample_after_it() {
        let selection = select("wait 90000000\nidle 1\nwork 1000", "");
        let chart = flame_chart(&selection, TimeRange::between(0, 5_000_000), 1, 1);
        let names = Vec::from_iter(chart.header.labels.iter().map(|label| label.name.as_str()));
        assert_eq!(names, ["wait"]);
    }

    #[test]
    fn the_threads_are_those_of_the_filter_that_are_busy_in_the_span() {
        let threads_of_boxes = |filter, start_ns, end_ns| {
            let chart = flame_chart(&select(RUN, filter), TimeRange::between(start_ns, end_ns), 500, 8);
            let mut threads = Vec::from_iter(chart.rows.iter().filter_map(|row| row.thread));
            threads.dedup();
            assert_eq!(threads, Vec::from_iter(chart.header.threads.iter().map(|thread| thread.id)));
            threads
        };
        assert_eq!(threads_of_boxes("", 0, 5_000_000), [0, 1]);
        assert_eq!(threads_of_boxes("thread=1", 0, 5_000_000), [1]);
        assert_eq!(threads_of_boxes("", 500_000, 1_500_000), [1]);
        assert!(threads_of_boxes("range=0-10", 500_000, 1_500_000).is_empty());
    }
}
