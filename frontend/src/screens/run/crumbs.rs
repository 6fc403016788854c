//! The breadcrumb: a button for each part of the filter, which removes that part.

use fathom_schemas::api::Overview;
use fathom_schemas::filter::Filter;
use fathom_schemas::text::{printable, shorten};
use leptos::prelude::*;

use crate::access;
use crate::open_run::{OpenRun, range_text};
use crate::screens::timeline::KindLegend;

const NAME_CHARS: usize = 36;

#[derive(Clone, PartialEq)]
struct Crumb {
    kind: &'static str,
    text: String,
    /// The filter without this part.
    remainder: Filter,
}

fn crumbs(filter: &Filter, overview: Option<&Overview>) -> Vec<Crumb> {
    let mut crumbs = Vec::new();
    let mut add = |kind, text: &str, remove: &dyn Fn(&mut Filter)| {
        let mut remainder = filter.clone();
        remove(&mut remainder);
        crumbs.push(Crumb { kind, text: shorten(&printable(text), NAME_CHARS), remainder });
    };
    if let Some(range) = filter.samples.range {
        add("Range", &range_text(range), &|filter| filter.samples.range = None);
    }
    for &id in &filter.samples.processes {
        let process = overview.and_then(|overview| overview.processes.get(id as usize));
        let name = process.map_or(id.to_string(), |process| format!("{} ({})", process.name, process.pid));
        add("Process", &name, &|filter| filter.samples.processes.retain(|&other| other != id));
    }
    for &id in &filter.samples.threads {
        let thread = overview.and_then(|overview| overview.thread(id));
        let name = thread.map_or(id.to_string(), |thread| format!("{} ({})", thread.name, thread.tid));
        add("Thread", &name, &|filter| filter.samples.threads.retain(|&other| other != id));
    }
    if !filter.samples.busy_cpus.is_empty() {
        let counts: Vec<_> = filter.samples.busy_cpus.iter().map(u32::to_string).collect();
        add("Busy CPUs", &counts.join(", "), &|filter| filter.samples.busy_cpus.clear());
    }
    if let Some(object) = &filter.samples.object {
        add("Waits on", &object.title(), &|filter| filter.samples.object = None);
    }
    if let Some(task) = &filter.samples.task {
        add("During", task, &|filter| filter.samples.task = None);
    }
    for module in &filter.shape.modules {
        add("Module", module, &|filter| filter.shape.modules.retain(|other| other != module));
    }
    if !filter.shape.search.is_empty() {
        add("Search", &filter.shape.search, &|filter| filter.shape.search.clear());
    }
    for (index, transform) in filter.shape.transforms.iter().enumerate() {
        add(transform.kind.label(), transform.subject(), &|filter| _ = filter.shape.transforms.remove(index));
    }
    crumbs
}

/// The row of buttons. It keeps its height when it is empty, so that the first filter does not move the view.
#[component]
pub fn Crumbs(run: OpenRun) -> impl IntoView {
    let navigation = run.navigation;
    let filter = navigation.select(|view| view.filter.clone());
    let crumbs = Memo::new(move |_| crumbs(&filter.get(), run.overview.value.get().as_deref()));
    let whole = if access::has_server() { "Whole run" } else { "Whole export" };
    let hint = if access::has_server() {
        "Drag on the timeline to keep a range, or click a track's name."
    } else {
        "This page was exported. A drag on the timeline zooms in, and a click zooms out."
    };
    let clear = move |_| navigation.push(|view| view.filter = Filter::default());
    let crumb_view = move |Crumb { kind, text, remainder }| {
        let remove = move |_| navigation.push(|view| view.filter = remainder.clone());
        view! { <li><button class="crumb" title="Remove this step" on:click=remove><small>{kind}</small>" "{text}</button></li> }
    };
    view! {
        <ol class="bar crumbs" aria-label="Breadcrumb">
            <li><button class="quiet" title="Clear every filter (x)" on:click=clear>{whole}</button></li>
            {move || crumbs.get().into_iter().map(crumb_view).collect_view()}
            <Show when=move || crumbs.with(Vec::is_empty) && run.has_times()><li class="hint">{hint}</li></Show>
            <KindLegend run />
        </ol>
    }
}
