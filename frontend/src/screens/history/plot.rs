//! The plot: a column for each run, which compares it with the run before.

use std::sync::Arc;

use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::{Cost, History, Point};
use fathom_schemas::text::printable;
use fathom_schemas::units::{Unit, weight};
use leptos::ev::MouseEvent;
use leptos::prelude::*;
use wasm_bindgen::JsCast;

use super::{change, link};
use crate::browser::date_and_time;
use crate::navigation::navigation;
use crate::widgets::{Tip, tooltip};

/// With more points than this, their dots would hide the line.
const MAX_DOTS: usize = 150;
const GRID_LINES: i64 = 4;

/// The first multiple of 1, 2 or 5 and a power of ten of which `GRID_LINES` reach `highest`.
fn grid_step(highest: i64) -> i64 {
    let mut steps = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10i64.pow(power)));
    steps.find(|step| step * GRID_LINES >= highest).unwrap_or(i64::MAX / GRID_LINES)
}

fn tip(history: &History, index: usize, unit: Unit) -> Tip {
    let Point { id, run, cost } = &history.points[index];
    let facts = [
        ("Total", Some(weight(cost.total, unit))),
        ("Self", (cost.own != cost.total).then(|| weight(cost.own, unit))),
        ("Change", change(history, index, unit)),
        ("Started", run.started_unix_ns.map(date_and_time)),
        ("Commit", run.provenance.short_commit()),
        ("Labels", Some(printable(&run.provenance.labels_text()).into_owned()).filter(|text| !text.is_empty())),
    ];
    Tip {
        title: format!("{id} {}", run.name.as_deref().unwrap_or_default()),
        facts: facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect(),
        ..Tip::default()
    }
}

pub fn plot(history: &History, function: Option<&FunctionName>, unit: Unit, title: String) -> impl IntoView + use<> {
    let (points, count) = (&history.points, history.points.len());
    let step = grid_step(points.iter().map(|point| point.cost.total.max(point.cost.own)).max().unwrap_or(0));
    let line = |tone: &'static str, of: fn(Cost) -> i64| {
        let places = points.iter().enumerate().map(|(index, point)| {
            format!("{index}.5,{:.2}", 100.0 - 100.0 * of(point.cost).max(0) as f64 / (step * GRID_LINES) as f64)
        });
        let places: Vec<_> = places.collect();
        let dots: String = places.iter().filter(|_| count <= MAX_DOTS).map(|place| format!("M{place}h0")).collect();
        view! { <g data-tone=tone><polyline points=places.join(" ")></polyline><path d=dots></path></g> }
    };
    let has_callees = points.iter().any(|point| point.cost.own != point.cost.total);
    let lines = (has_callees.then(|| line("orange", |cost| cost.own)), line("blue", |cost| cost.total));
    let grid =
        (1..=GRID_LINES).rev().map(|line| view! { <small>{unit.text((line * step) as f64)}</small> }).collect_view();
    let [first, last] = [points.first(), points.last()].map(|point| {
        point.map(|point| format!("{} {}", point.id, point.run.started_unix_ns.map(date_and_time).unwrap_or_default()))
    });

    let (history, function, tooltip, navigation) =
        (Arc::new(history.clone()), function.cloned(), tooltip(), navigation());
    let (pointed, for_tip) = (RwSignal::new(None::<usize>), history.clone());
    let index_at = move |event: &MouseEvent| {
        let bounds = event.current_target()?.dyn_into::<web_sys::Element>().ok()?.get_bounding_client_rect();
        let share = (f64::from(event.client_x()) - bounds.left()) / bounds.width();
        Some(((share * count as f64) as usize).min(count.checked_sub(1)?))
    };
    let point_at = move |event: MouseEvent| {
        pointed.set(index_at(&event));
        tooltip.follow(&event);
        tooltip.set(index_at(&event).map(|index| tip(&for_tip, index, unit)));
    };
    let leave = move |_| {
        pointed.set(None);
        tooltip.hide();
    };
    let compare = move |event: MouseEvent| {
        _ = index_at(&event).map(|index| navigation.follow(&link(&history, index, function.as_ref())))
    };
    view! {
        <figure class="plot">
            <div class="grid-lines">{grid}</div>
            <svg role="img" aria-label=title viewBox=format!("0 0 {count} 100") preserveAspectRatio="none" on:mousemove=point_at on:mouseleave=leave on:click=compare>
                {move || pointed.get().map(|index| view! { <rect x=index.to_string() width="1" height="100"></rect> })}
                {lines}
            </svg>
            <figcaption>
                <small>{first}</small>
                <ul class="tones">
                    <li data-tone="blue"><i></i>"Total"</li>
                    {has_callees.then(|| view! { <li data-tone="orange"><i></i>"Self"</li> })}
                    <li>"A click compares a run with the one before"</li>
                </ul>
                <small>{last}</small>
            </figcaption>
        </figure>
    }
}
