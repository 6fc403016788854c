//! Where each thread's wall time went.

use fathom_schemas::text::printable;
use fathom_schemas::units::{seconds, share};
use fathom_schemas::waits::{ThreadState, ThreadTimes, Top};
use fathom_wasm_viewer::palette::Palette;
use leptos::prelude::*;

use crate::access;
use crate::api::{self, Remote};
use crate::open_run::OpenRun;
use crate::theme::theme;
use crate::widgets::Problem;

const TIME_HEADINGS: [&str; 6] = ["Effective", "Spin", "Overhead", "Preempted", "Sync Wait", "For Work"];

/// A thread's times, with a stacked bar of them. A bar of `longest_ns` fills its cell.
fn thread_row(thread: &ThreadTimes, longest_ns: i64, palette: &Palette, run: OpenRun) -> impl IntoView + use<> {
    let ThreadTimes { id, times, by_state, .. } = *thread;
    let link = move || {
        run.navigation.link(|view| {
            view.filter.samples.threads = vec![id];
            view.filter.samples.processes.clear();
        })
    };
    let action = if access::has_server() { "Keep only this" } else { "A" };
    let title = format!("{action} thread of {}", printable(&thread.process));
    let part = |(&state, ns): (&ThreadState, i64)| {
        let width = format!("{:.2}%", 100.0 * share(ns, longest_ns));
        let title = format!("{}: {}", state.label(), seconds(ns));
        (ns > 0).then(|| view! { <i style:width=width style:background=palette.of_state(state).css() title=title></i> })
    };
    // A time that is printed as 0.000s is dimmed.
    let cell = |ns: i64| view! { <span class="number" class:dim={ns < 500_000}>{seconds(ns)}</span> };
    view! {
        <a class="row threads" href=move || access::has_server().then(link) title=title>
            <span class="name">{format!("{} ({})", printable(&thread.name), thread.tid)}</span>
            <span class="parts">{ThreadState::ALL.iter().zip(by_state).filter_map(part).collect_view()}</span>
            {[times.effective_ns, times.spin_ns, times.overhead_ns, times.preempted_ns, times.sync_ns, times.for_work_ns].map(cell)}
        </a>
    }
}

#[component]
pub fn Threads(run: OpenRun) -> impl IntoView {
    let theme = theme();
    let threads = Remote::<Top<ThreadTimes>>::json(move || {
        run.has_threading().then(|| api::url("threads", run.filtered_for_all_events()))
    });
    let rows = move || {
        let threads = threads.value.get()?;
        let longest_ns = threads.rows.iter().map(|thread| thread.times.wall_ns()).max()?;
        let rows = threads.rows.iter().map(|thread| thread_row(thread, longest_ns, theme.palette(), run));
        let is_cut = threads.count as usize > threads.rows.len();
        let note = is_cut.then(|| format!("These have the most CPU time of {} threads.", threads.count));
        Some((rows.collect_view(), note.map(|note| view! { <p class="notice">{note}</p> })))
    };
    view! {
        <div role="group" aria-label="Threads">
            <div class="row head threads">
                <span>"Thread"</span><span>"Wall Time"</span>
                {TIME_HEADINGS.map(|name| view! { <span class="number">{name}</span> })}
            </div>
            {rows}
            {move || threads.failure.get().map(|failure| view! { <Problem message=failure.message /> })}
        </div>
    }
}
