//! The rows of `waits`, and of the table functions that cut a threading run to a view's filter.

use std::sync::Arc;

use datafusion::arrow::array::{UInt32Array, UInt64Array};
use datafusion::arrow::compute::take;
use fathom_schemas::filter::{Filter, SampleFilter};
use fathom_schemas::sql::global_id;

use super::columns::{batch, ints, nulls, of_frames, of_moments, of_threads, texts};
use super::tables::{BATCH_ROWS, Rows, Scan};
use crate::Result;
use crate::profile::{Profile, Selection};
use crate::threading::Window;

/// Under a filter, a wait's times are those of its kept part.
pub async fn waits(profile: Arc<Profile>, scan: Scan) -> Result<Rows> {
    let Some(threading) = profile.threading().await? else { return Ok(Box::new(std::iter::empty())) };
    let filter = scan.filter.clone().unwrap_or_default().samples;
    let samples = SampleFilter { task: filter.task.clone(), ..SampleFilter::default() };
    let selection = Selection::new(&profile, &Filter { samples, ..Filter::default() }).await?;
    let (threads, window) = (&threading.threads, Window::new(&threading, &filter));
    let is_wanted =
        |object: u32| filter.object.as_ref().is_none_or(|wanted| *wanted == threads.objects[object as usize]);
    let all = threads
        .waits
        .iter()
        .zip(&threads.evidence)
        .enumerate()
        .filter(|(_, (wait, _))| is_wanted(threads.place(wait).object) && selection.has_wait(wait));
    let kept = all.filter_map(|(row, (wait, &evidence))| {
        window.cost(wait, evidence).map(|cost| (row, cost.wait_ns, cost.idle_ns))
    });
    let (kept, from_ns): (Vec<_>, _) = (kept.collect(), window.range.start_ns);
    let (by_thread, by_frame) =
        (scan.lookups(|name| of_threads(&profile, scan.number, name)), scan.lookups(|name| of_frames(&profile, name)));
    Ok(Box::new((0..kept.len()).step_by(BATCH_ROWS).map(move |first| {
        let (threads, rows) = (&threading.threads, kept[first..kept.len().min(first + BATCH_ROWS)].iter());
        let waits = rows.clone().map(|(row, ..)| &threads.waits[*row]);
        let places = waits.clone().map(|wait| threads.place(wait));
        batch(&scan, rows.len(), |name| {
            let (rows, waits, places) = (rows.clone(), waits.clone(), places.clone());
            Some(match name {
                "start_ns" => ints(waits.map(|wait| wait.start_ns.max(from_ns))),
                "duration_ns" => ints(rows.map(|(_, wait_ns, _)| *wait_ns)),
                "idle_ns" => ints(rows.map(|(.., idle_ns)| *idle_ns)),
                "evidence" => texts(rows.map(|(row, ..)| threads.evidence[*row].name())),
                "ready_ns" => ints(waits.map(|wait| wait.ready_ns)),
                "count" => ints(waits.map(|wait| i64::from(wait.count))),
                "waker_tid" => ints(waits.map(|wait| wait.waker_tid.map(i64::from))),
                "kind" => texts(places.map(|place| place.kind.name())),
                "object" => {
                    texts(places.map(|place| {
                        Some(&*threads.objects[place.object as usize].name).filter(|name| !name.is_empty())
                    }))
                }
                "object_address" => {
                    Arc::new(waits.map(|wait| profile.code.sites[wait.site as usize].address).collect::<UInt64Array>())
                }
                "stack_id" => ints(places.map(|place| global_id(scan.number, place.stack))),
                _ => match by_thread.get(name) {
                    Some(values) => take(values, &waits.map(|wait| wait.thread).collect::<UInt32Array>(), None).ok()?,
                    None => take(
                        by_frame.get(name)?,
                        &places.map(|place| place.caller.0 as u32).collect::<UInt32Array>(),
                        None,
                    )
                    .ok()?,
                },
            })
        })
    })))
}

/// The rows of `kept_samples`: the samples of any event that a view can show, under the filter's range, bars, object and task.
pub async fn kept_samples(profile: Arc<Profile>, filter: &Filter, scan: Scan) -> Result<Rows> {
    let profile = profile.with_samples().await?;
    let selection = Selection::new(&profile, filter).await?;
    let points = selection.samples.fold(selection.range(), Vec::new, |points, point| points.push(point)).concat();
    let (by_thread, by_frame) =
        (scan.lookups(|name| of_threads(&profile, scan.number, name)), scan.lookups(|name| of_frames(&profile, name)));
    Ok(Box::new((0..points.len()).step_by(BATCH_ROWS).map(move |first| {
        let points = &points[first..points.len().min(first + BATCH_ROWS)];
        let innermost =
            |stack: u32| profile.functions.frame_rows(profile.code.stacks[stack as usize].location).start as u32;
        batch(&scan, points.len(), |name| {
            let (points, stacks) = (points.iter(), points.iter().map(|&point| selection.samples.stack_of(point)));
            Some(match name {
                "time_ns" => ints(points.map(|point| point.time_ns)),
                "weight" => ints(points.map(|point| point.weight)),
                "cpu" => ints(points.copied().map(selection.cpu_of()).map(|cpu| cpu.map(i64::from))),
                // The samples in memory do not keep these.
                "stack_state" | "full_stack_id" => nulls(),
                "task" | "frame" => of_moments(&profile, name, points.map(|point| (point.thread, point.time_ns))),
                "event" => texts(points.map(|_| selection.event().name.as_str())),
                "stack_id" => ints(stacks.map(|stack| global_id(scan.number, stack))),
                _ => match by_thread.get(name) {
                    Some(values) => {
                        take(values, &points.map(|point| point.thread).collect::<UInt32Array>(), None).ok()?
                    }
                    None => take(by_frame.get(name)?, &stacks.map(innermost).collect::<UInt32Array>(), None).ok()?,
                },
            })
        })
    })))
}
