//! The flame graph and the flame chart.

mod input;
mod layout;
mod legend;
mod open_threads;
mod pane;
mod tip;

use fathom_schemas::text::printable;
use fathom_schemas::view::{DEFAULT_CHART_THREADS, MAX_CHART_THREADS, Page, Query, ViewState};
use fathom_wasm_viewer::flame::Flame;
use leptos::prelude::*;

use super::timeline::{FETCH_DELAY, TimelineKeys, Viewport};
use crate::api::{self, Remote};
use crate::browser::debounced;
use crate::open_run::OpenRun;
use crate::widgets::{Menu, MenuItem, Scroller, Segmented, Toggle};
use legend::Legend;
use open_threads::AllThreadsButton;
pub use pane::FlamePane;

const CHART_BUCKET_PIXELS: usize = 2;

/// The run's modules, heaviest first, which decides their colours.
fn modules(run: OpenRun) -> Memo<Vec<String>> {
    Memo::new(move |_| run.overview.with(|overview| overview.modules.clone()).unwrap_or_default())
}

/// The search whose matches get their own colour. No filter applies to the graph of an SQL query.
fn highlighted_search(view: &ViewState) -> &str {
    if view.page == Page::Sql { "" } else { view.filter.shape.search.trim() }
}

/// Adds the view's direction and zoom to the request for a flame graph.
pub fn with_direction_and_zoom(query: Query, run: OpenRun) -> Query {
    run.navigation.with(|view| query.with("inverted", [view.is_inverted]).with("zoom", view.zoom))
}

/// The bar above a flame graph.
#[component]
pub fn FlameTools(run: OpenRun, flame: Remote<Flame>) -> impl IntoView {
    let navigation = run.navigation;
    let set_inverted = move |is_inverted| {
        navigation.push(|view| {
            view.is_inverted = is_inverted;
            view.zoom = None;
        })
    };
    let is_zoomed = move || flame.is_some_and(|flame| flame.header.path_rows > 0);
    let has_trunk =
        move || !navigation.with(|view| view.is_inverted) && flame.is_some_and(|flame| !flame.trunks.is_empty());
    let is_folded = navigation.select(|view| !view.shows_trunk);
    // Only the graph of an SQL query has a title.
    let weight_column = move || {
        let column = flame.with(|flame| printable(&flame.header.title).into_owned()).filter(|name| !name.is_empty())?;
        Some(view! { <span class="hint">"Widths are the column "<code>{column}</code></span> })
    };
    view! {
        <div class="bar tools">
            <Segmented label="Direction" all=&[false, true]
                text=|is_inverted| if is_inverted { "Inverted" } else { "From the roots" }
                value=navigation.select(|view| view.is_inverted) choose=set_inverted />
            <Show when=has_trunk>
                <Toggle label="Fold common callers" is_on=is_folded
                    set=move |is_on| navigation.push(|view| view.shows_trunk = !is_on) />
            </Show>
            <Show when=is_zoomed>
                <button on:click=move |_| navigation.push(|view| view.zoom = None)>"Reset zoom"</button>
            </Show>
            {weight_column}
            <Legend run flame />
        </div>
    }
}

/// The graph of the samples that `query` asks for, or else of those that the filter keeps.
#[component]
pub fn FlameGraph(run: OpenRun, #[prop(optional)] query: Option<Signal<Query>>) -> impl IntoView {
    let url = move || {
        let query = query.map_or_else(|| run.filtered(), |query| query.get());
        Some(api::url("flame", with_direction_and_zoom(query, run)))
    };
    let flame = Remote::new(url, |bytes, _| Ok(Flame::of_tree(&api::bulk(bytes)?)));
    view! {
        <FlameTools run flame />
        <FlamePane run flame />
    }
}

/// How many of the threads that have samples in the time on show are in the chart.
fn threads_text(chart: &Flame) -> String {
    match (chart.threads.len(), chart.header.more_threads as usize) {
        (0, _) => "No thread ran in this time.".to_owned(),
        (1, 0) => "1 thread ran in this time.".to_owned(),
        (shown, 0) => format!("{shown} threads ran in this time. A click on a name opens or closes one."),
        (shown, more) => {
            format!("{shown} of the {} threads that ran in this time. Pick others in the timeline.", shown + more)
        }
    }
}

#[component]
pub fn FlameChart(run: OpenRun, keys: TimelineKeys) -> impl IntoView {
    let navigation = run.navigation;
    let viewport = Viewport::of(run);
    let scroller = Scroller::new();
    let span_and_buckets = debounced(FETCH_DELAY, move || {
        let span = navigation.with(|view| view.viewport);
        (span, scroller.area.get().width as usize / CHART_BUCKET_PIXELS)
    });
    let limit = navigation.select(ViewState::chart_thread_limit);
    let url = move || {
        let (span, buckets) = span_and_buckets.get();
        let query = run.filtered().with("viewport", span).with("chart-threads", [limit.get()]);
        (buckets > 0).then(|| api::url("chart", query.with("buckets", [buckets])))
    };
    let flame = Remote::new(url, |bytes, _| Ok(Flame::of_chart(&api::bulk(bytes)?)));
    let limits = Signal::derive(move || {
        let mut limits = vec![1, DEFAULT_CHART_THREADS, MAX_CHART_THREADS];
        if !limits.contains(&limit.get()) {
            limits.push(limit.get());
        }
        let text =
            |limit| if limit == 1 { "The busiest thread".to_owned() } else { format!("The {limit} busiest threads") };
        limits.into_iter().map(|limit| MenuItem::new(limit.to_string(), text(limit))).collect::<Vec<_>>()
    });
    let choose_limit = move |limit: String| {
        navigation.push(|view| view.chart_threads = limit.parse().ok().filter(|&limit| limit != DEFAULT_CHART_THREADS))
    };
    view! {
        <div class="bar tools">
            <Menu label="Threads" items=limits value=Signal::derive(move || limit.get().to_string()) choose=choose_limit />
            <AllThreadsButton navigation chart=flame />
            <span class="hint">{move || flame.with(threads_text)}</span>
            <Legend run flame />
        </div>
        <FlamePane run flame scroller viewport keys />
    }
}
