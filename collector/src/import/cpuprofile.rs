//! V8's `.cpuprofile`, from Chrome and Node. Its samples are of wall time, so they include idle time.

use fathom_schemas::events::{COUNT, NANOSECONDS};
use fathom_schemas::stored::{Sample, module_kind};
use fathom_schemas::text::file_name;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::sketch::{Sketch, frame};
use crate::Result;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct File {
    nodes: Vec<Node>,
    samples: Vec<i64>,
    /// In microseconds, each since the sample before.
    time_deltas: Vec<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: i64,
    call_frame: CallFrame,
    #[serde(default)]
    children: Vec<i64>,
    parent: Option<i64>,
    #[serde(default)]
    hit_count: i64,
}

#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    url: String,
    line_number: i64,
}

/// The line is where the function begins, not where the sample fell, so it only tells nameless ones apart.
fn location(call: &CallFrame, sketch: &mut Sketch) -> u32 {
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
    frame.language = (!call.url.is_empty()).then(|| "javascript".to_owned());
    sketch.named(&module, vec![frame])
}

/// The stack of each node that a root leads to. None is that of `(root)` itself.
fn stacks(nodes: &[Node], sketch: &mut Sketch) -> Result<FxHashMap<i64, Option<u32>>> {
    let mut parents: FxHashMap<i64, i64> = nodes.iter().filter_map(|node| Some((node.id, node.parent?))).collect();
    parents.extend(nodes.iter().flat_map(|node| node.children.iter().map(|&child| (child, node.id))));
    let mut children = FxHashMap::<Option<i64>, Vec<&Node>>::default();
    nodes.iter().for_each(|node| children.entry(parents.get(&node.id).copied()).or_default().push(node));
    let (mut stacks, mut locations, mut waiting) = (FxHashMap::default(), FxHashMap::default(), vec![(None, None)]);
    while let Some((parent, above)) = waiting.pop() {
        for node in children.remove(&parent).unwrap_or_default() {
            let mut stack = None;
            if parent.is_some() || node.call_frame.function_name != "(root)" {
                let location = *locations.entry(&node.call_frame).or_insert_with(|| location(&node.call_frame, sketch));
                stack = Some(sketch.stack(above, location)?);
            }
            stacks.insert(node.id, stack);
            waiting.push((Some(node.id), stack));
        }
    }
    Ok(stacks)
}

pub fn read(file: File, sketch: &mut Sketch) -> Result<()> {
    sketch.import.format = "a V8 CPU profile".to_owned();
    sketch.import.has_times = !file.time_deltas.is_empty();
    let (stacks, thread) = (stacks(&file.nodes, sketch)?, sketch.only_thread()?);
    let event = if sketch.import.has_times {
        sketch.event("time", NANOSECONDS, 0)?
    } else {
        sketch.event("samples", COUNT, 0)?
    };
    // Each is a node, a time and a weight.
    let mut rows: Vec<(i64, i64, i64)> = file.samples.iter().map(|&node| (node, 0, 1)).collect();
    if sketch.import.has_times {
        for index in file.time_deltas.len()..rows.len() {
            sketch.skip("with no time", || format!("sample {}", index + 1));
        }
        rows.truncate(file.time_deltas.len());
        let mut time_ns = 0i64;
        for (row, delta) in rows.iter_mut().zip(&file.time_deltas) {
            time_ns = time_ns.saturating_add((delta * 1e3).round() as i64);
            row.1 = time_ns.max(0);
        }
        // A delta can be negative. The first is the profiler's start, and nothing's time.
        rows.sort_by_key(|(_, time_ns, _)| *time_ns);
        let mut last_ns = rows.first().map_or(0, |(_, time_ns, _)| *time_ns);
        rows.iter_mut().for_each(|(_, time_ns, weight)| *weight = *time_ns - std::mem::replace(&mut last_ns, *time_ns));
    } else if rows.is_empty() {
        rows.extend(file.nodes.iter().filter(|node| node.hit_count > 0).map(|node| (node.id, 0, node.hit_count)));
    }
    for (index, (node, time_ns, weight)) in rows.into_iter().enumerate() {
        match stacks.get(&node) {
            Some(stack) => {
                let stack = stack.map_or_else(|| sketch.path([]), Ok)?;
                sketch.sample(Sample { time_ns, thread, event, stack, weight, ..Sample::default() })?;
            }
            None => sketch.skip("with an unknown node", || format!("sample {}", index + 1)),
        }
    }
    Ok(())
}
