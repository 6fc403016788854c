//! The charts of an analysis's report: stacked bars, and a stacked area chart over time.

use std::fmt::Write;

use fathom_schemas::analysis_report::{Bar, Curve, Part, Tone};
use fathom_schemas::text::printable;
use fathom_schemas::units::{Unit, percent, seconds};
use leptos::prelude::*;

pub fn legend_entry(tone: Tone, text: String) -> impl IntoView {
    view! { <li data-tone=tone.name()><i></i>{text}</li> }
}

/// A bar of coloured parts, with a legend. A part that is divided again has those parts under it.
pub fn stacked_bar(bar: &Bar) -> impl IntoView + use<> {
    let parts = bar.parts.iter().filter(|part| part.value > 0.0);
    let total: f64 = bar.parts.iter().map(|part| part.value).sum();
    let text = |label: &str, value: f64| match bar.unit {
        Unit::Share => format!("{} {}", printable(label), percent(value)),
        unit => format!("{} {} ({})", printable(label), unit.text(value), percent(value / total)),
    };
    let piece = |label: &str, value: f64, whole: f64| {
        view! { <span style=format!("flex:{}", value / whole) title=text(label, value)><b>{text(label, value)}</b></span> }
    };
    let column = |part: &Part| {
        let below =
            part.parts.iter().filter(|(_, value)| *value > 0.0).map(|(label, value)| piece(label, *value, part.value));
        view! {
            <div data-tone=part.tone.name() style=format!("flex:{}", part.value / total)>
                <div>{piece(&part.label, part.value, part.value)}</div>
                {(!part.parts.is_empty()).then(|| view! { <div class="below">{below.collect_view()}</div> })}
            </div>
        }
    };
    view! {
        <h2>{printable(bar.title.trim_end_matches([' ', ':'])).into_owned()}</h2>
        <div class="whole-bar" role="img" aria-label=bar.title.clone()>{parts.clone().map(column).collect_view()}</div>
        <ul class="tones">{parts.map(|part| legend_entry(part.tone, text(&part.label, part.value))).collect_view()}</ul>
    }
}

/// The upper edge of each layer: its values, added to those of the layers under it.
fn upper_edges(curve: &Curve, point_count: usize) -> Vec<Vec<f32>> {
    let mut sums = vec![0.0; point_count];
    let mut edges = Vec::new();
    for (_, values) in &curve.layers {
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum += value;
        }
        edges.push(sums.clone());
    }
    edges
}

/// The points of an SVG polygon under a step line, where a value is 1 wide and `highest` is 100 high.
fn polygon_points(edge: &[f32], highest: f32) -> String {
    let mut points = "0,100".to_owned();
    for (x, value) in edge.iter().enumerate() {
        let y = 100.0 - 100.0 * value / highest;
        let _ = write!(points, " {x},{y:.1} {},{y:.1}", x + 1);
    }
    format!("{points} {},100", edge.len())
}

pub fn stacked_area(curve: &Curve) -> impl IntoView + use<> {
    let count = curve.layers.first().map_or(0, |(_, values)| values.len());
    let edges = upper_edges(curve, count);
    let highest = edges.last().into_iter().flatten().copied().fold(f32::MIN_POSITIVE, f32::max);
    let mut areas = Vec::new();
    let mut legend = Vec::new();
    for (index, ((name, _), edge)) in curve.layers.iter().zip(&edges).enumerate() {
        let tone = if name == "Others" { Tone::Grey } else { Tone::ALL[(index + 1) % Tone::ALL.len()] };
        areas.push(view! { <polygon data-tone=tone.name() points=polygon_points(edge, highest)></polygon> });
        legend.push(legend_entry(tone, printable(name).into_owned()));
    }
    // Each area goes down to the floor, so the lower layers are painted over the higher ones.
    areas.reverse();
    view! {
        <h2>{curve.title.clone()}</h2>
        <figure class="curve">
            <small>{curve.unit.text(highest.into())}</small>
            <svg role="img" aria-label=curve.title.clone() viewBox=format!("0 0 {count} 100") preserveAspectRatio="none">
                {areas}
            </svg>
            <figcaption><small>{seconds(curve.span.start_ns)}</small><small>{seconds(curve.span.end_ns)}</small></figcaption>
        </figure>
        <ul class="tones">{legend}</ul>
    }
}
