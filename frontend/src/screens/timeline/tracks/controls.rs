//! What lies over the tracks' canvas: the controls that find and sort tracks, and the rows in words.

use fathom_schemas::text::{clip, printable};
use fathom_schemas::track_state::{TrackOrder, TrackState};
use fathom_wasm_viewer::rows::{Content, Rows};
use fathom_wasm_viewer::states::Place;
use leptos::prelude::*;

use super::layout::TrackLayout;
use crate::browser::focus;
use crate::navigation::Navigation;
use crate::widgets::{Menu, MenuItem, SearchField};

const TITLE_CHARS: usize = 80;

fn focus_tracks() {
    focus(".timeline .canvas");
}

#[component]
pub fn TrackControls(navigation: Navigation, layout: TrackLayout) -> impl IntoView {
    let width = Memo::new(move |_| format!("{}px", layout.axis().left));
    let orders: Vec<_> = TrackOrder::ALL.iter().map(|order| MenuItem::new(order.name(), order.label())).collect();
    let order = navigation.select(|view| view.tracks.order.name().to_owned());
    let is_arranged = navigation.select(|view| view.tracks != TrackState::default());
    let reset = move |_| {
        focus_tracks();
        navigation.push(|view| view.tracks = TrackState::default());
    };
    // Another search or order is another list, which is read from its start.
    let list = navigation.select(|view| (view.tracks.order, view.tracks.search.clone()));
    Effect::new(move || {
        list.with(|_| layout.scroller.scroll_to(0.0));
    });
    view! {
        <div class="track-controls" role="group" aria-label="Arrangement" style:width=move || width.get()>
            <SearchField navigation id="find-tracks" label="Find tracks" placeholder="Find tracks"
                title="Finds names, command lines, pids and tids (T)"
                text=|view| &view.tracks.search set_text=|view, text| view.tracks.search = text on_enter=focus_tracks />
            <Menu label="Order of tracks" items=orders value=order
                choose=move |name| navigation.push(|view| view.tracks.order = name.parse().unwrap_or_default()) />
            <Show when=move || is_arranged.get()>
                <button title="Undo all pinning, hiding, sorting and resizing" on:click=reset>"Reset"</button>
            </Show>
        </div>
    }
}

/// What a screen reader says for a row.
pub fn describe(rows: &Rows, index: usize) -> Option<String> {
    let row = rows.all.get(index)?;
    let mut text = match row.content {
        Content::Lane { lane, .. } if lane > 0 => format!("Commands, lane {}", lane + 1),
        _ => printable(&clip(rows.title(index), TITLE_CHARS)).into_owned(),
    };
    if let Some(id) = rows.track(index).and_then(|track| track.pid_or_tid) {
        text += &format!(" ({id})");
    }
    let is_closed = row.fold.is_some() && !row.is_open;
    for (holds, word) in
        [(row.is_open, ", open"), (is_closed, ", closed"), (row.is_pinned, ", pinned"), (row.is_hidden, ", hidden")]
    {
        if holds {
            text += word;
        }
    }
    Some(text)
}

/// The rows that are on screen, for screen readers.
#[component]
pub fn TrackList(layout: TrackLayout) -> impl IntoView {
    let entries = Memo::new(move |_| {
        layout.with(|timeline| {
            let entry = |row| {
                let Place::Shown(strip) = timeline.place_of(row) else { return None };
                let style = format!("top:{}px;height:{}px;width:{}px", strip.y, strip.height, timeline.axis().left);
                Some((describe(timeline.rows, row)?, style))
            };
            timeline.fixed_rows().0.chain(timeline.scrolled_rows()).filter_map(entry).collect::<Vec<_>>()
        })
    });
    let item = |(text, style): (String, String)| view! { <li style=style>{text}</li> };
    view! { <ul class="track-list" aria-label="Tracks on screen">{move || entries.get().into_iter().map(item).collect_view()}</ul> }
}
