//! The rows of `tasks` and `counters`.

use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, UInt32Array};
use datafusion::arrow::compute::take;
use fathom_schemas::sql::global_id;

use super::columns::{batch, ints, of_threads, texts};
use super::tables::{BATCH_ROWS, Rows, Scan};
use crate::Result;
use crate::profile::Profile;

pub fn tasks(profile: Arc<Profile>, scan: Scan) -> Rows {
    let (count, by_thread) =
        (profile.announced.items.len(), scan.lookups(|name| of_threads(&profile, scan.number, name)));
    Box::new((0..count).step_by(BATCH_ROWS).map(move |first| {
        let items = profile.announced.items[first..count.min(first + BATCH_ROWS)].iter();
        let text = |number: u32| profile.announced.texts[number as usize].as_str();
        batch(&scan, items.len(), |name| {
            let items = items.clone();
            Some(match name {
                "name" => texts(items.map(|item| text(item.name))),
                "domain" => texts(items.map(|item| text(item.domain))),
                "kind" => texts(items.map(|item| if item.is_frame { "frame" } else { "task" })),
                "start_ns" => ints(items.map(|item| item.range.start_ns)),
                "duration_ns" => ints(items.map(|item| item.range.length_ns())),
                _ => take(by_thread.get(name)?, &items.map(|item| item.thread).collect::<UInt32Array>(), None).ok()?,
            })
        })
    }))
}

pub fn counters(profile: &Profile, scan: Scan) -> Result<Rows> {
    let all = profile.snapshot.counters()?;
    Ok(Box::new((0..all.len()).step_by(BATCH_ROWS).map(move |first| {
        let rows = all[first..all.len().min(first + BATCH_ROWS)].iter();
        batch(&scan, rows.len(), |name| {
            let rows = rows.clone();
            Some(match name {
                "time_ns" => ints(rows.map(|row| row.time_ns)),
                "name" => texts(rows.map(|row| row.name.as_str())),
                "unit" => texts(rows.map(|row| row.unit.as_deref())),
                "value" => Arc::new(rows.map(|row| row.value).collect::<Float64Array>()),
                "process_id" => ints(rows.map(|row| row.process.map(|process| global_id(scan.number, process)))),
                _ => return None,
            })
        })
    })))
}
