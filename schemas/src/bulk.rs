//! Replies with too many rows for JSON, which are sent as Arrow: their encoding, and their kinds of row.

use serde::{Deserialize, Serialize};

use crate::filter::TimeRange;
use crate::label::{CodeKind, Label};
use crate::rows::{Row, from_ipc, tables, to_ipc};
use crate::units::Unit;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BulkHeader {
    /// The rows refer to these by index.
    pub labels: Vec<Label>,
    /// The weight of all that the filter keeps.
    pub total: i64,
    pub unit: Unit,
    /// In a zoomed tree, how many of the first rows are the path from the root down to the zoomed node.
    pub path_rows: u32,
    /// What the server chose to show, such as a flame chart's thread or a query's column of weights.
    pub title: String,
    /// For rows along time, the time that they cover.
    pub span: TimeRange,
    /// The threads of a flame chart, heaviest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<ChartThread>,
    /// How many more threads have samples in a flame chart's span.
    #[serde(default)]
    pub more_threads: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChartThread {
    /// Its row in the run.
    pub id: u32,
    /// Its name and tid.
    pub title: String,
    /// The weight of all that the filter keeps of it.
    pub weight: i64,
}

/// A reply of many rows. It is sent as the length of the header in 4 bytes, the header as JSON, and the rows as an
/// Arrow IPC stream.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bulk<R> {
    pub header: BulkHeader,
    pub rows: Vec<R>,
}

impl<R: Row> Bulk<R> {
    pub fn encode(&self) -> Result<Vec<u8>, String> {
        let header = serde_json::to_vec(&self.header).map_err(|cause| cause.to_string())?;
        let rows = to_ipc(&self.rows).map_err(|cause| cause.to_string())?;
        Ok([&(header.len() as u32).to_le_bytes()[..], &header, &rows].concat())
    }

    pub fn decode(bytes: &[u8]) -> Result<Bulk<R>, String> {
        let parts = bytes
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
        let (header, rows) = parts.ok_or("it is cut short")?;
        Ok(Bulk {
            header: serde_json::from_slice(header).map_err(|cause| cause.to_string())?,
            rows: from_ipc(rows).map_err(|cause| cause.to_string())?,
        })
    }
}

impl Level {
    /// `weights` are in the order of `CodeKind::ALL`.
    pub fn new(value: f32, weights: [i64; 5]) -> Level {
        // An imported difference has negative weights.
        let weights = weights.map(|weight| weight.max(0) as f64);
        let total: f64 = weights.iter().sum();
        let mut bytes = [0; 4];
        let mut sum = 0.0;
        let mut given = 0;
        // Rounding the running sum leaves no remainder that would pass for unknown code.
        for (byte, weight) in bytes.iter_mut().zip(weights) {
            sum += weight;
            let edge = (255.0 * sum / total).round() as u8;
            *byte = edge - given;
            given = edge;
        }
        Level { value, kinds: u32::from_le_bytes(bytes) }
    }

    /// The share of each kind of code, in the order of `CodeKind::ALL`.
    pub fn kind_shares(&self) -> [f32; CodeKind::ALL.len()] {
        let [user, third_party, system, kernel] = self.kinds.to_le_bytes().map(f32::from);
        let unknown = (255.0 - user - third_party - system - kernel).max(0.0);
        [user, third_party, system, kernel, unknown].map(|part| part / 255.0)
    }
}

tables! {
    /// A row of a tree or list. Trees come in pre-order.
    Node in "nodes" {
        /// 1 for a root.
        depth: u32,
        /// With `depth`, the call path. For a group, its own key.
        key: u64,
        /// An index into the labels.
        label: u32,
        /// The weight with this as the innermost frame.
        own: i64,
        /// The weight of it and all below it.
        total: i64,
        /// Whether there are rows below it, sent or not.
        has_children: bool,
    }

    /// The weights of one timeline track after another, each divided by its bucket's length in nanoseconds.
    Level in "levels" {
        /// For CPU time, the number of CPUs that were busy.
        value: f32,
        /// The 255ths of it in the user's, third-party, system and kernel code: a byte each, the lowest first.
        kinds: u32,
    }

    /// A box of the flame chart, or a task on the timeline.
    Span in "spans" {
        /// 1 for a root. For a task, the index of its track.
        depth: u32,
        /// An index into the labels.
        label: u32,
        /// When the first of its samples began.
        start_ns: i64,
        /// When the last of its samples was taken.
        end_ns: i64,
        /// A box's thread. For GPU work, the thread that enqueued it.
        thread: Option<u32>,
        /// When that thread enqueued it.
        queued_ns: Option<i64>,
    }
}
