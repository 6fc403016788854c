//! The flame graph and the flame chart.

mod legend;
mod pane;

use fathom_schemas::text::printable;
use fathom_schemas::view::{Page, Query, ViewState};
use fathom_wasm_viewer::flame::Flame;
use leptos::prelude::*;

use super::timeline::{FETCH_DELAY, Viewport};
use crate::api::{self, Remote};
use crate::browser::debounced;
use crate::open_run::OpenRun;
use crate::widgets::{Scroller, Segmented};
use legend::Legend;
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

#[component]
pub fn FlameChart(run: OpenRun) -> impl IntoView {
    let viewport = Viewport::of(run);
    let scroller = Scroller::new();
    let span_and_buckets = debounced(FETCH_DELAY, move || {
        let span = run.navigation.with(|view| view.viewport);
        (span, scroller.area.get().width as usize / CHART_BUCKET_PIXELS)
    });
    let url = move || {
        let (span, buckets) = span_and_buckets.get();
        (buckets > 0).then(|| api::url("chart", run.filtered().with("viewport", span).with("buckets", [buckets])))
    };
    let flame = Remote::new(url, |bytes, _| Ok(Flame::of_chart(&api::bulk(bytes)?)));
    view! {
        <div class="bar tools">
            <strong>{move || flame.with(|flame| printable(&flame.header.title).into_owned())}</strong>
            <span class="hint">"The busiest thread that the filter keeps. Click a track's name for another."</span>
            <Legend run flame />
        </div>
        <FlamePane run flame scroller viewport />
    }
}
