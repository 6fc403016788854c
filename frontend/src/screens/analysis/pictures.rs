//! A whole in its parts, and a level over time in its layers.

use std::fmt::Write;

use fathom_schemas::analysis_report::{Bar, Curve, Part, Tone};
use fathom_schemas::text::printable;
use fathom_schemas::units::{Unit, percent, seconds};
use leptos::prelude::*;

pub fn legend_entry(tone: Tone, text: String) -> impl IntoView {
    view! { <li data-tone=tone.name()><i></i>{text}</li> }
}

/// A part that is divided again has those parts under it.
pub fn bar(bar: &Bar) -> impl IntoView + use<> {
    let (parts, all) =
        (bar.parts.iter().filter(|part| part.value > 0.0), bar.parts.iter().map(|part| part.value).sum::<f64>());
    let text = |label: &str, value: f64| match bar.unit {
        Unit::Share => format!("{} {}", printable(label), percent(value)),
        unit => format!("{} {} ({})", printable(label), unit.text(value), percent(value / all)),
    };
    let piece = |label: &str, value: f64, whole: f64| {
        view! { <span style=format!("flex:{}", value / whole) title=text(label, value)><b>{text(label, value)}</b></span> }
    };
    let column = |part: &Part| {
        let below =
            part.parts.iter().filter(|(_, value)| *value > 0.0).map(|(label, value)| piece(label, *value, part.value));
        view! {
            <div data-tone=part.tone.name() style=format!("flex:{}", part.value / all)>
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

pub fn curve(curve: &Curve) -> impl IntoView + use<> {
    let count = curve.layers.first().map_or(0, |(_, values)| values.len());
    let tops = curve.layers.iter().scan(vec![0f32; count], |sums, (_, values)| {
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        Some(sums.clone())
    });
    let tops: Vec<_> = tops.collect();
    let highest = tops.last().into_iter().flatten().copied().fold(f32::MIN_POSITIVE, f32::max);
    let tone =
        |index: usize| Tone::ALL[if curve.layers[index].0 == "Others" { 0 } else { (index + 1) % Tone::ALL.len() }];
    let area = |(index, top): (usize, &Vec<f32>)| {
        let mut points = "0,100".to_owned();
        for (x, value) in top.iter().enumerate() {
            let y = 100.0 - 100.0 * value / highest;
            let _ = write!(points, " {x},{y:.1} {},{y:.1}", x + 1);
        }
        view! { <polygon data-tone=tone(index).name() points=format!("{points} {count},100")></polygon> }
    };
    let names = curve
        .layers
        .iter()
        .enumerate()
        .map(|(index, (name, _))| legend_entry(tone(index), printable(name).into_owned()));
    view! {
        <h2>{curve.title.clone()}</h2>
        <figure class="curve">
            <small>{curve.unit.text(highest.into())}</small>
            <svg role="img" aria-label=curve.title.clone() viewBox=format!("0 0 {count} 100") preserveAspectRatio="none">
                {tops.iter().enumerate().rev().map(area).collect_view()}
            </svg>
            <figcaption><small>{seconds(curve.span.start_ns)}</small><small>{seconds(curve.span.end_ns)}</small></figcaption>
        </figure>
        <ul class="tones">{names.collect_view()}</ul>
    }
}
