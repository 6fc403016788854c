//! The live heap over time, in a layer for each of the lines that hold the most.

use fathom_schemas::analysis_report::Curve;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::Allocation;
use fathom_schemas::units::Unit;

use super::heap::Heap;
use crate::analyses::reporting::{Scope, SourceLine, WeightByKey};
use crate::model::StackId;

const POINTS: usize = 240;
const NAMED_LAYERS: usize = 5;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    time_ns: i64,
    bytes: i64,
    layer: usize,
}

/// Each kept block that is live in the range, with that part of its life.
fn lives<'a>(scope: &Scope, heap: &Heap<'a>) -> impl Iterator<Item = (TimeRange, &'a Allocation)> {
    let range = scope.range();
    let kept = heap.blocks.iter().filter(|&block| scope.primary().keeps_origin(block));
    kept.filter_map(move |block| Some((heap.life(block).within(range)?, block)))
}

/// The lines that hold the most, by the sum of their mean bytes and their bytes at the peak.
fn top_lines<'a>(scope: &Scope<'a>, heap: &Heap, peak_ns: i64) -> Vec<SourceLine<'a>> {
    let length_ns = scope.range().length_ns() as f64;
    let mut weights = WeightByKey::default();
    for (life, block) in lives(scope, heap) {
        let mean_bytes = (block.bytes as f64 * life.length_ns() as f64 / length_ns) as i64;
        let peak_bytes = if life.contains(peak_ns) { block.bytes } else { 0 };
        weights.add(scope.caller(StackId(block.stack)), mean_bytes + peak_bytes);
    }
    weights.into_ranked().into_iter().take(NAMED_LAYERS).map(|(line, _)| line).collect()
}

/// The chart of live bytes. Each point is the fullest moment of its part of the time, so that no peak falls between
/// two. None for an empty heap.
pub fn live_heap(scope: &Scope, heap: &Heap, peak_ns: i64) -> Option<Curve> {
    let span = scope.range();
    let top = top_lines(scope, heap, peak_ns);
    let mut changes = Vec::new();
    for (life, block) in lives(scope, heap) {
        let caller = scope.caller(StackId(block.stack));
        let layer = top.iter().position(|line| *line == caller).unwrap_or(top.len());
        changes.push(Change { time_ns: life.start_ns, bytes: block.bytes, layer });
        changes.push(Change { time_ns: life.end_ns, bytes: -block.bytes, layer });
    }
    changes.sort_unstable();

    let names = top.iter().map(|&line| scope.describe(line)).chain(["Others".to_owned()]);
    let mut layers: Vec<_> = names.map(|name| (name, Vec::new())).collect();
    let mut changes = changes.into_iter().peekable();
    let mut live = [0i64; NAMED_LAYERS + 1];
    for point in 1..=POINTS {
        let end_ns = span.start_ns + (span.length_ns() as f64 * point as f64 / POINTS as f64) as i64;
        let mut fullest = live;
        while let Some(change) = changes.next_if(|change| change.time_ns < end_ns) {
            live[change.layer] += change.bytes;
            if live.iter().sum::<i64>() > fullest.iter().sum() {
                fullest = live;
            }
        }
        for ((_, values), bytes) in layers.iter_mut().zip(fullest) {
            values.push(bytes as f32);
        }
    }
    layers.retain(|(_, values)| values.iter().any(|&bytes| bytes > 0.0));
    (!layers.is_empty()).then(|| Curve { title: "Live Heap".to_owned(), unit: Unit::Bytes, span, layers })
}
