//! A function's cost over the runs that have some labels.

mod plot;

use fathom_calls::CompactSort;
use fathom_schemas::events;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::{Cost, History, RunLabel};
use fathom_schemas::manifest::Event;
use fathom_schemas::text::printable;
use fathom_schemas::units::{Unit, counted, weight};
use fathom_schemas::view::{Page, ViewState};
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::navigation::{Navigation, href, navigation};
use crate::widgets::{Choice, Problem, States, prose};

const SHOWN_FUNCTIONS: usize = 12;
const SHOWN_STEPS: usize = 6;
const NO_RUNS: &str = "No finished run matches. Record one for each build, as with `fathom collect hotspots --label branch=main -- ./program`.";

/// The index of each point whose total differs from the one before it, the largest difference first.
fn largest_steps(history: &History) -> Vec<usize> {
    let size = |index: usize| history.points[index].cost.total.abs_diff(history.points[index - 1].cost.total);
    let mut steps: Vec<_> = (1..history.points.len()).filter(|&index| size(index) > 0).collect();
    steps.compact_sort_by_key(|&index| std::cmp::Reverse(size(index)));
    steps
}

/// The comparison of a point with the one before it. The first has only its own summary.
fn link(history: &History, index: usize, function: Option<&FunctionName>) -> String {
    let before = index.checked_sub(1).map(|before| history.points[before].run.uuid.clone());
    let mut view = ViewState::of_run(
        &history.points[index].run.uuid,
        if before.is_some() { Page::Compare } else { Page::Summary },
    );
    (view.baseline.run, view.function) = (before, function.cloned());
    href(&view)
}

fn change(history: &History, index: usize, unit: Unit) -> Option<String> {
    let (before, after) = (history.points[index.checked_sub(1)?].cost.total, history.points[index].cost.total);
    let (sign, step) = (if after < before { '−' } else { '+' }, after.saturating_sub(before).saturating_abs());
    let share = (before > 0).then(|| format!(" ({sign}{:.0}%)", 100.0 * step as f64 / before as f64));
    Some(format!("{sign}{}{}", weight(step, unit), share.unwrap_or_default()))
}

fn steps(history: &History, function: Option<&FunctionName>, unit: Unit) -> impl IntoView + use<> {
    let row = |index: usize| {
        let (before, point) = (&history.points[index - 1], &history.points[index]);
        view! {
            <tr>
                <td><a href=link(history, index, function)>{format!("{} → {}", before.id, point.id)}</a></td>
                <td><code>{point.run.provenance.short_commit()}</code></td>
                <td>{point.run.started_unix_ns.map(crate::browser::date_and_time)}</td>
                <td class="number">{change(history, index, unit)}</td>
            </tr>
        }
    };
    view! {
        <table aria-label="Largest steps">
            <thead><tr><th>"Largest steps"</th><th>"Commit"</th><th>"Started"</th><th class="number">"Total"</th></tr></thead>
            <tbody>{largest_steps(history).into_iter().take(SHOWN_STEPS).map(row).collect_view()}</tbody>
        </table>
    }
}

fn functions(history: &History, navigation: Navigation, unit: Unit) -> impl IntoView + use<> {
    let row = |(function, cost): &(FunctionName, Cost)| {
        let (name, link) =
            (printable(&function.name).into_owned(), navigation.link(|view| view.function = Some(function.clone())));
        view! {
            <tr>
                <td class="command"><code title=name.clone()><a href=link>{name.clone()}</a></code></td>
                <td>{printable(&function.module).into_owned()}</td>
                <td class="number">{weight(cost.own, unit)}</td>
                <td class="number">{weight(cost.total, unit)}</td>
            </tr>
        }
    };
    view! {
        <table aria-label="Functions">
            <thead><tr><th>"Heaviest in the newest run"</th><th>"Module"</th><th class="number">"Self"</th><th class="number">"Total"</th></tr></thead>
            <tbody>{history.functions.iter().take(SHOWN_FUNCTIONS).map(row).collect_view()}</tbody>
        </table>
    }
}

