//! Which of the flame chart's threads are open. The link has those that the user has opened or closed.

use fathom_schemas::api::TrackId;
use fathom_schemas::view::ViewState;
use fathom_wasm_viewer::flame::Flame;
use leptos::prelude::*;

use crate::api::Remote;
use crate::navigation::Navigation;

#[derive(Clone, PartialEq)]
pub struct OpenThreads {
    opened: Vec<String>,
    closed: Vec<String>,
    /// The threads that the filter names.
    named: Vec<u32>,
}

impl OpenThreads {
    pub fn of(view: &ViewState) -> OpenThreads {
        OpenThreads {
            opened: view.tables.opened.clone(),
            closed: view.tables.closed.clone(),
            named: view.filter.samples.threads.clone(),
        }
    }

    /// The chart's lead thread starts open, and so do those that the user has picked.
    pub fn is_open(&self, id: u32, lead: Option<u32>) -> bool {
        let row = TrackId::Thread(id).to_string();
        let starts_open = lead == Some(id) || self.named.contains(&id);
        self.opened.contains(&row) || (starts_open && !self.closed.contains(&row))
    }
}

pub fn set_thread_open(navigation: Navigation, id: u32, is_open: bool) {
    // Another thread may lead at another time, so the link keeps each choice, whichever way the thread started.
    let starts_open = !is_open;
    navigation.set_open(&TrackId::Thread(id).to_string(), is_open, starts_open);
}

/// Closes all threads, so that many are in sight at once, or opens all if none is open.
#[component]
pub fn AllThreadsButton(navigation: Navigation, chart: Remote<Flame>) -> impl IntoView {
    let ids = Memo::new(move |_| {
        chart.with(|chart| Vec::from_iter(chart.threads.iter().map(|section| section.thread.id))).unwrap_or_default()
    });
    let lead = Memo::new(move |_| chart.and_then(Flame::lead_thread));
    let open_threads = navigation.select(OpenThreads::of);
    let has_open = move || ids.read().iter().any(|&id| open_threads.read().is_open(id, lead.get()));
    let toggle = move |_| {
        let opens = !untrack(has_open);
        for id in ids.get_untracked() {
            set_thread_open(navigation, id, opens);
        }
    };
    view! {
        <button disabled=move || ids.with(Vec::is_empty) on:click=toggle>
            {move || if has_open() { "Close all" } else { "Open all" }}
        </button>
    }
}
