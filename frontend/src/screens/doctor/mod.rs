//! The self-check, as `fathom doctor` prints it.

use fathom_schemas::api::DoctorRow;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::view::Query;
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::api::{self, Outcome};
use crate::widgets::{Problem, prose};

const ABOUT: &str = "Each row is a real collection, finalization and report of a built-in sample, with the rights of \
    this server. For a bug report, run `fathom doctor --bundle FILE`.";

#[derive(Clone, Copy, Default)]
pub struct SelfCheck {
    pub outcome: RwSignal<Option<Outcome<Vec<DoctorRow>>>>,
    pub is_running: RwSignal<bool>,
    /// Counts the requests, as only the last one's answer is kept.
    requests: StoredValue<u32>,
}

impl SelfCheck {
    /// Checks one analysis, or with None all, which keeps the CPUs busy for a few seconds.
    pub fn start(self, only: Option<Analysis>) {
        self.requests.update_value(|count| *count += 1);
        self.is_running.set(true);
        let request = self.requests.get_value();
        let query = Query::default().with("analysis", only.map(Analysis::name));
        spawn_local(async move {
            let outcome = api::send("POST", &api::url("doctor", query), &()).await;
            if self.requests.try_get_value() == Some(request) {
                self.outcome.set(Some(outcome));
                self.is_running.set(false);
            }
        });
    }
}

fn row_view(row: DoctorRow) -> impl IntoView {
    view! {
        <tr>
            <td>{row.analysis}</td>
            <td>{row.engine.name()}</td>
            <td><span class="badge" data-state=row.status.name()>{row.status.label()}</span></td>
            <td class="wrap">{row.cause.as_deref().map(prose)}</td>
            <td class="wrap">{row.fix.as_deref().map(prose)}</td>
        </tr>
    }
}

fn outcome_view(outcome: Outcome<Vec<DoctorRow>>) -> AnyView {
    match outcome {
        Err(failure) => view! { <Problem message=failure.message /> }.into_any(),
        Ok(rows) => view! {
            <table aria-label="Self-check">
                <thead><tr><th>"Analysis"</th><th>"Engine"</th><th>"Status"</th><th>"Cause"</th><th>"Fix"</th></tr></thead>
                <tbody>{rows.into_iter().map(row_view).collect_view()}</tbody>
            </table>
        }
        .into_any(),
    }
}

#[component]
pub fn DoctorScreen() -> impl IntoView {
    let check = SelfCheck::default();
    check.start(None);
    let button_text =
        move || if check.is_running.get() { "Checking, for at most 30 seconds…" } else { "Check again" };
    view! {
        <main class="view"><section class="pane"><div class="scroll"><div class="page">
            <h1>"Self-check"</h1>
            <p class="lead">{prose(ABOUT)}</p>
            {move || check.outcome.get().map(outcome_view)}
            <p><button disabled=check.is_running on:click=move |_| check.start(None)>{button_text}</button></p>
        </div></div></section></main>
    }
}
