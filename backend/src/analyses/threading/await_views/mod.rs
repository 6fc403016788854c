//! The awaits that a filter keeps, and the tables that are made of them.

mod locks;
mod table;

use fathom_schemas::filter::TimeRange;
use fathom_schemas::waits::AwaitTimes;

pub(super) use locks::{locks, waiters};
pub(crate) use table::awaits_table;

use super::awaits::{AwaitSite, AwaitSpan, Awaits};
use super::buckets::merge_overlaps;
use super::usage::WaitClass;
use super::window::TimeWindow;
use crate::model::{Origin, Selection};

/// The part of a span that a filter keeps.
pub struct KeptAwait<'a> {
    pub span: &'a AwaitSpan,
    pub range: TimeRange,
    pub site: &'a AwaitSite,
    pub await_ns: i64,
    pub idle_ns: i64,
}

/// The parts of spans that the window and the selection's task keep.
pub fn in_window_and_task<'a>(selection: &Selection, window: &TimeWindow<'a>) -> impl Iterator<Item = KeptAwait<'a>> {
    let Awaits { spans, sites } = &window.threading.awaits;
    let parts = spans.iter().flat_map(|span| {
        let in_task = span.range.within(window.range).map(|range| selection.parts_in_task(span.thread, range));
        merge_overlaps(in_task.unwrap_or_default()).into_iter().map(move |range| (span, range))
    });
    parts.filter_map(|(span, range)| {
        let site = &sites[span.site];
        let of_all_tasks = |ns: i64| (ns as f64 * span.tasks).round() as i64;
        let await_ns = of_all_tasks(window.kept_ns(range));
        let idle_ns = WaitClass::of_await(site).map_or(0, |class| of_all_tasks(window.idle_ns(class, range)));
        (await_ns > 0).then_some(KeptAwait { span, range, site, await_ns, idle_ns })
    })
}

/// Those of them that the selection's threads and shape keep too.
pub fn selected<'a>(selection: &Selection, window: &TimeWindow<'a>) -> impl Iterator<Item = KeptAwait<'a>> {
    in_window_and_task(selection, window).filter(|kept| selection.keeps_origin(kept.origin()))
}

impl KeptAwait<'_> {
    /// It counts as a sample at its end.
    pub fn origin(&self) -> Origin {
        Origin { time_ns: self.range.end_ns - 1, thread: self.span.thread, stack: self.site.stack }
    }
}

/// None if the run has no awaits at all.
pub fn times(selection: &Selection, window: &TimeWindow) -> Option<AwaitTimes> {
    let mut times = AwaitTimes::default();
    for kept in selected(selection, window) {
        times.total_ns = times.total_ns.saturating_add(kept.await_ns);
        if kept.site.is_for_work {
            times.for_work_ns = times.for_work_ns.saturating_add(kept.await_ns);
        }
    }
    (!window.threading.awaits.spans.is_empty()).then_some(times)
}
