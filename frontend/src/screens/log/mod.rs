//! The run's log, and the output of a program that was launched from the browser.

use fathom_wasm_viewer::terminal::{self, Piece};
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::open_run::OpenRun;
use crate::widgets::RequestStatus;

#[component]
pub fn LogView(run: OpenRun) -> impl IntoView {
    let log = Remote::<String>::json(move || Some(api::url("log", run.query())));
    let pieces = Memo::new(move |_| log.with(|log| terminal::pieces(log)).unwrap_or_default());
    let piece_view = |Piece { style, text }| {
        view! { <span data-colour=style.colour class:bold=style.is_bold>{text}</span> }
    };
    let text = move || pieces.get().into_iter().map(piece_view).collect_view();
    view! {
        <section class="pane">
            <pre class="scroll log" tabindex="0">{text}</pre>
            <RequestStatus of=log empty=|log| log.is_empty().then_some("The log is empty.") />
        </section>
    }
}
