//! What threads waited on. A row opens to its waiters, their stacks and their lines.

use fathom_schemas::api::Summary;
use fathom_schemas::events::Derived;
use fathom_schemas::text::{file_name, printable, shorten};
use fathom_schemas::units::{Unit, count, duration, percent, seconds, share};
use fathom_schemas::view::Page;
use fathom_schemas::waits::{Holder, Lock, SyncObject, Top, WaitCost, Waiter};
use leptos::prelude::*;

use super::{flame_link, query};
use crate::api::{self, Remote};
use crate::navigation::turn_to;
use crate::screens::run::OpenRun;
use crate::widgets::{Problem, function_name, weight_cell};

/// Until the user asks for all.
const FIRST_ROWS: usize = 8;
const FRAME_CHARS: usize = 48;
const SHOWN_FRAMES: usize = 12;

fn header() -> impl IntoView {
    view! {
        <div class="row head locks">
            <span>"Sync Object"</span><span>"Kind"</span>
            <span class="number" title="The time of idle cores that is put down to these waits">"Idle Core Time"</span>
            <span class="number">"Wait Time"</span><span class="number">"Waits"</span><span class="number">"Threads"</span>
        </div>
    }
}

fn figures(cost: WaitCost, all_idle_ns: i64) -> impl IntoView {
    let estimated = (cost.estimated_ns > 0)
        .then(|| format!(" {} is estimated from similar waits.", percent(share(cost.estimated_ns, cost.wait_ns))));
    let title = format!(
        "{} of it with poor CPU utilization. The longest wait took {}.{}",
        seconds(cost.poor_ns),
        duration(cost.longest_ns / 1000 * 1000),
        estimated.unwrap_or_default()
    );
    let about = if share(cost.estimated_ns, cost.wait_ns) >= 0.1 { "≈ " } else { "" };
    view! {
        {weight_cell(Some(cost.idle_ns), all_idle_ns, Unit::Time)}
        <span class="number" title=title>{about}{seconds(cost.wait_ns)}</span>
        <span class="number">{count(cost.count)}</span><span class="number">{count(cost.threads.into())}</span>
    }
}

fn lock_row(lock: &Lock, all_idle_ns: i64, run: OpenRun, is_open: bool) -> impl IntoView + use<> {
    let (object, name) = (lock.object.clone(), printable(&lock.object.title()).into_owned());
    let holder = lock.holder.text(FRAME_CHARS).map(|text| match lock.holder {
        Holder::Hidden => format!(", holder {text}"),
        _ => format!(", held in {text}"),
    });
    let about = format!("in {}{}", shorten(&lock.function, FRAME_CHARS), holder.unwrap_or_default());
    let about = printable(&about).into_owned();
    let link = move || {
        run.navigation.link(|view| {
            turn_to(view, Page::Threading);
            view.lock = (!is_open).then(|| object.clone());
        })
    };
    view! {
        <a class="row locks" href=link aria-expanded=is_open.to_string()>
            <span class="tree"><span class="twisty"></span><span class="name" title=name.clone()>{name.clone()}</span>
                <small class="name" title=about.clone()>{about.clone()}</small></span>
            <span class="dim">{lock.object.kind.label()}</span>
            {figures(lock.cost, all_idle_ns)}
        </a>
    }
}

fn all_idle_ns(locks: &[Lock]) -> i64 {
    locks.iter().map(|lock| lock.cost.idle_ns).sum()
}

/// For the Summary.
pub fn top_locks(summary: &Summary, run: OpenRun) -> impl IntoView + use<> {
    let rows = summary.locks.iter().map(|lock| lock_row(lock, all_idle_ns(&summary.locks), run, false)).collect_view();
    view! { <h2>"Top Waiting Objects"</h2><div>{header()}{rows}</div> }
}