fn content(history: &History, event: &Event, navigation: Navigation) -> impl IntoView + use<> {
    let (function, unit) = (navigation.current().function, event.measure());
    let subject = function
        .as_ref()
        .map_or("the whole program".into(), |function| printable(history.function.as_ref().unwrap_or(&function.name)));
    let title =
        format!("{} of {subject}, in {}", events::title(&event.name), counted(history.points.len() as i64, "run"));
    let is_absent = function.is_some() && history.points.iter().all(|point| point.cost == Cost::default());
    let is_mixed = navigation.current().labels.is_empty()
        && history.points.windows(2).any(|pair| pair[0].run.command != pair[1].run.command);
    view! {
        <h2>{title.clone()}</h2>
        {is_mixed.then(|| view! { <p class="dim">{prose("These runs are of different commands. Give each benchmark a `--label`, and keep only its runs.")}</p> })}
        {is_absent.then(|| view! { <p class="notice">"None of these runs has a function of that whole name. Pick one below."</p> })}
        {(!is_absent).then(|| plot::plot(history, function.as_ref(), unit, title))}
        <div class="pair">{steps(history, function.as_ref(), unit)}{functions(history, navigation, unit)}</div>
    }
}

#[component]
fn Controls(history: Remote<History>) -> impl IntoView {
    let navigation = navigation();
    let (labels, name) = (
        navigation.select(|view| view.labels.clone()),
        navigation.select(|view| view.function.as_ref().map(|function| function.name.clone()).unwrap_or_default()),
    );
    let choose_function = move |event| {
        let name = Some(event_target_value(&event).trim().to_owned()).filter(|name| !name.is_empty());
        navigation.push(|view| view.function = name.map(|name| FunctionName { module: String::new(), name }));
    };
    let names = move || {
        history.with(|found| {
            found
                .functions
                .iter()
                .map(|(function, _)| view! { <option value=function.name.clone()></option> })
                .collect_view()
        })
    };
    let crumb = move |label: RunLabel| {
        let text = printable(&label.to_string()).into_owned();
        view! { <button class="crumb" title="Remove this label" on:click=move |_| navigation.push(|view| view.labels.retain(|other| *other != label))>{text}</button> }
    };
    let more_labels = Signal::derive(move || {
        let texts =
            history.with(|found| found.labels.iter().map(RunLabel::to_string).collect::<Vec<_>>()).unwrap_or_default();
        std::iter::once((String::new(), "Only runs with…".to_owned()))
            .chain(texts.into_iter().map(|text| (text.clone(), text)))
            .collect::<Vec<_>>()
    });
    let all_events = Signal::derive(move || {
        history
            .with(|found| found.events.iter().map(|name| (name.clone(), events::title(name))).collect::<Vec<_>>())
            .unwrap_or_default()
    });
    let event =
        Signal::derive(move || history.with(|found| Some(found.event.clone()?.name)).flatten().unwrap_or_default());
    view! {
        <input class="function" aria-label="Function" placeholder="A function's name; empty for the whole program" list="function-names" prop:value=name on:change=choose_function />
        <datalist id="function-names">{names}</datalist>
        {move || labels.get().into_iter().map(crumb).collect_view()}
        {move || (more_labels.with(Vec::len) > 1).then(|| view! {
            <Choice label="Label" options=more_labels value=String::new() choose=move |text| navigation.push(|view| view.labels.extend(text.parse::<RunLabel>())) />
        })}
        <Show when=move || all_events.with(|all| all.len() > 1)>
            <Choice label="Event" options=all_events value=event choose=move |name| navigation.push(|view| view.filter.samples.event = Some(name)) />
        </Show>
    }
}

#[component]
pub fn HistoryScreen() -> impl IntoView {
    let navigation = navigation();
    let history = Remote::<History>::json(move || Some(api::url("history", navigation.with(ViewState::query))));
    let body = move || {
        let found = history.value.get()?;
        let problem = found.problems.first().map(|first| {
            view! { <Problem message=format!("Left out {}: {first}", counted(found.problems.len() as i64, "run")) /> }
        });
        let body = untrack(|| match &found.event {
            Some(event) => content(&found, event, navigation).into_any(),
            None => view! { <p class="notice">{prose(NO_RUNS)}</p> }.into_any(),
        });
        Some((problem, body))
    };
    view! {
        <main class="view"><section class="pane">
            <div class="scroll"><div class="page history">
                <div class="heading"><h1>"History"</h1><Controls history /></div>
                {body}
            </div></div>
            <States of=history />
        </section></main>
    }
}
