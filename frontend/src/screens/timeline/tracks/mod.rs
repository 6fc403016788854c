//! The timeline as a track for each process, thread, counter and row of tasks.

mod data;
mod hover;
mod input;
mod layout;

use fathom_schemas::events::{self, CPU_TIME};
use fathom_schemas::filter::SampleFilter;
use fathom_wasm_viewer::states::rows_of_threads;
use fathom_wasm_viewer::timeline::{Contents, content_height};
use fathom_wasm_viewer::tracks::TRACK_HEIGHT;
use leptos::prelude::*;

use super::levels::sampled_event;
use super::viewport::{TimelineKeys, Viewport};
use crate::open_run::OpenRun;
use crate::widgets::{Canvas, RequestStatus};
use data::TrackData;
use hover::Hover;
use input::TrackInput;
use layout::TrackLayout;

/// The pane grows by the height of at most this many counters.
const MAX_EXTRA_ROWS: usize = 4;

#[component]
pub fn TrackPane(run: OpenRun, viewport: Viewport, keys: TimelineKeys) -> impl IntoView {
    let layout = TrackLayout::new(run, viewport);
    let data = TrackData::fetch(run, layout);
    let hover = Hover::new(run, layout, data);
    let input = TrackInput::new(run, layout, data, hover, keys);

    let filter = run.navigation.select(|view| view.filter.samples.clone());
    let header_title = Memo::new(move |_| {
        let event = run.navigation.with(|view| sampled_event(view).cloned()).or_else(|| run.default_event());
        events::title(event.as_deref().unwrap_or(CPU_TIME))
    });
    let thread_rows = Memo::new(move |_| {
        run.overview.with(|overview| rows_of_threads(&layout.tracks.read(), &overview.processes)).unwrap_or_default()
    });
    let draw = move |_, palette| {
        let overview = run.overview.value.get();
        let levels = data.levels.value.get();
        let states = data.states.value.get();
        let wake_ups = data.wake_ups.value.get();
        let tasks = data.tasks.value.get();
        let contents = Contents {
            levels: levels.as_deref(),
            states: states.as_deref(),
            wake_ups: wake_ups.as_deref(),
            tasks: tasks.as_deref(),
            thread_rows: &thread_rows.read(),
            marks: overview.as_ref().map_or(&[], |overview| &overview.marks),
            filter: &SampleFilter { range: input.drag.range(), ..filter.get() },
            cursor: input.cursor.get(),
            header_title: &header_title.get(),
            cpus: overview.as_ref().map(|overview| overview.manifest.machine.logical_cpus).filter(|&cpus| {
                // Any number of threads can be in I/O calls at once.
                cpus > 0 && header_title.get() != events::title(events::IO_TIME)
            }),
        };
        layout.with(|timeline| timeline.draw(&contents, palette))
    };

    let track_count = move || layout.tracks.with(Vec::len);
    let counter_count = Memo::new(move |_| layout.tracks.read().iter().filter(|track| track.counter.is_some()).count());
    let height = Signal::derive(move || content_height(track_count()));
    let extra_height = move || format!("{}px", counter_count.get().min(MAX_EXTRA_ROWS) as f64 * TRACK_HEIGHT);
    let label = Signal::derive(move || {
        format!("Timeline with {} levels and {} tracks", counter_count.get(), track_count() - counter_count.get())
    });
    view! {
        <section class="timeline" style=("--content", move || format!("{}px", height.get())) style=("--levels", extra_height)
            on:pointerdown=move |event| input.on_pointer_down(&event)
            on:pointermove=move |event| input.on_pointer_move(&event)
            on:pointerup=move |_| input.drag.end()
            on:pointerleave=move |_| input.on_pointer_leave()
            on:dblclick=move |event| input.on_double_click(&event)
            on:wheel=move |event| input.on_wheel(&event)
            on:keydown=move |event| input.on_key(&event)
            on:focusout=move |_| input.cursor.set(None)>
            <Canvas scroller=layout.scroller label content_height=height draw />
            <RequestStatus of=data.levels />
        </section>
    }
}