fn waiter_rows(waiter: &Waiter, object: SyncObject, all_idle_ns: i64, run: OpenRun) -> impl IntoView + use<> {
    let (function, file) = (waiter.function.function(), waiter.function.file.as_deref());
    let place = file
        .zip(waiter.line)
        .map_or("Source".to_owned(), |(file, line)| format!("{}:{line}", printable(file_name(file))));
    let link = move || {
        run.navigation.link(|view| {
            turn_to(view, Page::Source);
            (view.filter.samples.event, view.filter.samples.object) =
                (Some(Derived::WaitTime.name().to_owned()), Some(object.clone()));
            view.function = function.clone();
        })
    };
    let frames =
        waiter.stack.frames.iter().take(SHOWN_FRAMES).map(|frame| shorten(&printable(&frame.name), FRAME_CHARS));
    let frames: Vec<_> = frames.chain((waiter.stack.frames.len() > SHOWN_FRAMES).then(|| "…".to_owned())).collect();
    let more = if waiter.cost.threads as usize > waiter.thread_names.len() { ", …" } else { "" };
    view! {
        <div class="row locks">
            <span class="tree">{function_name(&waiter.function)}<a href=link>{place}</a></span><span></span>
            {figures(waiter.cost, all_idle_ns)}
        </div>
        <p><code>{frames.join(" ‹ ")}</code></p>
        <p>{printable(&waiter.thread_names.join(", ")).into_owned()}{more}</p>
    }
}

#[component]
pub fn Locks(run: OpenRun) -> impl IntoView {
    let (open, shows_all) = (run.navigation.select(|view| view.lock.clone()), RwSignal::new(false));
    let locks = Remote::<Top<Lock>>::json(move || Some(api::url("locks", query(run))).filter(|_| run.has_waits()));
    let waiters =
        Remote::<Top<Waiter>>::json(move || Some(api::url("waiters", query(run).with("lock", [open.get()?]))));
    let opened = move |object: SyncObject, all_idle_ns: i64| {
        let links = [Derived::WaitTime, Derived::Blame].map(|event| flame_link(run, event, Some(object.clone())));
        let rows = move || {
            let found = waiters.value.get().filter(|_| !waiters.is_loading.get())?;
            let more = (found.count as usize > found.rows.len())
                .then(|| view! { <p>{format!("The flame graph has all {} stacks.", found.count)}</p> });
            Some((
                found.rows.iter().map(|waiter| waiter_rows(waiter, object.clone(), all_idle_ns, run)).collect_view(),
                more,
            ))
        };
        view! { <div class="waiters" role="group" aria-label="Waiters">{rows}<nav aria-label="Flame graphs of this object">"Flame graphs of this object:"{links}</nav></div> }
    };
    let rows = move || {
        let (found, open) = (locks.value.get()?, open.get());
        let is_open = |lock: &Lock| open.as_ref() == Some(&lock.object);
        let shown =
            found.rows.iter().enumerate().filter(|(rank, lock)| *rank < FIRST_ROWS || shows_all.get() || is_open(lock));
        let all_idle_ns = all_idle_ns(&found.rows);
        let rows = shown.map(|(_, lock)| {
            (
                lock_row(lock, all_idle_ns, run, is_open(lock)),
                is_open(lock).then(|| opened(lock.object.clone(), all_idle_ns)),
            )
        });
        let rest = match found.count as usize {
            0 => view! { <p class="notice">"No thread was blocked here."</p> }.into_any(),
            all if all > FIRST_ROWS && !shows_all.get() => view! { <button class="quiet dim" on:click=move |_| shows_all.set(true)>{format!("Show more of the {all}")}</button> }.into_any(),
            all if all > found.rows.len() => view! { <p class="notice">{format!("Open as SQL lists all {all}.")}</p> }.into_any(),
            _ => ().into_any(),
        };
        Some((rows.collect_view(), rest))
    };
    let problem = move || {
        locks.failure.get().or(waiters.failure.get()).map(|failure| view! { <Problem message=failure.message /> })
    };
    view! { <div role="group" aria-label="Locks">{header()}{rows}{problem}</div> }
}
