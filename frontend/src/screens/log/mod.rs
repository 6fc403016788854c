//! The run's log, and the output of a program that was launched from the browser.

use fathom_schemas::text::printable;
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::open_run::OpenRun;
use crate::widgets::RequestStatus;

#[component]
pub fn LogView(run: OpenRun) -> impl IntoView {
    let log = Remote::<String>::json(move || Some(api::url("log", run.query())));
    let text = move || {
        log.with(|log| {
            log.lines().map(|line| format!("{}\n", printable(&line.replace('\t', "    ")))).collect::<String>()
        })
    };
    view! {
        <section class="pane">
            <pre class="scroll log" tabindex="0">{text}</pre>
            <RequestStatus of=log empty=|log| log.is_empty().then_some("The log is empty.") />
        </section>
    }
}
