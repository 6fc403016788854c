//! The timeline above every view of a run, as tracks or as a heat map.

mod drag;
mod heat;
mod legend;
mod levels;
mod tracks;
mod viewport;

use fathom_schemas::view::TimelineMode;
use leptos::prelude::*;

use crate::open_run::OpenRun;
use heat::HeatPane;
pub use legend::StateLegend;
use tracks::TrackPane;
pub use viewport::{FETCH_DELAY, TimelineKeys, Viewport};

#[component]
pub fn TimelinePane(run: OpenRun, keys: TimelineKeys) -> impl IntoView {
    let viewport = Viewport::of(run);
    let mode = run.navigation.select(|view| view.timeline);
    keys.attach(viewport);
    move || match mode.get() {
        TimelineMode::Tracks => view! { <TrackPane run viewport keys /> }.into_any(),
        TimelineMode::HeatMap => view! { <HeatPane run viewport /> }.into_any(),
        TimelineMode::Hidden => ().into_any(),
    }
}
