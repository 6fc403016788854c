//! A V8 CPU profile of one thread, whichever file it came in. Its samples are of wall time, so they include idle time.

use fathom_schemas::stored::{Sample, module_kind};
use fathom_schemas::text::file_name;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::json::{Entry, List};
use super::sketch::{Sketch, frame};
use crate::Result;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub id: i64,
    pub call_frame: CallFrame,
    /// A file has these, or `parent`, or both.
    #[serde(default)]
    pub children: List<i64>,
    pub parent: Option<i64>,
    #[serde(default)]
    pub hit_count: i64,
}

impl Entry for Node {}

#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CallFrame {
    pub function_name: String,
    pub url: String,
    /// Counted from 0.
    pub line_number: i64,
}

/// The line is where the function begins, not where the sample fell, so it only tells functions apart.
fn location(call: &CallFrame, sketch: &mut Sketch) -> Result<u32> {
    let script = file_name(call.url.split(['?', '#']).next().unwrap_or_default());
    let name = if call.function_name.is_empty() {
        format!("(anonymous {script}:{})", call.line_number.saturating_add(1))
    } else {
        call.function_name.clone()
    };
    let module = if call.url.is_empty() {
        sketch.module("[v8]", module_kind::IMPORTED)
    } else {
        sketch.module(script, module_kind::JIT)
    };
    let mut frame = frame(&name, Some(call.url.strip_prefix("file://").unwrap_or(&call.url)), None);
    frame.defined_at = u32::try_from(call.line_number.saturating_add(1)).ok().filter(|_| !call.url.is_empty());
    frame.language = (!call.url.is_empty()).then(|| "javascript".to_owned());
    sketch.named(&module, vec![frame])
}

/// The run's stack for each node that a root leads to. None is that of `(root)` itself.
pub struct Stacks(FxHashMap<i64, Option<u32>>);

impl Stacks {
    pub fn of(nodes: &[Node], sketch: &mut Sketch) -> Result<Stacks> {
        let mut parents: FxHashMap<i64, i64> = nodes.iter().filter_map(|node| Some((node.id, node.parent?))).collect();
        parents.extend(nodes.iter().flat_map(|node| node.children.iter().map(|&child| (child, node.id))));
        let mut children = FxHashMap::<Option<i64>, Vec<&Node>>::default();
        for node in nodes {
            children.entry(parents.get(&node.id).copied()).or_default().push(node);
        }
        let mut stacks = FxHashMap::default();
        let mut locations = FxHashMap::default();
        let mut waiting = vec![None];
        while let Some(parent) = waiting.pop() {
            let parent_stack = parent.and_then(|id| *stacks.get(&id)?);
            for node in children.remove(&parent).unwrap_or_default() {
                let mut stack = None;
                if parent.is_some() || node.call_frame.function_name != "(root)" {
                    if !locations.contains_key(&node.call_frame) {
                        locations.insert(&node.call_frame, location(&node.call_frame, sketch)?);
                    }
                    stack = Some(sketch.stack(parent_stack, locations[&node.call_frame])?);
                }
                stacks.insert(node.id, stack);
                waiting.push(Some(node.id));
            }
        }
        Ok(Stacks(stacks))
    }

    /// The stack of a sample's node. A sample whose node is unknown is counted as skipped.
    pub fn find(&self, node: i64, sample_index: usize, sketch: &mut Sketch) -> Result<Option<u32>> {
        match self.0.get(&node) {
            Some(Some(stack)) => Ok(Some(*stack)),
            Some(None) => sketch.path([]).map(Some),
            None => {
                sketch.skip("with an unknown node", || format!("sample {}", sample_index + 1));
                Ok(None)
            }
        }
    }
}

/// The time of each sample, from the microseconds since the one before.
pub fn times_ns(start_ns: i64, deltas: &[f64]) -> Vec<i64> {
    let mut time_ns = start_ns;
    let advance = |delta: &f64| {
        time_ns = time_ns.saturating_add((delta * 1e3).round() as i64);
        time_ns.max(0)
    };
    deltas.iter().map(advance).collect()
}

/// Samples in time order, each weighing the time since the one before. They take the rest from `template`.
pub fn timed_samples(
    stacks: &Stacks,
    nodes: &[i64],
    times_ns: &[i64],
    template: Sample,
    sketch: &mut Sketch,
) -> Result<Vec<Sample>> {
    for index in times_ns.len()..nodes.len() {
        sketch.skip("with no time", || format!("sample {}", index + 1));
    }
    // A delta can be negative.
    let mut order: Vec<usize> = (0..nodes.len().min(times_ns.len())).collect();
    order.sort_by_key(|&index| times_ns[index]);
    // The time before the first sample is the profiler's start, and belongs to no stack.
    let mut last_ns = order.first().map_or(0, |&index| times_ns[index]);
    let mut samples = Vec::with_capacity(order.len());
    for index in order {
        let time_ns = times_ns[index];
        if let Some(stack) = stacks.find(nodes[index], index, sketch)? {
            samples.push(Sample { time_ns, stack, weight: time_ns - last_ns, ..template });
        }
        last_ns = time_ns;
    }
    Ok(samples)
}
