//! The timeline as rows: a track for each process, thread, counter and row of tasks, and the chart of commands.

mod arranging;
mod controls;
mod data;
mod hover;
mod input;
mod layout;
mod waits;

use fathom_schemas::events::{self, CPU_TIME};
use fathom_schemas::filter::SampleFilter;
use fathom_wasm_viewer::name_cell::Part;
use fathom_wasm_viewer::timeline::{Contents, content_height};
use leptos::ev;
use leptos::prelude::*;

use super::legend::is_plain;
use super::levels::sampled_event;
use super::viewport::{TimelineKeys, Viewport};
use crate::open_run::OpenRun;
use crate::widgets::{Canvas, RequestStatus};
use controls::{TrackControls, TrackList, describe};
use data::TrackData;
use hover::Hover;
use input::TrackInput;
use layout::TrackLayout;
use waits::WaitNote;

#[component]
pub fn TrackPane(run: OpenRun, viewport: Viewport, keys: TimelineKeys) -> impl IntoView {
    let navigation = run.navigation;
    let layout = TrackLayout::new(run, viewport);
    let data = TrackData::fetch(run, layout);
    let hover = Hover::new(run, layout, data);
    let input = TrackInput::new(run, layout, data, hover, keys);
    let arranger = input.arranger;
    // A drag of the corner may end anywhere.
    let listener = window_event_listener(ev::pointerup, move |_| arranger.keep_pane_height());
    on_cleanup(move || listener.remove());

    let filter = navigation.select(|view| view.filter.samples.clone());
    let header_title = Memo::new(move |_| {
        let event = navigation.with(|view| sampled_event(view).cloned()).or_else(|| run.default_event());
        events::title(event.as_deref().unwrap_or(CPU_TIME))
    });
    let is_plain = Memo::new(move |_| is_plain(run));
    let are_levels_thinned = navigation.select(|view| fathom_calls::can_drop(&view.filter.shape));
    // The pointer's other moves need no painting.
    let hovered_name = Memo::new(move |_| hover.hit.get().and_then(|hit| hit.row.zip(hit.part)));
    let draw = move |_, palette| {
        let overview = run.overview.value.get();
        let levels = data.levels.value.get();
        let states = data.states.value.get();
        let graph = data.critical_path.value.get();
        let waits = [data.selected_wait, hover.wait].map(|wait| wait.and_then(Clone::clone));
        let tasks = data.tasks.value.get();
        let contents = Contents {
            levels: levels.as_deref(),
            states: states.as_deref(),
            critical_path: graph.as_ref().map_or(&[], |graph| &graph.critical_path),
            waits: waits.each_ref().map(Option::as_ref),
            tasks: tasks.as_deref(),
            marks: overview.as_ref().map_or(&[], |overview| &overview.marks),
            filter: &SampleFilter { range: input.drag.range(), ..filter.get() },
            is_plain: is_plain.get(),
            are_levels_thinned: are_levels_thinned.get(),
            cursor: arranger.cursor.get(),
            hovered: hovered_name.get(),
            header_title: &header_title.get(),
            cpus: overview.as_ref().map(|overview| overview.manifest.machine.logical_cpus).filter(|&cpus| {
                // Any number of threads can be in I/O calls at once.
                cpus > 0 && header_title.get() != events::title(events::IO_TIME)
            }),
        };
        layout.with(|timeline| timeline.draw(&contents, palette))
    };

    let height = Memo::new(move |_| layout.rows.with(content_height));
    let pane_height = navigation.select(|view| view.tracks.pane_height.map(|pixels| format!("{pixels}px")));
    let pointer = move || {
        hovered_name.get().map(|(_, part)| if part == Part::Edge { "row-resize" } else { "pointer" }.to_owned())
    };
    let label = Memo::new(move |_| {
        let tracks = layout.rows.with(|rows| rows.tracks.clone());
        let counters = tracks.counters.len();
        format!("Timeline with {counters} levels and {} tracks", tracks.all.len() - counters)
    });
    let at_cursor = move || layout.rows.with(|rows| describe(rows, arranger.cursor.get()?));
    let finds_nothing = Memo::new(move |_| {
        let has_rows = layout.rows.with(|rows| rows.all.len() > rows.pinned);
        !has_rows && run.overview.has_value() && navigation.with(|view| !view.tracks.search.is_empty())
    });
    view! {
        <section class="timeline" style=("--content", move || format!("{}px", height.get()))
            style:height=move || pane_height.get() style:cursor=pointer
            on:pointerdown=move |event| input.on_pointer_down(&event)
            on:pointermove=move |event| input.on_pointer_move(&event)
            on:pointerup=move |_| input.on_pointer_up()
            on:pointercancel=move |_| arranger.end_resize()
            on:pointerleave=move |_| input.on_pointer_leave()
            on:dblclick=move |event| input.on_double_click(&event)
            on:wheel=move |event| input.on_wheel(&event)
            on:keydown=move |event| input.on_key(&event)
            on:focusout=move |_| arranger.cursor.set(None)>
            <TrackControls navigation layout />
            <Canvas scroller=layout.scroller label content_height=height draw />
            <TrackList layout />
            <p class="unseen" aria-live="polite">{at_cursor}</p>
            <WaitNote run wait=data.selected_wait />
            <Show when=move || finds_nothing.get()><p class="no-tracks">"No track has that in its name, command line or id."</p></Show>
            <RequestStatus of=data.levels />
        </section>
    }
}
