//! The rows of the SQL table `io_ops`.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use fathom_schemas::stored::IoOp;

use crate::analyses::table::{Batches, Scan, booleans, ints, rows_with_origins, texts};
use crate::model::Profile;

fn column(ops: &[IoOp], name: &str) -> Option<ArrayRef> {
    let ops = ops.iter();
    let number: fn(&IoOp) -> i64 = match name {
        "kind" => return Some(texts(ops.map(|op| op.kind.as_str()))),
        "call" => return Some(texts(ops.map(|op| op.call.as_str()))),
        "file" => return Some(texts(ops.map(|op| op.file.as_deref()))),
        "durable" => return Some(booleans(ops.map(|op| op.is_durable))),
        "time_ns" => |op| op.time_ns,
        "end_ns" => |op| op.end_ns,
        "duration_ns" => |op| op.duration_ns,
        "longest_ns" => |op| op.longest_ns,
        "count" => |op| op.count,
        "errors" => |op| op.errors,
        "bytes" => |op| op.bytes,
        "asked_bytes" => |op| op.asked_bytes,
        "round_trips" => |op| op.round_trips,
        "round_trip_ns" => |op| op.round_trip_ns,
        "replies" => |op| op.replies,
        _ => return None,
    };
    Some(ints(ops.map(number)))
}

pub fn io_ops_table(profile: Arc<Profile>, scan: Scan) -> Batches {
    rows_with_origins::<IoOp>(profile, scan, |profile| &profile.io_ops, |ops, _, name| column(ops, name))
}
