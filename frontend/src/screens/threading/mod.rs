//! The Threading view: why the cores were not used.

mod histogram;
mod locks;
mod threads;

use fathom_schemas::api::Summary;
use fathom_schemas::events::Derived;
use fathom_schemas::units::{Unit, count, percent, seconds};
use fathom_schemas::view::{Page, Query};
use fathom_schemas::waits::{Concurrency, SyncObject};
use leptos::prelude::*;

pub use locks::top_locks;

use super::run::OpenRun;
use super::summary::findings;
use crate::api::{self, Remote};
use crate::navigation::turn_to;
use crate::widgets::{States, function_name, weight_cell};

pub fn utilization(figures: &Concurrency) -> String {
    let busy = figures.effective_cpus();
    format!("{} ({busy:.2} of {})", percent(busy / figures.usable_cpus), figures.usable_cpus)
}

/// This view shows all waits and CPU time, whichever event and object the others are on.
fn query(run: OpenRun) -> Query {
    run.filtered().without("event").without("object")
}

fn flame_link(run: OpenRun, event: Derived, object: Option<SyncObject>) -> impl IntoView {
    let about = match event {
        Derived::WaitTime => "A flame graph of where threads were blocked",
        Derived::WallTime => "A flame graph of all their time, on a CPU or off it",
        Derived::Blame => "A flame graph of what the waker did while others waited for it",
        Derived::CriticalPath => "A flame graph of all that the run's end waited for",
    };
    let link = move || {
        run.navigation.link(|view| {
            turn_to(view, Page::FlameGraph);
            (view.filter.samples.event, view.filter.samples.object, view.zoom) =
                (Some(event.name().to_owned()), object.clone(), None);
        })
    };
    (!event.needs_wakers() || run.has_wakers()).then(|| view! { <a href=link title=about>{event.label()}</a> })
}

fn metrics(figures: &Concurrency) -> impl IntoView + use<> {
    let metric = |(depth, name, key, value): (usize, &'static str, &str, i64)| {
        let value = if key.ends_with("_ns") { seconds(value) } else { count(value) };
        view! { <dt style:padding-left=format!("{}px", 12 * depth)>{name}</dt><dd class="number">{value}</dd> }
    };
    view! { <dl class="facts metrics" aria-label="Metrics">{figures.metrics().into_iter().map(metric).collect_view()}</dl> }
}

fn critical_path(figures: &Concurrency, run: OpenRun) -> AnyView {
    let Some(path) = &figures.critical_path else {
        return view! { <p class="dim">"Not measured: this run does not have who woke whom. Record it with Fathom, under sudo."</p> }.into_any();
    };
    let row = |found: &fathom_schemas::api::Hotspot| {
        let function = found.label.function();
        let link = move || {
            run.navigation.link(|view| {
                turn_to(view, Page::Source);
                (view.filter.samples.event, view.filter.samples.object) =
                    (Some(Derived::CriticalPath.name().to_owned()), None);
                view.function = function.clone();
            })
        };
        let title = format!("Running {}, waiting {}", seconds(found.own), seconds(found.total - found.own));
        view! { <a class="row path" href=link title=title><span class="tree">{function_name(&found.label)}</span>{weight_cell(Some(found.total), figures.observed_ns, Unit::Time)}</a> }
    };
    view! { <div aria-label="Critical path">{path.iter().map(row).collect_view()}</div> }.into_any()
}

#[component]
pub fn ThreadingView(run: OpenRun) -> impl IntoView {
    let summary = Remote::<Summary>::json(move || Some(api::url("summary", query(run))));
    let side = move || {
        let summary = summary.value.get()?;
        let figures = summary.concurrency.as_ref()?;
        Some(view! {
            <h2>"Effective CPU Utilization"<strong>{utilization(figures)}</strong></h2>
            {histogram::histogram(figures, run.navigation)}
            <h2>"Critical Path"</h2>
            {critical_path(figures, run)}
            <h2>"Time"</h2>
            {metrics(figures)}
        })
    };
    let empty = |summary: &Summary| {
        summary.concurrency.is_none().then_some("This run has no waits. Record with `fathom collect threading`.")
    };
    let links = move || Derived::ALL.iter().map(|&event| flame_link(run, event, None)).collect_view();
    view! {
        <section class="pane">
            <div class="scroll summary threading">
                <div>
                    {move || summary.with(|summary| findings(summary.findings.iter()))}
                    <h2>"Waits by Object"<nav aria-label="Flame graphs">"Flame graphs:"{links}</nav></h2>
                    <locks::Locks run />
                    <h2>"Threads"</h2>
                    <threads::Threads run />
                </div>
                <div>{side}</div>
            </div>
            <States of=summary empty />
        </section>
    }
}
