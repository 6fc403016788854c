//! The fields that say how much work each side of a comparison did.

use fathom_schemas::compare::Baseline;
use fathom_schemas::work::Work;
use leptos::prelude::*;

use crate::open_run::OpenRun;

const ABOUT: &str = "The requests that a side served, or the name of a task. Costs are then compared per request";

fn work_field(
    run: OpenRun,
    label: &'static str,
    placeholder: &'static str,
    field: fn(&mut Baseline) -> &mut Option<Work>,
) -> impl IntoView {
    let navigation = run.navigation;
    let shown = move || field(&mut navigation.with(|view| view.baseline.clone())).as_ref().map(Work::to_string);
    let choose = move |event| {
        let text = event_target_value(&event);
        let work = if text.trim().is_empty() { Ok(None) } else { text.parse().map(Some) };
        run.problem.set(work.as_ref().err().map(|why| format!("{label}: {why}.")));
        if let Ok(work) = work {
            navigation.push(|view| *field(&mut view.baseline) = work);
        }
    };
    view! {
        <input class="work" aria-label=label title=ABOUT placeholder=placeholder spellcheck="false"
            prop:value=move || shown().unwrap_or_default() on:change=choose />
    }
}

#[component]
pub fn WorkFields(run: OpenRun) -> impl IntoView {
    view! {
        <span class="hint" title=ABOUT>"Requests"</span>
        {work_field(run, "Work of the base", "Base", |baseline| &mut baseline.base_work)}
        {work_field(run, "Work of this run", "New", |baseline| &mut baseline.new_work)}
    }
}
