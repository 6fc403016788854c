//! Where each thread's wall time went.

use fathom_schemas::text::printable;
use fathom_schemas::units::{seconds, share};
use fathom_schemas::waits::{ThreadTimes, Top};
use leptos::prelude::*;

use super::query;
use crate::api::{self, Remote};
use crate::screens::run::OpenRun;
use crate::theme::theme;
use crate::widgets::Problem;

#[component]
pub fn Threads(run: OpenRun) -> impl IntoView {
    let (threads, theme) = (
        Remote::<Top<ThreadTimes>>::json(move || Some(api::url("threads", query(run))).filter(|_| run.has_waits())),
        theme(),
    );
    let row = move |thread: &ThreadTimes, longest_ns: i64| {
        let (id, times, [running, spinning, preempted, _, waiting]) = (thread.id, thread.times, theme.palette().states);
        let link = move || {
            run.navigation
                .link(|view| (view.filter.samples.threads, view.filter.samples.processes) = (vec![id], Vec::new()))
        };
        let parts = [
            (times.effective_ns + times.overhead_ns, running),
            (times.spin_ns, spinning),
            (times.preempted_ns, preempted),
            (times.sync_ns, waiting),
        ];
        let part = |(ns, colour): (i64, fathom_wasm_viewer::palette::Colour)| {
            view! { <i style:width=format!("{:.2}%", 100.0 * share(ns, longest_ns)) style:background=colour.css()></i> }
        };
        let figures = [times.effective_ns, times.spin_ns, times.overhead_ns, times.preempted_ns, times.sync_ns];
        view! {
            <a class="row threads" href=link title=format!("Keep only this thread of {}", printable(&thread.process))>
                <span class="name">{format!("{} ({})", printable(&thread.name), thread.tid)}</span>
                <span class="parts">{parts.map(part)}</span>
                {figures.map(|ns| view! { <span class="number" class:dim={ns < 500_000}>{seconds(ns)}</span> })}
            </a>
        }
    };
    let rows = move || {
        let found = threads.value.get()?;
        let longest_ns = found.rows.iter().map(|thread| thread.times.wall_ns()).max()?;
        let more = (found.count as usize > found.rows.len()).then(
            || view! { <p class="notice">{format!("These have the most CPU time of {} threads.", found.count)}</p> },
        );
        Some((found.rows.iter().map(|thread| row(thread, longest_ns)).collect_view(), more))
    };
    view! {
        <div role="group" aria-label="Threads">
            <div class="row head threads">
                <span>"Thread"</span><span>"Wall Time"</span>
                {["Effective", "Spin", "Overhead", "Preempted", "Sync Wait"].map(|name| view! { <span class="number">{name}</span> })}
            </div>
            {rows}
            {move || threads.failure.get().map(|failure| view! { <Problem message=failure.message /> })}
        </div>
    }
}
