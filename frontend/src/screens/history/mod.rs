//! A function's cost over the runs that have some labels.

mod controls;
mod plot;
mod steps;

use std::sync::Arc;

use fathom_schemas::events;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::{Cost, History, Scale};
use fathom_schemas::manifest::Event;
use fathom_schemas::text::printable;
use fathom_schemas::units::{Unit, counted, weight};
use fathom_schemas::view::ViewState;
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::browser::date_and_time;
use crate::navigation::{Navigation, navigation};
use crate::widgets::{Problem, RequestStatus, prose};
use controls::{EventMenu, FunctionField, LabelFilter};
use steps::{change_text, comparison_link, largest_steps};

const SHOWN_FUNCTIONS: usize = 12;
const SHOWN_STEPS: usize = 6;
const NO_RUNS: &str = "No finished run matches. Record one for each build, as with \
    `fathom collect hotspots --label branch=main -- ./program`.";
const MIXED_COMMANDS: &str =
    "These runs are of different commands. Give each benchmark a `--label`, and keep only its runs.";
const NO_SUCH_FUNCTION: &str = "None of these runs has a function of that whole name. Pick one below.";

fn steps_table(history: &History, function: Option<&FunctionName>, unit: Unit) -> impl IntoView + use<> {
    let row = |index: usize| {
        let before = &history.points[index - 1];
        let point = &history.points[index];
        view! {
            <tr>
                <td><a href=comparison_link(history, index, function)>{format!("{} → {}", before.id, point.id)}</a></td>
                <td><code>{point.run.provenance.short_commit()}</code></td>
                <td>{point.run.started_unix_ns.map(date_and_time)}</td>
                <td class="number">{change_text(history, index, unit)}</td>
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

fn functions_table(history: &History, navigation: Navigation, unit: Unit) -> impl IntoView + use<> {
    let row = |(function, cost): &(FunctionName, Cost)| {
        let name = printable(&function.name).into_owned();
        let link = navigation.link(|view| view.function = Some(function.clone()));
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
            <thead><tr>
                <th>"Heaviest in the newest run"</th><th>"Module"</th>
                <th class="number">"Self"</th><th class="number">"Total"</th>
            </tr></thead>
            <tbody>{history.functions.iter().take(SHOWN_FUNCTIONS).map(row).collect_view()}</tbody>
        </table>
    }
}

fn content(history: Arc<History>, event: &Event, navigation: Navigation) -> impl IntoView + use<> {
    let ViewState { function, labels, .. } = navigation.current();
    let unit = event.measure();
    let subject = match &function {
        Some(function) => printable(history.function.as_ref().unwrap_or(&function.name)),
        None => "the whole program".into(),
    };
    let quantity = match history.scale {
        Scale::Amount => events::title(&event.name),
        Scale::Share => format!("Share of {}", events::title(&event.name)),
        Scale::PerRequest => format!("{} per request", events::title(&event.name)),
    };
    let title = format!("{quantity} of {subject}, in {}", counted(history.points.len() as i64, "run"));
    let is_absent = function.is_some() && history.points.iter().all(|point| point.cost == Cost::default());
    let is_mixed =
        labels.is_empty() && history.points.windows(2).any(|pair| pair[0].run.command != pair[1].run.command);
    view! {
        <h2>{title.clone()}</h2>
        {is_mixed.then(|| view! { <p class="dim">{prose(MIXED_COMMANDS)}</p> })}
        {history.unknown_work.as_ref().map(|note| view! { <p class="dim">{prose(note)}</p> })}
        {is_absent.then(|| view! { <p class="notice">{NO_SUCH_FUNCTION}</p> })}
        {(!is_absent).then(|| plot::plot(history.clone(), function.clone(), unit, title))}
        <div class="pair">
            {steps_table(&history, function.as_ref(), unit)}
            {functions_table(&history, navigation, unit)}
        </div>
    }
}

#[component]
pub fn HistoryScreen() -> impl IntoView {
    let navigation = navigation();
    let history = Remote::<History>::json(move || Some(api::url("history", navigation.with(ViewState::query))));
    let body = move || {
        let history = history.value.get()?;
        let problem = history.problems.first().map(|first| {
            view! { <Problem message=format!("Left out {}: {first}", counted(history.problems.len() as i64, "run")) /> }
        });
        let body = untrack(|| match &history.event {
            Some(event) => content(history.clone(), event, navigation).into_any(),
            None => view! { <p class="notice">{prose(NO_RUNS)}</p> }.into_any(),
        });
        Some((problem, body))
    };
    view! {
        <main class="view"><section class="pane">
            <div class="scroll"><div class="page history">
                <div class="heading">
                    <h1>"History"</h1>
                    <FunctionField history />
                    <LabelFilter history />
                    <EventMenu history />
                </div>
                {body}
            </div></div>
            <RequestStatus of=history />
        </section></main>
    }
}
