//! The rows of the SQL table `allocations`.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use fathom_schemas::stored::Allocation;

use crate::analyses::table::{Batches, Scan, ints, rows_with_origins, unsigned_ints};
use crate::model::Profile;

fn column(blocks: &[Allocation], name: &str) -> Option<ArrayRef> {
    let blocks = blocks.iter();
    Some(match name {
        "time_ns" => ints(blocks.map(|block| block.time_ns)),
        "bytes" => ints(blocks.map(|block| block.bytes)),
        "size" => ints(blocks.map(|block| block.size)),
        "freed_ns" => ints(blocks.map(|block| block.freed_ns)),
        "address" => unsigned_ints(blocks.map(|block| block.address)),
        _ => return None,
    })
}

pub fn allocations_table(profile: Arc<Profile>, scan: Scan) -> Batches {
    rows_with_origins::<Allocation>(
        profile,
        scan,
        |profile| &profile.allocations,
        |blocks, _, name| column(blocks, name),
    )
}
