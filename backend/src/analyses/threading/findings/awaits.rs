//! Findings about goroutines and asyncio tasks: the lock that they queue on, and the code whose awaits take longest.
//!
//! Tasks that only wait for work do not count.

use fathom_schemas::api::Finding;
use fathom_schemas::events::Derived;
use fathom_schemas::text::shorten;
use fathom_schemas::units::{percent, seconds, share};
use fathom_schemas::view::Page;
use fathom_schemas::waits::{AwaitReason, WaitKind};
use rustc_hash::FxHashMap;

use super::context::{Context, NAME_CHARS, NOTABLE};
use super::lines::{heaviest_line, line_of, place, ranked};
use crate::analyses::threading::await_views;
use crate::analyses::threading::awaits::AwaitSite;
use crate::analyses::threading::buckets::merge_overlaps;
use crate::analyses::threading::usage::WaitClass;
use crate::model::{FrameRef, FunctionId};

/// A lock or a function is named from this share of the await time.
const LEAST_SHARE: f64 = 0.2;
/// A function's awaits are spread over its lines if none has this share of them.
const ONE_LINE_SHARE: f64 = 0.75;
/// The lines that are listed have at least this share of their function's awaits.
const LISTED_LINE_SHARE: f64 = 0.03;
const MAX_LISTED_LINES: usize = 8;
/// With tasks ready for this share of the run and of the await time, their loop sets the pace.
const READY_SHARE: f64 = 0.5;

/// A site, with its kept await time.
type Weighted<'a> = (&'a AwaitSite, i64);

/// A finding, with the await time that it is about.
type Explained = (Finding, i64);

fn total(sites: &[Weighted]) -> i64 {
    sites.iter().fold(0, |sum, (_, ns)| sum.saturating_add(*ns))
}

/// The one that explains most await time comes first.
pub fn find(context: &Context) -> Vec<Finding> {
    let sites = &context.threading.awaits.sites;
    let kept = await_views::selected(context.selection, &context.window).map(|kept| (kept.span.site, kept.await_ns));
    let all = Vec::from_iter(ranked(kept).into_iter().map(|(site, ns)| (&sites[site], ns)));
    let where_site = |is_wanted: &dyn Fn(&AwaitSite) -> bool| {
        Vec::from_iter(all.iter().copied().filter(|(site, _)| is_wanted(site)))
    };
    let on_locks = where_site(&|site| WaitClass::of_await(site) == Some(WaitClass::TaskLock));
    let on_others = where_site(&|site| WaitClass::of_await(site) == Some(WaitClass::Task));
    let ready = where_site(&|site| site.reason == AwaitReason::Ready);
    let ready_ns = if is_loop_mostly_behind(context) { total(&ready) } else { 0 };
    let all_ns = total(&on_locks).saturating_add(total(&on_others)).saturating_add(ready_ns);
    let findings = [
        convoy(context, &on_locks, all_ns),
        busy_loop(context, ready_ns, all_ns),
        slow_await(context, &on_others, all_ns),
    ];
    let mut findings = Vec::from_iter(findings.into_iter().flatten());
    findings.sort_by_key(|&(_, await_ns)| -await_ns);
    findings.into_iter().map(|(finding, _)| finding).collect()
}

/// Whether tasks were ready for most of the time. When thousands are made or cancelled at once, that is only a burst.
fn is_loop_mostly_behind(context: &Context) -> bool {
    let kept = await_views::selected(context.selection, &context.window);
    let ready = kept.filter(|kept| kept.site.reason == AwaitReason::Ready).map(|kept| kept.range);
    let behind_ns = merge_overlaps(ready.collect()).into_iter().map(|range| context.window.observed_ns(range)).sum();
    share(behind_ns, context.concurrency.observed_ns) >= READY_SHARE
}

/// The time in which tasks of a class waited while one of `cores` had nothing to run. None if that is not notable.
fn held_up_ns(context: &Context, class: WaitClass, cores: f64) -> Option<i64> {
    let ns = context.window.integrate(|usage| usage.waiting(class).min(cores as f32 - usage.running).clamp(0.0, 1.0));
    (ns >= NOTABLE * context.concurrency.observed_ns as f64).then_some(ns as i64)
}

fn convoy(context: &Context, sites: &[Weighted], all_ns: i64) -> Option<Explained> {
    let &(object, lock_ns) = ranked(sites.iter().map(|&(site, ns)| (&site.object, ns))).first()?;
    let saving_ns = held_up_ns(context, WaitClass::TaskLock, context.concurrency.usable_cpus)?;
    if share(lock_ns, all_ns) < LEAST_SHARE {
        return None;
    }
    let callers =
        Vec::from_iter(sites.iter().filter(|(site, _)| site.object == *object).map(|&(site, ns)| (site.caller, ns)));
    let (caller, _) = heaviest_line(context, &callers)?;
    let name = if object.name.starts_with("in ") { "a lock".to_owned() } else { shorten(&object.name, NAME_CHARS) };
    let text = format!(
        "A lock convoy: on average {:.1} tasks queued on {name}, most of all in {}. That is {}, or {} of the await time that is not for work. Hold it for less, or split it.",
        share(lock_ns, context.concurrency.observed_ns),
        place(context, caller),
        seconds(lock_ns),
        percent(share(lock_ns, all_ns))
    );
    let mut view = context.view(Page::Threading);
    view.lock = Some(object.clone());
    Some((context.finding("convoy", &text, saving_ns.min(lock_ns), "See who waits", &view), lock_ns))
}

