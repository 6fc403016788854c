//! The rows of the SQL table `gpu_ops`.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use fathom_schemas::stored::{GpuOp, gpu_kind};

use crate::analyses::table::{Batches, Scan, ints, rows_with_origins, texts};
use crate::model::Profile;

fn column(ops: &[GpuOp], name: &str) -> Option<ArrayRef> {
    let ops = ops.iter();
    Some(match name {
        "name" => texts(ops.map(|op| op.name.as_str())),
        "kind" => texts(ops.map(|op| op.kind.as_str())),
        "queue" => texts(ops.map(|op| op.queue.as_str())),
        // `time_ns` is no column of this table, but `iteration` is computed from it.
        "time_ns" | "queued_ns" => ints(ops.map(|op| op.time_ns)),
        "start_ns" => ints(ops.map(|op| op.start_ns)),
        "duration_ns" => ints(ops.map(|op| op.duration_ns)),
        "items" => ints(ops.map(|op| op.size.filter(|_| op.kind == gpu_kind::KERNEL))),
        "bytes" => ints(ops.map(|op| op.size.filter(|_| op.kind != gpu_kind::KERNEL))),
        _ => return None,
    })
}

pub fn gpu_ops_table(profile: Arc<Profile>, scan: Scan) -> Batches {
    rows_with_origins::<GpuOp>(profile, scan, |profile| &profile.gpu_ops, |ops, _, name| column(ops, name))
}
