//! Picks a running process to attach to.

use fathom_schemas::api::{CollectForm, RunningProcess};
use fathom_schemas::text::printable;
use fathom_schemas::units::seconds;
use leptos::prelude::*;

use crate::api::Remote;
use crate::widgets::RequestStatus;

/// The most matching processes that are listed, the busiest first.
const MAX_LISTED: usize = 200;

#[component]
pub fn ProcessPicker(form: RwSignal<CollectForm>) -> impl IntoView {
    let processes = Remote::<Vec<RunningProcess>>::json(|| Some("api/processes".to_owned()));
    let search = RwSignal::new(String::new());
    let option = move |process: &RunningProcess| {
        let pid = process.pid;
        let command = printable(&process.command).into_owned();
        view! {
            <label class="row process" title=command.clone()>
                <input type="radio" name="pid" prop:checked=move || form.with(|form| form.pid == Some(pid))
                    on:change=move |_| form.update(|form| form.pid = Some(pid)) />
                <span class="number">{pid}</span>
                <code>{command.clone()}</code>
                <span class="number dim">{seconds(process.cpu_ns)}</span>
            </label>
        }
    };
    let matching = move || {
        let search = search.get().trim().to_lowercase();
        let matches = |process: &&RunningProcess| {
            process.command.to_lowercase().contains(&search) || process.pid.to_string() == search
        };
        processes.with(|processes| processes.iter().filter(matches).take(MAX_LISTED).map(option).collect_view())
    };
    view! {
        <div class="labels">
            <input type="search" aria-label="Find a process" placeholder="Find by command or pid" bind:value=search />
            <button type="button" on:click=move |_| processes.reload()>"Refresh"</button>
        </div>
        <div class="pane picker"><div class="scroll">{matching}</div><RequestStatus of=processes /></div>
    }
}
