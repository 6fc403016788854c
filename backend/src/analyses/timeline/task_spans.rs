//! The tasks, frames and GPU work on the timeline, at most about one a bucket.

use std::cell::LazyCell;

use fathom_schemas::api::{Bulk, Label, Span, TrackId};
use fathom_schemas::filter::TimeRange;
use rustc_hash::FxHashMap;

use crate::model::{Callers, FunctionId, NameId, Profile, Selection, StackId};

const MAX_BUCKETS: usize = 4096;
const MAX_TRACKS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Caption {
    /// Several spans that are too short to tell apart.
    Merged,
    Task {
        name: NameId,
        domain: NameId,
    },
    GpuWork {
        name: NameId,
        enqueuing_function: FunctionId,
    },
}

impl Caption {
    fn label(self, profile: &Profile) -> Label {
        let annotations = &profile.annotations;
        let (name, module) = match self {
            Caption::Merged => ("", ""),
            Caption::Task { name, domain } => (annotations.name(name), annotations.name(domain)),
            Caption::GpuWork { name, enqueuing_function } => {
                (annotations.name(name), profile.label(enqueuing_function).name.as_str())
            }
        };
        Label { name: name.to_owned(), module: module.to_owned(), ..Label::default() }
    }
}

/// The spans on these tracks that overlap `span`. A span's `depth` is the number of its track. Merged spans have a
/// label with an empty name.
pub fn task_spans(selection: &Selection, tracks: &[TrackId], span: TimeRange, buckets: usize) -> Bulk<Span> {
    let profile = &selection.profile;
    let bucket_ns = span.length_ns() / buckets.clamp(1, MAX_BUCKETS) as i64 + 1;
    let callers = LazyCell::new(|| Callers::new(profile));
    let mut labels = selection.labels();
    let mut label_indexes = FxHashMap::default();
    let mut spans = Vec::new();
    for track in tracks.iter().take(MAX_TRACKS) {
        let TrackId::Tasks(number) = *track else { continue };
        let Some(track) = profile.annotations.tracks.get(number as usize) else { continue };
        let mut rest = &track.spans[track.spans.partition_point(|task| task.range.end_ns <= span.start_ns)..];
        while let Some(first) = rest.first().filter(|first| first.range.start_ns < span.end_ns) {
            let count = rest.partition_point(|task| task.range.end_ns - first.range.start_ns <= bucket_ns).max(1);
            let gpu_op = first.gpu_op.filter(|_| count == 1).map(|index| &profile.gpu_ops[index as usize]);
            let caption = match gpu_op {
                Some(op) => Caption::GpuWork {
                    name: first.name,
                    enqueuing_function: callers.caller(StackId(op.stack)).function,
                },
                None if count == 1 => Caption::Task { name: first.name, domain: first.domain },
                None => Caption::Merged,
            };
            spans.push(Span {
                depth: number,
                label: *label_indexes.entry(caption).or_insert_with(|| labels.add(caption.label(profile))),
                start_ns: first.range.start_ns,
                end_ns: rest[count - 1].range.end_ns,
                thread: gpu_op.map(|op| op.thread),
                queued_ns: gpu_op.map(|op| op.time_ns),
            });
            rest = &rest[count..];
        }
    }
    labels.bulk(0, spans)
}
