//! Tables whose rows each have a thread and a stack, and so share the columns that describe those.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use rustc_hash::FxHashMap;

use super::columns::{frame_column, gather, ints};
use super::scan::{Batches, Scan, batch_ranges, no_batches};
use crate::model::{Callers, FrameId, Origin, Profile, StackId};

const CALLER_COLUMNS: [&str; 4] = ["function", "file", "line", "variant"];

/// For each of `stacks`, the row in the frames table of its innermost function outside the libraries.
pub fn caller_rows(profile: &Profile, stacks: impl Iterator<Item = StackId>) -> FxHashMap<StackId, FrameId> {
    let callers = Callers::new(profile);
    let mut rows = FxHashMap::default();
    for stack in stacks {
        rows.entry(stack).or_insert_with(|| callers.caller(stack).row);
    }
    rows
}

/// The batches of the table that `rows_of` gives, with its columns about threads, callers and stacks. `own_column`
/// makes the table's other columns. It gets a batch's rows, the index of the first, and the column's name.
pub fn rows_with_origins<R: 'static>(
    profile: Arc<Profile>,
    scan: Scan,
    rows_of: fn(&Profile) -> &[R],
    own_column: impl Fn(&[R], usize, &str) -> Option<ArrayRef> + Send + 'static,
) -> Batches
where
    for<'a> &'a R: Into<Origin>,
{
    let all = rows_of(&profile);
    if all.is_empty() {
        return no_batches();
    }
    let by_thread = scan.thread_columns(&profile);
    let by_frame = scan.wanted_columns(|name| match name {
        // In a table whose own `file` is another.
        "source_file" => frame_column(&profile, "file"),
        _ if CALLER_COLUMNS.contains(&name) => frame_column(&profile, name),
        _ => None,
    });
    let mut callers = FxHashMap::default();
    if !by_frame.is_empty() {
        callers = caller_rows(&profile, all.iter().map(|row| row.into().stack));
    }
    Box::new(batch_ranges(all.len()).map(move |range| {
        let first = range.start;
        let rows = &rows_of(&profile)[range];
        scan.batch(rows.len(), |name| {
            let origins = rows.iter().map(|row| -> Origin { row.into() });
            if let Some(column) = own_column(rows, first, name) {
                Some(column)
            } else if let Some(values) = by_thread.get(name) {
                gather(values, origins.map(|origin| origin.thread))
            } else if let Some(values) = by_frame.get(name) {
                gather(values, origins.map(|origin| callers[&origin.stack]))
            } else {
                (name == "stack_id").then(|| ints(origins.map(|origin| scan.global_id(origin.stack))))
            }
        })
    }))
}
