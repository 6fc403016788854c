//! The flame graph and the flame chart.

mod boxes;

use fathom_schemas::text::printable;
use fathom_schemas::view::Query;
use fathom_wasm_viewer::flame::Flame;
use leptos::prelude::*;

use super::run::OpenRun;
use super::timeline::{SETTLE, Viewport};
use crate::api::{self, Remote};
use crate::browser::settled;
use crate::widgets::{Segmented, Surface};
pub use boxes::Boxes;
use boxes::Legend;

/// The bar above a flame graph.
#[component]
pub fn FlameTools(run: OpenRun, flame: Remote<Flame>) -> impl IntoView {
    let navigation = run.navigation;
    let is_zoomed = move || flame.with(|flame| flame.header.path_rows > 0) == Some(true);
    let weights = move || {
        let column = flame.with(|flame| printable(&flame.header.title).into_owned()).filter(|name| !name.is_empty())?;
        Some(view! { <span class="hint">"Widths are the column "<code>{column}</code></span> })
    };
    view! {
        <div class="bar tools">
            <Segmented label="Direction" all=&[false, true] text=|is_inverted| if is_inverted { "Inverted" } else { "From the roots" }
                value=navigation.select(|view| view.is_inverted) choose=move |is_inverted| navigation.push(|view| (view.is_inverted, view.zoom) = (is_inverted, None)) />
            <Show when=is_zoomed><button on:click=move |_| navigation.push(|view| view.zoom = None)>"Reset zoom"</button></Show>
            {weights}
            <Legend run flame />
        </div>
    }
}

/// The graph of the samples that `query` asks for, or else of those that the filter keeps.
#[component]
pub fn FlameGraph(run: OpenRun, #[prop(optional)] query: Option<Signal<Query>>) -> impl IntoView {
    let navigation = run.navigation;
    let url = move || {
        let query = query.map_or_else(|| run.filtered(), |query| query.get());
        Some(api::url(
            "flame",
            navigation.with(|view| query.with("inverted", [view.is_inverted]).with("zoom", view.zoom)),
        ))
    };
    let flame = Remote::new(url, |bytes, _| Ok(Flame::of_tree(&api::bulk(bytes)?)));
    view! {
        <FlameTools run flame />
        <Boxes run flame surface=Surface::new() />
    }
}

#[component]
pub fn FlameChart(run: OpenRun) -> impl IntoView {
    let (viewport, surface) = (Viewport::of(run), Surface::new());
    let wanted = settled(SETTLE, move || {
        (run.navigation.with(|view| view.viewport), surface.frame.with(|frame| frame.width as usize / 2))
    });
    let url = move || {
        let (view, buckets) = wanted.get();
        (buckets > 0).then(|| api::url("chart", run.filtered().with("viewport", view).with("buckets", [buckets])))
    };
    let flame = Remote::new(url, |bytes, _| Ok(Flame::of_chart(&api::bulk(bytes)?)));
    view! {
        <div class="bar tools">
            <strong>{move || flame.with(|flame| printable(&flame.header.title).into_owned())}</strong>
            <span class="hint">"The busiest thread that the filter keeps. Click a track's name for another."</span>
            <Legend run flame />
        </div>
        <Boxes run flame surface viewport />
    }
}
