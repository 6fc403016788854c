//! Fetches what a threading run adds to the tracks, and explains its colours.

use fathom_schemas::api::Lane;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::units::percent;
use fathom_schemas::view::Query;
use fathom_schemas::waits::{Handovers, State};
use fathom_wasm_viewer::states::States;
use leptos::prelude::*;

use crate::api::{self, Outcome, Remote};
use crate::screens::run::OpenRun;
use crate::theme::theme;

/// Lanes, a span, and a number of buckets.
pub type Wanted = Option<(Vec<Lane>, TimeRange, usize)>;

pub fn lanes_in(url: &str) -> Outcome<Vec<Lane>> {
    Query::parse(url.split_once('?').unwrap_or_default().1).all("lane").map_err(api::failure)
}

/// Both stay empty in any other run.
pub fn fetch(run: OpenRun, wanted: Memo<Wanted>) -> (Remote<States>, Remote<Handovers>) {
    let url = move |route| {
        let (lanes, view, buckets) = wanted.get()?;
        let lanes = lanes.into_iter().filter(|lane| *lane != Lane::All);
        Some(api::url(route, run.query().with("lane", lanes).with("viewport", [view]).with("buckets", [buckets])))
    };
    let decode = |bytes: &[u8], url: &str| Ok(States { lanes: lanes_in(url)?, states: api::bulk(bytes)? });
    (
        Remote::new(move || url("states").filter(|_| run.has_waits()), decode),
        Remote::json(move || url("handovers").filter(|_| run.has_wakers())),
    )
}

/// For a tooltip.
pub fn describe(state: &State) -> impl Iterator<Item = (&'static str, String)> + use<> {
    State::LABELS
        .into_iter()
        .zip(state.shares())
        .filter(|(_, share)| *share > 0.0)
        .map(|(label, share)| (label, percent(share.into())))
}

#[component]
pub fn StateLegend(run: OpenRun) -> impl IntoView {
    let theme = theme();
    let entry = move |(index, label): (usize, &'static str)| {
        view! { <span><i style:background=move || theme.palette().states[index].css()></i>{label}</span> }
    };
    view! {
        <li class="legend" aria-label="Thread states">
            {State::LABELS.into_iter().enumerate().map(entry).collect_view()}
            <Show when=move || run.has_wakers()><span><i class="path"></i>"Critical path"</span><span>"↓ Wake-up"</span></Show>
        </li>
    }
}
