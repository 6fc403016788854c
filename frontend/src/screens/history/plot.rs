//! A history's line plot. Each run has a column, and a click there compares it with the run before.

use std::sync::Arc;

use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::{Cost, History, Point, Scale};
use fathom_schemas::text::printable;
use fathom_schemas::units::{MILLIONTHS, Unit};
use leptos::ev::MouseEvent;
use leptos::prelude::*;
use wasm_bindgen::JsCast;

use super::steps::{change_text, comparison_link};
use crate::browser::date_and_time;
use crate::navigation::navigation;
use crate::widgets::{Tip, tooltip};

/// The most points that get a dot. More would hide the line.
const MAX_DOTS: usize = 150;
const GRID_LINES: i64 = 4;

/// The smallest round distance between grid lines, 1, 2 or 5 times a power of ten, at which they reach `highest`.
fn grid_step(highest: i64) -> i64 {
    let mut steps = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10i64.pow(power)));
    steps.find(|step| step * GRID_LINES >= highest).unwrap_or(i64::MAX / GRID_LINES)
}

fn point_tip(history: &History, index: usize, unit: Unit) -> Tip {
    let Point { id, run, .. } = &history.points[index];
    let cost = history.scaled_cost(index);
    let mut tip = Tip::new(format!("{id} {}", run.name.as_deref().unwrap_or_default()));
    tip.add("Total", history.scale.text(cost.total, unit));
    if cost.own != cost.total {
        tip.add("Self", history.scale.text(cost.own, unit));
    }
    if let Some(change) = change_text(history, index, unit) {
        tip.add("Change", change);
    }
    if let Some(started_ns) = run.started_unix_ns {
        tip.add("Started", date_and_time(started_ns));
    }
    if let Some(commit) = run.provenance.short_commit() {
        tip.add("Commit", commit);
    }
    if !run.provenance.labels.is_empty() {
        tip.add("Labels", printable(&run.provenance.labels_text()));
    }
    tip
}

/// A line through one of the costs, in SVG units: a column is 1 wide, and `top` is 100 high.
fn line(costs: &[Cost], top: i64, tone: &'static str, value_of: fn(Cost) -> i64) -> impl IntoView + use<> {
    let mut coordinates = Vec::new();
    for (index, &cost) in costs.iter().enumerate() {
        let y = 100.0 - 100.0 * value_of(cost).max(0) as f64 / top as f64;
        coordinates.push(format!("{index}.5,{y:.2}"));
    }
    // A line of no length with a round cap is a dot, which stays round however the plot is stretched.
    let dots: String =
        if costs.len() <= MAX_DOTS { coordinates.iter().map(|at| format!("M{at}h0")).collect() } else { String::new() };
    view! { <g data-tone=tone><polyline points=coordinates.join(" ")></polyline><path d=dots></path></g> }
}

fn axis_label(point: &Point) -> String {
    format!("{} {}", point.id, point.run.started_unix_ns.map(date_and_time).unwrap_or_default())
}

/// The index of the column under the pointer.
fn column_at(event: &MouseEvent, count: usize) -> Option<usize> {
    let bounds = event.current_target()?.dyn_into::<web_sys::Element>().ok()?.get_bounding_client_rect();
    let share = (f64::from(event.client_x()) - bounds.left()) / bounds.width();
    Some(((share * count as f64) as usize).min(count.checked_sub(1)?))
}

pub fn plot(history: Arc<History>, function: Option<FunctionName>, unit: Unit, title: String) -> impl IntoView {
    let points = &history.points;
    let count = points.len();
    let costs: Vec<Cost> = (0..count).map(|index| history.scaled_cost(index)).collect();
    let step = grid_step(costs.iter().map(|cost| cost.total.max(cost.own)).max().unwrap_or(0));
    // No share is above 100%.
    let step = if history.scale == Scale::Share { step.min(MILLIONTHS as i64 / GRID_LINES) } else { step };
    let top = step * GRID_LINES;
    let has_callees = points.iter().any(|point| point.cost.own != point.cost.total);
    let self_line = has_callees.then(|| line(&costs, top, "orange", |cost| cost.own));
    let total_line = line(&costs, top, "blue", |cost| cost.total);
    let scale = history.scale;
    let grid_text = |value: i64| if scale == Scale::Amount { unit.text(value as f64) } else { scale.text(value, unit) };
    let grid_labels = (1..=GRID_LINES).rev().map(|line| view! { <small>{grid_text(line * step)}</small> });
    let first = points.first().map(axis_label);
    let last = points.last().map(axis_label);

    let navigation = navigation();
    let tooltip = tooltip();
    let hovered = RwSignal::new(None::<usize>);
    let history_for_tip = history.clone();
    let on_move = move |event: MouseEvent| {
        let column = column_at(&event, count);
        hovered.set(column);
        tooltip.follow(&event);
        tooltip.set(column.map(|index| point_tip(&history_for_tip, index, unit)));
    };
    let on_leave = move |_| {
        hovered.set(None);
        tooltip.hide();
    };
    let on_click = move |event: MouseEvent| {
        if let Some(index) = column_at(&event, count) {
            navigation.follow(&comparison_link(&history, index, function.as_ref()));
        }
    };
    view! {
        <figure class="plot">
            <div class="grid-lines">{grid_labels.collect_view()}</div>
            <svg role="img" aria-label=title viewBox=format!("0 0 {count} 100") preserveAspectRatio="none"
                on:mousemove=on_move on:mouseleave=on_leave on:click=on_click>
                {move || hovered.get().map(|index| view! { <rect x=index.to_string() width="1" height="100"></rect> })}
                {self_line}
                {total_line}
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
