//! Says that a launched program is still running after its recording has ended, and offers to end it.

use std::time::Duration;

use fathom_schemas::manifest::Status;
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::api::{self, Remote};
use crate::browser::every;
use crate::focus::focus_view;
use crate::open_run::OpenRun;

const POLL_PERIOD: Duration = Duration::from_secs(1);
/// The launcher names its program a moment after the run is saved. So "none" is believed only after this many answers.
const POLLS_FOR_NONE: u32 = 5;

#[component]
pub fn OutlivingProgram(run: OpenRun) -> impl IntoView {
    let is_outlived = Memo::new(move |_| {
        run.overview.is_some_and(|overview| {
            overview.manifest.tally.was_outlived && overview.manifest.status != Status::Recording
        })
    });
    let program = Remote::<Option<u32>>::json(move || is_outlived.get().then(|| api::url("program", run.query())));
    let pid = Memo::new(move |_| program.and_then(|pid| *pid));
    let polls = std::cell::Cell::new(0);
    every(POLL_PERIOD, move || {
        let may_be_running = pid.get_untracked().is_some() || polls.get() < POLLS_FOR_NONE;
        if is_outlived.get_untracked() && may_be_running && !program.is_loading.get_untracked() {
            polls.set(polls.get() + 1);
            program.reload();
        }
    });

    let is_ending = RwSignal::new(false);
    let end = move |_| {
        let url = api::url("program", run.query());
        is_ending.set(true);
        focus_view();
        spawn_local(async move {
            let outcome = api::send::<()>("DELETE", &url, &()).await;
            run.problem.try_set(outcome.err().map(|failure| failure.message));
            is_ending.try_set(false);
            program.reload();
        });
    };
    move || {
        let pid = pid.get()?;
        let host = run.overview.and_then(|overview| Some(overview.manifest.remote.as_ref()?.host.clone()));
        let place = host.map_or(format!("as process {pid}"), |host| format!("on {host}"));
        let text = format!("The recording has ended, but the program that it launched is still running, {place}. ");
        Some(view! {
            <p class="note" role="status">
                {text}
                <button title="Sends it and its children SIGTERM, and SIGKILL after 5 seconds" disabled=is_ending
                    on:click=end>"End the program"</button>
            </p>
        })
    }
}
