//! The rows of `allocations`, `accesses` and `gpu_ops`, and of the tables of sheets.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, UInt32Array, UInt64Array};
use datafusion::arrow::compute::take;
use fathom_schemas::listings::Listing;
use fathom_schemas::sql::global_id;
use fathom_schemas::stored::{data_kind, gpu_kind};
use fathom_schemas::table::Value;
use fathom_schemas::text::file_name;
use fathom_schemas::units::Unit;
use rustc_hash::FxHashMap;

use super::columns::{batch, ints, of_frames, of_threads, texts};
use super::tables::{BATCH_ROWS, Rows, Scan};
use crate::Result;
use crate::analysis::sheet;
use crate::profile::Profile;
use crate::threading::Reader;

/// All the rows, and the thread and stack of one.
type Accessors<R> = (fn(&Profile) -> &[R], fn(&R) -> (u32, u32));

/// For each of `stacks`, the row of the frames table of its innermost function outside the libraries.
fn callers(profile: &Profile, stacks: impl Iterator<Item = u32>) -> FxHashMap<u32, u32> {
    let (reader, mut known) = (Reader::new(profile, &[]), FxHashMap::default());
    stacks.for_each(|stack| _ = known.entry(stack).or_insert_with(|| reader.caller(stack).0 as u32));
    known
}

/// A table whose rows each have a thread and a stack. `own` makes its other columns for a range of its rows.
fn placed<R: 'static>(
    profile: Arc<Profile>,
    scan: Scan,
    (all, place): Accessors<R>,
    own: impl Fn(&[R], usize, &str) -> Option<ArrayRef> + Send + 'static,
) -> Rows {
    let count = all(&profile).len();
    if count == 0 {
        return Box::new(std::iter::empty());
    }
    let by_thread = scan.lookups(|name| of_threads(&profile, scan.number, name));
    let by_frame = scan
        .lookups(|name| ["function", "file", "line", "variant"].contains(&name).then(|| of_frames(&profile, name))?);
    let callers = callers(&profile, all(&profile).iter().filter(|_| !by_frame.is_empty()).map(|row| place(row).1));
    Box::new((0..count).step_by(BATCH_ROWS).map(move |first| {
        let rows = &all(&profile)[first..count.min(first + BATCH_ROWS)];
        let pick = |values, index: &dyn Fn(&R) -> u32| {
            take(values, &rows.iter().map(index).collect::<UInt32Array>(), None).ok()
        };
        batch(&scan, rows.len(), |name| {
            own(rows, first, name).or_else(|| match (by_thread.get(name), by_frame.get(name)) {
                (Some(values), _) => pick(values, &|row| place(row).0),
                (_, Some(values)) => pick(values, &|row| callers[&place(row).1]),
                _ => (name == "stack_id").then(|| ints(rows.iter().map(|row| global_id(scan.number, place(row).1)))),
            })
        })
    }))
}

pub fn allocations(profile: Arc<Profile>, scan: Scan) -> Rows {
    placed(profile, scan, (|profile| &profile.heap.blocks, |row| (row.thread, row.stack)), |rows, _, name| {
        let rows = rows.iter();
        Some(match name {
            "time_ns" => ints(rows.map(|row| row.time_ns)),
            "bytes" => ints(rows.map(|row| row.bytes)),
            "size" => ints(rows.map(|row| row.size)),
            "freed_ns" => ints(rows.map(|row| row.freed_ns)),
            "address" => Arc::new(rows.map(|row| row.address).collect::<UInt64Array>()),
            _ => return None,
        })
    })
}

