//! The breadcrumb of what the filter does, and the bar of the selected function.

use fathom_schemas::api::Overview;
use fathom_schemas::filter::{Filter, TimeRange};
use fathom_schemas::text::{printable, shorten};
use fathom_schemas::units::duration;
use fathom_schemas::view::Page;
use fathom_wasm_viewer::axis::time_label;
use leptos::prelude::*;

use super::OpenRun;
use crate::access;
use crate::keys::TRANSFORM_KEYS;
use crate::navigation::Navigation;
use crate::screens::timeline::StateLegend;

const NAME_CHARS: usize = 36;

/// What kind of step it is, what it is about, and the filter without it.
type Crumb = (&'static str, String, Filter);

pub fn range_text(range: TimeRange) -> String {
    let [start, end] =
        [range.start_ns, range.end_ns].map(|time_ns| time_label(time_ns, (range.length_ns() / 100).min(1_000_000)));
    format!("{start} – {end} ({})", duration(range.length_ns() / 1000 * 1000))
}

fn crumbs(filter: &Filter, overview: Option<&Overview>) -> Vec<Crumb> {
    let mut crumbs = Vec::new();
    let mut add = |kind, text: &str, remove: &dyn Fn(&mut Filter)| {
        let mut without = filter.clone();
        remove(&mut without);
        crumbs.push((kind, shorten(&printable(text), NAME_CHARS), without));
    };
    if let Some(range) = filter.samples.range {
        add("Range", &range_text(range), &|filter| filter.samples.range = None);
    }
    let processes = overview.map_or(&[][..], |overview| &overview.processes);
    for &id in &filter.samples.processes {
        let name =
            processes.get(id as usize).map_or(id.to_string(), |process| format!("{} ({})", process.name, process.pid));
        add("Process", &name, &|filter| filter.samples.processes.retain(|&other| other != id));
    }
    for &id in &filter.samples.threads {
        let thread = processes.iter().flat_map(|process| &process.threads).find(|thread| thread.id == id);
        add(
            "Thread",
            &thread.map_or(id.to_string(), |thread| format!("{} ({})", thread.name, thread.tid)),
            &|filter| filter.samples.threads.retain(|&other| other != id),
        );
    }
    if !filter.samples.busy_cpus.is_empty() {
        let bars: Vec<_> = filter.samples.busy_cpus.iter().map(u32::to_string).collect();
        add("Busy CPUs", &bars.join(", "), &|filter| filter.samples.busy_cpus.clear());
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

/// It keeps its height when it is empty, so that the first filter does not move the view.
#[component]
pub fn Crumbs(run: OpenRun) -> impl IntoView {
    let (navigation, filter) = (run.navigation, run.navigation.select(|view| view.filter.clone()));
    let steps = Memo::new(move |_| {
        run.overview.value.with(|overview| filter.with(|filter| crumbs(filter, overview.as_deref())))
    });
    let hint = match access::has_server() {
        true => "Drag on the timeline to keep a range, or click a track's name.",
        false => "This page was exported. A drag on the timeline zooms in, and a click zooms out.",
    };
    let crumb = move |(kind, text, without): Crumb| {
        view! { <li><button class="crumb" title="Remove this step" on:click=move |_| navigation.push(|view| view.filter = without.clone())><small>{kind}</small>" "{text}</button></li> }
    };
    view! {
        <ol class="bar crumbs" aria-label="Breadcrumb">
            <li><button class="quiet" title="Clear every filter (x)" on:click=move |_| navigation.push(|view| view.filter = Filter::default())>{if access::has_server() { "Whole run" } else { "Whole export" }}</button></li>
            {move || steps.get().into_iter().map(crumb).collect_view()}
            <Show when=move || steps.with(Vec::is_empty) && run.has_times()><li class="hint">{hint}</li></Show>
            <Show when=move || run.has_waits()><StateLegend run /></Show>
        </ol>
    }
}

#[component]
pub fn Selected(navigation: Navigation) -> impl IntoView {
    let function = navigation.select(|view| view.function.clone());
    let action = move |(key, kind): (&'static str, fathom_schemas::filter::TransformKind)| {
        view! { <button class="quiet" on:click=move |_| navigation.transform(kind)>{kind.label()}" "<kbd>{key}</kbd></button> }
    };
    let content = move || {
        match function.get() {
        None => {
            view! { <span class="hint">"Select a function to focus, merge or drop it"{access::has_server().then_some(", or to see its source")}"."</span> }
                .into_any()
        }
        Some(function) => {
            let name = printable(&function.name).into_owned();
            view! {
                <span class="name" title=name.clone()>{name.clone()}</span>
                <span class="hint">{printable(&function.module).into_owned()}</span>
                <span class="spacer"></span>
                {TRANSFORM_KEYS.map(action)}
                {access::has_server().then(|| view! { <button class="quiet" on:click=move |_| navigation.show(Page::Source, None)>"Source "<kbd>"7"</kbd></button> })}
            }
            .into_any()
        }
    }
    };
    view! { <footer class="bar selected" aria-label="Selected function" aria-live="polite">{content}</footer> }
}
