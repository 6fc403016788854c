//! The tasks, frames and GPU work on the timeline, at most about one a bucket.

use fathom_schemas::api::{Bulk, Label, Lane, Span};
use fathom_schemas::filter::TimeRange;
use rustc_hash::FxHashMap;

use crate::profile::Selection;
use crate::threading::Reader;

const MAX_BUCKETS: usize = 4096;
const MAX_LANES: usize = 256;

/// Those that are too short to tell apart come as one span, whose label has an empty name. In place of a domain,
/// GPU work has the function that enqueued it.
pub fn task_spans(selection: &Selection, lanes: &[Lane], span: TimeRange, buckets: usize) -> Bulk<Span> {
    let (announced, bucket_ns) =
        (&selection.profile.announced, span.length_ns() / buckets.clamp(1, MAX_BUCKETS) as i64 + 1);
    let (mut labels, mut known, mut spans) = (selection.labels(), FxHashMap::default(), Vec::new());
    let (profile, reader) = (&selection.profile, std::cell::LazyCell::new(|| Reader::new(&selection.profile, &[])));
    let lanes =
        lanes.iter().take(MAX_LANES).filter_map(|lane| if let Lane::Tasks(row) = lane { Some(*row) } else { None });
    for (lane, (_, row)) in lanes.filter_map(|lane| Some((lane, announced.rows.get(lane as usize)?))) {
        let mut rest = &row[row.partition_point(|item| item.range.end_ns <= span.start_ns)..];
        while let Some(first) = rest.first().filter(|first| first.range.start_ns < span.end_ns) {
            let count = rest.partition_point(|item| item.range.end_ns - first.range.start_ns <= bucket_ns).max(1);
            let op = first.op.filter(|_| count == 1).map(|op| &profile.gpu_ops[op as usize]);
            let caller = op.map(|op| reader.caller(op.stack).1);
            let names = (count == 1).then_some((first.name, first.domain, caller));
            let label = *known.entry(names).or_insert_with(|| {
                let [name, module] = names
                    .map(|(name, domain, _)| [name, domain].map(|text| announced.texts[text as usize].clone()))
                    .unwrap_or_default();
                let module = caller.map_or(module, |function| profile.functions.get(function).label.name.clone());
                labels.add(Label { name, module, ..Label::default() })
            });
            spans.push(Span {
                depth: lane,
                label,
                start_ns: first.range.start_ns,
                end_ns: rest[count - 1].range.end_ns,
                thread: op.map(|op| op.thread),
                queued_ns: op.map(|op| op.time_ns),
            });
            rest = &rest[count..];
        }
    }
    labels.bulk(0, spans)
}