pub fn accesses(profile: Arc<Profile>, scan: Scan) -> Rows {
    let blocks = sheet::heap_names(&profile);
    let describe = |(stack, row): (u32, u32)| {
        let frame = &profile.code.frames[row as usize];
        let at = frame.file.as_deref().zip(frame.line).map(|(file, line)| format!(" ({}:{line})", file_name(file)));
        (stack, frame.function.clone() + &at.unwrap_or_default())
    };
    let names: FxHashMap<u32, String> =
        callers(&profile, blocks.iter().flatten().copied()).into_iter().map(describe).collect();
    placed(profile, scan, (|profile| &profile.accesses, |row| (row.thread, row.stack)), move |rows, first, name| {
        let (named, rows) = (rows.iter().zip(&blocks[first..]), rows.iter());
        Some(match name {
            "time_ns" => ints(rows.map(|row| row.time_ns)),
            "event" => texts(rows.map(|row| if row.level.is_some() { "load" } else { "page_fault" })),
            "weight" => ints(rows.map(|row| row.weight)),
            "address" => Arc::new(rows.map(|row| row.address).collect::<UInt64Array>()),
            "kind" => texts(named.map(|(row, block)| if block.is_some() { data_kind::HEAP } else { &row.kind })),
            "object" => texts(
                named.map(|(row, block)| block.map(|stack| &names[&stack]).or(row.object.as_ref()).map(String::as_str)),
            ),
            "level" => texts(rows.map(|row| row.level.as_deref())),
            "latency" => ints(rows.map(|row| row.latency.filter(|&cycles| cycles > 0).map(i64::from))),
            "contended" => {
                Arc::new(rows.map(|row| row.level.as_ref().map(|_| row.is_contended)).collect::<BooleanArray>())
            }
            _ => return None,
        })
    })
}

pub fn gpu_ops(profile: Arc<Profile>, scan: Scan) -> Rows {
    placed(profile, scan, (|profile| &profile.gpu_ops, |row| (row.thread, row.stack)), |rows, _, name| {
        let rows = rows.iter();
        Some(match name {
            "name" => texts(rows.map(|row| row.name.as_str())),
            "kind" => texts(rows.map(|row| row.kind.as_str())),
            "queue" => texts(rows.map(|row| row.queue.as_str())),
            // The first is no column, but the iteration goes by it.
            "time_ns" | "queued_ns" => ints(rows.map(|row| row.time_ns)),
            "start_ns" => ints(rows.map(|row| row.start_ns)),
            "duration_ns" => ints(rows.map(|row| row.duration_ns)),
            "bytes" | "items" => {
                ints(rows.map(|row| row.size.filter(|_| (row.kind == gpu_kind::KERNEL) == (name == "items"))))
            }
            _ => return None,
        })
    })
}

pub async fn metrics(profile: &Arc<Profile>, scan: &Scan) -> Result<Rows> {
    let metrics = sheet::sheet(profile, &scan.filter.clone().unwrap_or_default()).await?.metrics;
    Ok(scan.one(metrics.len(), |name| {
        let rows = metrics.iter();
        Some(match name {
            "name" => texts(rows.map(|row| row.name.as_str())),
            "value" => Arc::new(rows.map(|row| row.value.as_ref().ok().copied()).collect::<Float64Array>()),
            "unit" => texts(rows.map(|row| row.unit.name())),
            "reason" => texts(rows.map(|row| row.value.as_ref().err().map(String::as_str))),
            _ => return None,
        })
    }))
}

/// Empty for a run that has not measured it.
pub async fn listing(profile: &Arc<Profile>, listing: Listing, scan: &Scan) -> Result<Rows> {
    let rows =
        sheet::section(profile, &scan.filter.clone().unwrap_or_default(), listing).await?.rows.unwrap_or_default();
    Ok(scan.one(rows.len(), |name| {
        let index = listing.fields().iter().position(|field| field.name == name)?;
        let cells = rows.iter().map(|row| &row.cells[index]);
        Some(match listing.fields()[index].unit {
            None => texts(cells.map(|cell| if let Value::Text(text) = cell { Some(text.as_str()) } else { None })),
            Some(Unit::Count | Unit::Time | Unit::Bytes) => {
                ints(cells.map(|cell| if let Value::Int(value) = cell { Some(*value) } else { None }))
            }
            Some(_) => Arc::new(cells.map(Value::number).collect::<Float64Array>()),
        })
    }))
}
