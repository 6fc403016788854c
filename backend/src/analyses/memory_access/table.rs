//! The rows of the SQL table `accesses`.

use std::sync::Arc;

use fathom_schemas::stored::{Access, Frame, data_kind};
use fathom_schemas::text::file_name;
use rustc_hash::FxHashMap;

use super::derived::allocating_stacks;
use crate::analyses::table::{Batches, Scan, booleans, caller_rows, ints, rows_with_origins, texts, unsigned_ints};
use crate::model::{Profile, StackId};

/// A heap block is named for the frame that allocated it.
fn block_name(frame: &Frame) -> String {
    match frame.file.as_deref().zip(frame.line) {
        Some((file, line)) => format!("{} ({}:{line})", frame.function, file_name(file)),
        None => frame.function.clone(),
    }
}

pub fn accesses_table(profile: Arc<Profile>, scan: Scan) -> Batches {
    let stacks = allocating_stacks(&profile);
    let callers = caller_rows(&profile, stacks.iter().flatten().copied());
    let block_names: FxHashMap<StackId, String> =
        callers.into_iter().map(|(stack, row)| (stack, block_name(&profile.code.frames[row]))).collect();
    let column = move |accesses: &[Access], first: usize, name: &str| {
        let accesses = accesses.iter();
        let with_blocks = accesses.clone().zip(&stacks[first..]);
        Some(match name {
            "time_ns" => ints(accesses.map(|access| access.time_ns)),
            "event" => texts(accesses.map(|access| if access.level.is_some() { "load" } else { "page_fault" })),
            "weight" => ints(accesses.map(|access| access.weight)),
            "address" => unsigned_ints(accesses.map(|access| access.address)),
            "kind" => {
                texts(with_blocks.map(|(access, block)| if block.is_some() { data_kind::HEAP } else { &access.kind }))
            }
            "object" => texts(with_blocks.map(|(access, block)| match block {
                Some(stack) => Some(block_names[stack].as_str()),
                None => access.object.as_deref(),
            })),
            "level" => texts(accesses.map(|access| access.level.as_deref())),
            "latency" => ints(accesses.map(|access| access.latency.filter(|&cycles| cycles > 0).map(i64::from))),
            "contended" => booleans(accesses.map(|access| access.level.is_some().then_some(access.is_contended))),
            _ => return None,
        })
    };
    rows_with_origins::<Access>(profile, scan, |profile| &profile.accesses, column)
}
