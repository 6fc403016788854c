//! `.cpuprofile`, from Chrome and Node: with a list of `nodes`, or in the older form with a tree under `head`.

use fathom_core::{Result, RunNs, ThreadRowId};
use fathom_schemas::events::{COUNT, NANOSECONDS};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::parsing::{List, charge_memory, parse};
use super::v8::{CallFrame, CallTree, Node, NodeId, microseconds_to_ns, times_from_deltas};
use crate::builder::{ProfileBuilder, Sample};
use crate::error::{over_limit, unsupported_format};

/// The most text that is parsed for the older form, in which a node is scanned once for each of its ancestors.
const MAX_SCANNED_BYTES: usize = 2 << 30;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct File<'a> {
    nodes: List<Node>,
    #[serde(borrow)]
    head: Option<&'a RawValue>,
    samples: List<NodeId>,
    /// In microseconds, each since the sample before.
    time_deltas: List<f64>,
    /// The older form has these instead, in microseconds of a monotonic clock.
    timestamps: List<f64>,
}

/// A node of the older form.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NestedNode<'a> {
    id: Option<NodeId>,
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

pub fn read(file: File, builder: &mut ProfileBuilder) -> Result<()> {
    builder.source.format = "a V8 CPU profile".to_owned();
    let times = file.sample_times();
    let nodes = match file.head {
        Some(head) => flatten(head)?,
        None => file.nodes.into_vec(),
    };
    let tree = CallTree::new(&nodes, builder)?;
    let thread = builder.default_thread()?;
    if !times.is_empty() {
        builder.source.has_times = true;
        let event = builder.events.add_default("time", NANOSECONDS)?;
        let samples = tree.timed_samples(&file.samples, &times, thread, event, builder)?;
        samples.into_iter().try_for_each(|sample| builder.add_sample(sample))
    } else if !file.samples.is_empty() {
        add_counts(file.samples.iter().map(|&node| (node, 1)), &tree, thread, builder)
    } else {
        let hit_nodes = nodes.iter().filter(|node| node.hit_count > 0);
        add_counts(hit_nodes.map(|node| (node.id, node.hit_count)), &tree, thread, builder)
    }
}

impl File<'_> {
    fn sample_times(&self) -> Vec<RunNs> {
        match self.timestamps.iter().copied().reduce(f64::min) {
            Some(first) => self.timestamps.iter().map(|time| RunNs(microseconds_to_ns(time - first))).collect(),
            None => times_from_deltas(RunNs::START, &self.time_deltas),
        }
    }
}

/// Turns the older form's tree into the newer form's list.
fn flatten(head: &RawValue) -> Result<Vec<Node>> {
    let mut nodes = Vec::new();
    let mut to_visit = vec![(head, None)];
    let mut scanned_bytes = 0;
    while let Some((text, parent)) = to_visit.pop() {
        scanned_bytes += text.get().len();
        if scanned_bytes > MAX_SCANNED_BYTES {
            return Err(over_limit("2 GiB for the size of the tree under `head` times its depth"));
        }
        charge_memory(size_of::<Node>())?;
        let node: NestedNode = parse(text.get().as_bytes())?;
        if node.self_size.is_some() {
            return Err(unsupported_format("a V8 heap profile"));
        }
        // Files that only count hits have no ids. Negative ones cannot collide with a real one.
        let id = node.id.unwrap_or(NodeId(-1 - nodes.len() as i64));
        to_visit.extend(node.children.iter().map(|&child| (child, Some(id))));
        let line_number = node.line_number.saturating_sub(1);
        let call_frame = CallFrame { function_name: node.function_name, url: node.url, line_number };
        nodes.push(Node { id, call_frame, children: List::default(), parent, hit_count: node.hit_count });
    }
    Ok(nodes)
}

/// Adds a sample for each node and its count, for a file without times.
fn add_counts(
    counts: impl Iterator<Item = (NodeId, i64)>,
    tree: &CallTree,
    thread: ThreadRowId,
    builder: &mut ProfileBuilder,
) -> Result<()> {
    let event = builder.events.add_default("samples", COUNT)?;
    for (index, (node, count)) in counts.enumerate() {
        if let Some(stack) = tree.stack_of(node, index, builder)? {
            builder.add_sample(Sample::new(thread, event, stack, count))?;
        }
    }
    Ok(())
}
