//! The What If view: single changes by their gain, and the predicted elapsed time after those that the user picks.

mod changes;

use fathom_schemas::text::printable;
use fathom_schemas::units::{Unit, seconds, share};
use fathom_schemas::what_if::{Changes, Prediction, RANKED_FACTOR, Speedup, WhatIf};
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::open_run::OpenRun;
use crate::widgets::{Problem, RequestStatus, function_name, prose, weight_cell};

fn notes(notes: &[String]) -> impl IntoView + use<> {
    let items = notes.iter().map(|note| view! { <li>{prose(&printable(note))}</li> }).collect_view();
    view! { <ul class="findings" aria-label="Notes">{items}</ul> }
}

/// Adds the change of a row of the ranking, or takes it out if it is there. Returns whether it was.
fn toggle(changes: &mut Changes, prediction: &Prediction) -> bool {
    let before = changes.clone();
    if let Some(label) = &prediction.function {
        changes.faster.retain(|speedup| speedup.function != label.name);
        if *changes == before {
            changes.faster.push(Speedup { function: label.name.clone(), factor: RANKED_FACTOR });
            return false;
        }
    }
    if let Some(lock) = &prediction.lock {
        changes.removed_locks.retain(|name| *name != lock.name && *name != lock.to_string());
        if *changes == before {
            changes.removed_locks.push(lock.to_string());
            return false;
        }
    }
    true
}

fn ranking_row(ranking: &WhatIf, prediction: &Prediction, run: OpenRun) -> impl IntoView + use<> {
    let own = StoredValue::new(prediction.clone());
    let is_chosen = move || run.navigation.with(|view| own.with_value(|own| toggle(&mut view.changes.clone(), own)));
    let on_change = move |_| run.navigation.push(|view| _ = own.with_value(|own| toggle(&mut view.changes, own)));
    let name = prediction.function.as_ref().map(function_name);
    let module = prediction.function.as_ref().map(|label| printable(&label.module).into_owned());
    let lock = prediction.lock.as_ref().map(|lock| {
        view! { <span class="name">{format!("Without the lock {}", printable(&lock.title()))}</span> }
    });
    let gain = ranking.gain(prediction.predicted_ns).clamp(0.0, 1.0);
    view! {
        <label class="row gains" title=prediction.notes.join(" ")>
            <span class="tree">
                <input type="checkbox" prop:checked=is_chosen on:change=on_change />{name}{lock}<small class="name">{module}</small>
            </span>
            {weight_cell(prediction.cpu_ns, ranking.cpu_ns, Unit::Time)}
            <span class="weight gain">
                <i style:width=format!("{:.1}%", 100.0 * gain)></i><b>{ranking.gain_text(prediction.predicted_ns)}</b>
            </span>
            <span class="number">{seconds(prediction.predicted_ns)}</span>
            <span class="number dim">{ranking.gain_range_text(prediction)}</span>
        </label>
    }
}

fn ranking_view(ranking: &WhatIf, run: OpenRun) -> AnyView {
    let rows = ranking.predictions.iter().map(|prediction| ranking_row(ranking, prediction, run)).collect_view();
    let has_ranges = ranking.predictions.iter().any(|prediction| prediction.min_ns < prediction.max_ns);
    view! {
        <h2>"Gain from Doubling a Function's Speed"</h2>
        <div role="group" aria-label="Gains">
            <div class="row head gains">
                <span>"Function, with its callees"</span><span class="number">"CPU Time"</span>
                <span class="number" title="The share of the elapsed time that the change saves">"Gain"</span>
                <span class="number">"Predicted"</span><span class="number">{has_ranges.then_some("Gain May Be")}</span>
            </div>
            {rows}
        </div>
        {notes(&ranking.notes)}
    }
    .into_any()
}

fn prediction_view(answer: &WhatIf) -> Option<AnyView> {
    let prediction = answer.predictions.first()?;
    let longest_ns = answer.elapsed_ns.max(prediction.predicted_ns);
    let bar = |label: &'static str, ns: i64| {
        let width = format!("{:.1}%", 100.0 * share(ns, longest_ns));
        view! { <dt>{label}</dt><dd class="weight"><i style:width=width></i><b>{seconds(ns)}</b></dd> }
    };
    let view = view! {
        <p class="outcome">{seconds(prediction.predicted_ns)}", "{answer.difference_text(prediction.predicted_ns)}</p>
        <dl class="facts">{bar("Recorded", answer.elapsed_ns)}{bar("Predicted", prediction.predicted_ns)}</dl>
        {notes(&prediction.notes)}
    };
    Some(view.into_any())
}

#[component]
pub fn WhatIfView(run: OpenRun) -> impl IntoView {
    let changes = run.navigation.select(|view| view.changes.clone());
    let ranking = Remote::<WhatIf>::json(move || Some(api::url("what-if", run.query())));
    let answer = Remote::<WhatIf>::json(move || {
        changes.with(|changes| (!changes.is_empty()).then(|| api::url("what-if", run.query().with_changes(changes))))
    });
    let prediction = move || match answer.failure.get() {
        Some(failure) => Some(view! { <Problem message=failure.message /> }.into_any()),
        None if changes.with(Changes::is_empty) => Some(
            view! { <p class="dim">"Tick a row or name a function, to replay the run with that change."</p> }
                .into_any(),
        ),
        None => answer.and_then(prediction_view),
    };
    view! {
        <section class="pane">
            <div class="scroll summary what-if">
                <div>{move || ranking.with(|ranking| ranking_view(ranking, run))}</div>
                <div hidden=move || ranking.value.with(Option::is_none)>
                    <h2>"Changes"</h2>
                    <changes::ChangeList navigation=run.navigation />
                    <h2>"Predicted Time"</h2>
                    <div role="status" aria-label="Prediction" aria-busy=move || answer.is_loading.get().to_string()>{prediction}</div>
                </div>
            </div>
            <RequestStatus of=ranking />
        </section>
    }
}
