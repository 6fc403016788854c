//! `.cpuprofile`, from Chrome and Node: with a list of `nodes`, or in the older form with a tree under `head`.

use fathom_schemas::events::{COUNT, NANOSECONDS};
use fathom_schemas::stored::Sample;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::json::{self, List};
use super::sketch::Sketch;
use super::v8::{self, CallFrame, Node, Stacks};
use super::{beyond, foreign};
use crate::Result;

/// The text of a tree's node is scanned once for each of its ancestors.
const MAX_SCANNED_BYTES: usize = 2 << 30;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct File<'a> {
    nodes: List<Node>,
    #[serde(borrow)]
    head: Option<&'a RawValue>,
    samples: List<i64>,
    /// In microseconds, each since the sample before.
    time_deltas: List<f64>,
    /// The older form has these instead, in microseconds of a monotonic clock.
    timestamps: List<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TreeNode<'a> {
    id: Option<i64>,
    function_name: String,
    url: String,
    /// Counted from 1.
    line_number: i64,
    hit_count: i64,
    /// Left as text, as serde_json stops at 128 levels, which is 63 frames.
    #[serde(borrow)]
    children: List<&'a RawValue>,
    /// Only a `.heapprofile` has this.
    self_size: Option<IgnoredAny>,
}

fn flatten(head: &RawValue) -> Result<Vec<Node>> {
    let mut nodes = Vec::new();
    let mut waiting = vec![(head, None)];
    let mut scanned_bytes = 0;
    while let Some((text, parent)) = waiting.pop() {
        scanned_bytes += text.get().len();
        if scanned_bytes > MAX_SCANNED_BYTES {
            return Err(beyond("2 GiB for the size of the tree under `head` times its depth"));
        }
        json::charge(size_of::<Node>())?;
        let node: TreeNode = json::parse(text.get().as_bytes())?;
        if node.self_size.is_some() {
            return Err(foreign::refusal("a V8 heap profile"));
        }
        // Files that only count hits have no ids.
        let id = node.id.unwrap_or(-1 - nodes.len() as i64);
        waiting.extend(node.children.iter().map(|&child| (child, Some(id))));
        let line_number = node.line_number.saturating_sub(1);
        let call_frame = CallFrame { function_name: node.function_name, url: node.url, line_number };
        nodes.push(Node { id, call_frame, children: List::default(), parent, hit_count: node.hit_count });
    }
    Ok(nodes)
}

/// A file without times has its samples, or else only a count of hits in each node.
fn add_counts(nodes: &[Node], samples: &[i64], stacks: &Stacks, thread: u32, sketch: &mut Sketch) -> Result<()> {
    let event = sketch.event("samples", COUNT, 0)?;
    let mut add = |index, node, weight| match stacks.find(node, index, sketch)? {
        Some(stack) => sketch.sample(Sample { thread, event, stack, weight, ..Sample::default() }),
        None => Ok(()),
    };
    if samples.is_empty() {
        let mut hit = nodes.iter().filter(|node| node.hit_count > 0).enumerate();
        hit.try_for_each(|(index, node)| add(index, node.id, node.hit_count))
    } else {
        samples.iter().enumerate().try_for_each(|(index, &node)| add(index, node, 1))
    }
}

pub fn read(file: File, sketch: &mut Sketch) -> Result<()> {
    sketch.import.format = "a V8 CPU profile".to_owned();
    let nodes = match file.head {
        Some(head) => flatten(head)?,
        None => file.nodes.0,
    };
    let stacks = Stacks::of(&nodes, sketch)?;
    let thread = sketch.only_thread()?;
    let times_ns = match file.timestamps.iter().copied().reduce(f64::min) {
        Some(first) => file.timestamps.iter().map(|time| ((time - first) * 1e3).round() as i64).collect(),
        None => v8::times_ns(0, &file.time_deltas),
    };
    if times_ns.is_empty() {
        return add_counts(&nodes, &file.samples, &stacks, thread, sketch);
    }
    sketch.import.has_times = true;
    let template = Sample { thread, event: sketch.event("time", NANOSECONDS, 0)?, ..Sample::default() };
    let samples = v8::timed_samples(&stacks, &file.samples, &times_ns, template, sketch)?;
    samples.into_iter().try_for_each(|sample| sketch.sample(sample))
}
