//! The timeline above every view of a run, as tracks or as a heat map.

mod drag;
mod heat;
mod legend;
mod levels;
mod tracks;
mod viewport;

use fathom_schemas::view::{Page, TimelineMode};
use leptos::prelude::*;

use crate::open_run::OpenRun;
use heat::HeatPane;
use legend::StateLegend;
pub use legend::{KindLegend, is_plain};
use tracks::TrackPane;
pub use viewport::{FETCH_DELAY, TimelineKeys, Viewport};

#[component]
pub fn TimelinePane(run: OpenRun, keys: TimelineKeys) -> impl IntoView {
    let viewport = Viewport::of(run);
    let mode = run.navigation.select(|view| view.timeline);
    keys.attach(viewport);
    // An exported page has no states on its tracks, but may have them in its Threading view.
    let has_states = Memo::new(move |_| {
        run.has_waits() || (run.has_threading() && run.navigation.with(|view| view.page == Page::Threading))
    });
    let pane = move || match mode.get() {
        TimelineMode::Tracks => view! { <TrackPane run viewport keys /> }.into_any(),
        TimelineMode::HeatMap => view! { <HeatPane run viewport /> }.into_any(),
        TimelineMode::Hidden => ().into_any(),
    };
    view! { {pane}<Show when=move || has_states.get()><StateLegend run /></Show> }
}
