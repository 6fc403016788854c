//! The timeline as a heat map.

use fathom_schemas::api::{Bulk, Lane, Level};
use fathom_schemas::units::duration;
use fathom_wasm_viewer::axis::time_label;
use fathom_wasm_viewer::heat_map::{HEIGHT, HeatMap};
use leptos::ev::{PointerEvent, WheelEvent};
use leptos::prelude::*;

use super::{Drag, SETTLE, Viewport, clock, levels_query};
use crate::api::{self, Remote};
use crate::browser::settled;
use crate::screens::run::OpenRun;
use crate::widgets::{Canvas, States, Surface, Tip, tooltip};

#[component]
pub fn HeatPane(run: OpenRun, viewport: Viewport) -> impl IntoView {
    let (surface, drag, tooltip) = (Surface::new(), Drag::new(run), tooltip());
    let wanted = settled(SETTLE, move || {
        let frame =
            Some(surface.frame.get()).filter(|frame| frame.width > 0.0 && run.overview.with(|_| ()).is_some())?;
        Some(HeatMap::new(viewport.shown.get(), frame))
    });
    let url = move || {
        let map = wanted.get()?;
        Some(api::url(
            "timeline",
            levels_query(run)
                .with("lane", [Lane::All])
                .with("viewport", [map.axis.view])
                .with("buckets", [map.cells()]),
        ))
    };
    let levels: Remote<Bulk<Level>> = Remote::new(url, |bytes, _| api::bulk(bytes));
    // The map changes together with its levels, so that cells are never drawn in another map's places.
    let map = Memo::new(move |before: Option<&Option<HeatMap>>| {
        let is_answered = |map: &HeatMap| {
            levels.with(|levels| levels.header.span == map.axis.view && levels.rows.len() == map.cells()) == Some(true)
        };
        wanted.get().filter(is_answered).or(before.copied().flatten())
    });

    let cell = move |event: &PointerEvent| {
        let (x, y) = surface.point(event);
        map.get_untracked().map(|map| (map.cell_at(x, y), (x, y)))
    };
    let on_move = move |event: PointerEvent| {
        let tip = cell(&event).filter(|&(cell, point)| !drag.extend(cell, point)).and_then(|(cell, _)| {
            let levels = levels.value.get_untracked()?;
            let level =
                levels.rows.get(((cell.start_ns - levels.header.span.start_ns) / cell.length_ns()) as usize)?.value;
            let amount = if levels.header.unit == fathom_schemas::units::Unit::Time {
                ("Busy CPUs", format!("{level:.2}"))
            } else {
                ("Count", format!("{:.0}", level * cell.length_ns() as f32))
            };
            let title = format!("{} from {}", duration(cell.length_ns()), time_label(cell.start_ns, cell.length_ns()));
            Some(Tip {
                title,
                facts: untrack(|| clock(run, cell.start_ns)).into_iter().chain([amount]).collect(),
                ..Tip::default()
            })
        });
        tooltip.follow(&event);
        tooltip.set(tip);
    };
    let on_down =
        move |event: PointerEvent| cell(&event).into_iter().for_each(|(cell, point)| drag.begin(&event, cell, point));
    let on_wheel = move |event: WheelEvent| {
        map.get_untracked().into_iter().for_each(|map| viewport.on_wheel(&event, map.axis, surface.point(&event).0))
    };
    let draw = move |_, palette| {
        map.get()
            .and_then(|map| levels.with(|levels| map.draw(&levels.rows, drag.range(), palette)))
            .unwrap_or_default()
    };
    view! {
        <section class="timeline heat" style=("--content", format!("{HEIGHT}px"))
            on:pointerdown=on_down on:pointermove=on_move on:pointerup=move |_| drag.end() on:pointerleave=move |_| tooltip.hide() on:wheel=on_wheel>
            <Canvas surface label="Heat map of activity".to_owned() draw />
            <States of=levels />
        </section>
    }
}
