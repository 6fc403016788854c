//! The timeline as a heat map.

use fathom_schemas::api::{Bulk, Level, TrackId};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::units::{Unit, duration};
use fathom_wasm_viewer::axis::time_label;
use fathom_wasm_viewer::heat_map::{HEIGHT, HeatMap};
use leptos::ev::{PointerEvent, WheelEvent};
use leptos::prelude::*;

use super::drag::{Drag, DragEnd};
use super::levels::{add_clock_time, levels_query};
use super::viewport::{FETCH_DELAY, Viewport};
use crate::api::{self, Remote};
use crate::browser::debounced;
use crate::open_run::OpenRun;
use crate::widgets::{Canvas, RequestStatus, Scroller, Tip, tooltip};

fn cell_tip(run: OpenRun, levels: &Bulk<Level>, cell: TimeRange) -> Option<Tip> {
    let index = (cell.start_ns - levels.header.span.start_ns) / cell.length_ns();
    let level = levels.rows.get(index as usize)?.value;
    let mut tip =
        Tip::new(format!("{} from {}", duration(cell.length_ns()), time_label(cell.start_ns, cell.length_ns())));
    add_clock_time(&mut tip, run, cell.start_ns);
    if levels.header.unit == Unit::Time {
        tip.add("Busy CPUs", format!("{level:.2}"));
    } else {
        tip.add("Count", format!("{:.0}", level * cell.length_ns() as f32));
    }
    Some(tip)
}

#[component]
pub fn HeatPane(run: OpenRun, viewport: Viewport) -> impl IntoView {
    let scroller = Scroller::new();
    let drag = Drag::new(run.navigation);
    let tooltip = tooltip();
    let requested = debounced(FETCH_DELAY, move || {
        let area = scroller.area.get();
        (area.width > 0.0 && run.overview.has_value()).then(|| HeatMap::new(viewport.shown.get(), area))
    });
    let url = move || {
        let map = requested.get()?;
        let query = levels_query(run).with("lane", [TrackId::All]).with("viewport", [map.axis.view]);
        Some(api::url("timeline", query.with("buckets", [map.cells()])))
    };
    let levels: Remote<Bulk<Level>> = Remote::new(url, |bytes, _| api::bulk(bytes));
    // The layout changes together with its levels, so that cells are never drawn in another layout's places.
    let map = Memo::new(move |previous: Option<&Option<HeatMap>>| {
        let is_answered = |map: &HeatMap| {
            levels.is_some_and(|levels| levels.header.span == map.axis.view && levels.rows.len() == map.cells())
        };
        requested.get().filter(is_answered).or(previous.copied().flatten())
    });

    let cell_under = move |event: &PointerEvent| {
        let point = scroller.point(event);
        Some(DragEnd { point, time: map.get_untracked()?.cell_at(point.x, point.y) })
    };
    let on_down = move |event: PointerEvent| {
        if let Some(cell) = cell_under(&event) {
            drag.begin(&event, cell);
        }
    };
    let on_move = move |event: PointerEvent| {
        tooltip.follow(&event);
        let Some(cell) = cell_under(&event) else { return tooltip.hide() };
        let is_dragging = drag.extend(cell);
        if is_dragging {
            tooltip.hide();
        } else {
            tooltip.set(untrack(|| levels.and_then(|levels| cell_tip(run, levels, cell.time))));
        }
    };
    let on_wheel = move |event: WheelEvent| {
        if let Some(map) = map.get_untracked() {
            viewport.on_wheel(&event, map.axis, scroller.point(&event).x);
        }
    };
    let draw = move |_, palette| {
        let scene = map.get().and_then(|map| levels.with(|levels| map.draw(&levels.rows, drag.range(), palette)));
        scene.unwrap_or_default()
    };
    view! {
        <section class="timeline heat" style=("--content", format!("{HEIGHT}px"))
            on:pointerdown=on_down on:pointermove=on_move on:pointerup=move |_| drag.end()
            on:pointerleave=move |_| tooltip.hide() on:wheel=on_wheel>
            <Canvas scroller label="Heat map of activity".to_owned() draw />
            <RequestStatus of=levels />
        </section>
    }
}
