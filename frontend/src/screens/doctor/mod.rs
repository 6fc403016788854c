//! The self-check, as `fathom doctor` prints it.

use fathom_schemas::api::DoctorRow;
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::api::{self, Outcome};
use crate::widgets::{Problem, prose};

/// The last check. It takes a few seconds, so the pages that need it share it.
#[derive(Clone, Copy)]
pub struct SelfCheck {
    pub outcome: RwSignal<Option<Outcome<Vec<DoctorRow>>>>,
    pub is_running: RwSignal<bool>,
}

impl SelfCheck {
    pub fn provide() -> SelfCheck {
        let check = SelfCheck { outcome: RwSignal::default(), is_running: RwSignal::default() };
        provide_context(check);
        check
    }

    /// Starts the check if it has never run.
    pub fn wanted() -> SelfCheck {
        let check = use_context().unwrap_or_else(SelfCheck::provide);
        if check.outcome.with_untracked(Option::is_none) {
            check.start();
        }
        check
    }

    fn start(self) {
        if !self.is_running.get_untracked() {
            self.is_running.set(true);
            spawn_local(async move {
                self.outcome.set(Some(api::send("POST", "api/doctor", &()).await));
                self.is_running.set(false);
            });
        }
    }
}

#[component]
pub fn DoctorScreen() -> impl IntoView {
    let check = SelfCheck::wanted();
    let row = |row: DoctorRow| {
        view! {
            <tr>
                <td>{row.analysis}</td>
                <td>{row.engine.name()}</td>
                <td><span class="badge" data-state=row.status.name()>{row.status.label()}</span></td>
                <td class="wrap">{row.cause.as_deref().map(prose)}</td>
                <td class="wrap">{row.fix.as_deref().map(prose)}</td>
            </tr>
        }
    };
    let outcome = move |outcome: Outcome<Vec<DoctorRow>>| {
        match outcome {
        Err(failure) => view! { <Problem message=failure.message /> }.into_any(),
        Ok(rows) => view! {
            <table aria-label="Self-check">
                <thead><tr><th>"Analysis"</th><th>"Engine"</th><th>"Status"</th><th>"Cause"</th><th>"Fix"</th></tr></thead>
                <tbody>{rows.into_iter().map(row).collect_view()}</tbody>
            </table>
        }
        .into_any(),
    }
    };
    view! {
        <main class="view"><section class="pane"><div class="scroll"><div class="page">
            <h1>"Self-check"</h1>
            <p class="lead">{prose("Each row is a real collection, finalization and report of a built-in sample, with the rights of this server. For a bug report, run `fathom doctor --bundle FILE`.")}</p>
            {move || check.outcome.get().map(outcome)}
            <p><button disabled=check.is_running on:click=move |_| check.start()>{move || if check.is_running.get() { "Checking, for at most 30 seconds…" } else { "Check again" }}</button></p>
        </div></div></section></main>
    }
}