fn busy_loop(context: &Context, ready_ns: i64, all_ns: i64) -> Option<Explained> {
    let mean_ready = share(ready_ns, context.concurrency.observed_ns);
    if share(ready_ns, all_ns) < READY_SHARE || mean_ready < 1.0 {
        return None;
    }
    let text = format!(
        "The event loop is behind: on average {mean_ready:.1} tasks were ready and waited for it, which is {} of the await time that is not for work. Take work off its thread, or run more processes.",
        percent(share(ready_ns, all_ns))
    );
    let mut view = context.view(Page::FlameGraph);
    view.filter.samples.event = Some(Derived::WallTime.name().to_owned());
    let link = view.query().to_string();
    Some((
        Finding {
            code: "busy_loop".to_owned(),
            saving_ns: None,
            text,
            link_text: "See what its thread does".to_owned(),
            link,
        },
        ready_ns,
    ))
}

fn slow_await(context: &Context, sites: &[Weighted], all_ns: i64) -> Option<Explained> {
    let held_up_ns = held_up_ns(context, WaitClass::Task, context.fillable_cores)?;
    let of_all =
        |ns| format!("{}, or {} of the await time that is not for work", seconds(ns), percent(share(ns, all_ns)));
    let (frame, ns, text) = match spread_function(context, sites) {
        Some(Spread { function, ns, heaviest, lines }) => {
            let text = format!(
                "Tasks wait in {} for {}, on lines {}, longest in {}. If those waits do not depend on one another, start them together.",
                context.function_name(function),
                of_all(ns),
                Vec::from_iter(lines.iter().map(u32::to_string)).join(", "),
                place(context, heaviest)
            );
            (heaviest, ns, text)
        }
        None => {
            let callers = Vec::from_iter(sites.iter().map(|&(site, ns)| (site.caller, ns)));
            let (caller, ns) = heaviest_line(context, &callers)?;
            let (site, _) = sites.iter().find(|(site, _)| site.caller.row == caller.row)?;
            (caller, ns, format!("Tasks wait in {} for {}. {}", place(context, caller), of_all(ns), advice(site)))
        }
    };
    let mut view = context.view(Page::Source);
    view.filter.samples.event = Some(Derived::AwaitTime.name().to_owned());
    view.function = context.selection.profile.label(frame.function).function();
    view.tables.line = line_of(context, frame);
    (share(ns, all_ns) >= LEAST_SHARE)
        .then(|| (context.finding("slow_await", &text, held_up_ns.min(ns), "See the lines", &view), ns))
}

fn advice(site: &AwaitSite) -> &'static str {
    match (site.reason, site.object.kind) {
        (AwaitReason::Sleep, _) => "They sleep there. Sleep less, or wait for the event itself.",
        (AwaitReason::Semaphore, _) => "They queue for a semaphore. Raise its limit, or hold it for less.",
        (AwaitReason::Send, _) => "They send to a queue that is full. Speed up what takes from it.",
        (_, WaitKind::Channel | WaitKind::Condvar) => "Speed up the task that they wait for.",
        _ => "Speed up what they wait for, or ask for it less often.",
    }
}

/// A function that waits on several lines.
struct Spread {
    function: FunctionId,
    ns: i64,
    heaviest: FrameRef,
    lines: Vec<u32>,
}

/// The innermost function that has most of the time under it, on several of its lines.
fn spread_function(context: &Context, sites: &[Weighted]) -> Option<Spread> {
    let mut frames_by_function = FxHashMap::<FunctionId, Vec<(FrameRef, i64)>>::default();
    for &(site, ns) in sites {
        for (depth, &frame) in site.own_frames.iter().enumerate() {
            // Recursion counts once.
            if site.own_frames[..depth].iter().all(|inner| inner.function != frame.function) {
                frames_by_function.entry(frame.function).or_default().push((frame, ns));
            }
        }
    }
    let spread = |function: FunctionId| {
        let frames = frames_by_function.get(&function)?;
        let by_line = ranked(frames.iter().map(|&(frame, ns)| (line_of(context, frame), ns)));
        let ns = by_line.iter().fold(0i64, |sum, (_, ns)| sum.saturating_add(*ns));
        let (heaviest, heaviest_ns) = heaviest_line(context, frames)?;
        let listed = by_line.iter().filter(|&&(_, line_ns)| share(line_ns, ns) >= LISTED_LINE_SHARE);
        let mut lines = Vec::from_iter(listed.filter_map(|&(line, _)| line).take(MAX_LISTED_LINES));
        lines.sort_unstable();
        let is_spread = lines.len() > 1 && share(heaviest_ns, ns) < ONE_LINE_SHARE;
        (is_spread && ns > total(sites) / 2).then_some(Spread { function, ns, heaviest, lines })
    };
    // A function with most of the time is on the stacks of the heaviest sites.
    let candidates = sites.iter().take(MAX_LISTED_LINES).flat_map(|(site, _)| &site.own_frames);
    candidates.map(|frame| frame.function).find_map(spread)
}
