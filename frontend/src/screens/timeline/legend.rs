//! The legends of the timeline's colours: the kinds of code, and in a threading run the states of threads.

use fathom_schemas::api::CodeKind;
use fathom_schemas::compare::Presentation;
use fathom_schemas::view::{Colouring, Page, TimelineMode};
use fathom_schemas::waits::ThreadState;
use fathom_wasm_viewer::palette::Colour;
use leptos::prelude::*;

use crate::open_run::OpenRun;
use crate::theme::theme;

/// Whether the view gives colours meanings of its own. Nothing else on the screen is then coloured by kind of code.
pub fn is_plain(run: OpenRun) -> bool {
    let analysis = run.analysis().unwrap_or_default();
    let has_own_colours = run.navigation.with(|view| match (view.page, view.baseline.presentation) {
        (Page::Analysis, _) => analysis.has_report(),
        (Page::FlameGraph | Page::FlameChart, _) | (Page::Compare, Presentation::SideBySide) => {
            view.colouring != Colouring::Kind
        }
        (Page::Compare, presentation) => presentation != Presentation::Table,
        _ => false,
    });
    has_own_colours || !analysis.has_samples()
}

fn entry(label: &'static str, colour: Colour) -> impl IntoView {
    view! { <span><i style:background=colour.css()></i>{label}</span> }
}

/// Whether tracks are on screen, in the colours of the kinds of code.
fn shows_kinds(run: OpenRun) -> Memo<bool> {
    let mode = run.navigation.select(|view| view.timeline);
    Memo::new(move |_| mode.get() == TimelineMode::Tracks && run.has_times() && !is_plain(run))
}

fn kind_entries() -> impl IntoView {
    let theme = theme();
    move || CodeKind::ALL.iter().map(|&kind| entry(kind.label(), theme.palette().kinds[kind as usize])).collect_view()
}

/// It fits beside the breadcrumb. A threading run has its kinds of code among its states.
#[component]
pub fn KindLegend(run: OpenRun) -> impl IntoView {
    let shows_kinds = shows_kinds(run);
    let has_own_legend = run.navigation.select(|view| matches!(view.page, Page::FlameGraph | Page::FlameChart));
    view! {
        <Show when=move || shows_kinds.get() && !run.has_waits() && !has_own_legend.get()>
            <li class="legend" aria-label="Kinds of code">{kind_entries()}</li>
        </Show>
    }
}

#[component]
pub fn StateLegend(run: OpenRun) -> impl IntoView {
    let theme = theme();
    let shows_kinds = shows_kinds(run);
    let states = move || {
        ThreadState::ALL.iter().map(|&state| entry(state.label(), theme.palette().of_state(state))).collect_view()
    };
    view! {
        <div class="legend states" role="group" aria-label="Thread states">
            <Show when=move || shows_kinds.get()>{kind_entries()}</Show>
            {states}
            <Show when=move || run.has_wakers()><span><i class="path"></i>"Critical path"</span></Show>
        </div>
    }
}
