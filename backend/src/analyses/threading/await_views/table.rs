//! The rows of the SQL table `awaits` and of the table function `kept_awaits`.

use std::sync::Arc;

use fathom_schemas::filter::{Filter, SampleFilter, TimeRange};

use super::selected;
use crate::Result;
use crate::analyses::table::{Batches, Scan, batch_ranges, booleans, floats, gather, ints, no_batches, texts};
use crate::analyses::threading::run::Threading;
use crate::analyses::threading::window::TimeWindow;
use crate::model::{Profile, Selection, ThreadId};

struct Row {
    range: TimeRange,
    thread: ThreadId,
    site: usize,
    await_ns: i64,
    idle_ns: i64,
}

/// Applies the filter's range, busy CPUs, object and task.
fn kept_rows(profile: &Arc<Profile>, threading: &Threading, filter: &SampleFilter) -> Result<Vec<Row>> {
    let only_task = SampleFilter { task: filter.task.clone(), ..SampleFilter::default() };
    let selection = Selection::without_samples(profile, &Filter { samples: only_task, ..Filter::default() })?;
    let window = TimeWindow::new(threading, filter);
    let kept = selected(&selection, &window)
        .filter(|kept| filter.object.as_ref().is_none_or(|wanted| *wanted == kept.site.object));
    let rows = kept.map(|kept| Row {
        range: kept.range,
        thread: kept.span.thread,
        site: kept.span.site,
        await_ns: kept.await_ns,
        idle_ns: kept.idle_ns,
    });
    Ok(rows.collect())
}

pub async fn awaits_table(profile: Arc<Profile>, scan: Scan) -> Result<Batches> {
    let Some(threading) = Threading::load(&profile).await? else { return Ok(no_batches()) };
    let kept = kept_rows(&profile, &threading, &scan.filter.clone().unwrap_or_default().samples)?;
    let by_thread = scan.thread_columns(&profile);
    let by_frame = scan.frame_columns(&profile);
    Ok(Box::new(batch_ranges(kept.len()).map(move |range| {
        let rows = &kept[range];
        scan.batch(rows.len(), |name| {
            let rows = rows.iter();
            let sites = rows.clone().map(|row| &threading.awaits.sites[row.site]);
            Some(match name {
                "start_ns" => ints(rows.map(|row| row.range.start_ns)),
                "duration_ns" => ints(rows.map(|row| row.range.length_ns())),
                "tasks" => floats(rows.map(|row| row.await_ns as f64 / row.range.length_ns() as f64)),
                "await_ns" => ints(rows.map(|row| row.await_ns)),
                "idle_ns" => ints(rows.map(|row| row.idle_ns)),
                "kind" => texts(sites.map(|site| site.object.kind.name())),
                "reason" => texts(sites.map(|site| site.reason.name())),
                "object" => texts(sites.map(|site| site.object.name.as_str())),
                "is_for_work" => booleans(sites.map(|site| site.is_for_work)),
                "stack_id" => ints(sites.map(|site| scan.global_id(site.stack))),
                _ => match by_thread.get(name) {
                    Some(values) => gather(values, rows.map(|row| row.thread))?,
                    None => gather(by_frame.get(name)?, sites.map(|site| site.caller.row))?,
                },
            })
        })
    })))
}
