//! The legend of the thread states that a threading run's tracks show.

use fathom_schemas::waits::State;
use leptos::prelude::*;

use crate::open_run::OpenRun;
use crate::theme::theme;

#[component]
pub fn StateLegend(run: OpenRun) -> impl IntoView {
    let theme = theme();
    let entry = move |(index, label): (usize, &'static str)| {
        view! { <span><i style:background=move || theme.palette().states[index].css()></i>{label}</span> }
    };
    view! {
        <li class="legend" aria-label="Thread states">
            {State::LABELS.into_iter().enumerate().map(entry).collect_view()}
            <Show when=move || run.has_wakers()>
                <span><i class="path"></i>"Critical path"</span>
                <span>"↓ Wake-up"</span>
            </Show>
        </li>
    }
}
